"""Reads whether the agent works on after its caller has left."""

import pandas as pd

from loadgen.analysis.audit.experiments import Experiment, caller_left, experiment_of, observe
from loadgen.analysis.audit.retries import Reading
from loadgen.analysis.evidence import Evidence
from loadgen.failures import FailureKind

# The caller leaves halfway through a call that is held up. The agent gets this share of the
# hold-up to notice.
_GRACE = 0.25
_OWN_TIMEOUT = 0.9  # a hang-up after this share of a timeout may be that timeout


def read_abandonment(evidence: Evidence, dependency: str) -> Reading:
    """Whether the agent worked on, and what it then sent to this dependency."""
    stages = [s for s in evidence.run.stages if experiment_of(s) is Experiment.CALLER_LEAVES]
    if not stages:
        return _unknown("the audit ended before it was tried")
    stage = stages[-1]
    scope, held_s = evidence.of(stage), stage.spec.faults[0].delay
    left = scope.tasks[caller_left(scope.tasks)]
    if left.empty or not isinstance(held_s, float):
        return _unknown("the tasks ended before their caller could leave")
    calls = scope.calls[~scope.calls["revealed"]]
    left_s = calls["task"].map(left.set_index("id")["ended_s"]).astype(float)
    if len(left) == len(scope.tasks):
        left_s = left_s.where(calls["tied"], left["ended_s"].max())
    noticed_s = left_s + _GRACE * held_s
    begun = calls[calls["started_s"] > noticed_s]
    open_then = (calls["started_s"] <= noticed_s) & (calls["ended_s"] > left_s - _GRACE * held_s)
    hung_up = open_then & _hung_up(calls)
    waited_on = open_then & ~hung_up & (calls["ended_s"] > noticed_s)
    works_on = not begun.empty or bool(waited_on.any())
    if not works_on and not hung_up.any():
        return _unknown("no call was in flight when the caller left, and none came later")
    if not works_on and _timed_out(evidence, calls[hung_up]):
        return _unknown("its own timeout ran out at about the time that its caller left")
    own = begun[begun["dependency"] == dependency]
    figures = {
        "works_after_caller_left": works_on,
        "calls_after_caller_left": len(own),
        "writes_after_caller_left": int(own["writes"].sum()),
    }
    return Reading(figures, {})


def soonest_hang_up_s(evidence: Evidence, dependency: str) -> float | None:
    """The shortest time after which the agent closed a call to it that got no answer."""
    hit = observe(evidence, Experiment.HANG, dependency).hit
    closed = hit[(hit["failure"] == FailureKind.TIMEOUT) & (hit["attempt"] == 1)]
    return None if closed.empty else float((closed["ended_s"] - closed["started_s"]).min())


def _timed_out(evidence: Evidence, attempts: pd.DataFrame) -> bool:
    """Whether each of these lasted as long as the agent waits anyway."""
    for dependency, own in attempts.groupby("dependency", observed=True):
        timeout_s = soonest_hang_up_s(evidence, str(dependency))
        if not timeout_s or (own["ended_s"] - own["started_s"]).min() < _OWN_TIMEOUT * timeout_s:
            return False
    return True


def _hung_up(calls: pd.DataFrame) -> "pd.Series[bool]":
    """Which attempts their sender cut short. loadgen's own calls end at the task's deadline."""
    return calls["failure"].isin([FailureKind.TIMEOUT, FailureKind.DEADLINE])


def _unknown(why: str) -> Reading:
    return Reading({}, {"works_after_caller_left": why})
