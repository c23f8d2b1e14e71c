"""The table of objectives, and the functions that judge an `slo` by it.

To add an objective, give the profile's model its key, write one function that judges it, and add
one row to `OBJECTIVES`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from loadgen.analysis import words
from loadgen.analysis.data.tables import StageRun
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.metrics.horizon import faulted_stages
from loadgen.analysis.replay.bounds import despite_misses
from loadgen.analysis.resilience.recovery import CUT_SHORT
from loadgen.analysis.slo import recovery_objective, run_objectives, stage_objectives
from loadgen.analysis.slo.capacity import Capacity
from loadgen.analysis.slo.judge import Judge
from loadgen.analysis.slo.judgement import Judgement, unmeasured
from loadgen.analysis.slo.run_objectives import JudgedRun
from loadgen.profile.models.objectives import Objectives, PercentileLimit, Slo
from loadgen.records import Outcome

_UNTIED = "Some calls are tied to no task and may be this one's; put a mark in what it says."


@dataclass(frozen=True)
class PerStage:
    """Judged on each load stage and capacity step, and under `slo.tasks` and `slo.faults`."""

    judge: Callable[[Judge, Any], Iterator[Judgement]]
    uses_calls: bool = False  # then it cannot pass for one task while some calls have no task


@dataclass(frozen=True)
class PerFaultedStage:
    """Judged on each stage with faults, drills apart."""

    judge: Callable[[Judge, Any], Iterator[Judgement]]


@dataclass(frozen=True)
class PerRun:
    """Judged once, with the whole run in view."""

    judge: Callable[[JudgedRun, Any], Iterator[Judgement]]


Objective = PerStage | PerFaultedStage | PerRun

# By the key in the profile, in the order of the report. `pN` stands for p50, p99.9 and so on.
OBJECTIVES: dict[str, Objective] = {
    "success": PerStage(stage_objectives.success),
    "pN": PerStage(stage_objectives.latency_percentile),
    "ttft_pN": PerStage(stage_objectives.ttft_percentile),
    "token_pN": PerStage(stage_objectives.token_percentile),
    "silent_failures": PerStage(stage_objectives.silent_failures),
    "tool_failures": PerStage(stage_objectives.tool_failures, uses_calls=True),
    "amplification": PerStage(stage_objectives.amplification, uses_calls=True),
    "cost_per_task": PerStage(stage_objectives.cost_per_task, uses_calls=True),
    "tokens_per_step": PerStage(stage_objectives.tokens_per_step, uses_calls=True),
    "churn": PerStage(stage_objectives.churn, uses_calls=True),
    "process": PerStage(stage_objectives.process, uses_calls=True),
    "probes": PerStage(stage_objectives.probes),
    "fixed_gap": PerStage(stage_objectives.fixed_gap),
    "recovery": PerRun(recovery_objective.recovery),
    "holds_to_depth": PerRun(run_objectives.holds_to_depth),
    "fault_recovery": PerFaultedStage(run_objectives.fault_recovery_share),
    "fault_recovery_time": PerFaultedStage(run_objectives.fault_recovery_time),
    "cascade_length": PerRun(run_objectives.cascade_length),
    "headroom": PerRun(run_objectives.headroom),
}


def judge_run(evidence: Evidence, capacity: Capacity | None) -> Iterator[Judgement]:
    """Judges every objective in the run's `slo`."""
    slo, stages = evidence.slo, evidence.run.stages
    if slo is None:
        return
    loaded = [stage for stage in stages if stage.spec.role == "load"]
    for stage in loaded:
        yield from judge_stage(evidence, stage, slo)
    if not loaded:
        yield from _judge_scope(Judge(evidence.load, evidence.cost), slo)
        for name, own in slo.tasks.items():
            yield from _judge_scope(Judge(evidence.load, evidence.cost, task=name), own)
    if slo.faults:
        suite = [stage for stage in stages if stage.purpose == "fault"]
        for stage in suite:
            yield from judge_stage(evidence, stage, slo.faults)
        if not suite:
            yield unmeasured(
                "faults", "its objectives", 0, "No fault suite was run; `loadgen signoff` runs one."
            )
    yield from despite_misses(
        evidence, evidence.measured, lambda each: _judge_whole_run(JudgedRun(each, slo, capacity))
    )


