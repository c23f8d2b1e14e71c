"""Capacity: the highest load tested that meets the SLO with no growing backlog."""

import math
from collections.abc import Sequence

import msgspec

from loadgen.analysis import words
from loadgen.analysis.data.tables import StageRun
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.slo.backlog import (
    growth,
    kept_up_with,
    offered,
    task_length_s,
    typical_task_s,
)
from loadgen.analysis.slo.judgement import Judgement, Result
from loadgen.analysis.stats.intervals import rate_of
from loadgen.records import Outcome

_FEWEST_LENGTHS = 3  # of a task, in a stage that can pass
_AS_GOOD = 0.95  # of the success unloaded: stands in for a success objective where the SLO has none
_PLATEAU = 0.9  # a failed step that served this much of a lower step's load shows the true limit
_MARGIN = 0.98  # a queue closer than this to its limit cannot be told from one beyond it


class Step(msgspec.Struct, frozen=True, kw_only=True):
    """One load that was tested."""

    stage: str
    load: float  # tasks a second, or users
    served: float  # tasks a second that it kept up with
    concurrency: float
    result: Result
    gave_way: str | None = None
    saturated: bool = False  # it failed by not keeping up, and not by an objective
    by_generator: bool = False  # loadgen gave way, and not the target


class Capacity(msgspec.Struct, frozen=True, kw_only=True):
    """`capacity` in summary.json: what a sign-off's search found."""

    rate: float | None  # None where no load tested passed
    concurrency: float | None
    headroom: float | None  # as a multiple of production load
    unit: str  # of `production`, `passed` and `failed`
    production: float
    passed: float | None  # the bracket that was tested
    failed: float | None  # None where nothing gave way, so that capacity is a lower bound
    gave_way: str | None
    steps: list[Step]


def concurrency(stage: StageRun, scope: Scope) -> float | None:
    """The mean number of tasks in flight, by Little's law."""
    rate = offered(stage, scope)
    return rate and rate * float(scope.lifetimes_s.mean())


def goodput(stage: StageRun, scope: Scope, reference: Scope) -> float | None:
    """Successes a second. Those that only came out of a growing backlog are not counted."""
    rate = offered(stage, scope)
    if rate is None or scope.tasks.empty:
        return rate
    if growth(stage, scope, reference) != "none":
        rate = kept_up_with(stage, scope, reference)
    return rate * (scope.counts.succeeded / len(scope.tasks))


def step_of(
    stage: StageRun,
    scope: Scope,
    reference: Scope,
    judgements: Sequence[Judgement],
    shortfalls: Sequence[str],
) -> Step:
    """Decides whether the target passed at one load of the search.

    `reference` is the unloaded stage, whose failures and latency are not the load's doing.
    """
    failed = [judgement for judgement in judgements if judgement.result == "fail"]
    unsure = [judgement for judgement in judgements if judgement.result == "inconclusive"]
    judges_success = any(judgement.objective == "success" for judgement in judgements)
    success, usual = (rate_of(each.having(Outcome.SUCCEEDED)) for each in (scope, reference))
    length_s, backlog = stage.end_s - stage.start_s, growth(stage, scope, reference)
    shortest_s = max(_FEWEST_LENGTHS * task_length_s(reference), typical_task_s(scope))
    result: Result = "pass"
    gave_way = None
    if shortfalls:
        result, gave_way = "inconclusive", "the load generator, not the target"
    elif failed:
        result, gave_way = "fail", f"{failed[0].subject}: {failed[0].found.removesuffix('.')}"
    elif backlog == "clear":
        result, gave_way = "fail", "the backlog kept growing"
    elif not judges_success and (success.high or 0) < _AS_GOOD * (usual.low or 0):
        fall = f"{words.percent(usual.rate)} unloaded to {words.percent(success.rate)}"
        result, gave_way = "fail", f"success fell from {fall}"
    elif stage.spec.rate and length_s < shortest_s:
        result, gave_way = "inconclusive", "the stage was too short for its load to build up"
    elif backlog == "likely":
        result, gave_way = "inconclusive", "the backlog may have been growing"
    elif unsure:
        why = unsure[0].found.removesuffix(".")
        result, gave_way = (
            "inconclusive",
            f"{unsure[0].subject} is not proven ({why[0].lower()}{why[1:]})",
        )
    elif not scope.counts.succeeded:
        result, gave_way = "inconclusive", "no task succeeded"
    return Step(
        stage=stage.spec.name,
        load=round(offered(stage, scope) or 0.0, 6) if stage.spec.rate else stage.spec.load[1],
        served=_answered(scope, reference) * kept_up_with(stage, scope, reference),
        concurrency=concurrency(stage, scope) or 0.0,
        result=result,
        gave_way=gave_way,
        saturated=result == "fail" and not failed,
        by_generator=bool(shortfalls),
    )


def _answered(scope: Scope, reference: Scope) -> float:
    """The share of the stage's second half that was answered, over the share without load."""
    late = scope.answered.iloc[len(scope.tasks) // 2 :]
    usual = reference.answered.mean() if reference.answered.any() else 1
    return min(float(late.mean() / usual), 1.0) if len(late) else 0.0


def ordered_steps(steps: Sequence[Step], open_model: bool) -> list[Step]:
    """Sorts steps by load, and fails a pass at the rate where a higher step levelled off."""
    ordered = sorted(steps, key=lambda step: step.load)
    if not open_model:
        return ordered
    for place, step in enumerate(ordered):
        limits = [
            above.served
            for above in ordered[place + 1 :]
            if above.result == "fail" and _PLATEAU * step.load <= above.served < 0.97 * above.load
        ]
        if step.result == "pass" and limits and step.load > _MARGIN * max(limits):
            reason = f"throughput levelled off at {words.number(max(limits))} tasks a second"
            ordered[place] = msgspec.structs.replace(
                step, result="fail", gave_way=reason, saturated=True
            )
    return ordered


def bracket(steps: Sequence[Step]) -> tuple[Step | None, Step | None]:
    """The highest pass below every failure, and the step next above it, of `ordered_steps`."""
    ceiling = min((step.load for step in steps if step.result == "fail"), default=math.inf)
    passes = [step for step in steps if step.result == "pass" and step.load < ceiling]
    best = passes[-1] if passes else None
    above = [step for step in steps if best is None or step.load > best.load]
    return best, next((step for step in above if best or step.result == "fail"), None)


def capacity_of(steps: Sequence[Step], production: float, open_model: bool) -> Capacity:
    ordered = ordered_steps(steps, open_model)
    best, above = bracket(ordered)
    failed = next((step for step in ordered if step.result == "fail"), None)
    first = failed or above
    load = best and (best.served if open_model else best.load)
    return Capacity(
        rate=best.served if best else None,
        concurrency=best.concurrency if best else None,
        headroom=load / production if load else None,
        unit="tasks a second" if open_model else "users",
        production=production,
        passed=best.load if best else None,
        failed=failed.load if failed else None,
        gave_way=first.gave_way if first else None,
        steps=ordered,
    )
