"""Chooses the next rerun from those so far, and says whether they confirm a remedy.

The test counts whole reruns, never tasks, so failures may clump in any way within one. Each round
runs fresh tasks twice, with the guards and without, in random order. A round is won if only the
run without guards shows the failure, and the guards acted. A remedy is confirmed once its won
rounds lead the others by three, and refuted by the first guarded run that shows the failure.

If the guards do nothing and a run fails with chance p, a round is won with chance p(1 - p) and
refutes with chance p. Whatever p is, that confirms less than 2% of the time. Only one candidate is
put to this test, on reruns that had no part in choosing it.
"""

from dataclasses import dataclass, field
from random import Random
from typing import Any, Literal, NamedTuple

from loadgen.analysis.remedy.diagnosis import Cause, CauseKind, Diagnosis
from loadgen.analysis.remedy.failures import Presence, RunFailure, Successes, Symptom
from loadgen.analysis.remedy.model import GuardsByDependency
from loadgen.analysis.stats.intervals import difference, rate_of
from loadgen.records import RerunStep

LEAD = 3
MOST_ROUNDS = 7
MOST_TRIES = 4  # three candidates, and then the part of one that worked
MOST_VOIDS = 2
# A limit is the simplest to ship, as any proxy has one. Its `queue` and `cancel` come with it.
_COMPLEXITY = {"concurrency": 2, "retry_budget": 3, "dedupe": 3}

Standing = Literal["open", "confirmed", "came_back", "refuses", "breaks", "lowers", "chance"]


class PlannedRerun(NamedTuple):
    step: RerunStep
    round: int
    added: GuardsByDependency  # none in a control
    repeats: list[int]


@dataclass(frozen=True)
class RerunResult:
    """What one rerun showed."""

    planned: PlannedRerun
    presence: dict[RunFailure, Presence]  # of each failure of the agent as it is
    new: frozenset[RunFailure] = frozenset()  # those that it had been clear of
    acted: frozenset[tuple[CauseKind, str]] = frozenset()  # the causes whose guards did something
    refuses_most: bool = False
    void: bool = False
    successes: Successes = field(default_factory=dict)
    meets_success: frozenset[str] = frozenset()  # the stages that met a `success` objective

    def acted_on(self, cause: Cause) -> bool:
        return (cause.kind, cause.dependency) in self.acted

    def shows(self, failure: RunFailure) -> bool:
        return self.presence.get(failure) is Presence.PRESENT or failure in self.new


class Round(NamedTuple):
    control: RerunResult
    guarded: RerunResult


