"""Puts together what an audit saw of each dependency."""

from msgspec.structs import replace

from loadgen.analysis.audit.abandonment import read_abandonment
from loadgen.analysis.audit.experiments import Experiment, observe
from loadgen.analysis.audit.healthy import Healthy
from loadgen.analysis.audit.model import DependencyAudit
from loadgen.analysis.audit.retries import Reading, read_hang, read_outage, read_rate_limit
from loadgen.analysis.audit.storm import number_in, predict_storm
from loadgen.analysis.audit.writes import read_write, write_tools
from loadgen.analysis.evidence import Evidence
from loadgen.profile.models.targets.base import AGENT

# The experiments that every dependency gets, and the figures that rest on each.
_FIGURES = {
    Experiment.OUTAGE: ("multiplier", "backs_off", "jitter"),
    Experiment.RATE_LIMIT: ("obeys_retry_after",),
    Experiment.HANG: ("timeout_s",),
}


def audit_figures(evidence: Evidence) -> dict[str, DependencyAudit]:
    """The audit of each dependency that the profile declares, or that loadgen itself called."""
    healthy = Healthy(evidence)
    declared = evidence.run.info.profile.get("dependencies", {})
    called = [name for name in healthy.calls["dependency"].unique() if name != AGENT]
    return {
        name: audit_dependency(evidence, healthy, name)
        for name in dict.fromkeys([*declared, *called])
    }


def audit_dependency(evidence: Evidence, healthy: Healthy, name: str) -> DependencyAudit:
    """What the stages so far show of one dependency."""
    info = evidence.run.info
    writes = {tool: read_write(evidence, name, tool) for tool in write_tools(evidence, name)}
    if not healthy.reaches(name):
        why = "no task that was answered got a good reply from it through the gateway"
        return DependencyAudit(reached=False, writes=writes, not_seen={"multiplier": why})
    weights = {t["name"]: number_in(t, "weight") or 1.0 for t in info.profile.get("tasks", ())}
    calls_per_task = healthy.calls_per_task(name, weights)
    audit = DependencyAudit(reached=True, calls_per_task=calls_per_task, writes=writes)
    for experiment, figures in _FIGURES.items():
        seen = observe(evidence, experiment, name)
        if seen.hit.empty:
            why = "no call met the fault" if seen.stages else "the audit ended before it was tried"
            audit = replace(audit, faults_not_fired=[*audit.faults_not_fired, experiment.value])
            reading = Reading({}, dict.fromkeys(figures, why))
        elif experiment is Experiment.OUTAGE:
            reading = read_outage(seen, healthy, name)
        elif experiment is Experiment.RATE_LIMIT:
            reading = read_rate_limit(seen, name, (audit.median_wait_s or {}).get(2))
        else:
            reading = read_hang(seen, healthy, name)
        audit = _with(audit, reading)
    audit = _with(audit, read_abandonment(evidence, name))
    spared = healthy.tools_beyond(name, observe(evidence, Experiment.OUTAGE, name).hit)
    return _with(audit, predict_storm(info, healthy, name, audit, every_tool=not spared))


def _with(audit: DependencyAudit, reading: Reading) -> DependencyAudit:
    return replace(audit, **reading.figures, not_seen=audit.not_seen | reading.not_seen)
