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
from loadgen.analysis.metrics.degradation import non_probe_tasks
from loadgen.analysis.metrics.figures import share_having
from loadgen.analysis.metrics.horizon import cascade_in, faulted_stages
from loadgen.analysis.metrics.probes import injected_tasks
from loadgen.analysis.resilience.cascade import fault_recovery, faulted_tasks, untied_faults
from loadgen.analysis.slo.capacity import Capacity
from loadgen.analysis.slo.judge import FEW_UNREACHED, Counting, Judge, result_of_share
from loadgen.analysis.slo.judgement import NO_DATA, Judgement, Result, unmeasured
from loadgen.analysis.stats.intervals import Estimate
from loadgen.analysis.stats.shares import ObservedShare
from loadgen.faults.kinds import CONTENT_FAULTS
from loadgen.profile.models.objectives import Slo
from loadgen.records import Outcome

_NO_FAULT = "No fault fired on a task; give a load stage `faults`."
_BEYOND = 1.1  # times the headroom wanted, as a step serves a little less than its load
_Point = tuple[int, str, ObservedShare]  # a depth, a stage, and the share there


@dataclass(frozen=True)
class JudgedRun:
    """What an objective of the whole run is judged on."""

    evidence: Evidence
    slo: Slo
    capacity: Capacity | None

    def judges(self, stages: list[StageRun]) -> list[Judge]:
        """A judge for each stage. With no stage, one with no tasks, so that "no data" is said."""
        return [self._judge(s) for s in stages] or [Judge(self.evidence.whole.in_stages([]))]

    def _judge(self, stage: StageRun) -> Judge:
        """The judge of a stage with faults. Its allowed failures are of the tasks that meet one."""
        scope, slo = self.evidence.of(stage), self.slo
        of_stage = slo.faults if stage.purpose == "fault" else slo
        level = slo.fault_recovery
        if level is None and of_stage:
            level = of_stage.success
        return Judge(
            scope,
            stage=stage.spec.name,
            data=self.evidence.coverage(scope),
            allowed_failures=0.0 if level is None else 1 - level,
        )


def holds_to_depth(run: JudgedRun, depth: int) -> Iterator[Judgement]:
    """Judges `success` and `probes` at every depth up to this one.

    Stages are not pooled, so that a light load cannot make up for a heavy one.
    """
    evidence, slo = run.evidence, run.slo
    tasks: list[_Point] = []
    probes: dict[str, list[_Point]] = {kind: [] for kind in slo.probes or ()}
    doubts: list[str] = []
    for stage in evidence.run.stages:
        sweep = stage.spec.role == "explore" and stage.spec.depth and not stage.spec.faults
        if stage.spec.role != "load" and not sweep:
            continue
        if sweep and (shortfalls := evidence.shortfalls(stage)):
            doubts += shortfalls  # they void a load stage's run, but not a sweep's
            continue
        scope, name = evidence.of(stage), stage.spec.name
        doubts += [
            f'In "{name}", {data.sentence} Set `order: random`.'
            for data in evidence.coverage(scope)
            if data.unreached > FEW_UNREACHED * data.rows
        ]
        for at, own in non_probe_tasks(scope).groupby("depth"):
            tasks.append((int(str(at)), name, share_having(own, Outcome.SUCCEEDED)))
        for kind, points in probes.items():
            for at, own in injected_tasks(scope, kind).groupby("depth"):
                points.append((int(str(at)), name, ObservedShare.of(own["passed"])))
    found = [
        _holds(f"holds_to_depth ({kind})", probes[kind], depth, level)
        for kind, level in (slo.probes or {}).items()
    ]
    if slo.success is not None and (tasks or doubts or not probes):
        found.insert(0, _holds("holds_to_depth", tasks, depth, slo.success))
    for judgement in found:
        if doubts and judgement.result != "fail":
            yield replace(judgement, result="inconclusive", note=doubts[0])
        else:
            yield judgement


