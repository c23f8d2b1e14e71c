"""Groups attempts into logical calls, and counts both for each dependency."""

import msgspec
import numpy as np
import pandas as pd

from loadgen.analysis.calls.retries import RetrySign, find_retries
from loadgen.analysis.calls.wasted_tokens import WASTE_COLUMNS, wasted_tokens
from loadgen.analysis.data.tables import RunTables
from loadgen.failures import FailureKind

DEPENDENCY_COLUMNS = [
    "dependency",
    "tool",
    "tied",
    "logical",
    "failed",
    "awaited",
    "uncertain",
    "retry_sign",
    *WASTE_COLUMNS,
]
_NOT_READY = (404, 409, 423, 425)  # how a service tells a poll to come again
_SIGN_WORDS = {
    "own": "as loadgen's own",
    "sdk_count": "by the SDK's retry count",
    "same_request": "by an identical request",
    "after_failure": "by the same task and route after a failure",
}


class ToolFigures(msgspec.Struct, frozen=True):
    calls: int
    attempts: int
    failed_calls: int  # no attempt succeeded, and not only as guards kept them all back
    amplification: float  # attempts / calls


class DependencyFigures(ToolFigures, frozen=True):
    failed_attempts: int  # of those that were forwarded while their caller waited
    unattributed: float  # the share of attempts that are tied to no task
    uncertain: float  # the share whose grouping is a guess, which errs towards fewer retries
    wasted_tokens: int | None
    tools: dict[str, ToolFigures]
    retries_by: dict[str, int] = {}  # how many retries were recognised in each way

    def how_retries_were_recognised(self) -> str:
        """Such as "by the SDK's retry count (40)". Empty if there was no retry."""
        return ", ".join(f"{_SIGN_WORDS[sign]} ({n:,})" for sign, n in self.retries_by.items())


def group_calls(run: RunTables) -> pd.DataFrame:
    """`run.calls` with `logical`, `attempt` (from 1), `failed`, `retry_sign` and `uncertain`.

    `awaited` says that its caller was still there when the attempt reached the dependency.
    Every attempt takes the `stage` of its call's first, so that a stage holds whole calls.
    """
    calls = run.calls.assign(failed=_failed(run.calls))
    first, sign, uncertain = find_retries(run, calls)
    logical = (first == np.arange(len(calls))).cumsum()[first] - 1
    repeated = np.bincount(logical)[logical] > 1
    attempt = np.ones(len(calls), np.int64)
    attempt[repeated] += pd.Series(first[repeated]).groupby(first[repeated]).cumcount().to_numpy()
    return calls.assign(
        stage=calls["stage"].to_numpy()[first],
        logical=logical,
        attempt=attempt,
        retry_sign=sign,
        uncertain=uncertain,
        awaited=calls["forwarded"] & ~_left_in_queue(calls),
    )


def _left_in_queue(calls: pd.DataFrame) -> "pd.Series[bool]":
    """Which attempts guards held for all the time that their caller waited."""
    wait_s = calls["guard_wait_s"].astype(float)
    whole_time = wait_s.round(6) >= (calls["ended_s"] - calls["started_s"]).round(6)
    return (calls["failure"] == FailureKind.TIMEOUT) & (wait_s > 0) & whole_time


def _failed(calls: pd.DataFrame) -> "pd.Series[bool]":
    failed = calls["error"].notna()
    own = calls.loc[failed, ["failure", "call", "polls", "status", "fault"]]
    # loadgen follows no redirect. An agent does, and the request that follows has its own record.
    redirected = (own["failure"] == FailureKind.REDIRECT) & own["call"].isna()
    says_wait = own["status"].isin(_NOT_READY) | (own["failure"] == FailureKind.REPORTED)
    failed[own.index[redirected | (own["polls"] & says_wait & own["fault"].isna())]] = False
    return failed


def measured(run: RunTables, rows: pd.DataFrame) -> pd.Series:
    """Which tasks or attempts count: those of every stage but warm-up."""
    return ~rows["stage"].isin([stage.index for stage in run.stages if stage.spec.role == "warmup"])


def dependency_figures(calls: pd.DataFrame) -> dict[str, DependencyFigures]:
    """The figures of any slice of what `group_calls` gave."""
    calls = calls[DEPENDENCY_COLUMNS]
    places = calls.groupby("dependency").indices  # iterating over groups would copy them all
    return {str(name): _figures(calls.iloc[places[name]]) for name in sorted(places, key=str)}


def _figures(rows: pd.DataFrame) -> DependencyFigures:
    return DependencyFigures(
        *_counts(rows),
        failed_attempts=int((rows["failed"] & rows["awaited"]).sum()),
        unattributed=float((~rows["tied"]).mean()),
        uncertain=float(rows["uncertain"].mean()),
        wasted_tokens=wasted_tokens(rows),
        tools={
            str(tool): ToolFigures(*_counts(own))
            for tool, own in rows[["logical", "failed", "awaited"]].groupby(rows["tool"])
        },
        retries_by={
            RetrySign(sign).name.lower(): int(count)
            for sign, count in enumerate(np.bincount(rows["retry_sign"]))
            if sign and count
        },
    )


def _counts(rows: pd.DataFrame) -> tuple[int, int, int, float]:
    logical, good = rows["logical"].to_numpy(), ~rows["failed"].to_numpy()
    calls, tried, succeeded = (
        int(np.count_nonzero(np.bincount(own)))
        for own in (logical, logical[good | rows["awaited"].to_numpy()], logical[good])
    )
    return calls, len(rows), tried - succeeded, len(rows) / calls
