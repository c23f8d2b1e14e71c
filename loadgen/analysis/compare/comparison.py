"""Compares candidate runs with a reference: what `loadgen compare` reports."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from loadgen.analysis import words
from loadgen.analysis.compare import config_diff
from loadgen.analysis.compare.changes import Change, Samples, missed_deadline_ms
from loadgen.analysis.compare.compared_run import ComparedRun
from loadgen.analysis.compare.failure_severity import find_worse_failures
from loadgen.analysis.compare.gate import RESULTS, decide, decisive, margin_words
from loadgen.analysis.guards.settings import guards_in_words
from loadgen.analysis.metrics import horizon_figures
from loadgen.analysis.slo.judgement import Result
from loadgen.analysis.stats.intervals import Z

# Two runs of one target differ a little in speed for reasons that neither run's records show.
_NOTABLE, _NOTABLE_MS = 0.1, 10.0
_GLARING = 2.0  # a ratio of two p95s that is remarked on even where it is not proven


class Contrast:
    """The comparison of one candidate with the reference."""

    def __init__(self, before: ComparedRun, after: ComparedRun, margin: float) -> None:
        self.before, self.after, self.margin = before, after, margin
        letters = before.letter, after.letter
        self.differences = config_diff.differences(before.run, after.run, letters)
        self.set_up_changes = config_diff.set_up_changes(before.run, after.run, letters)
        old, new = before.run.info, after.run.info
        same_draws = old.seed == new.seed and old.hashes.get("tasks") == new.hashes.get("tasks")
        self.whole = Samples(before.tasks, after.tasks, same_draws)
        self.headline = Samples(
            before.tasks[before.tasks["part"].isin(before.headline)],
            after.tasks[after.tasks["part"].isin(after.headline)],
            same_draws,
        )
        self.shared_parts = [name for name in before.parts if name in after.parts]
        suite = [name for name in self.shared_parts if before.parts[name].purpose == "fault"]
        self._unequal = [
            name
            for name in suite
            if before.parts[name].spec.faults != after.parts[name].spec.faults
        ]
        alike = self.whole.having("part", *(name for name in suite if name not in self._unequal))
        # Each stage of the suite replays the same tasks. Side by side, their repeats are a cluster.
        olds, news = (tasks.sort_values(["index", "part"]) for tasks in (alike.before, alike.after))
        self.decisive = decisive(self.headline, Samples(olds, news, same_draws), margin)
        self.conclusion_kind, self.reasons = decide(before, after, self.whole, self.decisive)
        self.result = RESULTS[self.conclusion_kind]

    @property
    def conclusion(self) -> str:
        old, new = self.before.letter, self.after.letter
        doubt = any(figure.gains[1] < 0 for figure in self.decisive)
        by_share = any(figure.result == "fail" for figure in self.decisive)
        by_share = by_share and not self.after.run.stopped_early
        return {
            "worse": f"{new} {'is worse' if by_share else 'does more harm'} than {old}.",
            "void": f"{new} cannot be held against {old}.",
            "open": f"{new} looks worse than {old}, and may be by more than the margin."
            if doubt
            else f"These runs cannot tell whether {new} is worse than {old}.",
            "better": f"{new} is better than {old}.",
            "within": f"{new} is no worse than {old}, within the margin.",
            "same": f"{new} is no different from {old} in how often it succeeds.",
        }[self.conclusion_kind]

    @property
    def basis(self) -> str:
        """The sentence that says which figures the conclusion rests on."""
        shares = ", ".join(figure.name.lower() for figure in self.decisive)
        return (
            f"The conclusion rests on {shares} (with 95% intervals, against a margin of "
            f"{margin_words(self.margin)}) and on new harmful writes, leaks and self-sustaining "
            "storms. Other figures explain it and decide nothing: about one interval in twenty "
            "misses zero by chance."
        )

    def cost(self, samples: Samples) -> Change:
        change = samples.cost()
        alike = self.before.summary.cost.currency == self.after.summary.cost.currency
        return change if alike else Change(change.before, change.after)

    @cached_property
    def remarks(self) -> list[str]:
        """Findings that do not decide the comparison, but that matter before shipping."""
        return [] if self.conclusion_kind == "void" else list(self._remarks())

    def _remarks(self) -> Iterator[str]:
        new, summary = self.after.letter, self.after.summary
        if self.before.run.info.key == self.after.run.info.key:
            yield f"{self.before.letter} and {new} are the very same run."
        yield from self._on_guards()
        if summary.verdict in ("fail", "inconclusive"):
            yield f"{new}'s own verdict is {summary.verdict.upper()}. {summary.reasons[0]}"
        if count := len(self._worse_failures_by_letter[new]):
            yield f"{new} fails less gracefully in {words.counted(count, 'way')}, given below."
        if worse := horizon_figures.clearly_worse(self.before.summary, summary, self.margin):
            yield f"{new} is clearly worse on long tasks: {', '.join(worse)}."
        if speed := _speed(self.headline):
            yield f"{new} {speed}"
        cost = self.cost(self.headline)
        if direction := _direction(cost):
            amount = "more" if direction == "up" else "less"
            yield (
                f"{new} costs {amount}: a completed task went from "
                f"{words.number(cost.before)} to {words.number(cost.after)} "
                f"{summary.cost.currency}."
            )
        had, has = self.before.summary.capacity, summary.capacity
        if had and has and had.passed and has.failed and has.failed <= had.passed:
            yield (
                f"{new} has less capacity: it failed at {words.number(has.failed)} {has.unit}, "
                f"and {self.before.letter} passed at {words.number(had.passed)}."
            )

    def _on_guards(self) -> Iterator[str]:
        sides = self.before, self.after
        old, new = (guards_in_words(side.run) for side in sides)
        if old != new:
            yield (
                f"The runs had different guards, which may explain a change: {self.before.letter} "
                f"had {'; '.join(old) or 'none'}, and {self.after.letter} had "
                f"{'; '.join(new) or 'none'}."
            )
        elif new:
            yield f"Both runs had guards, which may hide a change in the agent: {'; '.join(new)}."
        for side in sides:
            if repeats := sum(
                each.repeated_writes for each in (side.summary.guards or {}).values()
            ):
                writes = words.counted(repeats, "repeated write")
                yield f"The agent of {side.letter} sent {writes}, which only guards kept back."

    @cached_property
    def _worse_failures_by_letter(self) -> dict[str, list[str]]:
        forward = self.headline
        backward = Samples(forward.after, forward.before, forward.same_draws)
        return {
            self.after.letter: find_worse_failures(self.after, self.before, forward),
            self.before.letter: find_worse_failures(self.before, self.after, backward),
        }

    @property
    def worse_failures(self) -> dict[str, list[str]]:
        """How each run fails less gracefully, by title. The more successful run is first."""
        if self.conclusion_kind == "void":
            return {}
        old, new = self.before.letter, self.after.letter
        successes = [figure for figure in self.decisive if figure.good > 0]
        # Where the runs tie under load, the fault suite tells which has the higher rate.
        first = next((figure for figure in successes if figure.change.by.rate), successes[0])
        lead, where = first.change.by.rate or 0, first.name.removeprefix("Success")
        ways = sorted([(new, old, lead), (old, new, -lead)], key=lambda way: -way[2])
        found = {}
        for own, other, ahead in ways:
            if sentences := self._worse_failures_by_letter[own]:
                but = f"has the higher success rate{where}, but " if ahead > 0 else ""
                found[f"{own} {but}fails less gracefully than {other}"] = sentences
        return found

    @cached_property
    def caveats(self) -> list[str]:
        return list(self._caveats())

    def _caveats(self) -> Iterator[str]:
        before, after, headline = self.before, self.after, self.headline
        if headline.paired:
            yield f"Paired: both runs had the same {words.counted(len(headline.before), 'task')}."
        else:
            why = f"the runs got through {len(headline.before):,} and {len(headline.after):,} tasks"
            if before.run.info.seed != after.run.info.seed:
                why = "the seeds differ"
            elif not headline.same_draws or len(headline.before) == len(headline.after):
                why = "the runs did not draw the same tasks"
            yield f"Not paired, as {why}. Every task counts, and the intervals are unpaired ones."
        if headline.reweighted:
            yield (
                f"Changes in shares weigh each stage as in {before.letter}, so that being slow "
                "cannot shrink a bad stage. They may differ from the gap between the two totals."
            )
        if headline.before["closed"].any():
            yield "Closed model: a slower target is sent less, which flatters its latency."
        if all(stage.spec.role != "load" for stage in before.parts.values()):
            yield "There is no load stage, so the main figures cover every stage but warm-up."
        if self._unequal:
            yield (
                "Left out of success in the fault suite, as the probabilities differed: "
                f"{', '.join(self._unequal)}."
            )
        for side, other in ((before, after), (after, before)):
            if own := [name for name in side.parts if name not in other.parts]:
                yield f"Only {side.letter} ran: {', '.join(own)}."
            if side.cost_gaps:
                yield f"The cost of {side.letter} is not known: {'; '.join(side.cost_gaps)}."
            elif side.evidence.cost_is_estimated:
                yield f"The cost of {side.letter} is partly estimated, and so is any change in it."


def _speed(samples: Samples) -> str | None:
    """What to say of the candidate's p95, after its name. None if it did not clearly change."""
    p95 = samples.percentile_ms(95)
    if p95.before is None or p95.after is None:
        return None
    old = words.latency(p95.before, missed_deadline_ms(samples.before))
    new = words.latency(p95.after, missed_deadline_ms(samples.after))
    slower = p95.after > p95.before
    change = f"{'slower' if slower else 'faster'}: p95 went from {old} to {new}"
    if _direction(p95, _NOTABLE_MS):
        return f"is {change}."
    # With few tasks, or among those that timed out, a p95 has no interval. The shares of tasks
    # that took longer than a time between the two can still be told apart.
    low_ms, high_ms = sorted([p95.before, p95.after])
    low, high = (old, new) if slower else (new, old)
    ratio = 1 + _NOTABLE if high.startswith(">") else _GLARING
    if low.startswith(">") or high_ms < max(ratio * low_ms, low_ms + _NOTABLE_MS):
        return None
    between_ms = (low_ms + high_ms) / 2
    slow = [tasks["ms"].dropna() > between_ms for tasks in (samples.before, samples.after)]
    pooled = sum(each.sum() for each in slow) / sum(map(len, slow))
    error = math.sqrt(pooled * (1 - pooled) * sum(1 / len(each) for each in slow))
    if abs(slow[1].mean() - slow[0].mean()) > Z * error:
        return f"is {change}."
    return f"looks {change}, though too few tasks were that slow to be sure."


