"""How far a run that is still going can be judged: the results that will not change any more."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from loadgen.analysis.data.columns import Array
from loadgen.analysis.data.tables import StageRun, assemble, share_a_task
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics.figures import Scope
from loadgen.control import FLUSH_S
from loadgen.profile.models.objectives import Slo
from loadgen.records import CallRecord, Event, Finished, Health, Outcome, RunInfo, TaskRecord
from loadgen.workload.arrivals import offsets_s


class RunSoFar:
    """The records of a run that is still going. Its first `drained` stages have no task in flight.

    `events` must have been read before `tasks`, and those before `calls`.
    """

    def __init__(
        self,
        info: RunInfo,
        tasks: Iterable[TaskRecord],
        calls: Iterable[CallRecord],
        events: Sequence[Event],
        drained: int,
    ) -> None:
        self.drained = drained
        self.slo = Slo.model_validate(info.slo)
        self._lag_known_s = _heard_until_s(events, "generator")
        self._calls_known_s = math.inf
        if info.profile.get("dependencies"):
            self._calls_known_s = _heard_until_s(events, "gateway") - FLUSH_S
        known = (t for t in tasks if t.stage < drained or t.ended_s <= self._calls_known_s)
        run = self._run = assemble(info, known, calls, [*events, Finished(0.0)])
        reached = max(drained, int(run.tasks["stage"].to_numpy().max(initial=-1)) + 1)
        self.stages = run.stages[:reached]  # without those still to come
        self._owners_known_s = self._owners_known_until_s()
        untied = run.calls.loc[~run.calls["tied"], ["tool", "dependency"]]
        self._untied_tools = set(untied["tool"].fillna(untied["dependency"].astype(object)))
        # The call of a task in flight would otherwise be held against one that has ended.
        owned = run.calls["tied"] | (run.calls["started_s"] < self._owners_known_s)
        if not owned.all():
            run = self._run = replace(run, calls=run.calls[owned].reset_index(drop=True))
        self.evidence = Evidence(run)

    def has_ended(self, stage: StageRun) -> bool:
        """Whether every task of the stage has its final result."""
        if self._untied_tools and self._owners_known_s < stage.end_s:
            return False
        return self._all_recorded(stage) and not self._may_change(self.evidence.of(stage)).any()

    def is_followed(self, stage: StageRun) -> bool:
        """Whether the stage is over, and a task of a later one has ended."""
        return stage.index < self.drained and bool((self._run.tasks["stage"] > stage.index).any())

    def is_ending(self, stage: StageRun) -> bool:
        """Whether the stage has started the last of a number of tasks that can be worked out."""
        spec = stage.spec
        return bool(spec.rate) and not spec.replay and stage.end_s < self._run.end_s

    def awaiting_expectations(self) -> set[str]:
        """The workflows that broke off with none stated, and have no namesake yet to lend some."""
        if not self._run.info.workflows:
            return set()
        tasks = self._run.tasks
        ran_to_end = tasks["outcome"].isin([Outcome.SUCCEEDED, Outcome.WRONG])
        waiting = tasks[~tasks["name"].isin(tasks["name"][ran_to_end])]
        return {task for task, expected in waiting[["id", "expected"]].to_numpy() if not expected}

    def first_tasks(self, stage: StageRun) -> Scope:
        """The stage's tasks in scheduled order, as far as all have their final result.

        Quick tasks end first, and a failure may be quicker or slower than a success.
        """
        scope = self.evidence.of(stage)
        places = scope.tasks["index"].to_numpy()
        chosen = places < _first_gap(places[~self._may_change(scope)])
        calls = share_a_task(scope.calls_with("task_code"), scope.tasks.loc[chosen, ["task_code"]])
        return scope.narrowed(chosen, calls)

    def _owners_known_until_s(self) -> float:
        """The time before which every task that began has ended.

        A later call that is tied to no task may belong to one that has no record yet.
        """
        stage = next((each for each in self._run.stages if not self._all_recorded(each)), None)
        if stage is None:
            return self._run.end_s
        tasks = self._run.tasks[self._run.tasks["stage"] == stage.index]
        first = tasks[tasks["index"] < _first_gap(tasks["index"].to_numpy())]
        if first.empty:
            return stage.start_s
        began_s = first["scheduled_s"] - first["setup_s"].fillna(0)
        return float(began_s.groupby(first["worker"]).max().min())

    def _all_recorded(self, stage: StageRun) -> bool:
        count, spec = int((self._run.tasks["stage"] == stage.index).sum()), stage.spec
        if stage.index < self.drained or count == spec.tasks:
            return True
        if not self.is_ending(stage):
            return False
        return count == sum(1 for _ in offsets_s(spec, self._run.info.seed))

    def _may_change(self, scope: Scope) -> Array:
        """The tasks that may yet turn out right, or to have been slowed by loadgen itself."""
        tasks, slo = scope.tasks, self.slo
        every = [slo, *slo.tasks.values(), *filter(None, [slo.faults])]
        limits_s = [limit.limit_s for wanted in every for limit in wanted.percentiles()]
        slow = tasks["abandoned"] | (scope.lifetimes_s > min(limits_s, default=math.inf))
        changing = slow & (tasks["ended_s"] > self._lag_known_s)
        return np.asarray(changing | self._awaits_calls(tasks), dtype=np.bool_)

    def _awaits_calls(self, tasks: pd.DataFrame) -> "pd.Series[bool]":
        """The tasks that lack an expected call. An agent may answer first, and work afterwards."""
        known_s = self._calls_known_s
        expected = {call.tool for calls in tasks["expected"].to_numpy() for call in calls}
        if expected & self._untied_tools:
            known_s = min(known_s, self._owners_known_s)
        due_s = tasks["scheduled_s"] + tasks["paused_s"] + tasks["deadline_s"]
        return tasks["id"].isin(self.evidence.outcomes.effects.unmet) & (due_s > known_s)


def _heard_until_s(events: Sequence[Event], source: str) -> float:
    """The time up to which each of these processes has reported its health."""
    latest_s = {e.worker: e.at_s for e in events if isinstance(e, Health) and e.source == source}
    return min(latest_s.values(), default=-math.inf)


def _first_gap(places: Array) -> int:
    """The lowest number from 0 that is not among these."""
    return int(np.count_nonzero(np.sort(places) == np.arange(len(places))))
