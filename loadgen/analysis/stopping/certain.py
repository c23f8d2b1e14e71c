"""Finds what already makes FAIL certain, in a run that is still going.

It asks the verdict's own judges, so nothing stops a run that the verdict would not count.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from msgspec.structs import replace

from loadgen.analysis import words
from loadgen.analysis.data.tables import StageRun
from loadgen.analysis.effects.model import Harm
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.replay.misses import ended_as
from loadgen.analysis.resilience.failure_modes import failure_modes
from loadgen.analysis.resilience.triggers import higher_load
from loadgen.analysis.slo import verdict
from loadgen.analysis.slo.capacity import capacity_of
from loadgen.analysis.slo.capacity_search import judge_step
from loadgen.analysis.slo.judge import Counting, Judge
from loadgen.analysis.slo.judgement import Judgement
from loadgen.analysis.slo.objectives import OBJECTIVES, PerRun, allowed_failures, judge_run
from loadgen.analysis.stats.shares import ObservedShare
from loadgen.analysis.stopping.progress import RunSoFar
from loadgen.analysis.stopping.rule import error_share, is_certain
from loadgen.profile.models.objectives import Objectives, Slo
from loadgen.records import Outcome, StoppedEarly

# With the percentiles, these are shares that each task decides by itself.
_EARLY_KEYS = ("success", "silent_failures")
_DRILLS = ("outage", "burst", "early")


@dataclass(frozen=True)
class _EarlyJudge(Judge):
    """Judges the first tasks of a stage. A share fails only if the sequential rule agrees."""

    error: float = 0.0

    def share(
        self,
        key: str,
        observed: ObservedShare,
        counting: Counting,
        limit: float,
        *,
        at_least: bool,
        doubt: str | None = None,
    ) -> Judgement:
        judgement = super().share(key, observed, counting, limit, at_least=at_least, doubt=doubt)
        if judgement.result != "fail":
            return judgement
        failed, allowed = (~observed.hits, 1 - limit) if at_least else (observed.hits, limit)
        # A file that is read in order may have all its hard rows at the top.
        reached = min((1 - each.unreached / each.rows for each in self.data), default=1.0)
        if not is_certain(failed, allowed / reached, self.error):
            return replace(judgement, result="inconclusive")
        seen = f"{observed.hits.sum():,} of the first {words.counted(len(failed), counting.noun)}"
        return replace(judgement, note=f"{seen} {counting.did}")


class Lookout:
    """Looks at one run again and again, and remembers how far it has judged each stage."""

    def __init__(self) -> None:
        self.judged: dict[int, int] = {}  # by stage, how many tasks had their final result
        self._closed: set[int] = set()  # stages that have ended, and have been judged in full

    def look(self, so_far: RunSoFar) -> StoppedEarly | None:
        """Why FAIL is certain, if it is."""
        open_stages = [stage for stage in so_far.stages if stage.index not in self._closed]
        ended = {stage.index for stage in open_stages if so_far.has_ended(stage)}
        firsts = {s.index: so_far.first_tasks(s) for s in open_stages if s.index not in ended}
        self.judged |= {index: len(scope.tasks) for index, scope in firsts.items()}
        self.judged |= {n: len(so_far.evidence.of(so_far.stages[n]).tasks) for n in ended}

        # As in the verdict, these harms count however the run went.
        if harm := next(_harms(so_far, [*so_far.slo.allow, Harm.LATE]), None):
            return harm
        reasons = chain(_harms(so_far, so_far.slo.allow), _missed_so_far(so_far, firsts))
        if any(so_far.stages[index].spec.role != "warmup" for index in ended):
            reasons = chain(reasons, _failed_in_full(so_far, self._closed | ended))
        found = next(reasons, None)
        if found is None:
            self._closed |= {index for index in ended if _is_final(so_far, index)}
            return None
        return None if _is_void(so_far, self._closed | ended) else found


def _is_final(so_far: RunSoFar, index: int) -> bool:
    """Whether a stage that has ended can show no more. A sign-off's drill goes on in others."""
    stage = so_far.stages[index]
    if stage.purpose in _DRILLS:
        return so_far.is_followed(stage)
    return stage.purpose is None or index < so_far.drained


def _is_void(so_far: RunSoFar, ended: set[int]) -> bool:
    """Whether the run's figures cannot be trusted. A fault may still fire in a stage that runs."""
    evidence = so_far.evidence
    names = {so_far.stages[index].spec.name for index in ended}
    modes = failure_modes(evidence.run, evidence.whole.tasks, evidence.whole.calls)
    due = [mode for mode in modes if mode.stage in names]
    return any(verdict.voids(evidence, due, so_far.stages))


def _harms(so_far: RunSoFar, allow: Sequence[str]) -> Iterator[StoppedEarly]:
    outcomes, unsure = so_far.evidence.outcomes, so_far.awaiting_expectations()
    for harm in Harm:
        if harm in allow:
            continue
        for each in outcomes.certain(harm):
            if harm is Harm.DUPLICATE and each.task in unsure:
                continue
            name = harm.replace("_", " ").removesuffix("s")
            yield StoppedEarly(f"the agent made its first {name}, with {each.attempt.tool}")
    if outcomes.leaks and "leaks" not in allow:
        yield StoppedEarly("one task's data appeared in another")


