"""Tells which attempts are retries: the same intent, tried again after a failure.

The evidence, strongest first, is loadgen's own numbering, an identical request, the count that an
SDK sends, and last that the task went back to a route where it had just failed.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pandas as pd

from loadgen.analysis.calls.untraced_calls import (
    SHORTEST_TIMEOUT_S,
    group_shared,
    lifetimes_of,
    shared_requests,
)
from loadgen.analysis.data.columns import NO_DIGEST, Array, codes
from loadgen.analysis.data.tables import RunTables, share_a_task
from loadgen.analysis.data.turns import turn_starts_s
from loadgen.failures import FailureKind
from loadgen.records import Outcome

_RETRIABLE_4XX = (408, 409, 425, 429)
_QUICK_QUANTILE = 0.1
_TOGETHER = 0.25  # parallel samples start within this part of a quick call's length
_ENOUGH_TASKS = 5  # to know how many calls a task makes when nothing fails


class RetrySign(IntEnum):
    """How an attempt was known to be a retry."""

    NONE = 0
    OWN = 1
    SDK_COUNT = 2
    SAME_REQUEST = 3
    AFTER_FAILURE = 4


class Grouping(NamedTuple):
    """An entry for each attempt."""

    first: Array  # the row of its call's first attempt
    sign: Array
    uncertain: Array


class _Try(NamedTuple):
    row: int
    started_s: float
    ended_s: float
    failed: bool
    sdk_retry: float  # NaN where the caller does not say
    status: float
    model: bool
    polls: bool
    args: dict[str, str]
    route: int
    failure: FailureKind | None


@dataclass(eq=False)
class _Call:
    """The attempts that are known so far to be one call."""

    tries: list[_Try]

    @property
    def last(self) -> _Try:
        return self.tries[-1]

    def had_failed_by(self, at_s: float) -> bool:
        """A hang-up is seen a little after the retry that follows it, so the midpoint decides."""
        over = at_s >= (self.last.started_s + self.last.ended_s) / 2
        return over and all(each.failed for each in self.tries)


def find_retries(run: RunTables, calls: pd.DataFrame) -> Grouping:
    """`calls` is `run.calls` with `failed`."""
    first, uncertain = _by_request(run, calls)
    numbered = calls["call"].notna().to_numpy()
    sign = np.where(numbered, RetrySign.OWN, RetrySign.SAME_REQUEST).astype(np.int8)
    sign[first == np.arange(len(calls))] = RetrySign.NONE
    grouping = Grouping(first, sign, uncertain)
    if calls["failed"].any() or (calls["sdk_retry"] > 0).any():
        _join_by_route(run, calls, grouping)
    sign[(sign != RetrySign.NONE) & (calls["sdk_retry"] > 0).to_numpy()] = RetrySign.SDK_COUNT
    return grouping


def _by_request(run: RunTables, calls: pd.DataFrame) -> tuple[Array, Array]:
    """Groups by loadgen's own numbers and by identical requests. Gives `first` and `uncertain`."""
    numbered = calls["call"].notna() & calls["tied"]
    request = codes(
        calls["task_code"],
        calls["dependency"].cat.codes.mask(numbered, -1),
        calls["key"].mask(numbered, calls["call"].fillna(0).astype(np.int64)),
    )
    calls = calls.assign(request=request)
    first, uncertain = np.arange(len(calls)), np.zeros(len(calls), bool)
    repeated = (np.bincount(request)[request] > 1) & (numbered | ~calls["polls"]).to_numpy()
    if (repeated & ~calls["tied"]).any():
        lifetimes = lifetimes_of(run.tasks)
        uncertain = np.isin(request, shared_requests(calls, lifetimes)) & repeated
        rows = calls[uncertain].sort_values("request", kind="stable")
        first[rows.index] = rows.index[group_shared(rows, lifetimes)]
    own = calls.loc[repeated & numbered, "request"]
    first[own.index] = own.index.to_series().groupby(own).transform("first")
    rest = repeated & ~numbered.to_numpy() & ~uncertain
    if rest.any():
        together_s = _together_s(calls)
        for tries in _tries_by(calls, request, rest):
            for call in _identical_requests(tries, together_s[tries[0].row]):
                first[[each.row for each in call.tries]] = call.tries[0].row
    return first, uncertain


