"""Reads the agent's retry policy from an outage, a 429 and a dependency that never answers."""

import math
from typing import Any, NamedTuple

import pandas as pd

from loadgen.analysis import words
from loadgen.analysis.audit.experiments import ExperimentRecords, caller_left
from loadgen.analysis.audit.healthy import Healthy
from loadgen.analysis.calls.retry_timing import NOISE_S, retry_timings
from loadgen.analysis.effects.task_review import LATE_GRACE
from loadgen.failures import FailureKind
from loadgen.records import Outcome

# A Retry-After shows obedience only if it is this many times the agent's own median wait, which
# full jitter can double.
_CLEARLY_LONGER = 2
_WIDE_SPREAD_S = 4 * NOISE_S  # like NOISE_S, it is the measurement's limit, and decides no verdict


class Reading(NamedTuple):
    """Some fields of a `DependencyAudit`, and why any of them is not known."""

    figures: dict[str, Any]
    not_seen: dict[str, str]


def read_outage(seen: ExperimentRecords, healthy: Healthy, dependency: str) -> Reading:
    """The multiplier, and the waits between attempts."""
    hit, tasks = seen.hit, seen.tasks
    multiplier = _attempts_per_call(hit, tasks, healthy.most_calls(dependency))
    all_tied = bool(hit["tied"].all())
    counts = hit["sdk_retry"].dropna()
    timing = retry_timings(seen.all_calls).get(dependency)
    figures = {
        "multiplier": multiplier,
        "multiplier_is_lower_bound": bool(caller_left(tasks).any()) or not all_tied,
        "most_attempts": max(int(hit["logical"].value_counts().max()), math.ceil(multiplier)),
        "sdk_attempts": int(counts.max()) + 1 if len(counts) else None,
        "tasks_without_attempt": int((~tasks["id"].isin(hit["task"])).sum()) if all_tied else None,
        "median_wait_s": timing.median_wait_s if timing else None,
        "backs_off": timing.backs_off if timing else None,
        "jitter": timing.jitter if timing else None,
    }
    if figures["jitter"] and not _waits_differ_widely(hit):
        figures["jitter"] = None
    why = "the retries were too few, or their waits too unclear, to tell"
    if multiplier == 1:
        why = "no retry was seen"
    not_seen = {name: why for name in ("backs_off", "jitter") if figures[name] is None}
    if figures["most_attempts"] == 2 and "backs_off" in not_seen:
        not_seen["backs_off"] = "it retries only once, so there is no second wait"
    return Reading(figures, not_seen)


def _waits_differ_widely(hit: pd.DataFrame) -> bool:
    """Whether the waits before some attempt differ by more than a busy machine would make them.

    An audit's few tasks fail together, so their fixed waits end in a short queue.
    """
    waits_s = hit.groupby("logical")["started_s"].shift(-1) - hit["ended_s"]
    by_attempt = waits_s.groupby(hit["attempt"])
    spreads_s = by_attempt.quantile(0.75) - by_attempt.quantile(0.25)
    return bool((spreads_s > _WIDE_SPREAD_S).any())


def _attempts_per_call(
    hit: pd.DataFrame, tasks: pd.DataFrame, most_calls: dict[str | None, int]
) -> float:
    """Attempts over calls. A task is taken to want no more things than it does when all is well.

    So a call that a model words anew counts as a retry, even if nothing in it is the same.
    """
    names = dict(zip(tasks["id"], tasks["name"], strict=True))
    calls = 0
    for task, count in hit.groupby("task")["logical"].nunique().items():
        calls += min(count, most_calls.get(names.get(task, ""), count))
    if untied := hit.loc[~hit["tied"], "logical"].nunique():
        calls += min(untied, most_calls.get(None, untied) * max(len(tasks), 1))
    return len(hit) / calls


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
    else:
        return Reading({"obeys_retry_after": True}, {})
    return Reading({}, {"obeys_retry_after": why})


def read_hang(seen: ExperimentRecords, healthy: Healthy, dependency: str) -> Reading:
    """How long it waits for an answer, and how often it then tries."""
    hit, tasks = seen.hit, seen.tasks
    next_s = seen.calls.groupby("logical")["started_s"].shift(-1)
    firsts = hit.assign(next_s=next_s).drop_duplicates("logical").to_dict("records")
    waits_s = [wait_s for each in firsts if (wait_s := _patience_s(each, tasks)) is not None]
    if waits_s:
        figures = {
            "timeout_s": float(pd.Series(waits_s).median()),
            "timeout_multiplier": _attempts_per_call(hit, tasks, healthy.most_calls(dependency)),
            "outwaits_deadline": bool(caller_left(tasks).any()),
        }
        return Reading(figures, {})
    left = tasks[caller_left(tasks)]
    if left.empty:
        why = "the tasks ended while the call was still open"
        return Reading({"outwaits_deadline": False}, {"timeout_s": why})
    waited = words.duration(float(_waited_s(left).median()))
    why = f"it was still waiting when its caller left, after {waited}"
    return Reading({"outwaits_deadline": True}, {"timeout_s": why})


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