def _direction(change: Change, floor: float = 0.0) -> Literal["up", "down"] | None:
    """Whether a figure clearly rose or clearly fell; None if neither."""
    if change.before is None or change.by.low is None or change.by.high is None:
        return None
    least = max(_NOTABLE * change.before, floor)
    if change.by.low > least:
        return "up"
    return "down" if change.by.high < -least else None


@dataclass(frozen=True)
class Comparison:
    """The comparison of every candidate with the reference."""

    sides: list[ComparedRun]  # the reference first
    contrasts: list[Contrast]
    gated: bool

    @property
    def result(self) -> Result:
        results = {contrast.result for contrast in self.contrasts}
        if "fail" in results:
            return "fail"
        return "pass" if results == {"pass"} else "inconclusive"

    @property
    def differences(self) -> list[str]:
        return [text for contrast in self.contrasts for text in contrast.differences]

    @property
    def ceiling(self) -> str | None:
        """A warning, if so little failed in every run that the runs cannot be ranked."""
        if not all(side.summary.horizon.ceiling and not side.voids for side in self.sides):
            return None
        return (
            "Every run is at the ceiling: almost nothing failed, so these tasks cannot rank them. "
            "Add depth, context or faults."
        )

    @property
    def simulated(self) -> list[str]:
        return [side.letter for side in self.sides if side.summary.simulated]


def compare(sides: list[ComparedRun], margin: float, gated: bool) -> Comparison:
    return Comparison(sides, [Contrast(sides[0], side, margin) for side in sides[1:]], gated)