def _together_s(calls: pd.DataFrame) -> Array:
    """For each attempt, how soon after it an identical one still counts as sent alongside."""
    lengths_s = (calls["ended_s"] - calls["started_s"]).mask(calls["failed"])
    kinds = codes(calls["dependency"], calls["tool"])
    quick_s = lengths_s.groupby(kinds).quantile(_QUICK_QUANTILE).fillna(0).to_numpy()
    together_s: Array = np.maximum(_TOGETHER * quick_s[kinds], SHORTEST_TIMEOUT_S)
    return together_s


def _tries_by(calls: pd.DataFrame, groups: Array, chosen: Array) -> Iterator[list[_Try]]:
    """The chosen attempts of each group, in the order of their start."""
    rows = np.flatnonzero(chosen)
    rows = rows[np.argsort(groups[rows], kind="stable")]
    columns = (calls[name].to_numpy()[rows].tolist() for name in _Try._fields[1:])
    pairs = zip(groups[rows].tolist(), map(_Try, rows.tolist(), *columns), strict=True)
    for _, own in groupby(pairs, key=lambda pair: pair[0]):
        yield [each for _, each in own]


def _identical_requests(tries: list[_Try], together_s: float) -> list[_Call]:
    """Groups the attempts of one sender that are the same request."""
    calls: list[_Call] = []
    waiting: list[_Call] = []  # those with no success yet
    answered_s = -np.inf  # when the latest success came
    for attempt in tries:
        at_s = attempt.started_s
        for call in waiting.copy():
            if ends_s := [t.ended_s for t in call.tries if not t.failed and t.ended_s <= at_s]:
                answered_s = max(answered_s, *ends_s)
                waiting.remove(call)
        failed = (call for call in waiting if call.had_failed_by(at_s))
        # A caller may give up on a request without closing it. Samples, though, start together or
        # as others are answered.
        given_up = (c for c in waiting if answered_s < c.last.started_s <= at_s - together_s)
        if call_before := next(failed, None) or next(given_up, None):
            call_before.tries.append(attempt)
        else:
            calls.append(_Call([attempt]))
            waiting.append(calls[-1])
    return calls


def _join_by_route(run: RunTables, calls: pd.DataFrame, grouping: Grouping) -> None:
    """Joins calls whose requests differ, as when the prompt holds the time."""
    routes = codes(calls["task_code"], calls["dependency"], calls["tool"], calls["route"])
    troubled = (calls["failed"] | (calls["sdk_retry"] > 0)).to_numpy()
    # loadgen's own calls have a route only where a model chose to make them.
    open_to_it = (calls["call"].isna() | (calls["route"] != NO_DIGEST)).to_numpy()
    chosen = np.isin(routes, routes[troubled]) & open_to_it
    turns_s = turn_starts_s(run.tasks[share_a_task(run.tasks, calls[chosen])], run.turns)
    # Few runs need it, and it takes a pass over every call.
    spare = cache(partial(_spare_attempts, run, calls, grouping.sign == RetrySign.NONE))
    tasks, dependencies, tools = (calls[name].to_numpy() for name in ("task", "dependency", "tool"))
    for tries in _tries_by(calls, routes, chosen):
        known: dict[int, _Call] = {}
        for attempt in tries:
            known.setdefault(grouping.first[attempt.row], _Call([])).tries.append(attempt)
        row = tries[0].row
        found = _join_by_sdk_count(list(known.values()), grouping)
        if tasks[row] is None:
            _doubt_untied(found, len(run.tasks), grouping)
        else:
            budget = tasks[row], dependencies[row], tools[row]
            _join_after_failure(found, turns_s.get(tasks[row], []), spare, budget, grouping)


def _join(call: _Call, retry: _Call, sign: RetrySign, grouping: Grouping) -> None:
    call.tries += retry.tries
    grouping.first[[each.row for each in retry.tries]] = call.tries[0].row
    grouping.sign[retry.tries[0].row] = sign


