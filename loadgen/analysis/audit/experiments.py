"""The ways in which an audit breaks a dependency, and the records of each."""

from enum import StrEnum
from typing import NamedTuple

import pandas as pd

from loadgen.analysis.data.tables import StageRun
from loadgen.analysis.evidence import Evidence
from loadgen.failures import FailureKind
from loadgen.records import Outcome


class Experiment(StrEnum):
    """One way to break a dependency. The values are shown to people."""

    LOST_REPLY = "lost reply"
    OUTAGE = "outage"
    RATE_LIMIT = "429"
    HANG = "no answer"
    SLOW_WRITE = "slow write"
    CALLER_LEAVES = "caller leaves"


class ExperimentRecords(NamedTuple):
    """The stages of one experiment, their tasks, and their attempts at one dependency."""

    stages: list[StageRun]
    tasks: pd.DataFrame
    calls: pd.DataFrame
    all_calls: pd.DataFrame  # at every dependency

    @property
    def hit(self) -> pd.DataFrame:
        """The attempts that met the experiment's own fault, which is the first of its stage."""
        wanted = {(stage.index, 0) for stage in self.stages}
        return self.calls.loc[[at in wanted for at in self.calls["fault_at"].tolist()]]


def experiment_of(stage: StageRun) -> Experiment | None:
    """The experiment that a stage is, told by its first fault. None for a healthy stage."""
    if not stage.spec.faults:
        return None
    if stage.spec.deadline:
        return Experiment.CALLER_LEAVES
    fault = stage.spec.faults[0]
    if fault.kind == "status":
        return Experiment.RATE_LIMIT if fault.retry_after else Experiment.OUTAGE
    by_kind = {
        "lost_reply": Experiment.LOST_REPLY,
        "timeout": Experiment.HANG,
        "latency": Experiment.SLOW_WRITE,
    }
    return by_kind.get(fault.kind)


def observe(
    evidence: Evidence, experiment: Experiment, dependency: str, tool: str | None = None
) -> ExperimentRecords:
    """The records of an experiment on this dependency, or on this tool of it."""

    def wanted(stage: StageRun) -> bool:
        aims = [(fault.dependency, fault.tool) for fault in stage.spec.faults]
        return experiment_of(stage) is experiment and aims[0] == (dependency, tool)

    scope = evidence.where(wanted)
    calls = seen_attempts(scope.calls, dependency, tool)
    return ExperimentRecords(
        list(filter(wanted, evidence.run.stages)), scope.tasks, calls, scope.calls
    )


def seen_attempts(calls: pd.DataFrame, dependency: str, tool: str | None = None) -> pd.DataFrame:
    """The attempts at a dependency or its tool, less those that the agent only told of."""
    calls = calls[(calls["dependency"] == dependency) & ~calls["revealed"]]
    return calls if tool is None else calls[calls["tool"] == tool]


def caller_left(tasks: pd.DataFrame) -> "pd.Series[bool]":
    """Which tasks loadgen stopped waiting for. An agent that answers 504 has not been left."""
    gave_up = tasks["failure"].isin([FailureKind.DEADLINE, FailureKind.TIMEOUT])
    return gave_up | (tasks["seen"] == Outcome.TIMED_OUT)
