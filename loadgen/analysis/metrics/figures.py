"""The figures of any set of tasks: all the load stages, one stage, or one task by name."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from loadgen.analysis.data.columns import Array
from loadgen.analysis.data.tables import data_rows, forwarded_at_s, share_a_task
from loadgen.analysis.data.turns import turns_of
from loadgen.analysis.stats.intervals import Estimate, rate_of
from loadgen.analysis.stats.latency import (
    Percentiles,
    elapsed_ms,
    is_timed,
    latencies_ms,
    percentiles_of,
)
from loadgen.analysis.stats.shares import ObservedShare
from loadgen.analysis.timing import token_rates
from loadgen.analysis.timing.own_delay import OwnDelays
from loadgen.analysis.timing.split import TaskTimes, TimeSplit
from loadgen.failures import UNJUDGED
from loadgen.profile.models.targets.base import AGENT
from loadgen.records import Outcome

_TIMINGS = ["ms", "passed", "at_s", "ttft_ms", "first_answer_ms", "burst", "token_ms"]
_TOKEN_KINDS = ("input", "output", "cached", "cache_write")


class Counts(msgspec.Struct, frozen=True):
    """How many tasks had each of the seven outcomes. They sum to `scheduled`."""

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
    cache_write: int | None = None
    output_per_s: float | None = None
    peak_per_minute: int | None = None  # input and output together
    peak_window_s: float | None = None  # under 60, the peak is scaled up from this long

    @property
    def totals(self) -> dict[str, int]:
        """The count of each kind of token that was reported."""
        counts = {kind: getattr(self, kind) for kind in _TOKEN_KINDS}
        return {kind: count for kind, count in counts.items() if count is not None}


class ToolFailures(msgspec.Struct, frozen=True):
    attempts: Estimate = Estimate()  # of those that were forwarded
    calls: Estimate = Estimate()  # after retries, and as the agent saw them: a refusal counts


class Figures(msgspec.Struct, frozen=True, kw_only=True):
    """The figures that are reported for any set of tasks."""

    tasks: Counts
    success: Estimate
    latency_ms: Percentiles
    deadline_ms: float | None  # set where tasks timed out: a percentile this high means "more"
    turn_ms: Percentiles
    ttft_ms: Percentiles
    first_answer_ms: Percentiles  # like TTFT, but to the first text of the answer itself
    error_ms: Percentiles  # how long errored tasks took
    token_ms: Percentiles  # the time per output token of each turn
    time_ms: TimeSplit  # of the tasks that latency covers
    tokens: Tokens
    tool_failures: ToolFailures


@dataclass(frozen=True)
class Scope:
    """Some tasks with their final outcomes, and the attempts that belong to them.

    A run has many scopes and may have millions of attempts, so none holds a copy of its own.
    """

    tasks: pd.DataFrame
    run_calls: pd.DataFrame  # these two are the whole run's
    run_turns: pd.DataFrame
    call_rows: Array | None = None  # which of `run_calls` are its own, if not all
    omits_untied_calls: bool = False  # calls that are tied to no task may be these tasks'
    run_times: TaskTimes | None = None  # the whole run's too
    length_s: float | None = None  # of its stages together, if it covers whole ones
    run_delays: OwnDelays | None = None

    @property
    def calls(self) -> pd.DataFrame:
        return self.calls_with(*self.run_calls)

    def calls_with(self, *columns: Hashable, where: ArrayLike | None = None) -> pd.DataFrame:
        """These columns of its attempts, or of those for which `where` is true."""
        calls, rows = self.run_calls[list(columns)], self._rows(where)
        return calls if rows is None else calls.take(rows)

    def of_calls(self, column: str) -> "pd.Series[Any]":
        """One column of its attempts."""
        values = self.run_calls[column]
        return values if self.call_rows is None else values.take(self.call_rows)

    def _rows(self, where: ArrayLike | None) -> Array | None:
        if where is None or np.all(where):
            return self.call_rows
        rows = np.flatnonzero(where)
        return rows if self.call_rows is None else self.call_rows[rows]

    def narrowed(self, tasks: ArrayLike, calls: ArrayLike) -> "Scope":
        """A scope of only the tasks and attempts that these two masks select."""
        rows = np.flatnonzero(tasks)
        together = len(rows) and rows[-1] - rows[0] == len(rows) - 1  # then they need no copy
        own = self.tasks.iloc[rows[0] : rows[-1] + 1] if together else self.tasks.take(rows)
        return replace(
            self, tasks=own, call_rows=self._rows(calls), omits_untied_calls=False, length_s=None
        )

    def in_stages(self, indices: list[int], length_s: float | None = None) -> "Scope":
        stages = self.tasks["stage"], self.of_calls("stage")
        own = self.narrowed(*(np.isin(each, indices) for each in stages))
        return replace(own, length_s=length_s)

    def named(self, name: str) -> "Scope":
        """A scope of only the tasks with this name, and their attempts."""
        chosen, calls = self.tasks["name"] == name, self.calls_with("task_code", "tied")
        own = self.narrowed(chosen, share_a_task(calls, self.tasks.loc[chosen, ["task_code"]]))
        return replace(own, omits_untied_calls=not calls["tied"].all(), length_s=self.length_s)

    @property
    def judged(self) -> "Scope":
        """Without the tasks that the test itself could not set up or verify."""
        tasks = _judged(self.tasks)
        return self if tasks is self.tasks else replace(self, tasks=tasks)

    def having(self, outcome: Outcome) -> "pd.Series[bool]":
        """Which tasks have this final outcome."""
        return self.tasks["outcome"] == outcome

    def share_having(self, outcome: Outcome) -> ObservedShare:
        """The share of tasks with this final outcome."""
        return share_having(self.tasks, outcome)

    @cached_property
    def lifetimes_s(self) -> "pd.Series[float]":
        """How long each task lasted by the wall clock, think time included."""
        return self.tasks["ended_s"] - self.tasks["scheduled_s"]

    @cached_property
    def answered(self) -> "pd.Series[bool]":
        """The tasks that ran to their end in time, rightly or wrongly."""
        return self.tasks["seen"].isin([Outcome.SUCCEEDED, Outcome.WRONG])

    @property
    def turns(self) -> pd.DataFrame:
        return turns_of(self.tasks, self.run_turns[_TIMINGS])

    @property
    def to_tools(self) -> "pd.Series[bool]":
        """Which attempts went neither to a model nor to the agent."""
        calls = self.calls_with("model", "dependency")
        return ~calls["model"] & (calls["dependency"] != AGENT)

    @property
    def tool_calls_failed(self) -> "pd.Series[bool]":
        """For each call to a tool, whether all of its attempts failed."""
        attempts = self.calls_with("logical", "failed", where=self.to_tools)
        return attempts.groupby("logical", sort=False)["failed"].all()

    @cached_property
    def counts(self) -> Counts:
        counts = self.tasks["outcome"].value_counts()
        return Counts(len(self.tasks), **{str(name): int(n) for name, n in counts.items()})

    @cached_property
    def tokens(self) -> Tokens:
        """Token totals, from the model calls where they were seen, or else from the agent."""
        columns = ["stage", "started_s", "ended_s", *(f"{kind}_tokens" for kind in _TOKEN_KINDS)]
        counted = self.of_calls("input_tokens").notna() | self.of_calls("output_tokens").notna()
        if counted.any():
            calls = self.calls_with(*columns, "guard_wait_s", where=counted)
            return _tokens_in(_as_forwarded(calls), self.length_s)
        tasks = self.tasks[columns].dropna(subset=["input_tokens", "output_tokens"], how="all")
        return _tokens_in(tasks.sort_values("started_s"), self.length_s)

    def _token_ms(self, turns: pd.DataFrame) -> Percentiles:
        """By turn or, where no call that was timed is tied to a turn, by call."""
        token_ms = turns["token_ms"].dropna()
        if token_ms.empty and not self.run_calls["tied"].all():
            token_ms = self.of_calls("token_ms").dropna()
        return percentiles_of(token_ms)

    def _time_ms(self) -> TimeSplit:
        if self.run_times is None:
            return TimeSplit()
        return self.run_times.split(
            self.tasks.loc[is_timed(self.tasks), ["scheduled_s", "ended_s"]]
        )

    @cached_property
    def figures(self) -> Figures:
        tasks, turns = self.tasks, self.turns
        late_s = tasks["deadline_s"][tasks["seen"] == Outcome.TIMED_OUT]
        ttft_ms = turns["ttft_ms"].dropna()
        answer_ms = turns["first_answer_ms"][turns["ttft_ms"].notna()]
        # The last turn of a task that errored was never answered, and has no latency.
        answered = turns["place"] < (tasks["turns"] - ~is_timed(tasks)).to_numpy()[turns["owner"]]
        return Figures(
            tasks=self.counts,
            success=self.share_having(Outcome.SUCCEEDED).estimate,
            latency_ms=percentiles_of(latencies_ms(tasks)),
            deadline_ms=float(late_s.min() * 1000) if len(late_s) else None,
            turn_ms=percentiles_of(turns["ms"][answered]),
            ttft_ms=percentiles_of(ttft_ms),
            first_answer_ms=percentiles_of(answer_ms.where(answer_ms > 0, ttft_ms)),
            error_ms=percentiles_of(elapsed_ms(tasks)[tasks["seen"] == Outcome.ERRORED]),
            token_ms=self._token_ms(turns),
            time_ms=self._time_ms(),
            tokens=self.tokens,
            tool_failures=ToolFailures(
                rate_of(self.of_calls("failed")[self.to_tools & self.of_calls("awaited")]),
                rate_of(self.tool_calls_failed),
            ),
        )


def _judged(tasks: pd.DataFrame) -> pd.DataFrame:
    unjudged = np.array(tasks["outcome"] != Outcome.SUCCEEDED)  # few, and the kinds are slow
    unjudged[unjudged] = tasks["failure"][unjudged].isin(UNJUDGED)
    return tasks[~unjudged] if unjudged.any() else tasks


def share_having(tasks: pd.DataFrame, outcome: Outcome) -> ObservedShare:
    """The share of these tasks with this final outcome, of those that have a result."""
    tasks = _judged(tasks)
    return ObservedShare.of(tasks["outcome"] == outcome, data_rows(tasks))


def _as_forwarded(calls: pd.DataFrame) -> pd.DataFrame:
    """The attempts, each begun when the guards let it go: a quota counts it from then."""
    if not (calls["guard_wait_s"] > 0).any():
        return calls
    return calls.assign(started_s=forwarded_at_s(calls)).sort_values("started_s")


def _tokens_in(rows: pd.DataFrame, length_s: float | None) -> Tokens:
    """The totals and rates of these calls or tasks, which are in order of their start."""
    read, written, cached, cache_write = (_total(rows[f"{kind}_tokens"]) for kind in _TOKEN_KINDS)
    if written is None or not length_s:
        return Tokens(read, written, cached, cache_write)
    took_s = token_rates.delivery_s(rows["stage"].to_numpy(), rows["ended_s"].to_numpy(), length_s)
    per_s = round(written / took_s, 3)
    if read is None:
        return Tokens(read, written, cached, cache_write, per_s)
    both = rows["input_tokens"].fillna(0) + rows["output_tokens"].fillna(0)
    peak = token_rates.peak_per_minute(rows["started_s"].to_numpy(), both.to_numpy(), took_s)
    window_s = round(min(took_s, token_rates.MINUTE_S), 3)
    return Tokens(read, written, cached, cache_write, per_s, peak, window_s)


def _total(values: "pd.Series[float]") -> int | None:
    return int(values.sum()) if values.notna().any() else None