def judge_stage(evidence: Evidence, stage: StageRun, wanted: Objectives) -> Iterator[Judgement]:
    """Judges the `PerStage` objectives on one stage, and then those of each named task in it."""
    return despite_misses(
        evidence, evidence.of(stage), lambda each: _judge_stage(each, stage, wanted)
    )


def _judge_stage(evidence: Evidence, stage: StageRun, wanted: Objectives) -> Iterator[Judgement]:
    yield from _judge_scope(_judge_of(evidence, stage, wanted), wanted)
    if isinstance(wanted, Slo):
        for name, own in wanted.tasks.items():
            yield from _judge_scope(_judge_of(evidence, stage, wanted, name), own)


def _judge_of(
    evidence: Evidence, stage: StageRun, wanted: Objectives, name: str | None = None
) -> Judge:
    scope = evidence.of(stage) if name is None else evidence.of(stage).named(name)
    return Judge(
        scope.judged,
        evidence.cost,
        stage.spec.name,
        name,
        evidence.coverage(scope),
        allowed_failures(scope, wanted),
    )


def allowed_failures(scope: Scope, wanted: Objectives) -> float:
    """The share of these tasks that the `success` objectives let fail. With none, it is 0."""
    named = wanted.tasks if isinstance(wanted, Slo) else {}
    allowed = 0.0
    for name, share in scope.tasks["name"].value_counts(normalize=True).items():
        level = named.get(str(name), wanted).success
        if level is None:
            level = wanted.success
        if level is not None:
            allowed += share * (1 - level)
    return allowed


def _judge_scope(judge: Judge, wanted: Objectives) -> Iterator[Judgement]:
    """Judges the tasks that ended. An interrupted one neither succeeded nor failed."""
    scope, interrupted = judge.scope, judge.scope.counts.interrupted
    if not interrupted:
        yield from _judge_rows(judge, wanted)
        return
    ended = replace(scope, tasks=scope.tasks[~scope.having(Outcome.INTERRUPTED)])
    why = f"{interrupted:,} of {words.counted(len(scope.tasks), 'task')} did not get to finish."
    for judgement in _judge_rows(replace(judge, scope=ended), wanted):
        stands = judgement.result == "fail" and interrupted < CUT_SHORT * len(scope.tasks)
        yield judgement if stands else judgement.unproven(why)


def _judge_rows(judge: Judge, wanted: Objectives) -> Iterator[Judgement]:
    for row, limit in _rows(wanted):
        if not isinstance(row, PerStage):
            continue
        for judgement in row.judge(judge, limit):
            if row.uses_calls and judge.scope.omits_untied_calls and judgement.result == "pass":
                yield judgement.unproven(None, _UNTIED)
            else:
                yield judgement


def _judge_whole_run(run: JudgedRun) -> Iterator[Judgement]:
    """Judges the other rows. Adjacent `PerFaultedStage` rows are listed stage by stage."""
    for kind, adjacent in groupby(_rows(run.slo), key=lambda pair: type(pair[0])):
        rows: list[tuple[Any, Any]] = list(adjacent)
        if kind is PerRun:
            for row, limit in rows:
                yield from row.judge(run, limit)
        elif kind is PerFaultedStage:
            for judge in run.judges(faulted_stages(run.evidence)):
                for row, limit in rows:
                    yield from row.judge(judge, limit)


def _rows(wanted: Objectives) -> list[tuple[Objective, Any]]:
    """The row and the limit of each objective that is set. A key with no row raises KeyError.

    They are in the table's order, except that percentiles keep their order in the profile.
    """
    places = {key: place for place, key in enumerate(OBJECTIVES)}
    found = []
    for key, limit in wanted.limits().items():
        if isinstance(limit, PercentileLimit):
            found.append((places["pN"], OBJECTIVES[f"{limit.prefix}pN"], limit))
        else:
            found.append((places[key], OBJECTIVES[key], limit))
    return [(row, limit) for _, row, limit in sorted(found, key=lambda each: each[0])]
