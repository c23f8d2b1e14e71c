"""Reads the agent's retry policy from an outage, a 429 and a dependency that never answers."""

import math
from collections import Counter
from typing import Any, NamedTuple

import pandas as pd

from loadgen.analysis import words
from loadgen.analysis.audit.experiments import ExperimentRecords, caller_left
from loadgen.analysis.audit.healthy import Healthy
from loadgen.analysis.calls.retry_timing import retry_timings
from loadgen.analysis.effects.task_review import LATE_GRACE
from loadgen.failures import FailureKind
from loadgen.records import Outcome

# A Retry-After shows obedience only if it is this many times the agent's own median wait, which
# full jitter can double.
_CLEARLY_LONGER = 2


class Reading(NamedTuple):
    """Some fields of a `DependencyAudit`, and why any of them is not known."""

    figures: dict[str, Any]
    not_seen: dict[str, str]


def read_outage(seen: ExperimentRecords, healthy: Healthy, dependency: str) -> Reading:
    """The multiplier, and the waits between attempts."""
    hit, tasks = seen.hit, seen.tasks
    multiplier = _attempts_per_call(hit, tasks, healthy, dependency)
    all_tied = bool(hit["tied"].all())
    cut_short = bool(caller_left(tasks).any())
    counts = hit["sdk_retry"].dropna()
    timing = retry_timings(seen.all_calls).get(dependency)
    figures = {
        "multiplier": multiplier,
        "multiplier_is_lower_bound": cut_short or not all_tied or _may_be_reworded(hit, multiplier),
        "most_attempts": max(int(hit["logical"].value_counts().max()), math.ceil(multiplier)),
        "sdk_attempts": int(counts.max()) + 1 if len(counts) else None,
        "tasks_without_attempt": int((~tasks["id"].isin(hit["task"])).sum()) if all_tied else None,
        "median_wait_s": timing.median_wait_s if timing else None,
        "backs_off": timing.backs_off if timing else None,
        "jitter": timing.jitter if timing else None,
    }
    why = "the retries were too few, or their waits too unclear, to tell"
    if multiplier == 1 and not figures["multiplier_is_lower_bound"]:
        why = "no retry was seen"
    not_seen = {name: why for name in ("backs_off", "jitter") if figures[name] is None}
    if figures["most_attempts"] == 2 and "backs_off" in not_seen:
        not_seen["backs_off"] = "it retries only once, so there is no second wait"
    return Reading(figures, not_seen)


def _attempts_per_call(
    hit: pd.DataFrame, tasks: pd.DataFrame, healthy: Healthy, dependency: str
) -> float:
    """Attempts over calls. A task is taken to want no more of a tool than it does when all is well.

    So a call that a model words anew counts as a retry, even if nothing in it is the same.
    """
    names = dict(zip(tasks["id"], tasks["name"], strict=True))
    most = healthy.most_calls(dependency)
    by_task: Counter[Any] = Counter()
    untied = 0
    for tool, own in hit.groupby("tool", dropna=False):
        of_tool = healthy.most_calls(dependency, tool) if isinstance(tool, str) else most
        for task, count in own.groupby("task")["logical"].nunique().items():
            by_task[task] += min(count, of_tool.get(names.get(task, ""), count))
        count = own.loc[~own["tied"], "logical"].nunique()
        untied += min(count, of_tool.get(None, count) * max(len(tasks), 1))
    calls = sum(min(n, most.get(names.get(task, ""), n)) for task, n in by_task.items())
    return len(hit) / (calls + min(untied, most.get(None, untied) * max(len(tasks), 1)))


def _may_be_reworded(hit: pd.DataFrame, multiplier: float) -> bool:
    """Whether calls that were counted apart could be one call in other words.

    They could if a task went back to a tool once its earlier calls to it had failed.
    """
    calls = hit[hit["tied"]].groupby(["task", "tool", "logical"], dropna=False, observed=True)
    spans = calls.agg(
        started_s=("started_s", "min"), ended_s=("ended_s", "max"), n=("tied", "size")
    )
    for _, own in spans.groupby(level=["task", "tool"], dropna=False, observed=True):
        if own["started_s"].max() >= own["ended_s"].min() and own["n"].sum() > multiplier:
            return True
    return False


