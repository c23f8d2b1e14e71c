"""Advice on what guards made up for."""

from collections.abc import Iterator

from loadgen.analysis import words
from loadgen.analysis.advice.model import Advice, Weight
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.summary import Summary


def repeated_writes(evidence: Evidence, summary: Summary) -> Iterator[Advice]:
    """Writes that only a guard kept from running twice."""
    if evidence.slo and "duplicate_writes" in evidence.slo.allow:
        return
    for name, each in (summary.guards or {}).items():
        if each.repeated_writes:
            text = (
                f"Only guards kept {words.counted(each.repeated_writes, 'repeated write')} from "
                f'"{name}". Send one idempotency key with every attempt at a write.'
            )
            yield Advice(text, Weight.HABIT, "guards", share=1)
