"""Groups attempts into logical calls, and counts both for each dependency.

Calls that loadgen made itself are numbered. Of the rest, an attempt continues a call when the same
task sends the same request before any attempt of that call has succeeded. Requests that are tied
to no task follow the same rule, unless several tasks may have sent them: `untraced_calls.py` groups
those.
"""

import math

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from loadgen.analysis.calls.untraced_calls import group_shared, lifetimes_of, shared_requests
from loadgen.analysis.calls.wasted_tokens import WASTE_COLUMNS, wasted_tokens
from loadgen.analysis.data.tables import RunTables
from loadgen.failures import FailureKind

DEPENDENCY_COLUMNS = [
    "dependency",
    "tool",
    "tied",
    "logical",
    "failed",
    "uncertain",
    *WASTE_COLUMNS,
]
_MOST_CODES = np.iinfo(np.int64).max


class ToolFigures(msgspec.Struct, frozen=True):
    calls: int
    attempts: int
    failed_calls: int  # no attempt succeeded
    amplification: float  # attempts / calls


class DependencyFigures(ToolFigures, frozen=True):
    failed_attempts: int
    unattributed: float  # the share of attempts that are tied to no task
    uncertain: float  # the share whose grouping is a guess, which errs towards fewer retries
    wasted_tokens: int | None
    tools: dict[str, ToolFigures]


def group_calls(run: RunTables) -> pd.DataFrame:
    """`run.calls` with `logical`, `attempt` (from 1), `failed` and `uncertain`.

    Every attempt takes the `stage` of its call's first, so that a stage holds whole calls.
    """
    calls = run.calls.assign(failed=run.calls["error"].notna())
    # loadgen follows no redirect. An agent does, and the request that follows has its own record.
    unnumbered = calls.loc[calls["failed"] & calls["call"].isna(), "failure"]
    calls.loc[unnumbered.index[unnumbered == FailureKind.REDIRECT], "failed"] = False
    numbered = calls["call"].notna() & calls["tied"]
    calls["request"] = codes(
        calls["task_code"],
        calls["dependency"].cat.codes.mask(numbered, -1),
        calls["key"].mask(numbered, calls["call"].fillna(0).astype(np.int64)),
    )
    first = np.arange(len(calls))  # for each attempt, the row of its call's first
    request = calls["request"].to_numpy()
    repeated = np.bincount(request)[request] > 1
    uncertain = np.zeros(len(calls), bool)
    columns = ["request", "started_s", "ended_s", "failed", "sdk_retry"]
    if (repeated & ~calls["tied"]).any():
        lifetimes = lifetimes_of(run.tasks)
        uncertain = np.isin(request, shared_requests(calls, lifetimes))
        rows = calls.loc[uncertain, columns].sort_values("request", kind="stable")
        first[rows.index] = rows.index[group_shared(rows, lifetimes)]
    own = calls.loc[repeated & numbered, "request"]
    first[own.index] = own.index.to_series().groupby(own).transform("first")
    rows = calls.loc[repeated & ~numbered & ~uncertain, columns]
    rows = rows.sort_values("request", kind="stable")
    first[rows.index] = rows.index[_chains(rows)]

    logical = (first == np.arange(len(calls))).cumsum()[first] - 1
    attempt = np.ones(len(calls), np.int64)
    attempt[repeated] += pd.Series(first[repeated]).groupby(first[repeated]).cumcount().to_numpy()
    return calls.drop(columns="request").assign(
        stage=calls["stage"].to_numpy()[first],
        logical=logical,
        attempt=attempt,
        uncertain=uncertain,
    )


def codes(*columns: pd.Series) -> NDArray[np.int64]:
    """A number for each distinct combination of values, in the order in which they first occur.

    A missing value is a value too.
    """
    combined, size = np.zeros(len(columns[0]), dtype=np.int64), 1
    for column in columns:
        code, values = pd.factorize(column)
        if size * (len(values) + 1) > _MOST_CODES:
            combined, size = pd.factorize(combined)[0], len(combined)
        combined, size = combined * (len(values) + 1) + code + 1, size * (len(values) + 1)
    return pd.factorize(combined)[0]


def _chains(rows: pd.DataFrame) -> list[int]:
    """For attempts in order of request and start, the position of the first of each one's call."""
    firsts = []
    current, first, answered_s = -1, 0, math.inf
    columns = (rows[name].tolist() for name in ("request", "started_s", "ended_s", "failed"))
    for place, (request, started_s, ended_s, failed) in enumerate(zip(*columns, strict=True)):
        if request != current or started_s >= answered_s:
            current, first, answered_s = request, place, math.inf
        if not failed:
            answered_s = min(answered_s, ended_s)
        firsts.append(first)
    return firsts


def measured(run: RunTables, rows: pd.DataFrame) -> pd.Series:
    """Which tasks or attempts count: those of every stage but warm-up."""
    return ~rows["stage"].isin([stage.index for stage in run.stages if stage.spec.role == "warmup"])


def dependency_figures(calls: pd.DataFrame) -> dict[str, DependencyFigures]:
    """The figures of any slice of what `group_calls` gave."""
    return {
        str(dependency): DependencyFigures(
            *_counts(rows),
            failed_attempts=int(rows["failed"].sum()),
            unattributed=float((~rows["tied"]).mean()),
            uncertain=float(rows["uncertain"].mean()),
            wasted_tokens=wasted_tokens(rows),
            tools={
                str(tool): ToolFigures(*_counts(own))
                for tool, own in rows[["logical", "failed"]].groupby(rows["tool"])
            },
        )
        for dependency, rows in calls[DEPENDENCY_COLUMNS].groupby("dependency")
    }


def _counts(rows: pd.DataFrame) -> tuple[int, int, int, float]:
    logical = rows["logical"].to_numpy()
    calls, succeeded = (
        int(np.count_nonzero(np.bincount(own))) for own in (logical, logical[~rows["failed"]])
    )
    return calls, len(rows), calls - succeeded, len(rows) / calls