def read_rate_limit(seen: ExperimentRecords, dependency: str, own_wait_s: float | None) -> Reading:
    """Whether it waits as long as a 429 asks. `own_wait_s` is its first wait after a 503."""
    hit, calls = seen.hit, seen.calls
    timing = retry_timings(seen.all_calls).get(dependency)
    if timing and timing.retry_after_ignored:
        return Reading({"obeys_retry_after": False}, {})
    asked_s = float(hit["retry_after_s"].min())
    retries = calls[calls["logical"].isin(hit["logical"]) & (calls["attempt"] > 1)]
    if retries.empty:
        why = "no retry of a 429 was seen"
    elif retries["uncertain"].any():
        why = "its calls are tied to no task, so a retry cannot be told from a new call"
    elif own_wait_s and asked_s < _CLEARLY_LONGER * own_wait_s:
        why = f"its own backoff is about as long as the {words.duration(asked_s)} asked for"
    elif _shortest_wait_s(hit, retries) > _CLEARLY_LONGER * asked_s + (own_wait_s or 0):
        why = f"it waited far longer than the {words.duration(asked_s)} asked for, as if by habit"
    else:
        return Reading({"obeys_retry_after": True}, {})
    return Reading({}, {"obeys_retry_after": why})


def _shortest_wait_s(failures: pd.DataFrame, retries: pd.DataFrame) -> float:
    failed_s = failures.groupby("logical")["ended_s"].min()
    return float((retries.groupby("logical")["started_s"].min() - failed_s).min())


def read_hang(seen: ExperimentRecords, healthy: Healthy, dependency: str) -> Reading:
    """How long it waits for an answer, and how often it then tries.

    Where it calls several tools at once, the one that it waits longest for counts.
    """
    hit, tasks = seen.hit, seen.tasks
    next_s = seen.calls.groupby("logical")["started_s"].shift(-1)
    firsts = hit.assign(next_s=next_s).drop_duplicates("logical")
    waits_s = [_patience_s(each, tasks) for each in firsts.to_dict("records")]
    firsts = firsts.assign(wait_s=pd.Series(waits_s, firsts.index, float))
    timeout_s = float(firsts.groupby("tool", dropna=False)["wait_s"].median().max())
    left = tasks[caller_left(tasks)]
    # How long each call that showed no timeout had been open when its caller left.
    endless = firsts[firsts["wait_s"].isna()]
    open_s = (
        endless["task"].map(left.set_index("id")["ended_s"]).astype(float) - endless["started_s"]
    )
    figures: dict[str, Any] = {"outwaits_deadline": not left.empty}
    if not math.isnan(timeout_s):
        figures["timeout_multiplier"] = _attempts_per_call(hit, tasks, healthy, dependency)
        if not (open_s > _CLEARLY_LONGER * timeout_s).any():
            return Reading(figures | {"timeout_s": timeout_s}, {})
    if left.empty:
        why = "the tasks ended while the call was still open"
        return Reading(figures, {"timeout_s": why})
    waited = words.duration(float(_waited_s(left).median()))
    why = f"it was still waiting when its caller left, after {waited}"
    return Reading(figures, {"timeout_s": why})


def _patience_s(attempt: dict[Any, Any], tasks: pd.DataFrame) -> float | None:
    """How long the agent waited for a call's first attempt. None if it outwaited its caller."""
    own = tasks[tasks["id"] == attempt["task"]] if attempt["tied"] else tasks
    left = own[caller_left(own)]
    # An agent that hangs up because its caller did has shown no timeout of its own.
    until_s = min(left["ended_s"] - LATE_GRACE * _waited_s(left), default=math.inf)
    # An agent may give up without closing the connection. Then it retries, or fails the task.
    signs_s = [attempt["next_s"]]
    if attempt["failure"] == FailureKind.TIMEOUT:
        signs_s.append(attempt["ended_s"])
    if attempt["tied"]:
        signs_s += own["ended_s"][own["seen"] != Outcome.SUCCEEDED].tolist()
    started_s = attempt["started_s"]
    return min((at_s - started_s for at_s in signs_s if started_s < at_s < until_s), default=None)


def _waited_s(tasks: pd.DataFrame) -> "pd.Series[float]":
    return tasks["ended_s"] - tasks["scheduled_s"] - tasks["paused_s"]
