"""A run with its final outcomes: what the summary, the charts and the sign-off work from."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import cached_property

import pandas as pd

from loadgen.analysis.calls.attempts import group_calls
from loadgen.analysis.calls.outcomes import final_outcomes
from loadgen.analysis.data.tables import RunTables, StageRun
from loadgen.analysis.effects.blind_spots import BlindSpot, unseen_tools
from loadgen.analysis.metrics import end_state
from loadgen.analysis.metrics.cost import estimated_at, spend_gaps
from loadgen.analysis.metrics.coverage import Coverage, coverage
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.metrics.health import lagging_seconds, shortfalls
from loadgen.analysis.reason import Reason
from loadgen.analysis.replay.misses import with_tasks_set_aside, without_missed_calls
from loadgen.analysis.resilience.downtime import Downtime, find_downtime
from loadgen.analysis.resilience.recovery import Recovery, recoveries
from loadgen.analysis.resilience.storms import Storm, find_storms
from loadgen.analysis.timing.run_timing import run_timing
from loadgen.profile.models.objectives import Cost, Slo


class Evidence:
    """A run's tasks and calls, and the findings that several parts of the analysis share."""

    def __init__(self, run: RunTables) -> None:
        run = with_tasks_set_aside(run)
        calls = self.all_calls = group_calls(run)  # only here are those that a recording missed
        self.outcomes = final_outcomes(run, calls)
        self.run = without_missed_calls(run)
        if self.run is not run:
            calls = group_calls(self.run)
        self.timing = run_timing(run, self.outcomes.tasks, self.all_calls)
        turns = run.turns.assign(token_ms=self.timing.token_ms)
        times, delays = self.timing.tasks, self.timing.delays
        self.whole = Scope(self.outcomes.tasks, calls, turns, run_times=times, run_delays=delays)
        self.slo = None if run.info.slo is None else Slo.model_validate(run.info.slo)
        self.cost = None if run.info.cost is None else Cost.model_validate(run.info.cost)
        self._scopes: dict[tuple[int, ...], Scope] = {}

    def with_tasks(self, tasks: pd.DataFrame) -> "Evidence":
        """The same run, had its tasks ended as these do."""
        other = copy(self)
        for name, attribute in vars(Evidence).items():
            if isinstance(attribute, cached_property):
                vars(other).pop(name, None)
        vars(other).update(whole=replace(self.whole, tasks=tasks), _scopes={})
        return other

    def where(self, wanted: Callable[[StageRun], bool]) -> Scope:
        """The tasks and calls of the stages for which `wanted` is true."""
        indices = tuple(stage.index for stage in self.run.stages if wanted(stage))
        if indices not in self._scopes:
            length_s = sum(s.end_s - s.start_s for s in self.run.stages if s.index in indices)
            self._scopes[indices] = self.whole.in_stages(list(indices), length_s)
        return self._scopes[indices]

    def of(self, stage: StageRun) -> Scope:
        """The tasks and calls of one stage."""
        return self.where(lambda other: other.index == stage.index)

    @cached_property
    def load(self) -> Scope:
        """The load stages, which the headline figures cover."""
        return self.where(lambda stage: stage.spec.role == "load")

    @cached_property
    def unloaded(self) -> Scope:
        """The baseline stages, whose failures and latency are not the load's doing."""
        return self.where(lambda stage: stage.spec.role == "baseline")

    @cached_property
    def measured(self) -> Scope:
        """Every stage but warm-up."""
        return self.where(lambda stage: stage.spec.role != "warmup")

    @cached_property
    def blind_spots(self) -> list[BlindSpot]:
        """The writes and expectations that no call could have matched."""
        return list(unseen_tools(self.run))

    @cached_property
    def storms(self) -> list[Storm]:
        run = replace(self.run, tasks=self.whole.tasks)
        return find_storms(run, self.whole.calls, lagging_seconds(run))

    @cached_property
    def recoveries(self) -> list[Recovery]:
        return recoveries(self.run, self.whole.tasks, self.storms)

    @cached_property
    def downtime(self) -> Downtime | None:
        return find_downtime(self.run, self.whole)

    @cached_property
    def cost_gaps(self) -> list[str]:
        """The reasons why the spend shown is less than the true one, if there are any."""
        return spend_gaps(self.whole, self.cost) if self.cost and self.cost.prices else []

    @cached_property
    def cost_is_estimated(self) -> bool:
        """Whether some of the spend shown is an estimate."""
        return bool(self.cost and estimated_at(self.whole, self.cost))

    def coverage(self, scope: Scope) -> list[Coverage]:
        """How much of each data file these tasks covered."""
        return coverage(self.run.info.data, scope.tasks, self.whole.tasks)

    def shortfalls(self, stage: StageRun) -> list[str]:
        """The ways in which loadgen itself failed to deliver or measure a stage's load."""
        return [reason.sentence for reason in self.shortfall_reasons(stage)]

    def shortfall_reasons(self, stage: StageRun) -> list[Reason]:
        scope = self.of(stage)
        return [*end_state.shortfalls(self.run, stage, scope), *shortfalls(self.run, stage, scope)]
