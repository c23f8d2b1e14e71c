"""The table of advice rules, and the choice of what to say."""

from collections.abc import Callable, Iterable

from loadgen.analysis.advice import retries
from loadgen.analysis.advice.model import Advice
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.summary import Summary

# A rule gets the finished summary, less its advice. It yields nothing for a healthy agent.
Rule = Callable[[Evidence, Summary], Iterable[Advice]]

RULES: list[Rule] = [
    retries.retry_habits,
]


def advise(evidence: Evidence, summary: Summary) -> list[Advice]:
    """What to do next, the weightiest first, with no text or topic twice."""
    found = [advice for rule in RULES for advice in rule(evidence, summary)]
    by_topic: dict[str, Advice] = {}
    for advice in sorted(found, key=lambda each: (-each.weight, -each.share)):
        by_topic.setdefault(advice.topic or advice.text, advice)
    return list(by_topic.values())