class RemedyTrial:
    """The state of a search for a remedy, given the reruns that have ended."""

    def __init__(self, diagnosis: Diagnosis, results: list[RerunResult], seed: int) -> None:
        self._diagnosis = diagnosis
        self._seed = seed
        self.voids = sum(each.void for each in results)
        self._void = [each for each in results if each.void and each.planned.step != "try"]
        self._results = [each for each in results if not each.void]
        self.tries = self._of_step("try")
        self.whole = next(iter(self._of_step("whole")), None)
        self._confirming = self._of_step("confirm")
        controls = {each.planned.round: each for each in self._confirming if not each.planned.added}
        self.guarded = [each for each in self._confirming if each.planned.added]
        self.rounds = [
            Round(controls[each.planned.round], each)
            for each in self.guarded
            if each.planned.round in controls
        ]

    def _of_step(self, step: RerunStep) -> list[RerunResult]:
        return [each for each in self._results if each.planned.step == step]

    def causes_of(self, added: GuardsByDependency) -> list[Cause]:
        causes = self._diagnosis.causes
        return [each for each in causes if each.is_met_by(added.get(each.dependency, {}))]

    def candidates(self) -> list[GuardsByDependency]:
        """A few sets of guards, each with something against every cause, in random order."""
        causes = self._diagnosis.causes
        found = [
            _together([(each, each.options[min(n, len(each.options) - 1)]) for each in causes])
            for n in range(max((len(each.options) for each in causes), default=0))
        ]
        Random(f"{self._seed}/candidates").shuffle(found)
        return found

    def cleared(self, cause: Cause, result: RerunResult) -> RunFailure | None:
        """The gravest failure of a cause that a try was clear of, unless it left a harm."""
        if not result.acted_on(cause):
            return None
        for failure in cause.failures[:1] if cause.failures[0].is_harm else cause.failures:
            if result.presence[failure] is Presence.GONE:
                return failure
        return None

    @property
    def winner(self) -> RerunResult | None:
        """The try that cleared all its causes, and left the least with the fewest guards."""
        if self.guarded:  # it was chosen when the confirmation began
            added = self.guarded[0].planned.added
            return next((each for each in self.tries if each.planned.added == added), None)
        working = [
            each
            for each in self.tries
            if not each.refuses_most
            and all(self.cleared(cause, each) for cause in self.causes_of(each.planned.added))
        ]
        return min(working, key=self.rank, default=None)

    def rank(self, result: RerunResult) -> tuple[bool, int, int]:
        left = sum(each is Presence.PRESENT for each in result.presence.values()) + len(result.new)
        keys = [key for guards in result.planned.added.values() for key in guards]
        harms = any(failure.is_harm for failure in result.new)
        return harms, left, sum(_COMPLEXITY.get(key, 0) for key in keys)

    def lead(self, failure: RunFailure, cause: Cause | None = None) -> int:
        """By how many the won rounds lead the others. `cause` is the one whose guards must act."""
        won = sum(
            control.shows(failure)
            and guarded.presence[failure] is Presence.GONE
            and (guarded.acted_on(cause) if cause else bool(guarded.acted))
            for control, guarded in self.rounds
        )
        return won - (len(self.rounds) - won)

    def claims(self) -> list[tuple[RunFailure, Cause]]:
        """What the winner must be shown to cure: one failure for each of its causes."""
        if (winner := self.winner) is None:
            return []
        causes = self.causes_of(winner.planned.added)
        return [(self.cleared(each, winner) or each.failures[0], each) for each in causes]

    def broken(self) -> list[RunFailure]:
        """The failures that came with the guards and never without. One harm is enough."""
        guarded = [*filter(None, [self.winner]), *self.guarded]
        seen = [failure for each in guarded for failure in each.new]
        found = {each for each in seen if each.is_harm or seen.count(each) >= 2}
        if self.whole:
            found |= self.whole.new
        found -= {failure for each in self.rounds for failure in each.control.new}
        return sorted(found, key=lambda failure: failure.label)

    def lowered(self) -> list[str]:
        """The stages in which clearly fewer tasks succeed under the guards.

        Refusing tasks can meet an objective on retries, cost or median latency. That is a fair
        price only where a `success` objective allows it.
        """
        pairs = [(each.control.successes, each.guarded) for each in self.rounds]
        if self.whole:
            pairs.append((self._diagnosis.successes, self.whole))
        found = []
        for stage in sorted({stage for _, guarded in pairs for stage in guarded.successes}):
            own = [pair for pair in pairs if stage in pair[0] and stage in pair[1].successes]
            before = [hit for successes, _ in own for hit in successes[stage]]
            after = [hit for _, guarded in own for hit in guarded.successes[stage]]
            most_gained = difference(rate_of(before), rate_of(after)).high
            allowed = all(stage in guarded.meets_success for _, guarded in own)
            if most_gained is not None and most_gained < 0 and not allowed:
                found.append(stage)
        return found

    def came_back(self) -> list[RunFailure]:
        """The claims that a guarded run refuted. A write is certain even in a void one."""
        guarded = [*self.guarded, *filter(None, [self.whole])]
        void = [each for each in self._void if each.planned.added]
        return [
            failure
            for failure, _ in self.claims()
            if any(each.shows(failure) for each in guarded)
            or (failure.symptom is Symptom.WRITES and any(each.shows(failure) for each in void))
        ]

    def standing(self) -> Standing:
        """Where the confirmation of the winner stands."""
        claims, guarded = self.claims(), [*self.guarded, *filter(None, [self.whole])]
        if self.came_back():
            return "came_back"
        if any(each.refuses_most for each in guarded):
            return "refuses"
        if not claims:
            return "open"
        if self._least_lead() + MOST_ROUNDS - len(self.rounds) < LEAD:
            return "chance"
        if self._least_lead() >= LEAD and self.lowered():
            return "lowers"
        if self._least_lead() < LEAD or (self.whole is None and self._leaves_stages_out()):
            return "open"
        return "breaks" if self.broken() else "confirmed"

    def _least_lead(self) -> int:
        return min(self.lead(failure, cause) for failure, cause in self.claims())

    def _leaves_stages_out(self) -> bool:
        diagnosis = self._diagnosis
        return not set(diagnosis.planned) <= {
            *self.guarded[0].planned.repeats,
            *diagnosis.baselines,
        }

    def next_rerun(self) -> PlannedRerun | None:
        """None once the search is over."""
        if self.voids > MOST_VOIDS:
            return None
        tried = [each.planned.added for each in self.tries]
        wanted = self.candidates()
        if len(tried) == len(wanted) and self.winner is None:
            wanted += self._part_that_worked()
        for added in wanted:
            if added not in tried:
                stages = self._diagnosis.stages_for(self.causes_of(added))
                return PlannedRerun("try", 0, added, stages)
        if (winner := self.winner) is None or self.standing() != "open":
            return None
        added, repeats = winner.planned.added, winner.planned.repeats
        if self._least_lead() >= LEAD:
            return PlannedRerun("whole", 0, added, self._diagnosis.planned)
        number = len(self.rounds) + 1
        begun = any(each.planned.round == number for each in self._confirming)
        is_guarded = self._guards_go_first()[number - 1] != begun
        return PlannedRerun("confirm", number, added if is_guarded else {}, repeats)

    def _guards_go_first(self) -> list[bool]:
        """For each round. The first few have both orders, as a target may fail every other run."""
        random = Random(f"{self._seed}/rounds")
        orders = [True, False, *(random.random() < 0.5 for _ in range(MOST_ROUNDS - 2))]
        return random.sample(orders[:LEAD], LEAD) + orders[LEAD:]

    def _part_that_worked(self) -> list[GuardsByDependency]:
        """The best try, less its guards against the causes that it did not clear."""
        parts = []
        for result in sorted(self.tries, key=self.rank):
            own = []
            for cause in self.causes_of(result.planned.added):
                guards = result.planned.added[cause.dependency]
                # Refusals are the doing of a limit or a budget, and say nothing against dedupe.
                if self.cleared(cause, result) and not (
                    result.refuses_most and cause.kind == "overload"
                ):
                    own.append(
                        (cause, {k: v for k, v in guards.items() if cause.is_met_by({k: v})})
                    )
            parts.append(own)
        best = max(parts, key=len, default=[])
        return [_together(best)] if best else []


def _together(parts: list[tuple[Cause, dict[str, Any]]]) -> GuardsByDependency:
    guards: GuardsByDependency = {}
    for cause, option in parts:
        guards[cause.dependency] = guards.get(cause.dependency, {}) | option
    return guards
