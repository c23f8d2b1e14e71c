"""Measures how tasks did their work: churn, tokens by step, order of calls, fixed values."""

import math
from collections import defaultdict

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from loadgen.analysis.data.columns import codes
from loadgen.analysis.data.tables import data_rows
from loadgen.analysis.data.turns import rounds_of
from loadgen.analysis.effects.review import took_effect
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.metrics.tokens import all_tokens, model_steps
from loadgen.analysis.stats.intervals import Estimate, rate_of, weighted_sum
from loadgen.analysis.stats.shares import ObservedShare
from loadgen.profile.models.targets.base import AGENT
from loadgen.records import Outcome

BANDS = 20  # steps are grouped so that no table has more than this many
_READ_COLUMNS = [
    "task", "task_code", "dependency", "tool", "key", "logical", "failed", "fault", "started_s",
]  # fmt: skip


class Process(msgspec.Struct, frozen=True):
    """How well tasks kept to their `expect_order`."""

    tasks: int  # that have an `order`
    score: Estimate  # the share that kept to it
    lucky: Estimate  # the share that succeeded and did not


class FixedGap(msgspec.Struct, frozen=True):
    """Success with fixed values against success with fresh ones."""

    fixed: Estimate
    fresh: Estimate
    gap: Estimate  # fixed minus fresh, task name by task name


def repeated_reads(scope: Scope) -> "pd.Series[bool]":
    """For each read of a named tool, whether its task already had a sound reply to it.

    Retries and polls are not reads, and neither is asking again after a failure or a fault.
    """
    calls = scope.calls_with("tied", "writes", "polls")
    read = scope.to_tools & calls["tied"] & ~calls["writes"] & ~calls["polls"]
    calls = scope.calls_with(*_READ_COLUMNS, where=read).dropna(subset="tool")
    sound = (~calls["failed"] & calls["fault"].isna()).groupby(calls["logical"]).transform("any")
    reads = calls.assign(sound=sound).drop_duplicates("logical")
    request = reads["task_code"], rounds_of(scope.tasks, reads), reads["dependency"], reads["key"]
    same = pd.Series(codes(*request), index=reads.index)
    repeated = reads["sound"].astype(int).groupby(same).cumsum() > reads["sound"]
    counted = repeated | ~same.duplicated()
    # A task's reads stand together, so that the interval sees them as a cluster.
    return repeated[counted].iloc[np.argsort(codes(reads["task_code"][counted]), kind="stable")]


def tokens_by_step(scope: Scope) -> dict[str, float]:
    """The mean tokens of a task's nth call to a model, by the first step of each band."""
    calls = model_steps(scope)
    calls = calls[calls["tied"]]
    if calls.empty:
        return {}
    steps = calls.groupby("task_code", sort=False).cumcount()
    width = math.ceil((steps.max() + 1) / BANDS)
    means = all_tokens(calls).groupby(steps // width * width + 1).mean()
    return {str(step): float(mean) for step, mean in means.items()}


def kept_order(scope: Scope) -> "pd.Series[bool]":
    """For each task with an `order` that ran, whether it kept to it.

    It is empty where no call of any task could be seen.
    """
    tasks = scope.tasks[scope.tasks["order"].to_numpy().astype(bool)]
    tasks = tasks[~tasks["outcome"].isin([Outcome.DROPPED, Outcome.INTERRUPTED])]
    if tasks.empty or not (scope.of_calls("tied") & (scope.of_calls("dependency") != AGENT)).any():
        return tasks["order"].iloc[:0].astype(bool)
    made: defaultdict[str, list[tuple[str, bool]]] = defaultdict(list)
    calls = scope.calls_with("task", "tool", "logical", "writes", "committed", "failed")
    effects = calls[took_effect(calls) & calls["tool"].notna()].drop_duplicates("logical")
    for task, tool, writes in effects[["task", "tool", "writes"]].to_numpy():
        made[task].append((tool, writes))
    kept = [_keeps(order, made[task]) for task, order in tasks[["id", "order"]].to_numpy()]
    return pd.Series(kept, index=tasks.index, dtype=bool)


def order_share(scope: Scope, kept: "pd.Series[bool]") -> ObservedShare:
    """The share of tasks that kept to their order, from the result of `kept_order`."""
    return ObservedShare.of(kept, data_rows(scope.tasks.loc[kept.index, ["name", "row"]]))


def _keeps(order: list[str], made: list[tuple[str, bool]]) -> bool:
    """Whether these calls keep to the order.

    A read that comes early can be made again in its place; a write cannot be taken back.
    """
    done = 0
    for tool, writes in made:
        if done < len(order) and tool == order[done]:
            done += 1
        elif writes and tool in order and tool not in order[:done]:
            return False
    return done == len(order)


def process(scope: Scope) -> Process | None:
    kept = kept_order(scope)
    if kept.empty:
        return None
    lucky = scope.having(Outcome.SUCCEEDED)[kept.index] & ~kept
    return Process(len(kept), order_share(scope, kept).estimate, rate_of(lucky))


def fixed_gap(scope: Scope) -> FixedGap | None:
    """How much more often tasks succeed with fixed values than with fresh ones.

    Only tasks that ran both ways count, so that an easy task cannot pass for a gap.
    """
    tasks = scope.tasks.loc[scope.tasks["fixed"].notna(), ["name", "fixed", "outcome"]]
    tasks = tasks[tasks.groupby("name")["fixed"].transform("nunique") == 2]
    if tasks.empty:
        return None
    good, fixed = tasks["outcome"] == Outcome.SUCCEEDED, tasks["fixed"].astype(bool)
    terms: list[tuple[float, ArrayLike]] = []
    for _, own in good.groupby(tasks["name"]):
        weight, is_fixed = len(own) / len(tasks), fixed[own.index]
        terms += [(weight, own[is_fixed]), (-weight, own[~is_fixed])]
    return FixedGap(rate_of(good[fixed]), rate_of(good[~fixed]), weighted_sum(*terms))
