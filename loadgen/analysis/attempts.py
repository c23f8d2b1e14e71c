"""Groups attempts into logical calls, and counts both for each dependency.

Calls that loadgen made itself are numbered. Of the rest, an attempt continues a call when the same
task sends the same request before any attempt of that call has succeeded. Unattributed requests
follow the same rule, unless several tasks may have sent them: `shared.py` groups those.
"""

import math

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from loadgen.analysis.run import Run
from loadgen.analysis.shared import group_shared, lives_of, shared_requests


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


def group_calls(run: Run) -> pd.DataFrame:
    """`run.calls` with `logical`, `attempt` (from 1), `failed` and `uncertain`.

    Every attempt takes the `stage` of its call's first, so that a stage holds whole calls.
    """
    calls = run.calls.assign(failed=run.calls["error"].notna())
    numbered = calls["call"].notna() & calls["task"].notna()
    calls["request"] = codes(
        calls["task"],
        calls["call"].where(numbered),
        calls["dependency"].mask(numbered),
        calls["key"].mask(numbered),
    )
    first = np.arange(len(calls))  # for each attempt, the row of its call's first
    repeated = calls["request"].duplicated(keep=False)
    lives = lives_of(run.tasks)
    uncertain = calls["request"].isin(shared_requests(calls, lives))

    own = calls.loc[numbered, "request"]
    first[own.index] = own.index.to_series().groupby(own).transform("first")
    for chosen, shared in ((repeated & ~numbered & ~uncertain, False), (uncertain, True)):
        rows = calls.loc[chosen, ["request", "started_s", "ended_s", "failed", "sdk_retry"]]
        rows = rows.sort_values("request", kind="stable")
        first[rows.index] = rows.index[group_shared(rows, lives) if shared else _chains(rows)]

    logical = pd.Series(pd.factorize(first)[0])
    return calls.drop(columns="request").assign(
        stage=calls["stage"].to_numpy()[first],
        logical=logical,
        attempt=logical.groupby(logical).cumcount() + 1,
        uncertain=uncertain,
    )


def codes(*columns: pd.Series) -> NDArray[np.int64]:
    """One number for each distinct combination of values; a missing value is a value too."""
    combined = np.zeros(len(columns[0]), dtype=np.int64)
    for column in columns:
        code, values = pd.factorize(column)
        combined = pd.factorize(combined * (len(values) + 1) + code + 1)[0]
    return combined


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


def measured(run: Run, rows: pd.DataFrame) -> pd.Series:
    """Which tasks or attempts count: those of every stage but warm-up."""
    return ~rows["stage"].isin([stage.index for stage in run.stages if stage.spec.role == "warmup"])


def dependency_figures(calls: pd.DataFrame) -> dict[str, DependencyFigures]:
    """The figures of any slice of what `group_calls` gave."""
    needed = [
        "tool",
        "task",
        "logical",
        "failed",
        "uncertain",
        "input_tokens",
        "output_tokens",
        "error",
    ]
    return {
        str(dependency): DependencyFigures(
            *_counts(rows),
            failed_attempts=int(rows["failed"].sum()),
            unattributed=float(rows["task"].isna().mean()),
            uncertain=float(rows["uncertain"].mean()),
            wasted_tokens=wasted_tokens(rows),
            tools={str(tool): ToolFigures(*_counts(own)) for tool, own in rows.groupby("tool")},
        )
        for dependency, rows in calls[needed].groupby(calls["dependency"])
    }


def _counts(rows: pd.DataFrame) -> tuple[int, int, int, float]:
    calls = rows["logical"].nunique()
    succeeded = rows.loc[~rows["failed"], "logical"].nunique()
    return calls, len(rows), calls - succeeded, len(rows) / calls


def wasted_tokens(rows: pd.DataFrame) -> int | None:
    """The tokens of every attempt but each call's first success; None if no tokens are known."""
    tokens = rows["input_tokens"].add(rows["output_tokens"], fill_value=0)
    if tokens.isna().all():
        return None
    useful = rows.loc[~rows["failed"], "logical"].drop_duplicates().index
    wasted = int(tokens.sum() - tokens[useful].sum())
    # A model goes on working for a caller who has left, and nobody hears what that cost.
    unheard = rows["failed"] & tokens.isna() & ~rows["error"].fillna("").str.startswith("HTTP")
    return None if not wasted and unheard.any() else wasted
