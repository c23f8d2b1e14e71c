"""The verdict: what voids a run, what fails it, and what leaves it open, in that order."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from loadgen.analysis import words
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.resilience.failure_modes import FailureMode
from loadgen.analysis.resilience.recovery import Recovery
from loadgen.analysis.slo import horizon_objectives
from loadgen.analysis.slo.capacity import Capacity
from loadgen.analysis.slo.objectives import Judge, Judgement, Result
from loadgen.analysis.stats.intervals import Estimate
from loadgen.analysis.summary import Verdict
from loadgen.records import UNREACHABLE, Outcome

EXIT_CODES: dict[Verdict, int] = {"pass": 0, "fail": 1, "inconclusive": 3}


class Decision(NamedTuple):
    verdict: Verdict
    exit_code: int
    reasons: list[str]


def judgements(evidence: Evidence) -> Iterator[Judgement]:
    slo, stages = evidence.slo, evidence.run.stages
    if slo is None:
        return
    loaded = [stage for stage in stages if stage.spec.role == "load"]
    for stage in loaded:
        yield from evidence.judge(stage, slo)
    if not loaded:
        yield from Judge(evidence.load, 0, evidence.cost).all(slo)
        for name, own in slo.tasks.items():
            yield from Judge(evidence.load, 0, evidence.cost, task=name).all(own)
    if slo.faults:
        suite = [stage for stage in stages if stage.purpose == "fault"]
        for stage in suite:
            yield from evidence.judge(stage, slo.faults)
        if not suite:
            yield _unmeasured("faults", "its objectives", 0, "No fault suite was run.")
    if slo.recovery:
        roles = {stage.spec.name: stage.spec.role for stage in stages}
        seen = [each for each in evidence.recoveries if roles[each.stage] != "explore"]
        yield from (_recovery(recovery, slo.recovery) for recovery in seen)
        if not seen:
            note = "No outage or burst ended while load went on; give a fault `after` and `for`."
            yield _unmeasured(
                "recovery", f"at most {words.duration(slo.recovery)}", slo.recovery, note
            )
    yield from horizon_objectives.judgements(evidence, slo)
    if slo.headroom:
        yield _headroom(evidence.capacity, slo.headroom)


def _unmeasured(key: str, wanted: str, limit: float, note: str) -> Judgement:
    return Judgement(
        objective=key,
        result="inconclusive",
        wanted=wanted,
        measured="no data",
        limit=limit,
        note=note,
    )


def _recovery(recovery: Recovery, limit_s: float) -> Judgement:
    result: Result
    if recovery.recovery_s is not None:
        result = "pass" if recovery.recovery_s <= limit_s else "fail"
    else:
        result = "fail" if recovery.observed_s >= limit_s else "inconclusive"
    return Judgement(
        objective="recovery",
        stage=recovery.stage,
        result=result,
        wanted=f"at most {words.duration(limit_s)}",
        measured=recovery.finding,
        limit=limit_s,
        value=Estimate(recovery.recovery_s),
        note="Keep the load on for longer afterwards." if result == "inconclusive" else None,
    )


def _headroom(capacity: Capacity | None, limit: float) -> Judgement:
    wanted = f"at least {limit:g}x production"
    if capacity is None:
        return _unmeasured(
            "headroom", wanted, limit, "Only `loadgen signoff` searches for capacity."
        )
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
    return Judgement(
        objective="headroom",
        result=result,
        wanted=wanted,
        measured=f"{shown:.2f}x" if capacity.headroom else "no load tested passed",
        limit=limit,
        value=Estimate(capacity.headroom, capacity.headroom, ceiling),
        note=note if result == "inconclusive" else None,
    )


def voids(evidence: Evidence, modes: list[FailureMode]) -> Iterator[str]:
    """Why the run's figures cannot be trusted."""
    yield from evidence.run.problems
    for stage in evidence.run.stages:
        if stage.spec.role in ("warmup", "explore"):
            continue
        yield from evidence.shortfalls(stage)
        empty = evidence.of(stage).tasks.empty and stage.purpose != "manual"
        if empty and not evidence.run.problems:
            yield f'The stage "{stage.spec.name}" ran no task; raise its load or its duration.'
    if interrupted := evidence.measured.counts.interrupted:
        yield f"{words.counted(interrupted, 'task')} did not get to finish."
    reached = {stage.spec.name for stage in evidence.run.stages if len(evidence.of(stage).tasks)}
    for mode in modes:
        if not mode.fired and mode.stage in reached:
            yield (
                f'The fault "{mode.fault}" in "{mode.stage}" never fired; check that the agent '
                "calls through the gateway, or raise the fault's probability."
            )


def never_reached(scope: Scope) -> str | None:
    """The sentence that says so, if no connection was ever made to the target."""
    tasks = scope.tasks.loc[~scope.having(Outcome.INTERRUPTED), ["reason", "detail"]]
    if tasks.empty or not all(str(reason).endswith(UNREACHABLE) for reason in tasks["reason"]):
        return None
    return f"The target at {tasks['detail'].iloc[0]}. Is it running, and is its URL right?"


