"""Finds where one run fails less gracefully than another, whatever their success rates."""

from collections.abc import Iterator
from statistics import NormalDist

from loadgen.analysis import words
from loadgen.analysis.compare.changes import Samples
from loadgen.analysis.compare.compared_run import ComparedRun
from loadgen.analysis.resilience.recovery import Recovery
from loadgen.analysis.stats.intervals import Z

_BADLY = {"were silently wrong": ("wrong",), "timed out or looped": ("timed_out", "looped")}
# An error is the graceful way to fail, unless the fault is one that the other run gets over.
_UNDER_A_FAULT = _BADLY | {"ended in an error": ("errored",)}
# A recovery is one observation and has no interval, so only a wide gap is remarked on.
_SLOWER = 2.0
# It is only known to within about this many tasks' lengths, arrivals, or triggers' lengths.
_TASK_LENGTHS, _ARRIVALS, _TRIGGER_LENGTHS = 2, 10, 0.2


def by_fault(before: ComparedRun, after: ComparedRun) -> dict[str, Samples]:
    """The tasks that each fault hit. Which ones depends on the target, so they are not paired."""
    found = {}
    for key, hit in before.hit.items():
        part, place, label = key
        name = label if part == label else f'{label} in "{part}"'
        if key in after.hit:
            unique = f"{name} (fault {place + 1})" if name in found else name
            found[unique] = Samples(hit, after.hit[key], same_draws=False)
    return found


def recoveries(before: ComparedRun, after: ComparedRun) -> dict[str, tuple[Recovery, Recovery]]:
    """Pairs the recoveries that both runs had.

    The fault suite is left out, as the load is taken off after each of its faults.
    """

    def named(side: ComparedRun) -> dict[str, Recovery]:
        parts = {
            stage.spec.name: name
            for name, stage in side.parts.items()
            if stage.purpose != "fault" and stage.spec.role != "explore"
        }
        found: dict[str, Recovery] = {}
        for own in side.summary.recoveries:
            if own.stage in parts:
                name = f'"{parts[own.stage]}"'
                found[f"{name} (upset {len(found) + 1})" if name in found else name] = own
        return found

    old, new = named(before), named(after)
    return {name: (old[name], new[name]) for name in old if name in new}


def recovery_words(recovery: Recovery) -> str:
    if recovery.recovery_s is not None:
        return words.duration(recovery.recovery_s)
    if recovery.still_down:
        return f"not within {words.duration(recovery.observed_s)}"
    return "not seen"


def find_worse_failures(side: ComparedRun, other: ComparedRun, headline: Samples) -> list[str]:
    """Sentences on what `side` does worse when it fails. `headline.before` is `other`."""
    faults = by_fault(other, side)
    found = [*_shares(headline, faults, other.letter), *_harms(side, other, faults)]
    for name, (theirs, own) in recoveries(other, side).items():
        if theirs.recovery_s is not None:
            at_least_s = own.down_s if own.recovery_s is None else own.recovery_s
            slack_s = _resolution_s(theirs, other)
            if at_least_s > max(_SLOWER * theirs.recovery_s, theirs.recovery_s + slack_s):
                found.append(
                    f"Recovery after {name}: {recovery_words(own)}, against "
                    f"{recovery_words(theirs)} in {other.letter}."
                )
    return found


def _resolution_s(recovery: Recovery, side: ComparedRun) -> float:
    """The least difference from this recovery that means anything, on the run's own time scale."""
    task_s = (side.summary.latency_ms.p50 or 0) / 1000
    arrival_s = recovery.observed_s / recovery.tasks if recovery.tasks else 0
    trigger_s = recovery.end_s - recovery.start_s
    return max(_TASK_LENGTHS * task_s, _ARRIVALS * arrival_s, _TRIGGER_LENGTHS * trigger_s)


def _shares(headline: Samples, faults: dict[str, Samples], other: str) -> Iterator[str]:
    places = [("Under load", headline, _BADLY)]
    places += [(f"Hit by {name}", hit, _UNDER_A_FAULT) for name, hit in faults.items()]
    # Bonferroni: widen every interval so that chance names any of them in one comparison in 40.
    wider = NormalDist().inv_cdf(1 - 0.025 / sum(len(ways) for *_, ways in places)) / Z
    for place, samples, ways in places:
        no_fewer_succeed = (samples.share("outcome", "succeeded").by.high or 0) >= 0
        for badly, outcomes in ways.items():
            if badly not in _BADLY and no_fewer_succeed:
                continue
            change = samples.share("outcome", *outcomes)
            by = change.by
            if by.rate and by.low and by.rate > wider * (by.rate - by.low):
                yield (
                    f"{place}, {words.percent(change.after)} of tasks {badly}, against "
                    f"{words.percent(change.before)} in {other}."
                )


def _harms(side: ComparedRun, other: ComparedRun, faults: dict[str, Samples]) -> Iterator[str]:
    for harm, count in side.harms.items():
        had = other.harms[harm]
        # Two counts of one Poisson process differ by about the square root of their sum.
        if not count or had is None or (had and count - had <= Z * (count + had) ** 0.5):
            continue
        sentence = f"{words.counted(count, harm)}, against {had or 'none'} in {other.letter}"
        if harm in side.tasks:
            under = {name: int(hit.after[harm].sum()) for name, hit in faults.items()}
            if any(under.values()):
                sentence += f"; most in tasks hit by {max(under, key=lambda name: under[name])}"
        yield f"{sentence}."
    storms, theirs = side.summary.storms, other.summary.storms
    passing = [storm.dependency for storm in storms if not storm.self_sustaining]
    if passing and not theirs and other.summary.dependencies:
        yield (
            f"{words.counted(len(passing), 'retry storm')} on {', '.join(dict.fromkeys(passing))}, "
            f"against none in {other.letter}."
        )
