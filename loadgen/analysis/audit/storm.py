"""Predicts whether retries could keep a dependency overloaded once an outage is over.

With r calls a second, a multiplier A and a capacity c, they could if c < A * r.
"""

from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from loadgen.analysis.audit.healthy import Healthy
from loadgen.analysis.audit.model import DependencyAudit, StormPrediction
from loadgen.analysis.audit.retries import Reading
from loadgen.profile.models.stages import Stage
from loadgen.records import RunInfo


def predict_storm(
    info: RunInfo, healthy: Healthy, dependency: str, audit: DependencyAudit, every_tool: bool
) -> Reading:
    """The prediction, where the multiplier and the production load are known.

    `every_tool` is whether the outage reached them all. One that it did not may be retried more.
    """
    if audit.multiplier is None or audit.calls_per_task is None:
        return Reading({}, {"storm_prediction": "the multiplier is not known"})
    tasks_per_s = _production_rate(info, healthy)
    if tasks_per_s is None:
        why = "the production load is not known; give it as `signoff: {rate: N}`"
        return Reading({}, {"storm_prediction": why})
    calls_per_s = tasks_per_s * audit.calls_per_task
    attempts_per_s = calls_per_s * max(audit.multiplier, audit.timeout_multiplier or 0)
    capacity_per_s, key = next(_capacities(info, healthy, dependency), (None, None))
    could_sustain = None
    if capacity_per_s is not None:
        cut_short = audit.timeout_multiplier and audit.outwaits_deadline
        if capacity_per_s < attempts_per_s:
            could_sustain = True
        elif every_tool and not cut_short and not audit.multiplier_is_lower_bound:
            could_sustain = False
    prediction = StormPrediction(calls_per_s, attempts_per_s, capacity_per_s, key, could_sustain)
    return Reading({"storm_prediction": prediction}, {})


def _production_rate(info: RunInfo, healthy: Healthy) -> float | None:
    """Tasks a second: the sign-off's load, or else the highest of the profile's load stages."""
    task_s = float((healthy.tasks["ended_s"] - healthy.tasks["scheduled_s"]).mean())
    if info.production:
        by_users = "users" in info.profile.get("signoff", {})
        return info.production / task_s if by_users else info.production
    rates = [max(s.load) / task_s if s.users else max(s.load) for s in _load_stages(info)]
    return max(rates, default=None) or None


def _load_stages(info: RunInfo) -> list[Stage]:
    """The profile's load stages. None of them if one has a value from the environment."""
    try:
        stages = [Stage.model_validate(each) for each in info.profile.get("stages", ())]
    except ValidationError:
        return []
    return [stage for stage in stages if stage.role == "load"]


def _capacities(info: RunInfo, healthy: Healthy, dependency: str) -> Iterator[tuple[float, str]]:
    """Each capacity that the profile states, in requests a second, with its key. The best first."""
    declared = info.profile.get("dependencies", {}).get(dependency, {})
    if "capacity_per_s" in declared:
        if stated := number_in(declared, "capacity_per_s"):
            yield stated, "capacity_per_s"
        return
    quotas = [
        fault.requests / (fault.per or 1)
        for stage in _load_stages(info)
        for fault in stage.faults
        if fault.requests and (fault.dependency, fault.tool) == (dependency, None)
        if fault.probability == 1 and not fault.windowed and not fault.step
    ]
    if quotas:
        yield min(quotas), "rate_limit"
    good = healthy.attempts(dependency).query("not failed")
    # The quickest call waited for no slot, which the others may have.
    lengths_s = good["ended_s"] - good["started_s"]
    for source, key in (("stub", "capacity"), ("simulate", "slots")):
        if slots := number_in(declared.get(source, {}), key):
            unqueued_s = lengths_s.mean() if slots >= len(healthy.tasks) else lengths_s.min()
            if unqueued_s > 0:
                yield slots / float(unqueued_s), f"{source}.{key}"


def number_in(settings: dict[str, Any], key: str) -> float | None:
    """A number of the stored profile. One that came from the environment was not stored."""
    value = settings.get(key)
    return float(value) if isinstance(value, int | float) else None
