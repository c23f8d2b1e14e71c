"""Puts a run's figures and its verdict together as the Summary."""

import numpy as np
from msgspec.structs import asdict, replace

from loadgen.analysis.advice.table import advise
from loadgen.analysis.audit.verdict import as_audit
from loadgen.analysis.calls.attempts import DEPENDENCY_COLUMNS, dependency_figures
from loadgen.analysis.calls.retry_timing import RETRY_TIMING_COLUMNS, retry_timings
from loadgen.analysis.data.columns import codes, gc_paused
from loadgen.analysis.data.tables import StageRun
from loadgen.analysis.effects.model import Harm
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.guards import notes as guard_notes
from loadgen.analysis.guards.figures import guard_figures
from loadgen.analysis.guards.settings import guards_of
from loadgen.analysis.metrics import end_state
from loadgen.analysis.metrics.cost import cost_figures
from loadgen.analysis.metrics.delay import delay_figures
from loadgen.analysis.metrics.health import health_figures
from loadgen.analysis.metrics.horizon import horizon, probes_of
from loadgen.analysis.metrics.ladder import by_depth, ladder, own_pass_k
from loadgen.analysis.remedy.review import with_remedies
from loadgen.analysis.replay.figures import replay_figures
from loadgen.analysis.replay.spend import with_real_spend
from loadgen.analysis.resilience.failure_modes import failure_modes
from loadgen.analysis.slo import caveats, harms, verdict
from loadgen.analysis.slo.backlog import offered
from loadgen.analysis.slo.capacity import concurrency, goodput
from loadgen.analysis.slo.capacity_search import find_capacity
from loadgen.analysis.slo.objectives import judge_run
from loadgen.analysis.stats.intervals import Estimate
from loadgen.analysis.stats.paired import paired_shares
from loadgen.analysis.stopping import stopped_run
from loadgen.analysis.summary import FailureGroup, StageFigures, Summary
from loadgen.analysis.timing import delay_notes
from loadgen.analysis.timing.breakdown import time_breakdown
from loadgen.records import FORMAT, Outcome

_LISTED_FAILURES = 20


@gc_paused()
def summarise(evidence: Evidence) -> Summary:
    """Compute every figure of a run, judge its objectives, and decide its verdict."""
    run, load, measured = evidence.run, evidence.load, evidence.measured
    figures = load.figures
    modes = failure_modes(run, evidence.whole.tasks, evidence.whole.calls)
    capacity = find_capacity(evidence)
    judged = list(stopped_run.judgements(run, judge_run(evidence, capacity)))
    decision = verdict.decide(evidence, judged, modes, capacity)
    dependencies = dependency_figures(measured.calls_with(*DEPENDENCY_COLUMNS))
    sees_writes = run.info.sees_writes and bool(evidence.whole.to_tools.any())
    writes = {harm: len(evidence.outcomes.certain(harm)) if sees_writes else None for harm in Harm}
    depth = by_depth(evidence.where(lambda stage: _shows_depth(evidence, stage)))
    probes = probes_of(load)
    cost = cost_figures(evidence.whole, load, figures.success, evidence.cost)
    failures, failure_kinds = _failures(evidence)
    summary = Summary(
        **asdict(figures),
        format=FORMAT,
        name=run.info.name,
        simulated=run.simulated,
        verdict=decision.verdict,
        exit_code=decision.exit_code,
        reasons=decision.reasons,
        reason_parts=decision.parts,
        left_to_clean=evidence.run.leftovers,
        guards_note=guard_notes.guards_note(run),
        warnings=[
            *end_state.warnings(evidence.run, evidence.whole),
            *harms.warnings(evidence),
            *guard_notes.warnings(evidence, capacity),
            *delay_notes.warnings(evidence, judged),
            *caveats.warnings(evidence, dependencies),
        ],
        not_tested=list(caveats.not_tested(evidence, dependencies, capacity)),
        objectives=decision.objectives,
        stages=[_stage(evidence, stage) for stage in run.stages],
        by_task={name: load.named(name).figures for name in sorted(load.tasks["name"].unique())},
        data=evidence.coverage(load),
        ladder=ladder(evidence),
        benchmark=run.info.claim,
        depth=depth,
        probes=probes,
        horizon=horizon(evidence, figures.success, depth, probes or {}),
        cost=with_real_spend(cost, evidence.whole, evidence.cost, run.info),
        replay=replay_figures(evidence),
        capacity=capacity,
        time_breakdown=time_breakdown(evidence),
        loadgen_delay_ms=delay_figures(load),
        failures=failures,
        failure_kinds=failure_kinds,
        dependencies=dependencies,
        guards=guard_notes.run_guard_figures(evidence),
        retries=retry_timings(measured.calls_with(*RETRY_TIMING_COLUMNS)),
        storms=evidence.storms,
        recoveries=evidence.recoveries,
        failure_modes=modes,
        loops=evidence.outcomes.loops,
        duplicate_writes=writes[Harm.DUPLICATE],
        unconfirmed_writes=evidence.outcomes.unconfirmed_writes if sees_writes else None,
        forbidden_writes=writes[Harm.FORBIDDEN],
        unasked_writes=writes[Harm.UNASKED],
        late_writes=writes[Harm.LATE],
        leaks=evidence.outcomes.leaks if len(measured.tasks) else None,
        health=health_figures(run, measured),
    )
    if run.info.command == "audit":
        summary = as_audit(evidence, summary)
    if run.reruns:
        summary = with_remedies(evidence, summary, run.reruns)
    advice = advise(evidence, summary)
    return replace(
        summary,
        advice=[each.text for each in advice],
        advice_evidence=[each.evidence for each in advice],
    )


