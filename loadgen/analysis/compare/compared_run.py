"""One run as a comparison sees it: its summary, and its tasks lined up to meet another run's."""

from collections import Counter
from functools import cached_property

import numpy as np
import pandas as pd

from loadgen.analysis.calls.attempts import dependency_figures
from loadgen.analysis.data.tables import RunTables, StageRun
from loadgen.analysis.effects.model import Harm
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics import cost
from loadgen.analysis.replay.misses import is_set_aside
from loadgen.analysis.resilience.failure_modes import tasks_by_fault
from loadgen.analysis.slo import verdict
from loadgen.analysis.stats.latency import elapsed_ms, is_timed
from loadgen.analysis.summarise import summarise

_COLUMNS = ["id", "stage", "index", "name", "outcome", "seen"]
# A write that may have done harm. It can make a comparison inconclusive, but never fail it.
UNCONFIRMED = "unconfirmed write"


class ComparedRun:
    """A run in a comparison, named by a letter."""

    def __init__(self, letter: str, folder: str, run: RunTables) -> None:
        self.letter = letter
        self.folder = folder
        self.run = run
        self.evidence = Evidence(run)
        self.summary = summarise(self.evidence)

    @cached_property
    def voids(self) -> list[str]:
        if self.summary.audit is not None:
            return ["It is an audit, which sends no load and fails tasks on purpose."]
        return list(verdict.voids(self.evidence, self.summary.failure_modes))

    @cached_property
    def parts(self) -> dict[str, StageRun]:
        """The stages that another run can have too, by a name that it would also give them."""
        parts: dict[str, StageRun] = {}
        for stage in self.run.stages:
            if stage.spec.role == "warmup" or stage.purpose in ("search", "early"):
                continue
            # The suite skips what the target never calls, which shifts the numbers in its names.
            suite = stage.purpose == "fault" and stage.spec.faults
            name = stage.spec.faults[0].label if suite else stage.spec.name
            parts[f"{name} (stage {len(parts) + 1})" if name in parts else name] = stage
        return parts

    @cached_property
    def headline(self) -> list[str]:
        """The names of the load stages, or of every part in a run that has none."""
        loaded = [name for name, stage in self.parts.items() if stage.spec.role == "load"]
        return loaded or list(self.parts)

    @cached_property
    def cost_gaps(self) -> list[str]:
        prices = self.evidence.cost
        return cost.spend_gaps(self.evidence.load, prices) if prices and prices.prices else []

    @cached_property
    def tasks(self) -> pd.DataFrame:
        """The tasks of `parts`, with the columns that `Samples` describes.

        Each harm that a task can do has a column of counts too, under its name in `harms`.
        """
        evidence, prices = self.evidence, self.evidence.cost
        tasks = evidence.whole.tasks
        spend = pd.Series(np.nan, index=tasks.index)
        for stage in self.parts.values():
            scope = evidence.of(stage)
            # A spend that is known to be short would make its run look the cheaper.
            if prices and prices.prices and len(scope.tasks) and not cost.spend_gaps(scope, prices):
                spend[scope.tasks.index] = cost.spend_by_task(scope, prices)
        names = {stage.index: name for name, stage in self.parts.items()}
        table = tasks[_COLUMNS].assign(
            part=tasks["stage"].map(names).astype(object),
            closed=tasks["stage"].isin([s.index for s in self.run.stages if s.spec.users]),
            ms=elapsed_ms(tasks).where(is_timed(tasks)),
            spend=spend,
            set_aside=is_set_aside(tasks),
            **self._harms_by_task(),
        )
        return table[table["stage"].isin(names)].sort_values(["stage", "index"])

    def _harms_by_task(self) -> dict[str, "pd.Series[int]"]:
        tasks, outcomes = self.evidence.whole.tasks, self.evidence.outcomes
        found = {harm.noun: outcomes.certain(harm) for harm in Harm}
        found[UNCONFIRMED] = [h for h in outcomes.effects.harms if h.doubt and h.attempt.writes]
        columns = {"leak": tasks["leaks"]}
        for name, calls in found.items():
            counts = Counter(call.task for call in calls)
            columns[name] = tasks["id"].map(counts) if counts else pd.Series(0, tasks.index)
        return columns

    @cached_property
    def hit(self) -> dict[tuple[str, int, str], pd.DataFrame]:
        """The tasks that each fault fired on, by its part, its place there and its label."""
        ids = tasks_by_fault(self.run.calls)
        return {
            (name, place, fault.label): self.tasks[
                self.tasks["id"].isin(ids.get((stage.index, place), []))
            ]
            for name, stage in self.parts.items()
            for place, fault in enumerate(stage.spec.faults)
        }

    @property
    def amplification(self) -> dict[str, float]:
        """Attempts a call by dependency, over `parts` only: searches differ between runs."""
        scope = self.evidence.whole.in_stages([stage.index for stage in self.parts.values()])
        return {name: own.amplification for name, own in dependency_figures(scope.calls).items()}

    @property
    def harms(self) -> dict[str, int | None]:
        """The count of each harm, by its singular noun. None if the run could not see it."""
        summary = self.summary
        sustained = sum(bool(storm.self_sustaining) for storm in summary.storms)
        return {
            **{harm.noun: getattr(summary, harm) for harm in Harm},
            UNCONFIRMED: summary.unconfirmed_writes,
            "leak": summary.leaks,
            "self-sustaining storm": sustained if summary.dependencies else None,
        }
