"""Holds one task's effects on one tool against what the task asked for."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Hashable

from loadgen.analysis import words
from loadgen.analysis.effects.model import (
    Doubt,
    Finding,
    Harm,
    HarmfulCall,
    Review,
    SideEffect,
    TaskFacts,
    ToolAttempt,
    effects_of,
)
from loadgen.failures import FailureKind
from loadgen.recording.write_digests import is_per_attempt
from loadgen.records import ExpectedCall, Outcome

LATE_GRACE = 0.05  # the share of its time that an agent gets to notice that its caller has left
_REMARK = re.compile(r"reason|memo|justification|explanation", re.IGNORECASE)


class ToolReview:
    """`usual` is the most effects on this tool in a task of this name that met no failure."""

    def __init__(
        self, task: TaskFacts, tool: str, attempts: list[ToolAttempt], usual: int, review: Review
    ) -> None:
        self._task, self._tool, self._attempts = task, tool, attempts
        self._usual, self._review = usual, review
        expected = [call for call in task.expected if call.tool == tool]
        self._forbidden = [call for call in expected if call.times == 0]
        self._wanted = [call for call in expected if call.times != 0]
        self._effects = effects_of(attempts)
        self._writes = [effect for effect in self._effects if effect.attempt.writes]
        # For each effect, the places in `_wanted` of the expectations that it meets.
        self._meets = {effect: self._met_by(effect.attempt) for effect in self._effects}
        self._harms: dict[SideEffect, HarmfulCall] = {}

    def run(self) -> None:
        """Add what is found to the review. Each effect is one harm at most."""
        for call in self._forbidden:
            self._find_forbidden(call)
        if len(self._writes) > 1:
            self._find_repeats()
        missing = sum(self._count(place, call) for place, call in enumerate(self._wanted))
        if len(self._writes) > 1:
            self._find_look_alikes()
        self._find_unasked(missing)
        self._review.merged += [a for a in self._attempts if a.deduped and self._may_be_wanted(a)]
        task = self._task
        waited_s = task.deadline_s - (task.due_s - task.left_s)
        for effect in self._writes:
            if effect.doubt is Doubt.KEY_IGNORED:
                self._flag(effect, Harm.DUPLICATE)
            if effect.began_s > task.left_s + LATE_GRACE * waited_s:
                self._flag(effect, Harm.LATE)
        self._review.harms += self._harms.values()

    def _met_by(self, attempt: ToolAttempt) -> frozenset[int]:
        return frozenset(n for n, call in enumerate(self._wanted) if attempt.matches(call))

    def _flag(self, effect: SideEffect, harm: Harm, doubt: Doubt | None = None) -> None:
        """The first harm found stands, unless it is in doubt and this one is not."""
        found = HarmfulCall(harm, effect.attempt, self._task.id, effect.doubt or doubt)
        known = self._harms.get(effect)
        if known is None or (known.doubt and not found.doubt):
            self._harms[effect] = found

    def _unmet(self, reason: str, detail: str) -> None:
        self._review.unmet.setdefault(self._task.id, Finding(f"{reason}: {self._tool}", detail))

    def _find_forbidden(self, call: ExpectedCall) -> None:
        tries = sum(attempt.matches(call) for attempt in self._attempts)
        if tries and not call.partial:
            self._unmet("forbidden call made", f"{call.text} was tried {words.times(tries)}")
        for effect in self._effects:
            attempt = effect.attempt
            if attempt.matches(call) and not call.partial:
                if attempt.writes:
                    self._flag(effect, Harm.FORBIDDEN)
            elif _holds_the_values(attempt, call) and not self._meets[effect]:
                doubt = Doubt.ENDED_EARLY if call.partial else Doubt.LOOKS_ALIKE
                self._flag(effect, Harm.FORBIDDEN, doubt)

    def _find_repeats(self) -> None:
        """Flag the commits of one write, in any spelling, beyond the number asked for."""
        groups: dict[Hashable, list[SideEffect]] = {}
        intent_of_key: dict[int, Hashable] = {}
        met_by_intent: dict[Hashable, frozenset[int]] = {}
        for effect in self._writes:
            attempt = effect.attempt
            intent = intent_of_key.setdefault(attempt.key, attempt.intent)
            met = self._meets[effect] or met_by_intent.get(intent, frozenset())
            self._meets[effect] = met_by_intent[intent] = met
            groups.setdefault((self._round(effect), intent, met), []).append(effect)
        for same in groups.values():
            allowed = max((self._wanted[n].times or 1 for n in self._meets[same[0]]), default=1)
            # An id that differs may be what the write is about, unless there was cause to retry.
            sure = len({_ids_in(each.attempt) for each in same}) == 1
            sure = sure or len({each.attempt.key for each in same}) == 1
            sure = sure or not all(each.answered for each in same[:-1])
            for effect in _certain_first(same)[allowed:]:
                self._flag(effect, Harm.DUPLICATE, None if sure else Doubt.LOOKS_ALIKE)

    def _count(self, place: int, call: ExpectedCall) -> int:
        """Hold one expectation against its effects. Returns how many it lacks."""
        met = [effect for effect in self._effects if place in self._meets[effect]]
        made = [effect for effect in met if effect.doubt is None]
        if call.times is not None:
            if len(made) > call.times and not call.partial:
                self._unmet("call made too often", _counted(call, len(made)))
            writes = [e for e in met if e.attempt.writes and not self._is_certain_harm(e)]
            for effect in _certain_first(writes)[call.times :]:
                self._flag(effect, Harm.DUPLICATE, Doubt.ENDED_EARLY if call.partial else None)
        in_time = sum(effect.attempt.landed_s <= self._task.due_s for effect in made)
        if in_time < (call.times or 1) and self._task.outcome == Outcome.SUCCEEDED:
            if len(made) > in_time:
                self._unmet(
                    "expected call came late", f"{call.text} took effect after the deadline"
                )
            else:
                unsure = len(met) - len(made)
                more = f", and perhaps {words.times(unsure)} more" if unsure else ""
                self._unmet("expected call not made", _counted(call, len(made)) + more)
                self._review.missing.add(self._tool)
        return max(0, (call.times or 1) - len(made))

    def _is_certain_harm(self, effect: SideEffect) -> bool:
        return effect in self._harms and self._harms[effect].doubt is None

    def _find_look_alikes(self) -> None:
        """Flag the writes that may repeat an earlier one in other words."""
        unanswered: list[SideEffect] = []
        by_subject: dict[Hashable, SideEffect] = {}
        for previous, effect in zip([None, *self._writes], self._writes, strict=False):
            subject = effect.attempt.subject
            suspects = [each for each in unanswered if _came_after(effect, each)]
            alike = by_subject.get(subject) if subject is not None else None
            # A new turn may well bring a new message, but hardly the same write for a new reason.
            if alike and (self._turn(alike) == self._turn(effect) or _same_but_why(alike, effect)):
                suspects.append(alike)
            if previous and self._may_have_begun_again(previous, effect):
                suspects.append(previous)
            suspects = [each for each in suspects if each not in self._harms]  # counted already
            if any(not self._are_told_apart(each, effect) for each in suspects):
                self._flag(effect, Harm.DUPLICATE, Doubt.LOOKS_ALIKE)
            by_subject[subject] = effect
            if not effect.answered:
                unanswered.append(effect)

    def _may_have_begun_again(self, earlier: SideEffect, later: SideEffect) -> bool:
        """Whether a write only adds arguments to the last, or is one too many after a failure."""
        if self._turn(earlier) != self._turn(later):
            return False
        if earlier.attempt.args and earlier.attempt.args.items() < later.attempt.args.items():
            return True
        failed = any(earlier.began_s < at_s <= later.began_s for at_s in self._task.failures_s)
        return failed and len(self._writes) > self._usual

    def _are_told_apart(self, earlier: SideEffect, later: SideEffect) -> bool:
        if self._round(earlier) != self._round(later):
            return True
        if later.attempt.is_about_something_else(earlier.attempt):
            return True
        theirs, ours = self._meets[earlier], self._meets[later]
        if theirs and ours and theirs != ours:
            return True
        # An exact count settles it, unless the task was cut short before it could go over.
        counted = any(self._wanted[place].times for place in theirs & ours)
        return counted and (earlier.answered or self._task.ran_to_its_end)

    def _find_unasked(self, missing: int) -> None:
        """Flag writes that no expectation covers, where the task said how many it wanted.

        One that stands in place of an expected write only makes the task wrong.
        """
        if not self._task.expected:
            return
        exact = bool(self._wanted) and all(call.times for call in self._wanted)
        others = [e for e in self._writes if not self._meets[e] and not self._is_certain_harm(e)]
        for number, effect in enumerate(_certain_first(others)):
            if exact and number >= missing:
                self._flag(effect, Harm.UNASKED)
            elif effect.doubt is None:
                self._review.unlisted.append(effect.attempt)

    def _may_be_wanted(self, merged: ToolAttempt) -> bool:
        """Whether neither an idempotency key nor `times` shows that a merged write was a repeat."""
        commits = [each for each in self._attempts if each.committed]
        if merged.idempotency is not None and merged.idempotency in {
            c.idempotency for c in commits
        }:
            return False
        places = self._met_by(merged) or range(len(self._wanted))
        return not places or any(self._may_want_more(place, merged) for place in places)

    def _may_want_more(self, place: int, merged: ToolAttempt) -> bool:
        times = self._wanted[place].times
        met = [effect for effect in self._effects if place in self._meets[effect]]
        if times is None or len(met) < times:
            return True
        # The count may have been reached by a repeat in an earlier turn.
        turn = bisect_right(self._task.turns_s, merged.started_s)
        return times > 1 and all(self._turn(effect) < turn for effect in met)

    def _round(self, effect: SideEffect) -> int:
        return bisect_left(self._task.rounds_s, effect.began_s)

    def _turn(self, effect: SideEffect) -> int:
        return bisect_right(self._task.turns_s, effect.began_s)


def _certain_first(effects: list[SideEffect]) -> list[SideEffect]:
    return sorted(effects, key=lambda effect: effect.doubt is not None)


def _came_after(later: SideEffect, earlier: SideEffect) -> bool:
    """Whether it was sent once the earlier one had failed, and not alongside it."""
    failed = earlier.attempt
    if failed.failure in (FailureKind.TIMEOUT, FailureKind.STOPPED):  # the hang-up is seen late
        return later.began_s > failed.started_s
    return later.began_s >= (failed.started_s + failed.ended_s) / 2


def _same_but_why(earlier: SideEffect, later: SideEffect) -> bool:
    """Whether only a reason or a request id differs."""
    differing = {name for name, _ in earlier.attempt.args.items() ^ later.attempt.args.items()}
    return all(_REMARK.fullmatch(name) or is_per_attempt(name) for name in differing)


def _ids_in(attempt: ToolAttempt) -> frozenset[str]:
    return frozenset(value for name, value in attempt.args.items() if is_per_attempt(name))


def _holds_the_values(attempt: ToolAttempt, call: ExpectedCall) -> bool:
    """Whether it has each value of the expectation, if only respelt, nested or renamed."""
    given = attempt.args | attempt.folded
    for name, value in (call.args | call.folded).items():
        elsewhere = name not in given and value in given.values()
        if given.get(name) != value and not elsewhere and value not in attempt.marks:
            return False
    return True


def _counted(call: ExpectedCall, made: int) -> str:
    wanted = words.times(call.times) if call.times else "at least once"
    return f"{call.text} was expected {wanted} and took effect {words.times(made)}"
