"""Gives calls that carry no mark or trace to the tasks that expected them, and judges the rest."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

import numpy as np

from loadgen.analysis.calls.untraced_calls import CLOCK_SLACK_S
from loadgen.analysis.effects.model import (
    Doubt,
    Harm,
    HarmfulCall,
    Review,
    SideEffect,
    TaskFacts,
    ToolAttempt,
    effects_of,
)
from loadgen.records import ExpectedCall, Outcome

_MOSTLY = 0.7


class UntiedCalls:
    """The attempts at one tool that are tied to no task. `tasks` are all, in order of start."""

    def __init__(self, tool: str, attempts: list[ToolAttempt], tasks: list[TaskFacts]) -> None:
        self._tool, self._tasks = tool, tasks
        self._left = {attempt.row: attempt for attempt in attempts}
        self._all = attempts
        self._replays: defaultdict[int | None, list[ToolAttempt]] = defaultdict(list)
        for attempt in attempts:
            self._replays[attempt.idempotency if attempt.writes else None].append(attempt)
        self._indexes: dict[tuple[str, ...], dict[Hashable, list[ToolAttempt]]] = {}
        self._wants = [(task, c) for task in tasks for c in task.expected if c.tool == tool]
        self._starts_s = np.array([task.started_s for task in tasks]) - CLOCK_SLACK_S
        self._latest_ends_s = np.maximum.accumulate([_last_chance_s(task) for task in tasks])

    def give_to_tasks(self) -> None:
        """Add to each task's attempts those that its expectations account for."""
        askers = Counter(_shape(call) for _, call in self._wants)
        for task, call in self._wants:
            if call.args and not call.partial and askers[_shape(call)] == 1:
                until_s = _last_chance_s(task) if call.times == 0 else np.inf
                for attempt in list(self._matching(call, task.started_s, until_s)):
                    self._give(attempt, task)
        # Tasks that succeeded choose first, then exact expectations, then those that end soonest.
        wanted = [want for want in self._wants if want[1].times != 0]
        wanted.sort(
            key=lambda w: (w[0].outcome != Outcome.SUCCEEDED, -len(w[1].args), w[0].ended_s)
        )
        for task, call in wanted:
            self._make_up(task, call, task.ended_s + CLOCK_SLACK_S)
        for task, call in wanted:  # it answered first, and did the work afterwards
            self._make_up(task, call, task.due_s)

    def judge_the_rest(self, review: Review) -> None:
        """Add the harms among the attempts that no task was given."""
        found: dict[int, HarmfulCall] = {}
        effects = effects_of(self._left.values())
        for harm, attempt, doubt in [*self._repeats(effects), *self._unexpected(effects)]:
            found.setdefault(attempt.row, HarmfulCall(harm, attempt, None, doubt))
        review.harms += found.values()

    def _matching(self, call: ExpectedCall, from_s: float, to_s: float) -> Iterator[ToolAttempt]:
        names = tuple(call.args)
        if names not in self._indexes:
            index = self._indexes[names] = defaultdict(list)
            for attempt in self._all:
                index[tuple(map(attempt.args.get, names))].append(attempt)
        found = self._indexes[names].get(tuple(call.args.values()), [])
        place = bisect_left(found, from_s - CLOCK_SLACK_S, key=lambda each: each.started_s)
        while place < len(found) and found[place].started_s <= to_s:
            if found[place].row in self._left:
                yield found[place]
            place += 1

    def _give(self, attempt: ToolAttempt, task: TaskFacts) -> None:
        keyed = attempt.writes and attempt.idempotency is not None
        for each in self._replays[attempt.idempotency] if keyed else [attempt]:
            same_life = each is attempt or task.started_s <= each.started_s <= _last_chance_s(task)
            if same_life and each.row in self._left:
                del self._left[each.row]
                task.attempts.append(each)

    def _make_up(self, task: TaskFacts, call: ExpectedCall, to_s: float) -> None:
        own = (each for each in task.attempts if each.tool == self._tool and each.matches(call))
        lacking = (call.times or 1) - sum(effect.doubt is None for effect in effects_of(own))
        for attempt in self._matching(call, task.started_s, to_s):
            if lacking <= 0:
                return
            if attempt.committed:
                self._give(attempt, task)
                lacking -= 1

    def _alive(self, from_s: float, to_s: float) -> list[TaskFacts]:
        """The tasks that could have been at work throughout this span."""
        first = np.searchsorted(self._latest_ends_s, to_s)
        last = np.searchsorted(self._starts_s, from_s, side="right")
        return [task for task in self._tasks[first:last] if _last_chance_s(task) >= to_s]

    def _repeats(self, left: list[SideEffect]) -> Iterator[tuple[Harm, ToolAttempt, Doubt | None]]:
        """Writes that repeat another, unless the two can only be of different tasks."""
        everyones = list(left)
        for task in self._tasks:
            everyones += effects_of(each for each in task.attempts if each.tool == self._tool)
        everyones.sort(key=lambda effect: effect.began_s)
        writes = [effect for effect in everyones if effect.attempt.writes]
        crowded = len(writes) > len(self._tasks)  # so some task made more than one
        # Where nearly every write has a subject of its own, one that comes again is suspect.
        subjects = {effect.attempt.subject for effect in writes}
        suspect = crowded or len(subjects) > _MOSTLY * len(writes)
        latest: dict[Hashable, SideEffect] = {}
        for previous, effect in zip([None, *writes], writes, strict=False):
            attempt = effect.attempt
            names: list[Hashable] = [("key", attempt.key), ("intent", attempt.intent)]
            if suspect and attempt.subject is not None:
                names.append(("subject", attempt.subject))
            earlier = next((latest[name] for name in names if name in latest), None)
            latest |= dict.fromkeys(names, effect)
            if effect.doubt is Doubt.KEY_IGNORED and attempt.row in self._left:
                yield Harm.DUPLICATE, attempt, effect.doubt
            elif earlier and (attempt.row in self._left or earlier.attempt.row in self._left):
                if earlier.attempt.logical == attempt.logical and not attempt.uncertain:
                    yield Harm.DUPLICATE, attempt, effect.doubt or earlier.doubt
                elif suspect or self._may_be_one_task(earlier, effect):
                    yield Harm.DUPLICATE, attempt, effect.doubt or Doubt.UNTIED
            elif previous and self._may_be_reworded(previous, effect):
                yield Harm.DUPLICATE, attempt, Doubt.UNTIED

    def _may_be_reworded(self, earlier: SideEffect, later: SideEffect) -> bool:
        """Whether the earlier one's caller got no answer, and could have sent the later one."""
        unanswered = not earlier.answered and earlier.attempt.row in self._left
        return unanswered and self._may_be_one_task(earlier, later)

    def _may_be_one_task(self, earlier: SideEffect, later: SideEffect) -> bool:
        from_s, to_s = earlier.began_s, later.began_s
        if not self._alive(from_s, from_s) or not self._alive(to_s, to_s):
            return True  # work that outlives its task may be anyone's
        return bool(self._alive(from_s, to_s))

    def _unexpected(self, left: list[SideEffect]) -> Iterator[tuple[Harm, ToolAttempt, Doubt]]:
        """Effects beyond what the tasks then alive, or all tasks, allowed."""
        if not self._wants:
            return
        # One expectation of each form stands for all, where no task was alive to go by.
        distinct = list({(tuple(c.args), c.times): c for _, c in self._wants}.values())
        for effect in left:
            attempt = effect.attempt
            alive = self._alive(effect.began_s, effect.began_s)
            calls = [c for task in alive for c in task.expected if c.tool == self._tool]
            if not alive:
                calls = distinct
            matched = [call for call in calls if attempt.matches(call) and call.times is not None]
            if matched:
                repeats = any(call.times for call in matched)
                yield Harm.DUPLICATE if repeats else Harm.FORBIDDEN, attempt, Doubt.UNTIED
            elif attempt.writes and any(call.times is not None for call in calls):
                yield Harm.UNASKED, attempt, Doubt.UNTIED


def _last_chance_s(task: TaskFacts) -> float:
    """Until when the agent is taken to be at work on a task."""
    if task.outcome in (Outcome.TIMED_OUT, Outcome.INTERRUPTED):
        return task.ended_s + task.deadline_s
    return task.ended_s + CLOCK_SLACK_S


def _shape(call: ExpectedCall) -> Hashable:
    return tuple(sorted(call.args.items()))
