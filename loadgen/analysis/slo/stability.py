"""What storms and outages mean for the verdict, whatever the objectives."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from loadgen.analysis import words
from loadgen.analysis.data.tables import StageRun
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.reason import Reason
from loadgen.analysis.resilience.recovery import Recovery
from loadgen.analysis.resilience.slumps import DEEP_SLUMP, MIN_BAD_TASKS
from loadgen.analysis.resilience.spill import escaped_share
from loadgen.analysis.resilience.storms import Storm
from loadgen.analysis.resilience.triggers import SAME_TIME_S, higher_load, stages_after
from loadgen.analysis.slo.backlog import growth, task_length_s
from loadgen.analysis.slo.judge import result_of_share
from loadgen.analysis.stats.latency import latencies_ms
from loadgen.analysis.stats.shares import ObservedShare
from loadgen.records import Outcome

# With no `slo.recovery`, an agent has this many times the longer of the trigger and a task.
_PATIENCE = 5
_FEWEST_TASKS = 40  # after a trigger; enough to show health in spite of a stray failure or two
_MOST_ESCAPED = 0.25
_SECTION = "failure-modes"


def failures(evidence: Evidence, allow: Sequence[str]) -> Iterator[Reason]:
    """Why the run fails."""
    for storm in evidence.storms:
        if storm.self_sustaining and "storms" not in allow:
            finding = (
                f'A retry storm on "{storm.dependency}" sustained itself after its cause '
                f"({storm.trigger}) had ended, and reached "
                f"{words.amplification(storm.peak_amplification)}."
            )
            if storm.forwarded is not None:
                finding += (
                    f" Guards forwarded {storm.forwarded:,} of its {storm.attempts:,} attempts."
                )
            yield Reason("harm", finding, None, _SECTION, _caught_in(evidence, storm))
    for recovery in _never_back(evidence):
        if _stayed_down(evidence, recovery):
            finding = f"The agent did not come back {_after(recovery)}: {_tally(recovery)}."
            yield Reason("failure", finding, None, _SECTION)


def doubts(evidence: Evidence, allow: Sequence[str]) -> Iterator[Reason]:
    """Why the run cannot pass, though it has not failed."""
    for recovery in _never_back(evidence):
        if not _stayed_down(evidence, recovery):
            finding = f"The agent was not seen to come back {_after(recovery)}: {_tally(recovery)}."
            yield Reason("doubt", finding, how_to_settle(evidence, recovery), _SECTION)
    yield from _down_at_the_end(evidence)
    for recovery in judged_recoveries(evidence):
        if slowness := _lasting_slowness(evidence, recovery):
            yield Reason(
                "doubt",
                f"Tasks succeeded again {_after(recovery)}, but {slowness}.",
                f"Keep the same load on for {words.duration(2 * recovery.observed_s)} "
                f"{_after(recovery)}, to see whether the agent gets over it.",
                _SECTION,
            )
    for stage in evidence.run.stages:
        judged, name = stage.spec.role == "load", stage.spec.name
        if judged and (share := escaped_share(evidence.run, stage)) > _MOST_ESCAPED:
            yield Reason(
                "doubt",
                f'The tasks of "{name}" spent {words.percent(share)} of their time in later '
                "stages, where its faults miss calls that are tied to no task.",
                f'Put a mark in what each task says, make "{name}" longer, or put it last.',
                _SECTION,
            )
    if "storms" in allow:
        return
    unknown = [storm for storm in evidence.storms if storm.self_sustaining is None]
    for recovery in evidence.recoveries:
        until_s = recovery.end_s + recovery.observed_s
        going = any(s.start_s <= until_s and s.end_s > recovery.start_s for s in unknown)
        if going and recovery.storm and recovery.recovery_s is None:
            finding = (
                f'A retry storm had not been seen to end after "{recovery.stage}", so it may '
                "sustain itself."
            )
            yield Reason("doubt", finding, how_to_settle(evidence, recovery), _SECTION)


def _caught_in(evidence: Evidence, storm: Storm) -> str | None:
    """The task that made the most attempts in a storm."""
    calls = evidence.whole.calls
    own = calls["started_s"].between(storm.start_s, storm.end_s)
    counts = calls["task"][own & (calls["dependency"] == storm.dependency)].value_counts()
    return str(counts.index[0]) if len(counts) else None


def judged_recoveries(evidence: Evidence) -> list[Recovery]:
    """All but those of a stage that explores, as it overloads the target on purpose.

    A sign-off's brief outage before production counts only if it fails. The full one follows.
    """
    stages, slo = evidence.run.stages, evidence.slo
    apart = {stage.spec.name for stage in stages if stage.spec.role == "explore"}
    brief = {stage.spec.name for stage in stages if stage.purpose == "early"}
    limit_s = slo.recovery if slo and slo.recovery else 0
    return [
        recovery
        for recovery in evidence.recoveries
        if recovery.stage not in apart
        and (recovery.stage not in brief or recovery.down_s >= limit_s)
    ]


def failed_recoveries(evidence: Evidence) -> list[Recovery]:
    """Those that fail the run: the agent stayed down, or took longer than `slo.recovery`."""
    if evidence.slo and (limit_s := evidence.slo.recovery):
        return [each for each in judged_recoveries(evidence) if each.down_s >= limit_s]
    return [each for each in _never_back(evidence) if _stayed_down(evidence, each)]


def how_to_settle(evidence: Evidence, recovery: Recovery, limit_s: float = 0.0) -> str:
    """Advice on how long to keep the load on after a trigger."""
    stage = next(stage for stage in evidence.run.stages if stage.spec.name == recovery.stage)
    if recovery.tasks >= _FEWEST_TASKS / 4:
        gap_s = recovery.observed_s / recovery.tasks
    else:
        gap_s = (stage.end_s - stage.start_s) / max(len(evidence.of(stage).tasks), 1)
    needed_s = max(2 * recovery.observed_s, max(limit_s, recovery.down_s) + _FEWEST_TASKS * gap_s)
    return (
        f"To settle it, keep the same load on for about {words.duration(needed_s)} "
        f"{_after(recovery)} ({words.counted(round(needed_s / gap_s), 'task')})."
    )


def _never_back(evidence: Evidence) -> list[Recovery]:
    """The triggers after which the agent was never seen healthy, not even after a later one.

    Where `slo.recovery` is set, that objective judges them instead.
    """
    if evidence.slo and evidence.slo.recovery:
        return []
    seen = judged_recoveries(evidence)
    return [
        recovery
        for recovery in seen
        if recovery.recovery_s is None
        and not any(r.recovery_s is not None and r.start_s >= recovery.end_s for r in seen)
    ]


def _down_at_the_end(evidence: Evidence) -> Iterator[Reason]:
    """Says so if the run ends in a drill whose last tasks mostly failed, with no fault to blame."""
    last = next((s for s in reversed(evidence.run.stages) if s.end_s > s.start_s), None)
    if last is None or last.spec.role != "drill" or last.purpose in ("fault", "early"):
        return
    if any(r.end_s + r.observed_s >= last.end_s - SAME_TIME_S for r in judged_recoveries(evidence)):
        return  # that recovery has been judged on these very tasks
    scope, middle_s = evidence.of(last), (last.start_s + last.end_s) / 2
    late = scope.having(Outcome.SUCCEEDED)[scope.tasks["scheduled_s"] >= middle_s]
    fired = (scope.of_calls("fault_at").notna() & (scope.of_calls("started_s") >= middle_s)).sum()
    usual = evidence.load.figures.success.rate or 1.0
    if (~late).sum() - fired >= max(MIN_BAD_TASKS, (1 - DEEP_SLUMP * usual) * (len(late) - fired)):
        yield Reason(
            "doubt",
            f'The run ended while most tasks of "{last.spec.name}" were failing, so the agent was '
            "not seen to come back.",
            f'Add a drill after "{last.spec.name}", at the usual load and with no faults.',
            _SECTION,
        )


def _lasting_slowness(evidence: Evidence, recovery: Recovery) -> str | None:
    """How an agent that came back was still too slow at the end of the watch, if it was.

    Recovery holds each task to the longest time limit only. A backlog may be growing under that
    limit, or a tighter percentile may be missed.
    """
    watch = _last_watch(evidence, recovery)
    if watch is None:
        return None
    scope = _begun_in(evidence.of(watch), watch.start_s, watch.end_s)
    if growth(watch, scope, evidence.unloaded) == "clear":
        return "they took longer and longer, as a backlog was growing"
    late_ms = latencies_ms(_begun_in(scope, (watch.start_s + watch.end_s) / 2, watch.end_s).tasks)
    if evidence.slo is None or late_ms.empty:
        return None
    for limit in evidence.slo.latency_percentiles():
        within = ObservedShare.of(late_ms <= limit.limit_s * 1000)
        if result_of_share(within, limit.share, at_least=True) == "fail":
            return (
                f"only {within.hits.sum():,} of the last {len(late_ms):,} finished within "
                f"{words.duration(limit.limit_s)}, which misses {limit.key}"
            )
    return None


def _last_watch(evidence: Evidence, recovery: Recovery) -> StageRun | None:
    """The part of a drill from when the agent was back until the watch ended.

    None if the drill was harder than the load stages, whose objectives then do not apply to it.
    """
    if recovery.recovery_s is None:
        return None
    back_s, until_s = recovery.end_s + recovery.recovery_s, recovery.end_s + recovery.observed_s
    stages = [s for s in stages_after(evidence.run, back_s) if s.start_s < until_s - SAME_TIME_S]
    if not stages:
        return None
    stage, loads = stages[-1], [s for s in evidence.run.stages if s.spec.role == "load"]
    usual = any(
        bool(stage.spec.users) == bool(load.spec.users)
        and stage.spec.depth == load.spec.depth
        and not higher_load(stage, load)
        for load in loads
    )
    steady = stage.spec.load[0] == stage.spec.load[1] and all(f.windowed for f in stage.spec.faults)
    if stage.spec.role != "drill" or not usual or not steady:
        return None
    if (evidence.whole.tasks["scheduled_s"] >= until_s).any():
        until_s -= task_length_s(evidence.of(stage))  # what comes next may slow the last tasks
    watch = replace(stage, start_s=max(back_s, stage.start_s), end_s=min(until_s, stage.end_s))
    return watch if watch.end_s > watch.start_s else None


def _begun_in(scope: Scope, from_s: float, until_s: float) -> Scope:
    return scope.narrowed(
        scope.tasks["scheduled_s"].between(from_s, until_s, "left"),
        scope.of_calls("started_s").between(from_s, until_s, "left"),
    )


def _stayed_down(evidence: Evidence, recovery: Recovery) -> bool:
    """Whether the agent was down for so long that it is not merely slow to come back."""
    if not recovery.still_down:
        return False
    if recovery.storm and evidence.slo and "storms" in evidence.slo.allow:
        return False
    whole = evidence.whole
    before = whole.having(Outcome.SUCCEEDED) & (whole.tasks["scheduled_s"] < recovery.start_s)
    task_s = float(whole.lifetimes_s[before].median()) if before.any() else 0.0
    return recovery.observed_s >= _PATIENCE * max(recovery.end_s - recovery.start_s, task_s)


def _after(recovery: Recovery) -> str:
    return f'after {recovery.trigger} in "{recovery.stage}"'


def _tally(recovery: Recovery) -> str:
    if not recovery.tasks:
        return "no task could show it"
    return (
        f"in the next {words.duration(recovery.observed_s)}, {recovery.succeeded:,} of "
        f"{words.counted(recovery.tasks, 'task')} succeeded in good time"
    )
