"""What every format opens with: whether to ship, why, what to do next, and the key figures."""

from itertools import pairwise
from typing import Generic, NamedTuple, TypeVar

from loadgen.analysis import words
from loadgen.analysis.advice.model import AdviceEvidence
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics.ladder import Rung, RungChange
from loadgen.analysis.reason import Reason
from loadgen.analysis.slo.capacity import Capacity
from loadgen.analysis.slo.judgement import Judgement
from loadgen.analysis.slo.verdict import EXIT_CODES
from loadgen.analysis.summary import Summary
from loadgen.profile.models.objectives import Cost

SIMULATED = "Simulated run: these figures describe no real system."
NOT_PAID = "What it would cost: replayed calls were not paid for"
# "Under load" is kept for the headline figures, which cover load stages with faults or without.
RUNGS = {
    "benchmark": "benchmark",
    "baseline": "unloaded",
    "load": "load without faults",
    "faults": "load with faults",
}
WHY, NEXT = "Why", "What to do next"
_OPEN = 3  # of each list, unless there are more harms
Item = TypeVar("Item")
_NOTABLE_GAP = 0.01
_RESULTS = {"fail": "Missed", "inconclusive": "Not proven", "pass": "Met"}  # the worst first


class Recommendation(NamedTuple):
    word: str
    advice: str
    tone: str  # the verdict whose look it takes
    void: bool  # the run cannot be trusted, so no objective counts as met or missed

    def result(self, judgement: Judgement) -> str:
        return "inconclusive" if self.void else judgement.result

    def result_words(self, judgement: Judgement) -> str:
        if self.void and judgement.result != "inconclusive":
            return f"{_RESULTS[judgement.result]} (run not valid)"
        return _RESULTS[judgement.result]


# By verdict. An audit never passes.
_AUDITS = {
    "fail": Recommendation("Fail", "Do not ship: the audit found a harm", "fail", False),
    "inconclusive": Recommendation(
        "Inconclusive", "The audit could not rule out a harm", "inconclusive", False
    ),
    "none": Recommendation("Audited", "Not yet tested under load", "none", False),
}


class KeyFigure(NamedTuple):
    name: str
    value: str | None  # None where it was not measured
    notes: list[str]


class Shortlist(NamedTuple, Generic[Item]):
    shown: list[Item]
    folded: list[Item]


class NextStep(NamedTuple):
    text: str
    evidence: AdviceEvidence

    @property
    def anchor(self) -> str:
        """The id of the element in report.html that shows the evidence."""
        return f"task-{self.evidence.task}" if self.evidence.task else self.evidence.section

    @property
    def label(self) -> str:
        return "Example" if self.evidence.task else "Evidence"


def recommendation_of(summary: Summary) -> Recommendation:
    if summary.audit is not None:
        return _AUDITS[summary.verdict]
    unsure = summary.exit_code == EXIT_CODES["inconclusive"]
    void = unsure and any(reason.kind == "void" for reason in summary.reason_parts)
    if summary.verdict == "pass":
        advice = "Fit to ship with the same guards" if summary.guards_note else "Fit to ship"
        if summary.simulated:
            advice += ", in simulation only"
        return Recommendation("Pass", advice, "pass", False)
    if summary.verdict == "fail":
        return Recommendation("Fail", "Do not ship", "fail", False)
    word = "No verdict" if summary.verdict == "none" else "Inconclusive"
    if unsure:
        advice = "this run is not valid" if void else "not proven either way"
        return Recommendation(word, f"Do not ship yet: {advice}", "inconclusive", void)
    if summary.exit_code:
        return Recommendation(word, "Do not ship: no task succeeded", "fail", False)
    return Recommendation(word, "Measured, but not judged", "none", False)