def _join_by_sdk_count(calls: list[_Call], grouping: Grouping) -> list[_Call]:
    """Retry n continues a call whose attempt n - 1 came before it, a failed one for choice."""
    kept: list[_Call] = []
    failed: dict[float, list[_Call]] = {}  # by the count of their last attempt
    latest: dict[float, _Call] = {}
    for call in calls:
        head = call.tries[0]
        waiting = failed.get(head.sdk_retry - 1, [])
        before = next((each for each in waiting if each.had_failed_by(head.started_s)), None)
        if before is None and head.sdk_retry > 0:
            before = latest.get(head.sdk_retry - 1)  # the SDK failed it in a way that was not seen
        if before and before.last.sdk_retry == head.sdk_retry - 1:
            if before in waiting:
                waiting.remove(before)
            _join(before, call, RetrySign.SDK_COUNT, grouping)
        else:
            before = call
            kept.append(call)
        if before.last.sdk_retry >= 0:
            latest[before.last.sdk_retry] = before
            if before.last.failed:
                failed.setdefault(before.last.sdk_retry, []).append(before)
    return kept


def _join_after_failure(
    calls: list[_Call],
    turns_s: list[float],
    spare: Callable[[], dict[Hashable, int]],
    budget: Hashable,
    grouping: Grouping,
) -> None:
    """A call continues one that failed before it in its turn, while its task has spare calls."""
    waiting: list[_Call] = []
    for call in calls:
        head = call.tries[0]
        turn = bisect_right(turns_s, head.started_s)
        waiting = [each for each in waiting if bisect_right(turns_s, each.last.started_s) == turn]
        before = next((each for each in waiting if _may_continue(each, head)), None)
        if before and spare().get(budget, 1) > 0:
            if budget in spare():
                spare()[budget] -= 1
            _join(before, call, RetrySign.AFTER_FAILURE, grouping)
            waiting.remove(before)
        else:
            before = call
        if all(each.failed for each in before.tries):
            waiting.append(before)


def _may_continue(call: _Call, attempt: _Try) -> bool:
    last = call.last
    if attempt.polls or not call.had_failed_by(attempt.started_s):
        return False
    if last.model:
        # An SDK hands an empty or filtered reply to the agent, whose next call is its next step.
        return last.failure != FailureKind.NO_ANSWER
    if 400 <= last.status < 500 and last.status not in _RETRIABLE_4XX:
        return False  # the tool has said no, so another request is another question
    # Older records have no route, which would have told one order from another.
    return (
        last.route != NO_DIGEST or not last.args or bool(last.args.items() & attempt.args.items())
    )


def _spare_attempts(run: RunTables, calls: pd.DataFrame, firsts: Array) -> dict[Hashable, int]:
    """By task, dependency and tool: how many more calls it made than any untroubled namesake.

    A task that succeeded with no more calls than usual went on to its next step, and did not retry.
    """
    tasks = run.tasks.loc[run.tasks["outcome"] == Outcome.SUCCEEDED, ["id", "name", "turns"]]
    heads = calls.loc[firsts, ["task", "dependency", "tool"]]
    counts = Counter(zip(*(heads[name].tolist() for name in heads), strict=True))
    troubled = set(calls["task"][calls["failed"]].tolist())
    kinds = {task: (name, turns) for task, name, turns in tasks.to_numpy()}
    usual: dict[Hashable, list[int]] = {}
    for (task, *where), count in counts.items():
        if task in kinds and task not in troubled:
            usual.setdefault((kinds[task], *where), []).append(count)
    least = {kind: min(own) for kind, own in usual.items() if len(own) >= _ENOUGH_TASKS}
    return {
        (task, *where): count - least[kinds[task], *where]
        for (task, *where), count in counts.items()
        if task in troubled and task in kinds and (kinds[task], *where) in least
    }


def _doubt_untied(calls: list[_Call], task_count: int, grouping: Grouping) -> None:
    """Marks failed calls of no task as uncertain, if any later call could be their retry."""
    rows = [each.row for call in calls for each in call.tries]
    repeats_exactly = (grouping.sign[rows] == RetrySign.SAME_REQUEST).any()
    if len(calls) > task_count and not repeats_exactly:
        for call in calls[:-1]:
            if not call.last.polls and all(each.failed for each in call.tries):
                grouping.uncertain[[each.row for each in call.tries]] = True
