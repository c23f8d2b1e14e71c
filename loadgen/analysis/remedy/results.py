"""Reads each rerun as a run of its own, and holds it against the agent as it is."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from loadgen.analysis.data.reruns import RemedyRecords
from loadgen.analysis.data.tables import assemble, share_a_task
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.remedy.diagnosis import CauseKind, Diagnosis, diagnose
from loadgen.analysis.remedy.failures import Presence, RunFailure, RunFailures, Sighting
from loadgen.analysis.remedy.search import PlannedRerun, RerunResult
from loadgen.analysis.resilience.failure_modes import failure_modes
from loadgen.analysis.slo import verdict
from loadgen.failures import FailureKind
from loadgen.records import GuardAction, Outcome, RerunEnded

_MOST = 0.5
_NOTABLE_WAIT = 0.05  # of an attempt's time: the gateway's own delays are shorter
_ACTIONS = {
    "concurrency": [GuardAction.QUEUE_FULL, GuardAction.DROPPED],
    "retry_budget": [GuardAction.OVER_BUDGET],
    "cancel": [GuardAction.DROPPED, GuardAction.CANCELLED],
    "dedupe": [GuardAction.DEDUPED],
}


@dataclass(frozen=True)
class ReadRerun:
    event: RerunEnded
    result: RerunResult
    failures: RunFailures
    scope: Scope  # its own stages, without a borrowed baseline
    decision: verdict.Decision
    voids: list[str]
    sightings: dict[RunFailure, Sighting]
    others: list[RunFailure]  # its failures that the first run neither showed nor was clear of


class RerunReader:
    """Diagnoses the agent as it is, and reads reruns in the light of that."""

    def __init__(self, evidence: Evidence) -> None:
        self.own = RunFailures(evidence)
        decision, voids = _judge(self.own, 0)
        self.verdict = decision.verdict
        self.diagnosis: Diagnosis = diagnose(self.own, self.verdict, bool(voids))

    def read(self, records: RemedyRecords, place: int) -> ReadRerun:
        run, event = self.own.evidence.run, records.ended[place]
        baselines = [run.stages[n] for n in self.diagnosis.baselines if n not in event.repeats]
        borrowed = {stage.index: (stage.start_s, stage.end_s) for stage in baselines}
        evidence = Evidence(assemble(run.info, *records.rerun(place, borrowed)))
        failures = RunFailures(evidence)
        decision, voids = _judge(failures, len(borrowed))
        scope = evidence.where(lambda stage: stage.index >= len(borrowed))
        sightings = {}
        for failure, stages in self.diagnosis.failures.items():
            if stages <= set(event.repeats) or failure in failures.present:
                sightings[failure] = failures.sighting(failure)
            else:
                sightings[failure] = Sighting(Presence.UNCLEAR)
        new = [f for f in failures.present if self.own.sighting(f).presence is Presence.GONE]
        others = [failure for failure in failures.present if failure not in [*sightings, *new]]
        successes = failures.successes()
        result = RerunResult(
            PlannedRerun(event.step, event.round, event.added, event.repeats),
            {failure: sighting.presence for failure, sighting in sightings.items()},
            frozenset(new),
            frozenset(_acted(scope, event.added)),
            bool(event.added) and _refuses_most(evidence, scope),
            bool(voids),
            successes,
            frozenset(filter(failures.meets_success, successes)),
        )
        return ReadRerun(event, result, failures, scope, decision, voids, sightings, others)


def _judge(failures: RunFailures, first_stage: int) -> tuple[verdict.Decision, list[str]]:
    """The verdict, and what voids the stages from this one on."""
    evidence = failures.evidence
    modes = failure_modes(evidence.run, evidence.whole.tasks, evidence.whole.calls)
    decision = verdict.decide(evidence, failures.judged, modes, failures.capacity)
    voids = list(verdict.voids(evidence, modes, evidence.run.stages[first_stage:]))
    return decision, voids


def _acted(scope: Scope, added: dict[str, dict[str, Any]]) -> set[tuple[CauseKind, str]]:
    """The causes against which a guard on trial did something."""
    calls = scope.calls_with("dependency", "guard", "guard_wait_s", "started_s", "ended_s")
    took_s = calls["ended_s"] - calls["started_s"]
    waited = calls["guard_wait_s"].astype(float) > _NOTABLE_WAIT * took_s
    found: set[tuple[CauseKind, str]] = set()
    for name, guards in added.items():
        own = calls["dependency"] == name
        for key in guards.keys() & _ACTIONS.keys():
            acts = calls["guard"].isin(_ACTIONS[key])
            if key == "concurrency":
                acts |= waited & calls["guard"].isna()
            if (own & acts).any():
                found.add(("repeats" if key == "dedupe" else "overload", name))
    return found


def refusals(scope: Scope) -> pd.DataFrame:
    """The attempts that a guard refused, or held until their caller had left."""
    dropped = scope.of_calls("guard") == GuardAction.DROPPED
    refused = scope.of_calls("failure") == FailureKind.GUARD
    return scope.calls_with("task_code", "tied", where=refused | dropped)


def held_s(scope: Scope) -> float:
    """How long guards held the tasks, in all. A task's waits that overlap count once."""
    calls = scope.calls_with("task_code", "tied", "started_s", "guard_wait_s")
    calls = calls.assign(wait_s=calls["guard_wait_s"].astype(float).fillna(0))
    tied = calls[calls["tied"]].sort_values("started_s")
    ends_s, task = tied["started_s"] + tied["wait_s"], tied["task_code"]
    covered_s = ends_s.groupby(task).cummax().groupby(task).shift()
    added_s = ends_s - pd.concat([tied["started_s"], covered_s], axis=1).max(axis=1)
    return float(added_s.clip(lower=0).sum() + calls["wait_s"][~calls["tied"]].sum())


def most_refused_tasks(scope: Scope) -> int:
    """The tasks that failed after a refusal, if each one tied to no task hit another."""
    failed, refused = scope.tasks[~scope.having(Outcome.SUCCEEDED)], refusals(scope)
    known = share_a_task(failed, refused[refused["tied"]]).sum()
    return min(int(known + (~refused["tied"]).sum()), len(failed))


def _refuses_most(evidence: Evidence, scope: Scope) -> bool:
    """Whether guards refused most tasks, in all or in one stage with no fault to fail them."""
    calm = [s for s in evidence.run.stages if not s.spec.faults and s.spec.role == "load"]
    scopes = [scope, *map(evidence.of, calm)]
    return any(most_refused_tasks(each) > _MOST * len(each.tasks) for each in scopes)