def _holds(key: str, points: list[_Point], depth: int, level: float) -> Judgement:
    """Passes if every depth up to this one meets the level, and so does one at it or beyond."""
    judgement = Judgement(
        objective=key,
        result="inconclusive",
        wanted=f"at least {words.limit_percent(level)} to depth {depth}",
        measured=NO_DATA,
        limit=level,
        note=f"No task was {depth} turns deep; add that depth.",
    )
    reach = min((at for at, _, _ in points if at >= depth), default=None)
    points = sorted((p for p in points if p[0] <= (reach or depth)), key=lambda p: p[0])
    results = [(point, result_of_share(point[2], level, at_least=True)) for point in points]
    failed = [point for point, result in results if point[0] <= depth and result == "fail"]
    unmet = [point for point, result in results if result != "pass"]
    if not points:
        return judgement
    at, stage, share = (failed or unmet or points[::-1])[0]
    value = share.estimate
    measured = f"{words.percent(value.rate, level)} ({words.interval(value, level)}) at depth {at}"
    judgement = replace(judgement, stage=stage, value=value, measured=measured)
    if failed or (reach and not unmet):
        return replace(judgement, result="fail" if failed else "pass", note=None)
    if reach and at <= depth:
        return replace(judgement, note="Run more tasks of that depth.")
    return judgement


def fault_recovery_share(judge: Judge, limit: float) -> Iterator[Judgement]:
    tasks, doubt = faulted_tasks(judge.scope), _untied_faults(judge)
    if tasks.empty:
        doubt = doubt or _NO_FAULT
    share, counting = share_having(tasks, Outcome.SUCCEEDED), Counting("faulted task", "succeeded")
    yield judge.share("fault_recovery", share, counting, limit, at_least=True, doubt=doubt)


def fault_recovery_time(judge: Judge, limit_s: float) -> Iterator[Judgement]:
    """Judges the mean time. A task that never recovered has none, so too many block a pass."""
    found, doubt = fault_recovery(judge.scope), _untied_faults(judge)
    if found is None:
        doubt = doubt or _NO_FAULT
    elif (lost := 1 - (found.success.rate or 0)) > judge.allowed_failures + 1e-9:
        doubt = doubt or (
            f"{round(lost * found.tasks):,} of the {words.counted(found.tasks, 'task')} that met a "
            "fault failed, and the mean leaves them out. Set `fault_recovery` to say how many may."
        )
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
        note = "Run `loadgen signoff`, which searches for capacity."
        if run.evidence.run.info.command == "signoff":
            note = "The sign-off ended before its search."
        yield unmeasured("headroom", wanted, limit, note)
        return
    ceiling = capacity.failed / capacity.production if capacity.failed else None
    result: Result = "inconclusive"
    if capacity.headroom and capacity.headroom >= limit:
        result = "pass"
    elif ceiling and ceiling <= limit:
        result = "fail"
    counts = run.evidence.run.tasks["stage"].value_counts()
    more = f"Set `signoff.tasks` to {2 * counts.to_numpy().max(initial=1)}"
    note = f"It lies between the loads that passed and failed. {more}."
    if ceiling is None and capacity.steps and capacity.steps[-1].result == "inconclusive":
        top = capacity.steps[-1]
        mend = "Add workers with --processes" if top.by_generator else more
        note = f"{mend}, as the highest load tested was not proven: {top.gave_way}."
    elif ceiling is None:
        wanted_load = words.number(math.ceil(_BEYOND * limit * capacity.production))
        note = f"No load tested failed. Raise `signoff.search_up_to` to {wanted_load} or more."
    finding = None
    if result == "fail":
        passed = f"passed at {words.number(capacity.passed)} and " if capacity.passed else ""
        finding = (
            f"the agent {passed}failed at {words.number(capacity.failed)} {capacity.unit}; the "
            f"objective is {words.number(limit * capacity.production)}, which is {limit:g}x the "
            "production load."
        )
    yield Judgement(
        finding=finding,
        objective="headroom",
        result=result,
        wanted=wanted,
        measured=words.headroom(capacity.headroom) if capacity.headroom else "no load proven",
        limit=limit,
        value=Estimate(capacity.headroom, capacity.headroom, ceiling),
        note=note if result == "inconclusive" else None,
    )
