"""The next steps after an audit."""

from collections.abc import Iterator
from dataclasses import replace

from loadgen.analysis.advice import harms
from loadgen.analysis.advice.model import Advice, Weight
from loadgen.analysis.audit.findings import Grade, all_findings
from loadgen.analysis.audit.verdict import SECTION
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.summary import Summary

# Among risks, the first of these topics matters most.
_FIRST = ("Retry multiplier", "Timeout", "Caller leaves", "Retry-After", "Backoff")
_THEN_LOAD = "Test the agent under load, with `loadgen run` or `loadgen signoff`."


def after_an_audit(evidence: Evidence, summary: Summary) -> Iterator[Advice]:
    """The mend for each harm, doubt, predicted storm and risk."""
    for advice in (*harms.harmful_writes(evidence, summary), *harms.leaks(evidence, summary)):
        yield replace(advice, section=SECTION)
    for reason in summary.reason_parts:
        if reason.remedy:  # these keep the audit from an answer, so they come before its risks
            yield Advice(reason.remedy, Weight.OUTAGE, SECTION, reason.task, share=1)
    for found in all_findings(summary.audit or {}).values():
        for each in found:
            if each.advice:
                place = _FIRST.index(each.topic) if each.topic in _FIRST else len(_FIRST)
                weight = Weight.OUTAGE if each.grade is Grade.PREDICTION else Weight.HABIT
                yield Advice(each.advice, weight, SECTION, share=1 / (1 + place))
    if summary.verdict == "none":
        yield Advice(_THEN_LOAD, Weight.HABIT, "limits")
