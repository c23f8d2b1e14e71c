"""The verdict: what voids a run, what fails it, and what leaves it open, in that order."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from loadgen.analysis import words
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.resilience.failure_modes import FailureMode
from loadgen.analysis.slo.capacity import Capacity
from loadgen.analysis.slo.capacity_search import judge_step
from loadgen.analysis.slo.judgement import Judgement
from loadgen.analysis.summary import Verdict
from loadgen.failures import FailureKind
from loadgen.records import Outcome

EXIT_CODES: dict[Verdict, int] = {"pass": 0, "fail": 1, "inconclusive": 3}


class Decision(NamedTuple):
    verdict: Verdict
    exit_code: int
    reasons: list[str]


def voids(evidence: Evidence, modes: list[FailureMode]) -> Iterator[str]:
    """The reasons why the run's figures cannot be trusted."""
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
    tasks = scope.tasks.loc[~scope.having(Outcome.INTERRUPTED), ["failure", "detail"]]
    if tasks.empty or not tasks["failure"].eq(FailureKind.UNREACHABLE).all():
        return None
    return f"The target at {tasks['detail'].iloc[0]}. Is it running, and is its URL right?"


def _harms(evidence: Evidence, capacity: Capacity | None, allow: Sequence[str]) -> Iterator[str]:
    """The harms that fail any SLO that does not allow them."""
    outcomes, tasks = evidence.outcomes, evidence.measured.tasks

    def example(column: str) -> str:
        """Names one harmed task, from the stage that had the most."""
        harmed = tasks[tasks[column] > 0]
        if harmed.empty:
            return ""
        stage = harmed["stage"].mode().iloc[0]
        task = harmed["id"][harmed["stage"] == stage].iloc[0]
        return f', as in task {task} of "{evidence.run.stages[stage].spec.name}"'

    for storm in evidence.storms:
        if storm.self_sustaining and "storms" not in allow:
            yield (
                f"A retry storm on {storm.dependency} sustained itself after its trigger had "
                f"ended, at up to {storm.peak_amplification:.1f} attempts a call."
            )
    if outcomes.duplicate_writes and "duplicate_writes" not in allow:
        count = words.counted(outcomes.duplicate_writes, "duplicate write")
        yield f"The agent made {count}{example('duplicate_writes')}."
    if outcomes.leaks and "leaks" not in allow:
        count = words.counted(outcomes.leaks, "task")
        yield f"Another task's data appeared in {count}{example('leaks')}."
    yield from _overload(evidence, capacity)


def _overload(evidence: Evidence, capacity: Capacity | None) -> Iterator[str]:
    """Says so if the target fell behind production load.

    A short stage can meet its objectives at a load that the target cannot sustain.
    """
    for stage in evidence.run.stages:
        if stage.purpose != "production":
            continue
        steps = capacity.steps if capacity else [judge_step(evidence, stage)]
        for step in steps:
            if step.stage == stage.spec.name and step.result == "fail" and step.saturated:
                yield f"The target cannot sustain production load: {step.gave_way}."


def _doubts(evidence: Evidence, allow: Sequence[str]) -> Iterator[str]:
    """The possible harms that the records can neither show nor rule out."""
    yield from (note.text for note in evidence.run.notes if note.unsettles)
    if unexplained := evidence.outcomes.unexplained_calls:
        yield (
            f"{words.counted(unexplained, 'call')} beyond what `expect_calls` allows could not be "
            "tied to a task; put a mark in the tool's arguments, or pass `traceparent` on."
        )
    unconfirmed = evidence.outcomes.unconfirmed_writes
    if unconfirmed and "duplicate_writes" not in allow:
        yield (
            f"{words.counted(unconfirmed, 'write')} may have run twice: each was repeated, with no "
            "idempotency key, after an attempt whose fate nobody saw."
        )
    if "storms" in allow:
        return
    unknown = [storm for storm in evidence.storms if storm.self_sustaining is None]
    for recovery in evidence.recoveries:
        going = any(s.start_s <= recovery.end_s + recovery.observed_s for s in unknown)
        if going and recovery.storm and recovery.recovery_s is None:
            yield (
                f'A retry storm had not been seen to end after "{recovery.stage}"; keep the load '
                "on for longer, to tell whether it sustains itself."
            )


def decide(
    evidence: Evidence, judged: list[Judgement], modes: list[FailureMode], capacity: Capacity | None
) -> Decision:
    """The run's verdict, its exit code and its reasons, the decisive one first."""
    slo, counts = evidence.slo, evidence.measured.counts
    if unreachable := never_reached(evidence.whole):
        return Decision("fail" if slo else "none", EXIT_CODES["fail"], [unreachable])
    void = list(voids(evidence, modes))
    if not counts.scheduled and not void:
        void = ["No task was run outside warm-up."]
    headline = evidence.load.counts if evidence.load.counts.scheduled else counts
    no_success = []
    if headline.scheduled and not headline.succeeded:
        no_success.append("No task succeeded.")
    if slo is None:
        return _without_slo(evidence, capacity, void, no_success)

    failing = [j.sentence for j in judged if j.result == "fail"]
    failing += _harms(evidence, capacity, slo.allow)
    failing = failing or no_success
    unclear = [j.sentence for j in judged if j.result == "inconclusive"]
    unclear += _doubts(evidence, slo.allow)
    verdict: Verdict
    if void:
        verdict = "inconclusive"
    elif failing:
        verdict = "fail"
    elif unclear:
        verdict = "inconclusive"
    else:
        verdict = "pass"
    reasons = [*void, *failing, *unclear] or [_passed(evidence, judged)]
    return Decision(verdict, EXIT_CODES[verdict], reasons)


def _without_slo(
    evidence: Evidence, capacity: Capacity | None, void: list[str], no_success: list[str]
) -> Decision:
    """Gives no verdict, but an exit code that still shows a void run or one with no success."""
    if not no_success:
        void = void + [note.text for note in evidence.run.notes if note.unsettles]
    exit_code = 0
    if void:
        exit_code = EXIT_CODES["inconclusive"]
    elif no_success:
        exit_code = EXIT_CODES["fail"]
    harms = _harms(evidence, capacity, allow=[])
    return Decision("none", exit_code, [*void, *no_success, "The profile sets no `slo`.", *harms])


def _passed(evidence: Evidence, judged: list[Judgement]) -> str:
    counts = evidence.load.counts
    met = "Every objective was met" if judged else "Nothing that the SLO forbids was seen"
    if not counts.scheduled:
        return f"{met}."
    share = words.percent(counts.succeeded / counts.scheduled)
    return f"{met}, and {share} of {words.counted(counts.scheduled, 'task')} succeeded under load."
