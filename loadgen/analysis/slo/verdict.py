"""The verdict: what voids a run, what fails it, and what leaves it open, in that order."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from loadgen.analysis import words
from loadgen.analysis.data.tables import StageRun
from loadgen.analysis.effects.model import Harm
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.resilience.failure_modes import FailureMode
from loadgen.analysis.slo import harms, overload, stability
from loadgen.analysis.slo.capacity import Capacity
from loadgen.analysis.slo.judgement import Judgement
from loadgen.analysis.stopping import stopped_run
from loadgen.analysis.summary import Verdict
from loadgen.failures import FailureKind
from loadgen.records import Outcome, StoppedEarly

EXIT_CODES: dict[Verdict, int] = {"pass": 0, "fail": 1, "inconclusive": 3}


class Decision(NamedTuple):
    verdict: Verdict
    exit_code: int
    reasons: list[str]


def voids(
    evidence: Evidence, modes: list[FailureMode], stages: list[StageRun] | None = None
) -> Iterator[str]:
    """The reasons why the figures of the run, or of its `stages` so far, cannot be trusted."""
    yield from evidence.run.problems
    yield from harms.voids(evidence)
    for stage in evidence.run.stages if stages is None else stages:
        if stage.spec.role in ("warmup", "explore"):
            continue
        yield from evidence.shortfalls(stage)
        empty = evidence.of(stage).tasks.empty and stage.purpose != "manual"
        if empty and not evidence.run.problems and not evidence.run.was_cut(stage):
            yield f'The stage "{stage.spec.name}" ran no task; raise its load or its duration.'
    if interrupted := evidence.measured.judged.counts.interrupted:
        yield f"{words.counted(interrupted, 'task')} did not get to finish."
    reached = {stage.spec.name for stage in evidence.run.stages if len(evidence.of(stage).tasks)}
    reached -= {stage.spec.name for stage in evidence.run.stages if evidence.run.was_cut(stage)}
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
    """What fails any SLO that does not allow it."""
    yield from stability.failures(evidence, allow)
    yield from harms.failures(evidence, allow)
    yield from overload.failures(evidence, capacity)


def _doubts(evidence: Evidence, allow: Sequence[str]) -> Iterator[str]:
    """What keeps any SLO from passing."""
    yield from (note.text for note in evidence.run.notes if note.unsettles)
    yield from overload.doubts(evidence)
    yield from harms.doubts(evidence, allow)
    yield from stability.doubts(evidence, allow)


def decide(
    evidence: Evidence, judged: list[Judgement], modes: list[FailureMode], capacity: Capacity | None
) -> Decision:
    """The run's verdict, its exit code and its reasons, the decisive one first."""
    slo, counts = evidence.slo, evidence.measured.counts
    if stop := evidence.run.stopped_early:
        return _stopped_early(evidence, stop, judged, modes, capacity)
    if unreachable := never_reached(evidence.whole):
        return Decision("fail" if slo else "none", EXIT_CODES["fail"], [unreachable])
    void = list(voids(evidence, modes))
    if not counts.scheduled and not void:
        void = ["No task was run outside warm-up."]
    headline = (
        evidence.load if evidence.load.counts.scheduled else evidence.measured
    ).judged.counts
    no_success = []
    if headline.scheduled and not headline.succeeded:
        no_success.append("No task succeeded.")
    if slo is None:
        return _without_slo(evidence, capacity, void, no_success)

    # A write that ran twice did so however the run went. Lateness rests on the run's clock.
    if void and (proven := list(harms.failures(evidence, [*slo.allow, Harm.LATE]))):
        return Decision("fail", EXIT_CODES["fail"], [*proven, *void])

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


def _stopped_early(
    evidence: Evidence,
    stop: StoppedEarly,
    judged: list[Judgement],
    modes: list[FailureMode],
    capacity: Capacity | None,
) -> Decision:
    """FAIL was certain before the stop, so nothing that went wrong afterwards can void it."""
    failing = [j.sentence for j in judged if j.result == "fail"]
    harmful = list(_harms(evidence, capacity, evidence.slo.allow if evidence.slo else []))
    failing = [*failing, *harmful] if stop.objective else [*harmful, *failing]
    if unreachable := never_reached(evidence.whole):
        failing = [unreachable]
    reasons = [*failing[:1], stopped_run.sentence(stop), *failing[1:], *voids(evidence, modes)]
    return Decision("fail", EXIT_CODES["fail"], reasons)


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
    seen = _harms(evidence, capacity, allow=[])
    return Decision("none", exit_code, [*void, *no_success, "The profile sets no `slo`.", *seen])


def _passed(evidence: Evidence, judged: list[Judgement]) -> str:
    counts = evidence.load.counts
    met = "Every objective was met" if judged else "Nothing that the SLO forbids was seen"
    if not counts.scheduled:
        return f"{met}."
    share = words.percent(counts.succeeded / counts.scheduled)
    return f"{met}, and {share} of {words.counted(counts.scheduled, 'task')} succeeded under load."
