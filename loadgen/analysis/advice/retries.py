"""Advice on retry storms, on how the agent retries, and on an agent that stays down."""

from collections import defaultdict
from collections.abc import Iterator

from loadgen.analysis import words
from loadgen.analysis.advice.model import FAILURES, Advice, Weight
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.resilience.storms import BEHIND_GUARDS
from loadgen.analysis.slo.stability import failed_recoveries
from loadgen.analysis.summary import Summary


def storms(evidence: Evidence, summary: Summary) -> Iterator[Advice]:
    """The worst storm on each dependency."""
    if evidence.slo and "storms" in evidence.slo.allow:
        return
    for storm in sorted(summary.storms, key=lambda each: -each.peak_amplification):
        name, peak = f'"{storm.dependency}"', words.amplification(storm.peak_amplification)
        cap = "Cap retries at about a tenth of calls, or add a circuit breaker"
        if storm.self_sustaining and storm.forwarded is not None:
            text = (
                f"Retries to {name} went on in spite of its guards, after the cause "
                f"({storm.trigger}) had ended. {BEHIND_GUARDS}"
            )
            yield Advice(text, Weight.OUTAGE, FAILURES, share=1, topic=f"storm on {name}")
        elif storm.self_sustaining:
            text = (
                f"Retries kept the dependency {name} down after the cause ({storm.trigger}) had "
                f"ended. {cap}, and have that service drop requests whose callers have given "
                "up."
            )
            yield Advice(text, Weight.OUTAGE, FAILURES, share=1, topic=f"storm on {name}")
        else:
            failed = "failed" if storm.forwarded is None else "failed or were kept back by guards"
            text = f"While most calls to {name} {failed}, retries reached {peak}. {cap}."
            yield Advice(text, Weight.HABIT, FAILURES, share=1, topic=f"storm on {name}")


def retry_habits(evidence: Evidence, summary: Summary) -> Iterator[Advice]:
    """Retries that ignore Retry-After, do not back off or have no jitter.

    Dependencies that meet the same habits share one piece of advice.
    """
    alike: defaultdict[tuple[bool, bool, bool], list[str]] = defaultdict(list)
    for name, own in summary.retries.items():
        alike[own.retry_after_ignored > 0, own.backs_off is False, own.jitter is False].append(name)
    for (too_soon, no_backoff, no_jitter), names in alike.items():
        seen, changes = [], []
        if too_soon:
            ignored = sum(summary.retries[name].retry_after_ignored for name in names)
            asked = sum(summary.retries[name].retry_after_asked for name in names)
            seen.append(f"ignored Retry-After {ignored:,} of {words.counted(asked, 'time')}")
            changes.append("wait as long as that header asks")
        if no_backoff:
            seen.append("do not back off")
            changes.append("double the wait after each one")
        if no_jitter:
            seen.append("have no jitter")
            changes.append("draw each wait at random")
        if seen:
            attempts = sum(summary.dependencies[name].attempts for name in names)
            retries = attempts - sum(summary.dependencies[name].calls for name in names)
            count = "retry" if retries == 1 else f"{retries:,} retries"
            change = words.joined(changes)
            quoted = words.joined([f'"{name}"' for name in names])
            text = f"The {count} to {quoted} {words.joined(seen)}. {change[0].upper()}{change[1:]}."
            yield Advice(text, Weight.HABIT, FAILURES, share=retries / attempts)


def no_recovery(evidence: Evidence, summary: Summary) -> Iterator[Advice]:
    """The longest time for which the agent stayed down, unless a storm accounts for it."""
    sustained = {storm.trigger for storm in summary.storms if storm.self_sustaining}
    if evidence.slo and "storms" in evidence.slo.allow:
        sustained = set()
    failed = [each for each in failed_recoveries(evidence) if each.trigger not in sustained]
    if not failed:
        return
    worst = max(failed, key=lambda each: each.down_s)
    after = f'after {worst.trigger} in "{worst.stage}" had ended'
    if worst.recovery_s is None:
        text = (
            f"The agent was still down {words.duration(worst.down_s)} {after}. Look for a circuit "
            "breaker that never closes, a pool that stays empty, or a queue of old work."
        )
    else:
        text = (
            f"The agent took {words.duration(worst.recovery_s)} to come back {after}. Drop work "
            "whose caller has gone, and shorten any wait before a failed dependency is tried again."
        )
    yield Advice(text, Weight.OUTAGE, FAILURES, topic="recovery")
