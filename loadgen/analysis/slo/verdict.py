"""The verdict: what voids a run, what fails it, and what leaves it open, in that order."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from loadgen.analysis import words
from loadgen.analysis.data.tables import StageRun
from loadgen.analysis.early_end import early_end, halting_note
from loadgen.analysis.effects.model import Harm
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.reason import Reason
from loadgen.analysis.resilience.failure_modes import FailureMode
from loadgen.analysis.slo import harms, overload, stability
from loadgen.analysis.slo.capacity import Capacity
from loadgen.analysis.slo.judgement import NO_DATA, Judgement
from loadgen.analysis.stats.latency import elapsed_ms
from loadgen.analysis.stopping import stopped_run
from loadgen.analysis.summary import Verdict
from loadgen.failures import FailureKind
from loadgen.records import Outcome, StoppedEarly

EXIT_CODES: dict[Verdict, int] = {"pass": 0, "fail": 1, "inconclusive": 3}
_HUNG = 3  # times the longest task that ended


class Decision(NamedTuple):
    verdict: Verdict
    exit_code: int
    parts: list[Reason]  # harms first, and then the decisive reason
    objectives: list[Judgement]  # as judged, less any remedy that would not help

    @property
    def reasons(self) -> list[str]:
        return [reason.sentence for reason in self.parts]


def voids(
    evidence: Evidence, modes: list[FailureMode], stages: list[StageRun] | None = None
) -> Iterator[str]:
    """The reasons why the figures of the run, or of its `stages` so far, cannot be trusted."""
    return (reason.sentence for reason in _voids(evidence, modes, stages))


def _voids(
    evidence: Evidence, modes: list[FailureMode], stages: list[StageRun] | None = None
) -> Iterator[Reason]:
    problems = evidence.run.problems
    yield from (Reason("void", text, section="method") for text in problems)
    yield from harms.voids(evidence)
    for stage in evidence.run.stages if stages is None else stages:
        if stage.spec.role in ("warmup", "explore"):
            continue
        yield from evidence.shortfall_reasons(stage)
        name = stage.spec.name
        empty = evidence.of(stage).tasks.empty and stage.purpose != "manual"
        if empty and not problems and not evidence.run.was_cut(stage):
            remedy = f'Raise the load or the duration of "{name}".'
            yield Reason("void", f'The stage "{name}" ran no task.', remedy, "reliability")
    if interrupted := evidence.measured.judged.counts.interrupted:
        finding = f"{words.counted(interrupted, 'task')} did not get to finish."
        finding += _longest_wait(evidence.measured.judged)
        yield Reason("void", finding, section="reliability")
    reached = {stage.spec.name for stage in evidence.run.stages if len(evidence.of(stage).tasks)}
    reached -= {stage.spec.name for stage in evidence.run.stages if evidence.run.was_cut(stage)}
    for mode in modes:
        if not mode.fired and mode.stage in reached:
            finding = f'The fault "{mode.fault}" in "{mode.stage}" never fired.'
            remedy = (
                "Check that the agent calls through the gateway, or raise the fault's "
                "`probability`, and run it again."
            )
            cut_short = problems or evidence.downtime
            yield Reason("void", finding, None if cut_short else remedy, "failure-modes")


def _longest_wait(scope: Scope) -> str:
    """A sentence, if an interrupted task had run far longer than any that ended: it may be hung."""
    stopped, times_ms = scope.having(Outcome.INTERRUPTED), elapsed_ms(scope.tasks)
    if stopped.all() or times_ms[stopped].max() <= _HUNG * times_ms[~stopped].max():
        return ""
    longest, ended = (words.latency(times_ms[each].max()) for each in (stopped, ~stopped))
    return f" One had run for {longest} and may have hung: no task that ended took over {ended}."


def never_reached(scope: Scope) -> str | None:
    """The sentence that says so, if no connection was ever made to the target."""
    tasks = scope.tasks.loc[~scope.having(Outcome.INTERRUPTED), ["failure", "detail"]]
    if tasks.empty or not tasks["failure"].eq(FailureKind.UNREACHABLE).all():
        return None
    return f"The target at {tasks['detail'].iloc[0]}. Is it running, and is its URL right?"


def _failures(evidence: Evidence, capacity: Capacity | None, allow: Sequence[str]) -> list[Reason]:
    """What fails any SLO that does not allow it."""
    return [
        *harms.failures(evidence, allow),
        *stability.failures(evidence, allow),
        *overload.failures(evidence, capacity),
    ]


def _doubts(evidence: Evidence, allow: Sequence[str]) -> Iterator[Reason]:
    """What keeps any SLO from passing."""
    yield from _unsettling_notes(evidence)
    yield from overload.doubts(evidence)
    yield from stability.doubts(evidence, allow)


def _unsettling_notes(evidence: Evidence) -> Iterator[Reason]:
    for note in evidence.run.notes:
        if note.unsettles and note is not halting_note(evidence):
            yield Reason("doubt", note.text, section="limits")


def _causes(evidence: Evidence, troubled: bool) -> list[Reason]:
    """What happened to the target or the sign-off, which the other reasons may only follow from.

    A target that is gone at the end never passes. Other downtime is for the objectives to judge,
    and is named only in a run that is `troubled` anyway.
    """
    found, down = [], evidence.downtime
    if down and (troubled or down.end_s is None):
        found.append(Reason("doubt", down.finding, None, "failure-modes", down.example))
    if ended := early_end(evidence):
        found.append(replace(ended, remedy=None) if found else ended)
    return found


def _stated(judged: list[Judgement], result: str) -> list[Reason]:
    own = [judgement for judgement in judged if judgement.result == result]
    return [Reason("failure" if result == "fail" else "doubt", j.statement, j.remedy) for j in own]


def _without_remedy(evidence: Evidence, judgement: Judgement) -> Judgement:
    """The judgement for a run that broke off, where neither length nor the profile is at fault."""
    if judgement.result != "inconclusive":
        return judgement
    down = evidence.downtime
    if judgement.measured == NO_DATA:
        if halting_note(evidence):
            return judgement.unproven("The sign-off ended before this was tested.")
        return judgement.unproven("Nothing was measured for it.")
    if down and judgement.stage == down.stage.spec.name:
        state = "at a rate limit" if down.rate_limited else "down"
        return judgement.unproven(f"It cannot be judged, as the target was {state} for a while.")
    return judgement.unproven(judgement.finding)


def decide(
    evidence: Evidence, judged: list[Judgement], modes: list[FailureMode], capacity: Capacity | None
) -> Decision:
    """The run's verdict, its exit code and its reasons."""
    slo, counts = evidence.slo, evidence.measured.counts
    if stop := evidence.run.stopped_early:
        return _stopped_early(evidence, stop, judged, modes, capacity)
    if unreachable := never_reached(evidence.whole):
        reason = Reason("failure", unreachable, section="failure-modes")
        judged = [_without_remedy(evidence, judgement) for judgement in judged]
        return Decision("fail" if slo else "none", EXIT_CODES["fail"], [reason], judged)
    void = list(_voids(evidence, modes))
    if not counts.scheduled and not void:
        remedy = "Add a stage whose `role` is `load`."
        void = [Reason("void", "No task was run outside warm-up.", remedy, "reliability")]
    headline = (
        evidence.load if evidence.load.counts.scheduled else evidence.measured
    ).judged.counts
    no_success = []
    if headline.scheduled > headline.interrupted and not headline.succeeded:
        no_success.append(Reason("failure", "No task succeeded.", section="failure-modes"))
    if slo is None:
        return _without_slo(evidence, capacity, void, no_success)

    # A write that ran twice did so however the run went. Lateness rests on the run's clock.
    proven = list(harms.failures(evidence, [*slo.allow, Harm.LATE])) if void else []
    failing = [*_stated(judged, "fail"), *_failures(evidence, capacity, slo.allow)] or no_success
    suspected, doubts = list(harms.doubts(evidence, slo.allow)), list(_doubts(evidence, slo.allow))
    all_met = all(judgement.result == "pass" for judgement in judged)
    causes = _causes(evidence, troubled=bool(void or failing or doubts) or not all_met)
    if void or causes:
        judged = [_without_remedy(evidence, judgement) for judgement in judged]
        doubts = [replace(reason, remedy=None) for reason in doubts]
    harmful = [reason for reason in failing if reason.kind == "harm"]
    missed = [reason for reason in failing if reason.kind != "harm"]
    reached = [each for each in judged if not causes or each.measured != NO_DATA]
    unclear = [*suspected, *_stated(reached, "inconclusive"), *doubts]
    verdict: Verdict
    if proven:
        verdict, reasons = "fail", [*proven, *void, *causes]
    elif void:
        verdict, reasons = "inconclusive", [*void, *harmful, *causes, *missed, *suspected, *doubts]
    elif failing:
        verdict, reasons = "fail", [*harmful, *causes, *missed, *unclear]
    elif causes or unclear:
        verdict, reasons = "inconclusive", [*causes, *unclear]
    else:
        verdict, reasons = "pass", [Reason("remark", _passed(evidence, judged))]
    return Decision(verdict, EXIT_CODES[verdict], reasons, judged)


