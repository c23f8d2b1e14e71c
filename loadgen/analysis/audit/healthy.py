"""What the tasks do while nothing is broken, from the stages that open an audit."""

import math

import pandas as pd

from loadgen.analysis.audit.experiments import seen_attempts
from loadgen.analysis.evidence import Evidence


class Healthy:
    """The unloaded tasks that were answered, and their calls."""

    def __init__(self, evidence: Evidence) -> None:
        scope = evidence.unloaded
        self.tasks = scope.tasks[scope.answered]
        calls = scope.calls[~scope.calls["revealed"]]
        calls = calls[calls["task"].isin(self.tasks["id"]) | ~calls["tied"]]
        self.calls = calls.assign(name=calls["task"].map(self.tasks.set_index("id")["name"]))

    def attempts(self, dependency: str, tool: str | None = None) -> pd.DataFrame:
        return seen_attempts(self.calls, dependency, tool)

    def reaches(self, dependency: str, tool: str | None = None) -> bool:
        """Whether some attempt at it got a good reply."""
        return not self.attempts(dependency, tool)["failed"].all()

    def is_tied(self, dependency: str, tool: str | None = None) -> bool:
        """Whether every attempt at it could be tied to its task."""
        return bool(self.attempts(dependency, tool)["tied"].all())

    def callers(self, dependency: str, tool: str | None = None) -> list[str]:
        """The names of the tasks that call it most surely, the quickest first."""
        calling = self.tasks["id"].isin(self.attempts(dependency, tool)["task"])
        shares = calling.groupby(self.tasks["name"]).mean()
        surest = shares.index[(shares == shares.max()) & (shares > 0)]
        lengths_s = self.lengths_s.groupby(self.tasks["name"]).median()
        return [str(name) for name in lengths_s[surest].sort_values().index]

    def most_calls(self, dependency: str, tool: str | None = None) -> dict[str | None, int]:
        """The most calls that one task made to it, by the task's name.

        Calls that are tied to no task are shared evenly, under the name None.
        """
        attempts = self.attempts(dependency, tool)
        by_task = attempts.groupby(["name", "task"])["logical"].nunique()
        most: dict[str | None, int] = {
            str(name): int(count) for name, count in by_task.groupby("name").max().items()
        }
        if untied := int((~attempts["tied"]).sum()):
            most[None] = math.ceil(untied / len(self.tasks))
        return most

    def tools_beyond(self, dependency: str, attempts: pd.DataFrame) -> list[str]:
        """The tools of it that tasks use, and that none of these attempts went to."""
        return sorted(set(self.attempts(dependency)["tool"].dropna()) - set(attempts["tool"]))

    def calls_per_task(self, dependency: str, weights: dict[str, float]) -> float:
        """The mean number of calls to it, in the mix that these weights of task names give."""
        attempts = self.attempts(dependency)
        tasks = self.tasks["name"].value_counts()
        calls = attempts.groupby("name")["logical"].nunique().reindex(tasks.index, fill_value=0)
        mix = pd.Series([weights.get(name, 1.0) for name in tasks.index], tasks.index)
        untied = attempts.loc[~attempts["tied"], "logical"].nunique() / len(self.tasks)
        return float((calls / tasks * mix).sum() / mix.sum()) + untied

    @property
    def lengths_s(self) -> "pd.Series[float]":
        """How long each task took, less its think time."""
        return self.tasks["ended_s"] - self.tasks["scheduled_s"] - self.tasks["paused_s"]
