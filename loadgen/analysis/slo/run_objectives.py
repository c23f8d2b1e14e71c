"""The objectives that belong to a whole run: depth, what follows faults, and headroom.

Each has a row in `objectives.py`.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from loadgen.analysis import words
from loadgen.analysis.data.tables import StageRun
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics.degradation import non_probe_tasks, points_of, success_by
from loadgen.analysis.metrics.horizon import cascade_in, faulted_stages, probes_of
from loadgen.analysis.resilience.cascade import fault_recovery, untied_faults
from loadgen.analysis.slo.capacity import Capacity
from loadgen.analysis.slo.judge import Judge
from loadgen.analysis.slo.judgement import Judgement, Result, result_of, unmeasured
from loadgen.analysis.stats.intervals import Estimate
from loadgen.faults.kinds import CONTENT_FAULTS
from loadgen.profile.models.objectives import Slo

_NO_FAULT = "No fault fired on a task; give a load stage `faults`."
_Point = tuple[int, str, Estimate]  # a depth, a stage, and the share there


@dataclass(frozen=True)
class JudgedRun:
    """What an objective of the whole run is judged on."""

    evidence: Evidence
    slo: Slo
    capacity: Capacity | None

    def judges(self, stages: list[StageRun]) -> list[Judge]:
        """A judge for each stage. With no stage, one with no tasks, so that "no data" is said."""
        evidence = self.evidence
        judges = [Judge(evidence.of(s), s.end_s - s.start_s, stage=s.spec.name) for s in stages]
        return judges or [Judge(evidence.whole.in_stages([]), 0)]


def holds_to_depth(run: JudgedRun, depth: int) -> Iterator[Judgement]:
    """Judges `success` and `probes` at every depth up to this one.

    Stages are not pooled, so that a light load cannot make up for a heavy one.
    """
    evidence, slo = run.evidence, run.slo
    tasks: list[_Point] = []
    probes: dict[str, list[_Point]] = {kind: [] for kind in slo.probes or ()}
    void_reasons: list[str] = []
    for stage in evidence.run.stages:
        sweep = stage.spec.role == "explore" and stage.spec.depth and not stage.spec.faults
        if stage.spec.role != "load" and not sweep:
            continue
        if sweep and (shortfalls := evidence.shortfalls(stage)):
            void_reasons += shortfalls  # they void a load stage's run, but not a sweep's
            continue
        scope, name = evidence.of(stage), stage.spec.name
        own = non_probe_tasks(scope)
        tasks += [(at, name, v) for at, v in points_of(success_by(own, own["depth"])).items()]
        for kind, probe in (probes_of(scope) or {}).items():
            if kind in probes:
                probes[kind] += [(at, name, v) for at, v in points_of(probe.by_depth).items()]
    found = [
        _holds(f"holds_to_depth ({kind})", probes[kind], depth, level)
        for kind, level in (slo.probes or {}).items()
    ]
    if slo.success is not None and (tasks or void_reasons or not probes):
        found.insert(0, _holds("holds_to_depth", tasks, depth, slo.success))
    for judgement in found:
        if void_reasons and judgement.result != "fail":
            yield replace(judgement, result="inconclusive", note=void_reasons[0])
        else:
            yield judgement


def _holds(key: str, points: list[_Point], depth: int, level: float) -> Judgement:
    """Passes if every depth up to this one meets the level, and so does one at it or beyond."""
    judgement = Judgement(
        objective=key,
        result="inconclusive",
        wanted=f"at least {words.limit_percent(level)} to depth {depth}",
        measured="no data",
        limit=level,
        note=f"No task was {depth} turns deep; add that depth.",
    )
    reach = min((at for at, _, _ in points if at >= depth), default=None)
    points = sorted((p for p in points if p[0] <= (reach or depth)), key=lambda p: p[0])
    failed = [
        p for p in points if p[0] <= depth and result_of(p[2], level, at_least=True) == "fail"
    ]
    unmet = [p for p in points if result_of(p[2], level, at_least=True) != "pass"]
    if not points:
        return judgement
    at, stage, value = (failed or unmet or points[::-1])[0]
    measured = f"{words.percent(value.rate, level)} ({words.interval(value, level)}) at depth {at}"
    judgement = replace(judgement, stage=stage, value=value, measured=measured)
    if failed or (reach and not unmet):
        return replace(judgement, result="fail" if failed else "pass", note=None)
    if reach and at <= depth:
        return replace(judgement, note="To settle it, run more tasks of that depth.")
    return judgement


def fault_recovery_share(judge: Judge, limit: float) -> Iterator[Judgement]:
    found, doubt = fault_recovery(judge.scope), _untied_faults(judge)
    if found is None:
        doubt = doubt or _NO_FAULT
    share = found.success if found else Estimate()
    yield judge.share("fault_recovery", share, limit, at_least=True, doubt=doubt)


def fault_recovery_time(judge: Judge, limit_s: float) -> Iterator[Judgement]:
    found, doubt = fault_recovery(judge.scope), _untied_faults(judge)
    if found is None:
        doubt = doubt or _NO_FAULT
    time_s = found.time_s if found else Estimate()
    yield judge.amount("fault_recovery_time", time_s, limit_s, words.duration, doubt)


def cascade_length(run: JudgedRun, limit: float) -> Iterator[Judgement]:
    """Judges each stage that has a content fault."""
    faulted = faulted_stages(run.evidence)
    corrupted = [s for s in faulted if any(f.kind in CONTENT_FAULTS for f in s.spec.faults)]
    for judge in run.judges(corrupted):
        found, doubt = cascade_in(run.evidence, judge.scope), _untied_faults(judge)
        if found is None or found.length.rate is None:
            doubt = doubt or (
                "It needs tasks with one corrupted turn, and ten like them with no fault; "
                "give a load stage a content fault with a low probability."
            )
        length = found.length if found else Estimate()
        yield judge.amount("cascade_length", length, limit, _turns, doubt)


def _turns(count: float) -> str:
    return f"{words.number(round(count, 2))} turns"


def _untied_faults(judge: Judge) -> str | None:
    if len(untied_faults(judge.scope)):
        return "Some faults fired on calls tied to no task; put a mark in what each task says."
    return None


def headroom(run: JudgedRun, limit: float) -> Iterator[Judgement]:
    capacity = run.capacity
    wanted = f"at least {limit:g}x production"
    if capacity is None:
        yield unmeasured("headroom", wanted, limit, "Only `loadgen signoff` searches for capacity.")
        return
    ceiling = capacity.failed / capacity.production if capacity.failed else None
    result: Result = "inconclusive"
    if capacity.headroom and capacity.headroom >= limit:
        result = "pass"
    elif ceiling and ceiling <= limit:
        result = "fail"
    note = "It lies within the bracket tested; lengthen signoff.stage."
    if ceiling is None:
        note = "The search ended before anything failed; raise search_up_to, or add workers."
    # Rounded down, or one just short of its limit would seem to meet it.
    shown = math.floor(round((capacity.headroom or 0) * 100, 9)) / 100
    yield Judgement(
        objective="headroom",
        result=result,
        wanted=wanted,
        measured=f"{shown:.2f}x" if capacity.headroom else "no load tested passed",
        limit=limit,
        value=Estimate(capacity.headroom, capacity.headroom, ceiling),
        note=note if result == "inconclusive" else None,
    )
