"""Finds the tasks whose checks pass for an agent that only repeats the user's words.

Each task is played here against such an agent. Nothing is sent.
"""

import re
from collections import Counter
from collections.abc import Callable
from random import Random
from typing import Any

from loadgen.profile.load import Loaded
from loadgen.profile.models.branches import places_of
from loadgen.profile.models.tasks import Task
from loadgen.profile.models.turns import Turn
from loadgen.profile.templates import render
from loadgen.workload.checks import Answer, Functions, extract, passes
from loadgen.workload.marks import Marks
from loadgen.workload.variables import draw_into

_SAMPLES = 40  # of a task's data rows, or of its random values
_PYTHON_SAMPLES = 1  # a Python check may be slow or dear
_MARKS = Marks("echo")

_Echo = Callable[[list[str]], str]  # from the user's messages so far to an answer
_ECHOES: tuple[_Echo, ...] = (lambda said: said[-1], "\n".join)


def echo_warnings(loaded: Loaded, functions: Functions) -> list[str]:
    """Return a warning for each task whose checks the user's own words would pass.

    A Python check that is not in `functions` is not called, and counts as one that needs work.
    """
    warnings = []
    for task in loaded.profile.tasks:
        if not any(turn.expect or turn.save for turn in task.turns):
            continue  # a probe discounts echoes itself, and a task with no check has its own note
        if task.verify:
            continue  # an echo changes no state
        rows = _sample_rows(loaded, task)
        passed = sum(
            any(_Conversation(loaded, functions, echo, row, seed).passes(task) for echo in _ECHOES)
            for seed, row in enumerate(rows)
        )
        if passed:
            warnings.append(_warning(task, passed, len(rows)))
    return warnings


def _sample_rows(loaded: Loaded, task: Task) -> list[dict[str, Any]]:
    """Return rows from all over the task's data, or empty rows if it has none."""
    calls_python = any(check.python for turn in task.turns for check in turn.expect)
    most = _PYTHON_SAMPLES if calls_python else _SAMPLES
    data = loaded.data.get(task.name)
    if data is None:
        return [{} for _ in range(most)]
    count = min(most, len(data.rows))
    return [data.values(n * len(data.rows) // count) for n in range(count)]


def _warning(task: Task, passed: int, tried: int) -> str:
    text = f'An agent that only repeats the user\'s words passes the checks of "{task.name}"'
    if passed < tried:
        text += f" ({passed} of {tried} samples)"
    if task.expect_calls:
        text += ", apart from its `expect_calls`"
    return f"{text}. Check for something that the user did not say, such as a status or a total."


class _Conversation:
    """One task's conversation with an echo."""

    def __init__(
        self, loaded: Loaded, functions: Functions, echo: _Echo, row: dict[str, Any], seed: int
    ) -> None:
        self._profile = loaded.profile
        self._functions = functions
        self._echo = echo
        self._seed = seed
        self._random = Random(seed)
        self._values: dict[str, Any] = row | {"task_id": _MARKS.mark(0, seed), "turn": 1}
        self._said: list[str] = []

    def passes(self, task: Task) -> bool:
        try:
            for slot, name in enumerate(task.marks, 1):
                self._values[name] = _MARKS.mark(0, self._seed, slot)
            draw_into(self._values, task.vars, self._random)
            return self._reaches_the_end(task.turns)
        except (Exception, SystemExit):  # a broken template or check; the run itself reports it
            return False

    def _reaches_the_end(self, turns: list[Turn]) -> bool:
        place, places, visits = 0, places_of(turns), Counter[int]()
        while place < len(turns):
            turn = turns[place]
            visits[place] += 1
            answer = self._take(turn)
            if answer is None or visits[place] > self._profile.max_repeats:
                return False
            place += 1
            for branch in turn.next or ():
                if branch.when is None or passes(branch.when, answer, self._values, {}):
                    place = places[branch.go]
                    break
            self._values["turn"] += turn.repeat or 1
        return True

    def _take(self, turn: Turn) -> Answer | None:
        """Take a turn once, however often it repeats. Return None if the answer is wrong."""
        values = self._values
        draw_into(values, turn.vars, self._random)
        if turn.say is None:  # a tool answers this turn, and not the agent
            return None if turn.expect or turn.save or turn.next else Answer("")
        self._said.append(render(turn.say, values))
        text = self._echo(self._said)
        answer = Answer(text, self._reply_holding(text))
        for check in turn.expect:
            if check.python and check.python not in self._functions:
                return None
            if not passes(check, answer, values, self._functions):
                return None
        for name, save in turn.save.items():
            values[name] = extract(save, answer, values)
            if values[name] is None:
                return None
        return answer

    def _reply_holding(self, text: str) -> Any:
        """Return JSON with the text where the target's `answer` looks, if that is a plain path."""
        path = getattr(self._profile.target, "answer", None) or ""
        if not re.fullmatch(r"\w+(\.\w+)*", path):
            return None
        reply: Any = text
        for key in reversed(path.split(".")):
            reply = {key: reply}
        return reply