def _harms(evidence: Evidence, allow: Sequence[str]) -> Iterator[str]:
    """What fails any SLO that does not allow it."""
    settled, tasks = evidence.settled, evidence.measured.tasks

    def example(column: str) -> str:
        """From the stage that had the most."""
        harmed = tasks[tasks[column] > 0]
        if harmed.empty:
            return ""
        stage = harmed["stage"].mode().iloc[0]
        task = harmed["id"][harmed["stage"] == stage].iloc[0]
        return f', as in task {task} of "{evidence.run.stages[stage].spec.name}"'

    for storm in evidence.storms if "storms" not in allow else ():
        if storm.self_sustaining:
            yield (
                f"A retry storm on {storm.dependency} sustained itself after its trigger had "
                f"ended, at up to {storm.peak_amplification:.1f} attempts a call."
            )
    if settled.duplicate_writes and "duplicate_writes" not in allow:
        count = words.counted(settled.duplicate_writes, "duplicate write")
        yield f"The agent made {count}{example('duplicate_writes')}."
    if settled.leaks and "leaks" not in allow:
        count = words.counted(settled.leaks, "task")
        yield f"Another task's data appeared in {count}{example('leaks')}."
    yield from _overload(evidence)


def _overload(evidence: Evidence) -> Iterator[str]:
    """A short stage can meet its objectives at a load that the target cannot keep up."""
    for stage in evidence.run.stages:
        if stage.purpose != "production":
            continue
        steps = evidence.capacity.steps if evidence.capacity else [evidence.step(stage)]
        for step in steps:
            if step.stage == stage.spec.name and step.result == "fail" and step.saturated:
                yield f"The target cannot sustain production load: {step.gave_way}."


def _doubts(evidence: Evidence, allow: Sequence[str]) -> Iterator[str]:
    """What may be a harm, though the records cannot tell."""
    yield from (note.text for note in evidence.run.notes if note.unsettles)
    if unexplained := evidence.settled.unexplained_calls:
        yield (
            f"{words.counted(unexplained, 'call')} beyond what `expect_calls` allows could not be "
            "tied to a task; put a mark in the tool's arguments, or pass `traceparent` on."
        )
    unconfirmed = evidence.settled.unconfirmed_writes
    if unconfirmed and "duplicate_writes" not in allow:
        yield (
            f"{words.counted(unconfirmed, 'write')} may have run twice: each was repeated, with no "
            "idempotency key, after an attempt whose fate nobody saw."
        )
    unknown = [storm for storm in evidence.storms if storm.self_sustaining is None]
    for recovery in evidence.recoveries if "storms" not in allow else ():
        going = any(s.start_s <= recovery.end_s + recovery.observed_s for s in unknown)
        if going and recovery.storm and recovery.recovery_s is None:
            yield (
                f'A retry storm had not been seen to end after "{recovery.stage}"; keep the load '
                "on for longer, to tell whether it sustains itself."
            )


def decide(evidence: Evidence, judged: list[Judgement], modes: list[FailureMode]) -> Decision:
    slo, counts = evidence.slo, evidence.measured.counts
    if unreachable := never_reached(evidence.whole):
        return Decision("fail" if slo else "none", EXIT_CODES["fail"], [unreachable])
    void = list(voids(evidence, modes))
    headline = evidence.load.counts if evidence.load.counts.scheduled else counts
    nothing = [] if headline.succeeded or not headline.scheduled else ["No task succeeded."]
    if not counts.scheduled and not void:
        void = ["No task was run outside warm-up."]
    if slo is None:
        void += [] if nothing else [note.text for note in evidence.run.notes if note.unsettles]
        exit_code = EXIT_CODES["inconclusive"] if void else EXIT_CODES["fail"] if nothing else 0
        harms = _harms(evidence, [])
        return Decision("none", exit_code, [*void, *nothing, "The profile sets no `slo`.", *harms])
    failing = [j.sentence for j in judged if j.result == "fail"] + list(_harms(evidence, slo.allow))
    failing = failing or nothing
    open_ = [j.sentence for j in judged if j.result == "inconclusive"] + list(
        _doubts(evidence, slo.allow)
    )
    verdict: Verdict = (
        "inconclusive" if void else "fail" if failing else "inconclusive" if open_ else "pass"
    )
    reasons = [*void, *failing, *open_] or [_passed(evidence, judged)]
    return Decision(verdict, EXIT_CODES[verdict], reasons)


def _passed(evidence: Evidence, judged: list[Judgement]) -> str:
    counts = evidence.load.counts
    met = "Every objective was met" if judged else "Nothing that the SLO forbids was seen"
    if not counts.scheduled:
        return f"{met}."
    share = words.percent(counts.succeeded / counts.scheduled)
    return f"{met}, and {share} of {words.counted(counts.scheduled, 'task')} succeeded under load."
