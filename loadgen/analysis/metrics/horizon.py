"""Puts together what a run's records say about long tasks: `horizon` in summary.json."""

import msgspec

from loadgen.analysis.data.tables import StageRun
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics import tool_use
from loadgen.analysis.metrics.degradation import Knees, by_context, knee_of
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.metrics.ladder import DepthPoint, on_rung, rung_of
from loadgen.analysis.metrics.probes import ProbeFigures, probe_figures
from loadgen.analysis.metrics.tokens import tokens_per_step
from loadgen.analysis.metrics.tool_use import FixedGap, Process
from loadgen.analysis.resilience.cascade import Cascade, FaultRecovery, cascade, fault_recovery
from loadgen.analysis.stats.intervals import Estimate, rate_of

# A share is at the ceiling when it is this high, and the low end of success is this high too.
_CEILING, _CEILING_LOW = 0.98, 0.9


class Horizon(msgspec.Struct, frozen=True, kw_only=True):
    """The long-horizon figures of the load stages.

    `cascade` and `fault_recovery` also cover a sign-off's fault suite.
    """

    by_context: dict[str, Estimate]
    knees: Knees  # of `depth` and `by_context`
    probe_knees: dict[str, Knees]
    cascade: Cascade | None
    fault_recovery: FaultRecovery | None
    churn: Estimate
    tokens_per_step: Estimate
    tokens_by_step: dict[str, float]
    process: Process | None
    fixed: FixedGap | None
    ceiling: bool | None  # so little failed that these tasks could not show a better agent


def probes_of(scope: Scope) -> dict[str, ProbeFigures] | None:
    """The figures of each kind of probe, or None if no task was a probe."""
    if scope.tasks["probe"].isna().all():
        return None
    return probe_figures(scope) or None


def faulted_stages(evidence: Evidence) -> list[StageRun]:
    """The stages with faults, drills apart: an outage is meant to fail the tasks that it meets."""
    return [stage for stage in evidence.run.stages if rung_of(stage) == "faults"]


def cascade_in(evidence: Evidence, scope: Scope) -> Cascade | None:
    stages = filter(rung_of, evidence.run.stages)
    loads: dict[int, object] = {s.index: (bool(s.spec.rate), s.spec.load) for s in stages}
    return cascade(scope, evidence.measured, loads)


def horizon(
    evidence: Evidence, success: Estimate, depth: list[DepthPoint], probes: dict[str, ProbeFigures]
) -> Horizon:
    load, slo = evidence.load, evidence.slo
    level = slo.success if slo else None
    levels = {str(kind): share for kind, share in ((slo and slo.probes) or {}).items()}
    contexts = by_context(load)
    faulted = on_rung(evidence, "faults")
    recovery = fault_recovery(faulted)
    process = tool_use.process(load)
    shares = [success, *(probe.score for probe in probes.values())]
    if recovery:
        shares.append(recovery.success)
    if process:
        shares.append(process.score)
    return Horizon(
        by_context=contexts,
        knees=Knees(
            knee_of({str(point.turns): point.success for point in depth}, level),
            knee_of(contexts, level),
        ),
        probe_knees={
            kind: Knees(
                knee_of(probe.by_depth, levels.get(kind)),
                knee_of(probe.by_context, levels.get(kind)),
            )
            for kind, probe in probes.items()
        },
        cascade=cascade_in(evidence, faulted),
        fault_recovery=recovery,
        churn=rate_of(tool_use.repeated_reads(load)),
        tokens_per_step=tokens_per_step(load),
        tokens_by_step=tool_use.tokens_by_step(load),
        process=process,
        fixed=tool_use.fixed_gap(load),
        ceiling=_at_ceiling(success, shares),
    )


def _at_ceiling(success: Estimate, shares: list[Estimate]) -> bool | None:
    if success.rate is None:
        return None
    measured = [share.rate for share in shares if share.rate is not None]
    return (success.low or 0) >= _CEILING_LOW and all(rate >= _CEILING for rate in measured)
