"""What storms and outages mean for the verdict, whatever the objectives."""

from collections.abc import Iterator, Sequence

from loadgen.analysis.evidence import Evidence


def failures(evidence: Evidence, allow: Sequence[str]) -> Iterator[str]:
    """Why the run fails."""
    for storm in evidence.storms:
        if storm.self_sustaining and "storms" not in allow:
            yield (
                f"A retry storm on {storm.dependency} sustained itself after its trigger had "
                f"ended, at up to {storm.peak_amplification:.1f} attempts a call."
            )


def doubts(evidence: Evidence, allow: Sequence[str]) -> Iterator[str]:
    """Why the run cannot pass, though it has not failed."""
    if "storms" in allow:
        return
    unknown = [storm for storm in evidence.storms if storm.self_sustaining is None]
    for recovery in evidence.recoveries:
        going = any(s.start_s <= recovery.end_s + recovery.observed_s for s in unknown)
        if going and recovery.storm and recovery.recovery_s is None:
            yield (
                f'A retry storm had not been seen to end after "{recovery.stage}"; keep the load '
                "on for longer, to tell whether it sustains itself."
            )
