"""Reads whether a lost reply makes the agent write twice."""

import pandas as pd

from loadgen.analysis.audit.experiments import Experiment, observe, seen_attempts
from loadgen.analysis.audit.model import WriteAudit
from loadgen.analysis.data.columns import NO_DIGEST
from loadgen.analysis.effects.model import Harm
from loadgen.analysis.evidence import Evidence
from loadgen.failures import FailureKind


def write_tools(evidence: Evidence, dependency: str) -> list[str]:
    """The dependency's tools that are declared to write, or were recorded as doing so."""
    declared = evidence.run.info.profile.get("dependencies", {}).get(dependency, {})
    tools = [tool for tool, each in declared.get("tools", {}).items() if each.get("writes")]
    calls = seen_attempts(evidence.whole.calls, dependency)
    return list(dict.fromkeys([*tools, *calls["tool"][calls["writes"]].dropna()]))


def read_write(evidence: Evidence, dependency: str, tool: str) -> WriteAudit:
    """What came of losing this tool's replies. A duplicate counts in whichever stage it ran."""
    lost = observe(evidence, Experiment.LOST_REPLY, dependency, tool)
    slow = observe(evidence, Experiment.SLOW_WRITE, dependency, tool)
    duplicates = [
        each
        for each in evidence.outcomes.effects.harms
        if each.harm is Harm.DUPLICATE
        and (each.attempt.dependency, each.attempt.tool) == (dependency, tool)
    ]
    certain = [each for each in duplicates if not each.doubt]
    tasks = [each.task for each in certain if each.task]
    tasks = tasks or [each.task for each in duplicates if each.task]
    example = evidence.run.transcripts.example_among(tasks) if tasks else None
    if lost.hit.empty:
        return WriteAudit(0, None, None, True if certain else None, example)
    calls = pd.concat([lost.calls, slow.calls])
    writes_twice = None
    if certain or not duplicates:
        writes_twice = bool(certain)
    return WriteAudit(
        len(lost.hit),
        bool(certain or (calls["attempt"] > 1).any()),
        bool((calls["idempotency"] != NO_DIGEST).all()),
        writes_twice,
        example,
    )


def may_repeat_after_timeout(evidence: Evidence, dependency: str, tool: str) -> bool:
    """Whether the agent has neither sent this write again, nor yet given up waiting for it."""
    slow = observe(evidence, Experiment.SLOW_WRITE, dependency, tool)
    gave_up = (slow.hit["failure"] == FailureKind.TIMEOUT).any()
    return read_write(evidence, dependency, tool).repeated is False and not gave_up