def why(summary: Summary) -> Shortlist[Reason]:
    """The reasons. A harm is never folded, and a doubt comes after whatever fails the run."""
    reasons = summary.reason_parts
    harms = [place for place, reason in enumerate(reasons, 1) if reason.kind == "harm"]
    count = max([_OPEN, *harms])
    if summary.verdict == "fail":
        decisive = [place for place, each in enumerate(reasons, 1) if each.kind != "doubt"]
        count = min(count, max(decisive, default=count))
    return Shortlist(reasons[:count], reasons[count:])


def next_steps(summary: Summary) -> Shortlist[NextStep]:
    """The advice, with room for a step on each harm."""
    steps = list(map(NextStep, summary.advice, summary.advice_evidence))
    count = max(_OPEN, sum(reason.kind == "harm" for reason in summary.reason_parts))
    return Shortlist(steps[:count], steps[count:])


def without_advice(summary: Summary) -> str:
    """What stands in place of the advice, where there is none."""
    if summary.verdict == "none":
        return "To get a verdict, list your objectives under `slo` in the profile."
    if summary.verdict != "pass":
        return "Fix what is named under Why, and run it again."
    if summary.simulated:
        return "Nothing needs fixing here. Run the same test on the real agent."
    if summary.guards_note:
        return "Put the same guards in front of the dependencies in production."
    faulted = any(stage.faults for stage in summary.stages)
    tested = "tasks, loads and faults" if faulted else "tasks and loads"
    return f"Nothing needs fixing. The result holds for the {tested} that were run."


def worst_first(objectives: list[Judgement]) -> list[Judgement]:
    return sorted(objectives, key=lambda judgement: list(_RESULTS).index(judgement.result))


def beyond_objectives(summary: Summary) -> str | None:
    """A note for a run that failed although it missed no objective, or else None.

    Without it, a table of ticks would seem to contradict the verdict.
    """
    if summary.verdict != "fail" or any(j.result == "fail" for j in summary.objectives):
        return None
    return "No objective here was missed, but the first reason above fails the run on its own."


def key_figures(evidence: Evidence, summary: Summary) -> list[KeyFigure]:
    """The figures that a report opens with. All are measured: none is the benchmark's claim."""
    figures = [_success(evidence, summary), _latency(summary)]
    if summary.capacity:
        figures.append(_capacity(summary.capacity))
    if (each := summary.cost.per_completed_task.rate) is not None:
        notes = ["Failures and retries included"]
        if summary.replay:
            notes.append(NOT_PAID)
        figures.append(KeyFigure("Cost per completed task", money(evidence, each), notes))
    return figures


def money(evidence: Evidence, amount: float) -> str:
    """An amount with its currency, marked if it is an estimate or leaves some spend out."""
    cost = evidence.cost or Cost()
    text = f"{words.number(amount)} {cost.currency}"
    if evidence.cost_is_estimated:
        text += " (estimated)"
    return f"≥ {text}" if evidence.cost_gaps else text


def _success(evidence: Evidence, summary: Summary) -> KeyFigure:
    name, counts = "Success under load", summary.tasks
    if not counts.scheduled:
        return KeyFigure(name, None, ["No task was recorded in a load stage"])
    if counts.interrupted == counts.scheduled:
        return KeyFigure(name, None, ["No task got to finish"])
    stages = [s for s in summary.stages if s.role == "load" and s.tasks.scheduled]
    judged = evidence.load.judged.counts
    rates = [words.number(end(s.offered_rate or 0 for s in stages)) for end in (min, max)]
    notes = [
        f"95% interval {words.interval(summary.success)}",
        f"{counts.succeeded:,} of {judged.scheduled:,} right and on time",
        with_fault_note(f"At {' to '.join(dict.fromkeys(rates))} tasks a second", summary),
    ]
    if judged.interrupted:
        notes.append(f"{judged.interrupted:,} were interrupted, and count as failed here")
    if unjudged := counts.scheduled - judged.scheduled:
        notes.append(f"Leaves out {unjudged:,} that say nothing of the agent")
    if len(stages) > 1:  # an average can hide the one stage that failed
        lowest = words.percent(min(stage.success.rate or 0 for stage in stages))
        notes.append(f"Worst of {len(stages):,} stages: {lowest}")
    if summary.data:
        covered, rows = sum(d.covered for d in summary.data), sum(d.rows for d in summary.data)
        notes.append(f"On {covered:,} of {words.counted(rows, 'distinct data row')}")
    return KeyFigure(name, words.percent(summary.success.rate), notes)