def _shows_depth(evidence: Evidence, stage: StageRun) -> bool:
    """Whether a stage belongs in the curve of success by depth.

    A depth sweep is best, as it varies depth alone. With none, the load without faults is used.
    """
    if any(other.spec.depth for other in evidence.run.stages):
        return bool(stage.spec.depth) and stage.spec.role != "warmup" and not stage.spec.faults
    return stage.spec.role == "load" and not stage.spec.faults


def _stage(evidence: Evidence, stage: StageRun) -> StageFigures:
    scope, spec = evidence.of(stage), stage.spec
    rate = offered(stage, scope)
    figures = scope.figures
    return StageFigures(
        **asdict(figures),
        name=spec.name,
        role=spec.role,
        purpose=stage.purpose,
        model="open" if spec.rate else "closed",
        start_s=stage.start_s,
        end_s=stage.end_s,
        offered_rate=rate,
        goodput=goodput(stage, scope, evidence.unloaded),
        concurrency=concurrency(stage, scope),
        faults=[fault.label for fault in spec.faults],
        pass_k=own_pass_k(scope, spec.trials),
        against_control=_against_control(evidence, stage),
        probes=probes_of(scope),
        guards=guard_figures(evidence, [stage]),
        loadgen_delay_ms=delay_figures(scope),
    )


def _against_control(evidence: Evidence, stage: StageRun) -> Estimate | None:
    """The change in success from a stage that ran the same tasks without faults, if one did."""

    def tasks_of(other: StageRun) -> tuple[object, ...]:
        spec = other.spec
        return spec.draws or spec.name, spec.depth, spec.load, guards_of(evidence.run, other)

    alike = (other for other in evidence.run.stages if tasks_of(other) == tasks_of(stage))
    control = next((c for c in alike if not c.spec.faults and c.spec.role != "warmup"), None)
    if not stage.spec.faults or control is None:
        return None
    before, after = (
        evidence.of(each).judged.tasks[["index", "outcome"]] for each in (control, stage)
    )
    pairs = before.merge(after, on="index")
    good = pairs[["outcome_x", "outcome_y"]] == Outcome.SUCCEEDED
    return paired_shares(good["outcome_x"], good["outcome_y"])


def _failures(evidence: Evidence) -> tuple[list[FailureGroup], int]:
    """The commonest kinds of failure, each with an example, and how many kinds there were."""
    tasks = evidence.where(lambda stage: stage.spec.role not in ("warmup", "explore")).tasks
    columns = ["id", "stage", "outcome", "reason", "detail"]
    failed = tasks.loc[tasks["outcome"] != Outcome.SUCCEEDED, columns]
    failed = failed.fillna({"reason": "no reason given"})
    kinds = codes(failed["outcome"], failed["reason"])
    counts = np.bincount(kinds)
    failures = []
    for kind in np.argsort(-counts, kind="stable")[:_LISTED_FAILURES]:
        own = failed[kinds == kind]
        example = evidence.run.transcripts.example_among(own["id"].tolist())
        task = own[own["id"] == example].iloc[0]
        stage = evidence.run.stages[task["stage"]].spec.name
        failures.append(
            FailureGroup(task["outcome"], task["reason"], len(own), example, stage, task["detail"])
        )
    return failures, len(counts)