def _missed_so_far(so_far: RunSoFar, firsts: dict[int, Scope]) -> Iterator[StoppedEarly]:
    """The objectives that the first tasks of a stage show to be missed."""
    evidence, slo = so_far.evidence, so_far.slo
    judged = [(stage, wanted) for stage in so_far.stages if (wanted := _wanted(stage, slo))]
    for place, (stage, wanted) in enumerate(judged, 1):
        if stage.index not in firsts or _may_get_easier(stage, so_far.stages):
            continue
        if so_far.is_ending(stage):  # it is about to be judged in full
            continue
        limits = list(_early_limits(wanted))
        for name, key, limit in limits:
            scope = firsts[stage.index] if name is None else firsts[stage.index].named(name)
            if scope.judged.tasks.empty:
                continue
            # FAIL is certain only if it stands with all that a recording missed gone well.
            scope = dataclasses.replace(scope, tasks=ended_as(scope.tasks, Outcome.SUCCEEDED))
            judge = _EarlyJudge(
                scope.judged,
                stage=stage.spec.name,
                task=name,
                data=evidence.coverage(scope),
                allowed_failures=allowed_failures(scope, wanted),
                error=error_share(len(limits), place),
            )
            row: Any = OBJECTIVES[key]
            for judgement in row.judge(judge, limit):
                if judgement.result == "fail":
                    yield _missed(judgement, f"as {judgement.note}")


def _wanted(stage: StageRun, slo: Slo) -> Objectives | None:
    if stage.spec.role == "load":
        return slo
    return slo.faults if stage.purpose == "fault" else None


def _early_limits(wanted: Objectives) -> Iterator[tuple[str | None, str, Any]]:
    """The task's name, the row in `OBJECTIVES` and the limit of each that can fail early."""
    named = wanted.tasks if isinstance(wanted, Slo) else {}
    for name, own in [(None, wanted), *named.items()]:
        for key in own.given(*_EARLY_KEYS):
            yield name, key, getattr(own, key)
        for limit in own.percentiles():
            yield name, f"{limit.prefix}pN", limit


def _may_get_easier(stage: StageRun, stages: list[StageRun]) -> bool:
    """Whether the rest of a stage may make up for a bad start, by the profile's own design."""
    spec = stage.spec
    if spec.load[1] < spec.load[0] or spec.replay or any(f.lasts for f in spec.faults):
        return True
    if stage.purpose or not stage.index:  # a sign-off lets the agent recover between its parts
        return False
    before = stages[stage.index - 1]
    fault_ended = any(fault not in spec.faults for fault in before.spec.faults)
    # Users, clumps of tasks and a trace cannot be compared with a steady rate, and may be more.
    steady = not before.spec.replay and before.spec.arrivals != "bursty"
    comparable = steady and bool(before.spec.users) == bool(spec.users)
    may_be_higher = not comparable and before.spec.role not in ("warmup", "baseline")
    return fault_ended or may_be_higher or higher_load(before, stage)


def _failed_in_full(so_far: RunSoFar, ended: set[int]) -> Iterator[StoppedEarly]:
    """What the verdict will hold against the stages that have ended, whatever follows them."""
    evidence, stages = so_far.evidence, [so_far.stages[index] for index in sorted(ended)]
    tested = [stage for stage in stages if stage.purpose in ("production", "search")]
    steps = [judge_step(evidence, stage) for stage in tested if len(evidence.of(stage).tasks)]
    capacity = None
    if steps and (production := evidence.run.info.production):
        capacity = capacity_of(steps, production, open_model=bool(tested[0].spec.rate))
    # The verdict leaves out a drill's last tasks if others follow, so those must be there too.
    drills = [stage for stage in stages if stage.purpose in _DRILLS and so_far.is_followed(stage)]
    failed = [each for each in judge_run(evidence, capacity) if each.result == "fail"]
    for judgement in failed:
        if not _stands(judgement, stages, drills):
            continue
        if judgement.objective == "recovery":
            limit = words.duration(judgement.limit)
            yield _missed(judgement, f"as the agent was still down after {limit}")
        else:
            yield _missed(judgement, f"at {judgement.measured}")
    in_production = {stage.spec.name for stage in tested if stage.purpose == "production"}
    if any(step.saturated and step.stage in in_production for step in steps):
        yield StoppedEarly("the target fell behind production load")
    for judgement in failed:
        if capacity and judgement.objective == "headroom":
            load = f"{words.number(capacity.failed)} {capacity.unit}"
            yield _missed(judgement, f"as the agent failed at {load}")
    if not drills or "storms" in so_far.slo.allow:
        return
    for storm in evidence.storms:
        if storm.self_sustaining and any(s.start_s <= storm.start_s < s.end_s for s in drills):
            yield StoppedEarly(f"a retry storm on {storm.dependency} sustained itself")


def _stands(judgement: Judgement, ended: list[StageRun], drills: list[StageRun]) -> bool:
    """Whether a failed objective rests on these stages alone."""
    key = judgement.objective.partition(" ")[0]
    if key == "recovery":
        return any(stage.spec.name == judgement.stage for stage in drills)
    if key != "holds_to_depth" and isinstance(OBJECTIVES.get(key), PerRun):
        return False
    return any(stage.spec.name == judgement.stage for stage in ended)


def _missed(judgement: Judgement, seen: str) -> StoppedEarly:
    where = f' in "{judgement.stage}"' if judgement.stage else ""
    cause = f"{judgement.subject}{where} was missed, {seen}"
    return StoppedEarly(cause, judgement.objective, judgement.stage, judgement.task)