def _latency(summary: Summary) -> KeyFigure:
    name, latency = "Latency, p95", summary.latency_ms
    if not latency.count:
        return KeyFigure(name, None, ["No task under load was answered"])
    p50, p95, p99 = (
        words.latency(value, summary.deadline_ms)
        for value in (latency.p50, latency.p95, latency.p99)
    )
    notes = [f"p50 {p50}", f"p99 {p99}"]
    if untimed := summary.tasks.scheduled - latency.count:
        notes.append(f"Leaves out {untimed:,} errored or stopped")
    if is_closed(summary):
        notes.append("Closed model: a slow target is sent less")
    return KeyFigure(name, p95, notes)


def _capacity(capacity: Capacity) -> KeyFigure:
    if capacity.rate is None:
        if capacity.failed is None:
            return KeyFigure("Capacity", "Not proven", ["No load clearly passed or failed"])
        failed = f"Failed at {words.number(capacity.failed)} {capacity.unit}"
        return KeyFigure("Capacity", "Not found", [failed, "No lower load was proven to pass"])
    value = f"{words.number(capacity.rate)} tasks/s"
    notes = [
        f"{words.headroom(capacity.headroom or 0)} the production load",
        f"{words.number(capacity.concurrency)} tasks in flight at that load",
    ]
    if capacity.failed is None:
        value = f"≥ {value}"
        notes.append("No load tested failed")
    if capacity.unit == "users":
        notes.append("Closed model")
    return KeyFigure("Capacity", value, notes)


def ladder_sentences(ladder: list[Rung]) -> list[str]:
    """How each rung differs from the measured rung above it."""
    found = []
    for above, rung in pairwise(ladder):
        if change := rung.change:
            text = f"From {RUNGS[above.rung]} to {RUNGS[rung.rung]}: {change.finding}"
            if change.rows:
                text += f", on the same rows ({change.rows:,})"
            elif rung.tasks and 0 < change.tasks < rung.tasks.scheduled:
                text += ", on the tasks that both ran"
            text += f".{_causes(change)}"
            gap = rung.rate - above.rate
            if change.rows and abs(gap - (change.success.rate or 0)) >= _NOTABLE_GAP:
                text += " The overall rates cover different rows, so do not subtract them."
            found.append(text)
    return found


def _causes(change: RungChange) -> str:
    """The kinds of failure that clearly grew, where success fell."""
    if change.effect != "lower":
        return ""
    outcomes = sorted(change.outcomes.items(), key=lambda item: -(item[1].rate or 0))
    grown = [
        f"{name.replace('_', ' ')} {words.points(each.rate or 0)}"
        for name, each in outcomes
        if (each.low or 0) > 0
    ]
    return f" By outcome: {', '.join(grown)}." if grown else ""


def failures_cover(summary: Summary) -> str:
    """The stages that `failures` counts, which are more than those of the headline figures."""
    if any(stage.role == "explore" for stage in summary.stages):
        return "in every stage but warm-up and explore"
    return "in every stage but warm-up"


def with_fault_note(text: str, summary: Summary) -> str:
    """`text`, followed by "faults included" if a load stage ran with faults."""
    if any(s.faults and s.role == "load" and s.tasks.scheduled for s in summary.stages):
        return f"{text}, faults included"
    return text


def is_closed(summary: Summary) -> bool:
    ran = (stage for stage in summary.stages if stage.role == "load" and stage.tasks.scheduled)
    return any(stage.model == "closed" for stage in ran)
