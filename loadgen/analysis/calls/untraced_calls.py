"""Tells retries from many tasks sending one identical request that is tied to no task.

A request is taken as shared when the records speak against a single sender. Its attempts are then
retries only where that is certain: the caller's SDK said so, or every task then alive already had
a failed call of its own. So the amplification of a shared request is a lower bound.
"""

import heapq
import math
from collections import defaultdict, deque
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from loadgen.records import Outcome

CLOCK_SLACK_S = 0.01  # tasks and attempts are timed by different processes
SHORTEST_TIMEOUT_S = 0.05  # nobody gives up on an unanswered request sooner than this
MOST_OWN_ATTEMPTS = 27  # three nested layers of three attempts
SUSPECT_SHARE = 0.25  # with this share of a tool's repeated requests shared, the rest may be too


@dataclass(frozen=True)
class Lifetimes:
    """When each task that started could have sent a request, in order of start."""

    start_s: NDArray[np.float64]
    end_s: NDArray[np.float64]  # infinite where the agent was left working on it

    def count(self, from_s: pd.Series, to_s: pd.Series) -> NDArray[np.int64]:
        """How many were alive at some time in each span."""
        begun = np.searchsorted(self.start_s, to_s, side="right")
        return begun - np.searchsorted(np.sort(self.end_s), from_s)

    def cover(self, from_s: pd.Series, to_s: pd.Series) -> NDArray[np.bool_]:
        """Whether a single one was alive throughout each span."""
        latest_s = np.maximum.accumulate(np.append(-np.inf, self.end_s))
        return latest_s[np.searchsorted(self.start_s, from_s, side="right")] >= to_s.to_numpy()


def lifetimes_of(tasks: pd.DataFrame) -> Lifetimes:
    columns = ["outcome", "scheduled_s", "started_s", "ended_s"]
    ran = tasks.loc[tasks["outcome"] != Outcome.DROPPED, columns]
    start_s = ran["started_s"].fillna(ran["scheduled_s"]).to_numpy() - CLOCK_SLACK_S
    abandoned = ran["outcome"].isin([Outcome.TIMED_OUT, Outcome.INTERRUPTED])
    end_s = np.where(abandoned, np.inf, ran["ended_s"] + CLOCK_SLACK_S)
    order = np.argsort(start_s, kind="stable")
    return Lifetimes(start_s[order], end_s[order])


def shared_requests(calls: pd.DataFrame, lifetimes: Lifetimes) -> pd.Index:
    """The values of `request` that are tied to no task and probably had several senders."""
    columns = ["request", "dependency", "tool", "started_s", "ended_s", "sdk_retry"]
    rows = calls.loc[~calls["tied"], columns]
    previous = rows.groupby("request")[["started_s", "ended_s", "sdk_retry"]].shift()
    step = (rows["sdk_retry"] - previous["sdk_retry"]).fillna(1)
    miscounted = (rows["sdk_retry"] > 0) & (step != 1)
    simultaneous = (rows["started_s"] < previous["ended_s"]) & (
        rows["started_s"] - previous["started_s"] < SHORTEST_TIMEOUT_S
    )
    requests = (
        rows.assign(
            odd=miscounted | simultaneous,
            tool=rows.groupby(["dependency", "tool"], dropna=False).ngroup(),
        )
        .groupby("request")
        .agg(
            tool=("tool", "first"),
            attempts=("tool", "size"),
            odd=("odd", "any"),
            from_s=("started_s", "min"),
            to_s=("started_s", "max"),
        )
    )
    requests["variety"] = requests.groupby("tool")["tool"].transform("size")
    requests = requests[requests["attempts"] > 1]
    # In a short run one lifetime covers everything, but there are far fewer requests than tasks.
    alive = lifetimes.count(requests["from_s"], requests["to_s"])
    sent_by_all = (2 * requests["variety"] <= alive) & (2 * alive >= len(lifetimes.start_s))
    shared = (
        requests["odd"]
        | sent_by_all
        | (requests["attempts"] > MOST_OWN_ATTEMPTS)
        | ~lifetimes.cover(requests["from_s"], requests["to_s"])
    )
    suspect = shared.groupby(requests["tool"]).transform("mean") > SUSPECT_SHARE
    return requests.index[shared | suspect]


def group_shared(rows: pd.DataFrame, lifetimes: Lifetimes) -> NDArray[np.int64]:
    """For attempts in order of request and start, the position of the first of each one's call."""
    first = _by_sdk_count(rows)
    failed = rows["failed"].groupby(first).all()
    calls = rows.iloc[failed.index].set_axis(failed.index).assign(failed=failed)
    # Where more tasks were alive than calls ever failed, one was always free to send the request.
    failures = calls.groupby("request")["failed"].transform("sum")
    crowded = (failures > 0) & (failures >= lifetimes.count(calls["started_s"], calls["started_s"]))
    joined = np.arange(len(rows))
    for _, own in calls[calls["request"].isin(calls.loc[crowded, "request"])].groupby("request"):
        joined[own.index] = own.index[_by_lifetimes(own, lifetimes)]
    return joined[first]


def _by_sdk_count(rows: pd.DataFrame) -> NDArray[np.int64]:
    """Groups attempts by the retry count that the caller's SDK sent.

    An attempt that says it is retry n continues the oldest call whose retry n - 1 failed.
    """
    first = np.arange(len(rows))
    waiting: defaultdict[tuple[int, float], deque[int]] = defaultdict(deque)
    counted = rows.reset_index(drop=True).dropna(subset="sdk_retry")
    columns = (counted[name].tolist() for name in ("request", "sdk_retry", "failed"))
    for place, request, count, failed in zip(counted.index, *columns, strict=True):
        if earlier := waiting.get((request, count - 1)):
            first[place] = earlier.popleft()
        if failed:
            waiting[request, count].append(first[place])
    return first


def _by_lifetimes(calls: pd.DataFrame, lifetimes: Lifetimes) -> list[int]:
    """Gives each failed call to the free task that ends soonest, which leaves the most free.

    A call that finds every living task taken is a retry of the one that has waited longest.
    """
    times_s = calls["started_s"].to_numpy()
    relevant = np.searchsorted(times_s, lifetimes.start_s) < np.searchsorted(
        times_s, lifetimes.end_s, side="right"
    )
    unstarted = deque(
        zip(lifetimes.start_s[relevant].tolist(), lifetimes.end_s[relevant].tolist(), strict=True)
    )
    free: list[float] = []  # when each ends
    taken: deque[tuple[float, int]] = deque()  # when each ends, and its call
    firsts = []
    for place, (at_s, failed) in enumerate(zip(times_s.tolist(), calls["failed"], strict=True)):
        while unstarted and unstarted[0][0] <= at_s:
            heapq.heappush(free, unstarted.popleft()[1])
        while free and free[0] < at_s:
            heapq.heappop(free)
        while taken and taken[0][0] < at_s:
            taken.popleft()
        if free:
            end_s, first = heapq.heappop(free), place
        else:
            end_s, first = taken.popleft() if taken else (-math.inf, place)
        if failed:
            taken.append((end_s, first))
        else:
            heapq.heappush(free, end_s)
        firsts.append(first)
    return firsts