def _stopped_early(
    evidence: Evidence,
    stop: StoppedEarly,
    judged: list[Judgement],
    modes: list[FailureMode],
    capacity: Capacity | None,
) -> Decision:
    """FAIL was certain before the stop, so nothing that went wrong afterwards can void it."""
    missed = _stated(judged, "fail")
    others = _failures(evidence, capacity, evidence.slo.allow if evidence.slo else [])
    failing = [*missed, *others] if stop.objective else [*others, *missed]
    harmful = [reason for reason in failing if reason.kind == "harm"]
    rest = [reason for reason in failing if reason.kind != "harm"]
    failing = [*harmful, *_causes(evidence, troubled=True), *rest]
    if unreachable := never_reached(evidence.whole):
        failing = [Reason("failure", unreachable, section="failure-modes")]
    first = max(len(harmful), 1)
    reasons = [*failing[:first], Reason("remark", stopped_run.sentence(stop)), *failing[first:]]
    reasons += [Reason("remark", text, section="method") for text in voids(evidence, modes)]
    return Decision("fail", EXIT_CODES["fail"], reasons, judged)


def _without_slo(
    evidence: Evidence, capacity: Capacity | None, void: list[Reason], no_success: list[Reason]
) -> Decision:
    """Gives no verdict, but an exit code that still shows a void run or one with no success."""
    notes = [] if no_success else list(_unsettling_notes(evidence))
    exit_code = 0
    if void or notes or (halting_note(evidence) and not no_success):
        exit_code = EXIT_CODES["inconclusive"]
    elif no_success:
        exit_code = EXIT_CODES["fail"]
    seen = _failures(evidence, capacity, allow=[])
    reasons = [
        *(reason for reason in seen if reason.kind == "harm"),
        *void,
        *_causes(evidence, troubled=True),
        *notes,
        *no_success,
        Reason("remark", "The profile sets no `slo`."),
        *(reason for reason in seen if reason.kind != "harm"),
    ]
    return Decision("none", exit_code, reasons, [])


def _passed(evidence: Evidence, judged: list[Judgement]) -> str:
    counts = evidence.load.judged.counts
    met = "Every objective was met" if judged else "Nothing that the SLO forbids was seen"
    if not counts.scheduled:
        return f"{met}."
    share = words.percent(counts.succeeded / counts.scheduled)
    return f"{met}, and {share} of {words.counted(counts.scheduled, 'task')} succeeded under load."
