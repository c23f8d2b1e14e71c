"""The table of advice rules, and the choice of what to say."""

from collections.abc import Callable, Iterable

from loadgen.analysis.advice import (
    audit,
    broken_run,
    failures,
    guards,
    harms,
    objectives,
    replay,
    retries,
    slowness,
    unproven,
)
from loadgen.analysis.advice.model import Advice, Weight
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.summary import Summary

# A rule gets the finished summary, less its advice. It yields nothing for a healthy agent.
Rule = Callable[[Evidence, Summary], Iterable[Advice]]

RULES: list[Rule] = [
    harms.harmful_writes,
    harms.leaks,
    broken_run.target_down,
    broken_run.void_run,
    broken_run.unfinished_signoff,
    retries.storms,
    retries.no_recovery,
    replay.record_again,
    guards.repeated_writes,
    retries.retry_habits,
    failures.failed_tasks,
    slowness.slow_part,
    objectives.backlog,
    objectives.missed_objectives,
    unproven.doubts,
    unproven.unproven_objectives,
]
# An audit breaks things on purpose and sends no load, so those rules would mislead.
AUDIT_RULES: list[Rule] = [audit.after_an_audit]


def advise(evidence: Evidence, summary: Summary) -> list[Advice]:
    """What to do next, the weightiest first, with no text or topic twice."""
    rules = RULES if summary.audit is None else AUDIT_RULES
    found = [advice for rule in rules for advice in rule(evidence, summary)]
    if any(advice.weight is Weight.INVALID_RUN for advice in found):
        # The lighter advice would rest on figures that cannot be trusted.
        found = [advice for advice in found if advice.weight >= Weight.OUTAGE]
    by_topic: dict[str, Advice] = {}
    for advice in sorted(found, key=lambda each: (-each.weight, -each.share)):
        by_topic.setdefault(advice.topic or advice.text, advice)
    return list(by_topic.values())
