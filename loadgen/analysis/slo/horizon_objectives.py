"""Judges the long-horizon objectives that belong to a whole run: depth, and what follows faults."""

from collections.abc import Iterator

from msgspec.structs import replace

from loadgen.analysis import words
from loadgen.analysis.data.tables import StageRun
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics.degradation import ordinary, points_of, success_by
from loadgen.analysis.metrics.horizon import cascade_in, faulted_stages, probes_of
from loadgen.analysis.resilience.cascade import CONTENT_FAULTS, fault_recovery, untied_faults
from loadgen.analysis.slo.objectives import Judge, Judgement, side
from loadgen.analysis.stats.intervals import Estimate
from loadgen.profile.models.objectives import Slo

_UNTIED = "Some faults fired on calls tied to no task; put a mark in what each task says."
_Point = tuple[int, str, Estimate]  # a depth, a stage, and the share there


def judgements(evidence: Evidence, slo: Slo) -> Iterator[Judgement]:
    if slo.holds_to_depth:
        yield from _depths(evidence, slo, slo.holds_to_depth)
    faulted = faulted_stages(evidence)
    if slo.given("fault_recovery", "fault_recovery_time"):
        for judge in _judges(evidence, faulted):
            yield from _recovery(judge, slo)
    if slo.cascade_length is not None:
        corrupted = [s for s in faulted if any(f.kind in CONTENT_FAULTS for f in s.spec.faults)]
        for judge in _judges(evidence, corrupted):
            found = cascade_in(evidence, judge.scope)
            doubt = _doubt(judge)
            if found is None or found.length.rate is None:
                doubt = doubt or (
                    "It needs tasks with one corrupted turn, and ten like them with no fault; "
                    "give a load stage a content fault with a low probability."
                )
            length = found.length if found else Estimate()
            yield judge.amount("cascade_length", length, slo.cascade_length, _turns, doubt)


def _turns(count: float) -> str:
    return f"{words.number(round(count, 2))} turns"


def _judges(evidence: Evidence, stages: list[StageRun]) -> list[Judge]:
    """With no stage, one that has nothing to judge: an objective never goes unanswered."""
    judges = [Judge(evidence.of(s), s.end_s - s.start_s, stage=s.spec.name) for s in stages]
    return judges or [Judge(evidence.whole.in_stages([]), 0)]


def _doubt(judge: Judge) -> str | None:
    return _UNTIED if len(untied_faults(judge.scope)) else None


def _recovery(judge: Judge, slo: Slo) -> Iterator[Judgement]:
    found, doubt = fault_recovery(judge.scope), _doubt(judge)
    if found is None:
        doubt = doubt or "No fault fired on a task; give a load stage `faults`."
    if slo.fault_recovery is not None:
        share = found.success if found else Estimate()
        yield judge.rate("fault_recovery", share, slo.fault_recovery, True, doubt)
    if slo.fault_recovery_time is not None:
        time_s = found.time_s if found else Estimate()
        key, limit_s = "fault_recovery_time", slo.fault_recovery_time
        yield judge.amount(key, time_s, limit_s, words.duration, doubt)


def _depths(evidence: Evidence, slo: Slo, depth: int) -> Iterator[Judgement]:
    """Stage by stage, so that a light load cannot make up for a heavy one."""
    tasks: list[_Point] = []
    probes: dict[str, list[_Point]] = {kind: [] for kind in slo.probes or ()}
    unsound: list[str] = []
    for stage in evidence.run.stages:
        sweep = stage.spec.role == "explore" and stage.spec.depth and not stage.spec.faults
        if stage.spec.role != "load" and not sweep:
            continue
        if sweep and (shortfalls := evidence.shortfalls(stage)):
            unsound += shortfalls  # they void a load stage's run, but not a sweep's
            continue
        scope, name = evidence.of(stage), stage.spec.name
        own = ordinary(scope)
        tasks += [(at, name, v) for at, v in points_of(success_by(own, own["depth"])).items()]
        for kind, probe in (probes_of(scope) or {}).items():
            if kind in probes:
                probes[kind] += [(at, name, v) for at, v in points_of(probe.by_depth).items()]
    found = [
        _holds(f"holds_to_depth ({kind})", probes[kind], depth, level)
        for kind, level in (slo.probes or {}).items()
    ]
    if slo.success is not None and (tasks or unsound or not probes):
        found.insert(0, _holds("holds_to_depth", tasks, depth, slo.success))
    for judgement in found:
        doubted = unsound and judgement.result != "fail"
        yield replace(judgement, result="inconclusive", note=unsound[0]) if doubted else judgement


def _holds(key: str, points: list[_Point], depth: int, level: float) -> Judgement:
    """Every depth up to this one must meet the level, and so must one at it or beyond."""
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
    failed = [p for p in points if p[0] <= depth and side(p[2], level, True) == "fail"]
    unmet = [p for p in points if side(p[2], level, True) != "pass"]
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
