"""The figures of any set of tasks: all the load stages, one stage, or one task by name."""

from dataclasses import dataclass
from functools import cached_property

import msgspec
import pandas as pd

from loadgen.analysis.intervals import Rate, rate_of
from loadgen.analysis.latency import TIMED, Percentiles, elapsed_ms, latencies_ms, percentiles_of
from loadgen.profile.targets import AGENT
from loadgen.records import Outcome, TurnRecord


class Counts(msgspec.Struct, frozen=True):
    """The seven outcomes, which sum to `scheduled`."""

    scheduled: int = 0
    succeeded: int = 0
    wrong: int = 0
    errored: int = 0
    timed_out: int = 0
    looped: int = 0
    dropped: int = 0
    interrupted: int = 0


class Tokens(msgspec.Struct, frozen=True):
    input: int | None = None
    output: int | None = None
    cached: int | None = None


class ToolFailures(msgspec.Struct, frozen=True):
    attempts: Rate = Rate()
    calls: Rate = Rate()  # after retries


class Figures(msgspec.Struct, frozen=True, kw_only=True):
    tasks: Counts
    success: Rate
    latency_ms: Percentiles
    deadline_ms: float | None  # set where tasks timed out: a percentile this high means "more"
    turn_ms: Percentiles
    ttft_ms: Percentiles
    first_answer_ms: Percentiles  # like TTFT, but to the first text of the answer itself
    error_ms: Percentiles  # how long errored tasks took
    tokens: Tokens
    tool_failures: ToolFailures


@dataclass(frozen=True)
class Scope:
    """Some settled tasks, and the attempts that belong to them."""

    tasks: pd.DataFrame
    calls: pd.DataFrame
    strays: bool = False  # it leaves out calls, tied to no task, that may be these tasks'

    def in_stages(self, indices: list[int]) -> "Scope":
        return Scope(
            self.tasks[self.tasks["stage"].isin(indices)],
            self.calls[self.calls["stage"].isin(indices)],
        )

    def named(self, name: str) -> "Scope":
        tasks = self.tasks[self.tasks["name"] == name]
        strays = bool(self.calls["task"].isna().any())
        return Scope(tasks, self.calls[self.calls["task"].isin(tasks["id"])], strays)

    def having(self, outcome: Outcome) -> "pd.Series[bool]":
        return self.tasks["outcome"] == outcome

    @cached_property
    def lives_s(self) -> "pd.Series[float]":
        """How long each task lasted by the wall clock, think time included."""
        return self.tasks["ended_s"] - self.tasks["scheduled_s"]

    @cached_property
    def answered(self) -> "pd.Series[bool]":
        """The tasks that ran to their end in time, rightly or wrongly."""
        return self.tasks["seen"].isin([Outcome.SUCCEEDED, Outcome.WRONG])

    @cached_property
    def turns(self) -> list[TurnRecord]:
        return [turn for turns in self.tasks["turns"] for turn in turns]

    @cached_property
    def tool_attempts(self) -> pd.DataFrame:
        return self.calls[~self.calls["model"] & (self.calls["dependency"] != AGENT)]

    @cached_property
    def tool_calls_failed(self) -> "pd.Series[bool]":
        return self.tool_attempts.groupby("logical", sort=False)["failed"].all()

    @cached_property
    def counts(self) -> Counts:
        counts = self.tasks["outcome"].value_counts()
        return Counts(len(self.tasks), **{str(name): int(n) for name, n in counts.items()})

    @cached_property
    def tokens(self) -> Tokens:
        """From the model calls where they were seen, or else as the agent reported them."""
        if self.calls["input_tokens"].notna().any() or self.calls["output_tokens"].notna().any():
            names = ("input_tokens", "output_tokens", "cached_tokens")
            return Tokens(*(_total(self.calls[name]) for name in names))
        return Tokens(_total(self.tasks["input_tokens"]), _total(self.tasks["output_tokens"]))

    def figures(self) -> Figures:
        tasks = self.tasks
        late_s = tasks["deadline_s"][tasks["seen"] == Outcome.TIMED_OUT]
        streamed = [turn for turn in self.turns if turn.ttft_ms is not None]
        # The last turn of a task that errored was never answered, and has no latency.
        answered = [
            turn.ms
            for turns, seen in zip(tasks["turns"], tasks["seen"], strict=True)
            for turn in (turns if seen in TIMED else turns[:-1])
        ]
        return Figures(
            tasks=self.counts,
            success=rate_of(self.having(Outcome.SUCCEEDED)),
            latency_ms=percentiles_of(latencies_ms(tasks)),
            deadline_ms=float(late_s.min() * 1000) if len(late_s) else None,
            turn_ms=percentiles_of(answered),
            ttft_ms=percentiles_of([turn.ttft_ms or 0.0 for turn in streamed]),
            first_answer_ms=percentiles_of(
                [turn.first_answer_ms or turn.ttft_ms or 0.0 for turn in streamed]
            ),
            error_ms=percentiles_of(elapsed_ms(tasks)[tasks["seen"] == Outcome.ERRORED]),
            tokens=self.tokens,
            tool_failures=ToolFailures(
                rate_of(self.tool_attempts["failed"]), rate_of(self.tool_calls_failed)
            ),
        )


def _total(values: "pd.Series[float]") -> int | None:
    return int(values.sum()) if values.notna().any() else None
