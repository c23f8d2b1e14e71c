"""Decides whether a candidate is worse than the reference, from a few shares and a margin."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from loadgen.analysis import words
from loadgen.analysis.compare import config_diff
from loadgen.analysis.compare.changes import Change, Samples, tasks_needed
from loadgen.analysis.compare.compared_run import UNCONFIRMED, ComparedRun
from loadgen.analysis.replay.misses import MEND
from loadgen.analysis.slo.judgement import Result
from loadgen.analysis.stopping import stopped_run

ConclusionKind = Literal["worse", "void", "open", "better", "within", "same"]
RESULTS: dict[ConclusionKind, Result] = {
    "worse": "fail", "void": "inconclusive", "open": "inconclusive",
    "better": "pass", "within": "pass", "same": "pass",
}  # fmt: skip
_UNLIKE_RECORDINGS = (
    "A replay repeats the few answers in its recording, so its shares can be held only against "
    "another replay of that recording."
)


@dataclass(frozen=True)
class DecisiveShare:
    """A share that the conclusion rests on."""

    name: str
    change: Change
    tasks: int  # in the smaller run
    margin: float
    good: Literal[1, -1] = 1  # the direction of an improvement
    # The share of each run's tasks that a recording could not answer. Each might have counted.
    set_aside: tuple[float, float] = (0.0, 0.0)

    @property
    def gains(self) -> tuple[float, float]:
        """The least and the most that the candidate may be better by."""
        by = self.change.by
        if by.low is None or by.high is None:
            return -1.0, 1.0
        low, high = by.low - self.set_aside[0], by.high + self.set_aside[1]
        return (low, high) if self.good > 0 else (-high, -low)

    @property
    def result(self) -> Result:
        least, most = self.gains
        if most < -self.margin:
            return "fail"
        return "pass" if least > -self.margin else "inconclusive"

    @property
    def sentence(self) -> str:
        before, after, by = self.change.before, self.change.after, self.change.by
        if by.rate is None or by.low is None or by.high is None:
            return f"{self.name} cannot be compared: a run has no task there."
        return (
            f"{self.name} went from {words.percent(before)} to {words.percent(after)}: "
            f"{words.points(by.rate)} points ({words.points(by.low)} to {words.points(by.high)})."
        )


def decisive(headline: Samples, suite: Samples, margin: float) -> list[DecisiveShare]:
    """The shares that the conclusion rests on.

    `suite` is a sign-off's fault suite, and is empty for any other run.
    """

    def of(name: str, samples: Samples, outcome: str, good: Literal[1, -1]) -> DecisiveShare:
        tasks = min(len(samples.before), len(samples.after))
        old, new = (
            float(each["set_aside"].mean()) if len(each) and "set_aside" in each else 0.0
            for each in (samples.before, samples.after)
        )
        change = samples.share("outcome", outcome)
        return DecisiveShare(name, change, tasks, margin, good, (old, new))

    figures = [
        of("Success", headline, "succeeded", 1),
        of("Silent failures", headline, "wrong", -1),
    ]
    if len(suite.before):
        figures.append(of("Success in the fault suite", suite, "succeeded", 1))
    return figures


def decide(
    before: ComparedRun, after: ComparedRun, whole: Samples, figures: list[DecisiveShare]
) -> tuple[ConclusionKind, list[str]]:
    """The kind of conclusion and its reasons, the decisive one first."""
    voids = [f"{side.letter} is void. {why}" for side in (before, after) for why in side.voids]
    if not voids and (before.run.stopped_early or after.run.stopped_early):
        return _decide_stopped(before, after, whole)
    if not voids and not figures[0].change.before:
        voids = [f"No task succeeded in {before.letter}, so nothing could be worse than it."]
    if voids:
        return "void", voids
    failing = [figure.sentence for figure in figures if figure.result == "fail"]
    unlike = bool(config_diff.recordings(before.run, after.run, (before.letter, after.letter)))
    if unlike:
        failing = []
    harms = list(_harms(before, after, whole, figures[0].margin))
    failing += [sentence for result, sentence in harms if result == "fail"]
    if failing:
        return "worse", failing + [f.sentence for f in figures if f.result != "fail"]
    sentences = [figure.sentence for figure in figures]
    doubts = [sentence for _, sentence in harms]
    doubts += _blind_spots(before, after)
    doubts += [_UNLIKE_RECORDINGS] if unlike else _too_few(figures)
    if doubts:
        return "open", doubts + sentences
    if any(figure.gains[0] > figure.margin for figure in figures):
        return "better", sentences
    return "same" if all(f.gains[0] <= 0 <= f.gains[1] for f in figures) else "within", sentences


def _decide_stopped(
    before: ComparedRun, after: ComparedRun, whole: Samples
) -> tuple[ConclusionKind, list[str]]:
    """A run that `--fail-fast` stopped ends on a bad stretch and lacks stages, so no share counts.

    Only a harm that a whole reference lacked does.
    """
    stops = [
        f"{side.letter} is incomplete. {stopped_run.sentence(side.run.stopped_early)}"
        for side in (before, after)
        if side.run.stopped_early
    ]
    if not before.run.stopped_early:
        harms = _harms(before, after, whole, margin=1)  # no share of tasks can grow by more
        if new := [sentence for result, sentence in harms if result == "fail"]:
            return "worse", new + stops
    return "void", [*stops, "To compare a run, make it without --fail-fast."]


def _harms(
    before: ComparedRun, after: ComparedRun, whole: Samples, margin: float
) -> Iterator[tuple[Result, str]]:
    """Each harm that the reference lacked, or that now touches more tasks by over the margin."""
    for harm, count in after.harms.items():
        had = before.harms[harm]
        if not count:
            continue
        has = f"{after.letter} had {words.counted(count, harm)}"
        if not had:
            lacked = "was not watched for them" if had is None else "had none"
            sentence = f"{has}; {before.letter} {lacked}."
        elif harm in whole.after:
            spared = whole.share(harm, 0).by  # the change in the share of tasks without it
            if (spared.rate or 0) >= -margin:
                continue
            sentence = f"{has}, up from {had:,} in {before.letter}."
            if (spared.high or 0) >= -margin:
                yield "inconclusive", f"{sentence} It takes more tasks to tell that from chance."
                continue
        else:
            continue
        if harm == UNCONFIRMED:
            yield "inconclusive", f"{sentence} Its own report says how to confirm them."
        else:
            yield "fail", sentence


def _blind_spots(before: ComparedRun, after: ComparedRun) -> Iterator[str]:
    for side in (before, after):
        yield from (f"{side.letter} is incomplete. {n.text}" for n in side.run.notes if n.unsettles)
    unwatched = [
        f"{harm}s"
        for harm, count in after.harms.items()
        if count is None and before.harms[harm] is not None and harm != UNCONFIRMED
    ]
    if unwatched:
        yield f"{before.letter} was watched for {', '.join(unwatched)}, and {after.letter} was not."


def _too_few(figures: list[DecisiveShare]) -> Iterator[str]:
    """Says how many tasks it would take to decide, if some share is inconclusive.

    Only the share that needs the most is named, as that many would decide the others too.
    """
    unclear = [figure for figure in figures if figure.result == "inconclusive"]
    if not unclear:
        return
    if not all(figure.tasks for figure in unclear):
        yield "A run has no task to compare."
        return
    if any(any(figure.set_aside) for figure in unclear):
        yield f"It may depend on the tasks that the recording could not answer. {MEND}"
        return

    def needed(figure: DecisiveShare) -> int:
        half_width = figure.good * (figure.change.by.rate or 0) - figure.gains[0]
        return tasks_needed(figure.tasks, half_width, figure.margin)

    worst = max(unclear, key=lambda figure: needed(figure) / figure.tasks)
    yield (
        f"With {words.counted(worst.tasks, 'task')}, a regression of {margin_words(worst.margin)} "
        f"in {worst.name.lower()} cannot be ruled out. It would take about {needed(worst):,} in "
        "each run, or more if the true change is near the margin."
    )


def margin_words(margin: float) -> str:
    unit = "point" if margin == 0.01 else "points"
    return f"{margin * 100:.6g} {unit}"
