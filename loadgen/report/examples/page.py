"""Lays out example tasks for the page, within a fixed number of bytes, and links to them."""

import re
from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

from markupsafe import Markup, escape

from loadgen.analysis import words
from loadgen.analysis.evidence import Evidence
from loadgen.report.examples.selection import TASK_ID
from loadgen.report.examples.task import (
    TaskHistory,
    call_name,
    call_notes,
    histories,
    turn_timing,
    why_no_words,
)
from loadgen.report.text import printable
from loadgen.targets.transcript import shortened

_ALL_BYTES = 1_200_000  # of all the examples together
_ROW_BYTES = 130  # of markup around one text
_TAG = re.compile(r"(<[^>]*>)")
_NO_LINKS_IN = re.compile(r"<(/?)(?:a|svg|summary)[\s>]")
# The pages' CSP allows no `style` attribute, so a bar's start and width are classes.
BAR_RULES = "".join(f".x{n}{{left:{n}%}}.w{n}{{width:{n}%}}" for n in range(101))


class _Limits(NamedTuple):
    turns: int
    steps: int
    items: int  # of a turn's checks, and of the expected calls
    chars: int  # of one text


# An example gets the first of these with which it fits its share of the page.
_LIMITS = (
    _Limits(8, 30, 10, 2000),
    _Limits(4, 20, 5, 600),
    _Limits(3, 10, 3, 240),
    _Limits(1, 6, 2, 120),
    _Limits(1, 3, 1, 30),
)


class ExampleTurn(NamedTuple):
    number: int
    said: Markup
    answer: Markup | None
    checks: list[tuple[Markup, bool]]  # the failed ones first
    more_checks: int


class TimelineStep(NamedTuple):
    """A turn or an attempt. `start` and `width` are in percent of the timeline."""

    name: Markup
    note: Markup
    kind: str  # turn or attempt, which the stylesheet draws differently
    bad: bool
    start: int
    width: int


class ExampleTask(NamedTuple):
    history: TaskHistory
    title: Markup
    facts: list[tuple[str, Markup]]
    turns: list[ExampleTurn]
    no_words: str | None
    steps: list[TimelineStep]
    length_s: float  # of the timeline
    end: int  # when the task ended, in percent of it


class _Event(NamedTuple):
    from_s: float
    to_s: float
    row: Any
    is_turn: bool
    weight: int  # those that weigh least are left out first


def examples_of(evidence: Evidence, task_ids: list[str]) -> list[ExampleTask]:
    examples: list[ExampleTask] = []
    room = _ALL_BYTES
    for history in histories(evidence, task_ids):
        share = room // (len(task_ids) - len(examples))
        events, no_words = _events(history), why_no_words(evidence, history)
        for limits in _LIMITS:
            example = _example(history, events, no_words, limits)
            if _bytes(example) <= share:
                break
        examples.append(example)
        room -= _bytes(example)
    return examples


def _bytes(value: object) -> int:
    """About how much of the page the texts within a value take."""
    if isinstance(value, Markup):
        return len(value.encode()) + _ROW_BYTES
    if isinstance(value, list | tuple) and not isinstance(value, TaskHistory):
        return sum(map(_bytes, value))
    return 0


def _text(text: str, limits: _Limits) -> Markup:
    """The text shortened and escaped. It keeps its line breaks."""
    lines = shortened(text, limits.chars).strip().split("\n")
    return escape("\n".join(printable(line.rstrip()) for line in lines))


def _example(
    history: TaskHistory, events: list[_Event], no_words: str | None, limits: _Limits
) -> ExampleTask:
    task = history.task
    facts = []
    if history.why:
        facts.append(("Why", history.why))
    if harms := Counter(history.harms.values()):
        facts.append(("Harm", ", ".join(words.counted(n, name) for name, n in harms.items())))
    facts += [(name.capitalize(), text) for name, text in history.facts]
    if expected := history.expectations:
        facts.append(("Expected", words.listed(expected, limits.items, "; ")))
    length_s = max([task.ended_s, *(event.to_s for event in events)]) - task.scheduled_s

    def percent(at_s: float) -> int:
        share = (at_s - task.scheduled_s) / length_s if length_s > 0 else 0
        return min(max(round(100 * share), 0), 100)

    steps = []
    for event in _weightiest(events, [event.weight for event in events], limits.steps):
        start = min(percent(event.from_s), 99)
        name, note, bad = _described(event, history)
        kind, width = "turn" if event.is_turn else "attempt", max(percent(event.to_s) - start, 1)
        steps.append(
            TimelineStep(_text(name, limits), _text(note, limits), kind, bad, start, width)
        )
    return ExampleTask(
        history,
        _text(f'{task.name} in "{history.stage}"', limits),
        [(name, _text(text, limits)) for name, text in facts],
        _turns(history, limits),
        no_words,
        steps,
        length_s,
        percent(task.ended_s),
    )


def _turns(history: TaskHistory, limits: _Limits) -> list[ExampleTurn]:
    """The turns that fit: those that failed or did harm, then the first and the last."""
    turns = [turn for turn in history.turns if turn.said is not None]
    harms_s = [call.started_s for call in history.calls if call.Index in history.harms][:10]

    def weight(turn: Any) -> int:
        if not turn.passed or any(0 <= at_s - turn.at_s <= turn.ms / 1000 for at_s in harms_s):
            return 2
        return int(turn.place in (0, len(history.turns) - 1))

    shown = []
    for turn in _weightiest(turns, list(map(weight, turns)), limits.turns):
        checks = sorted(turn.checks, key=lambda check: check.passed)[: limits.items]
        shown.append(
            ExampleTurn(
                turn.place + 1,
                _text(turn.said, limits),
                None if turn.answer is None else _text(turn.answer, limits),
                [(_text(check.check, limits), check.passed) for check in checks],
                len(turn.checks) - len(checks),
            )
        )
    return shown


def _weightiest(items: list[Any], weights: list[int], most: int) -> list[Any]:
    """The weightiest items, in their own order. Of equal ones, the earliest are taken."""
    ranked = sorted(range(len(items)), key=lambda place: -weights[place])
    return [items[place] for place in sorted(ranked[:most])]


def _events(history: TaskHistory) -> list[_Event]:
    """Every turn and attempt, in order.

    Harms weigh most, then the first and last, then what failed, was retried or wrote.
    """
    events = [
        _Event(turn.at_s, turn.at_s + turn.ms / 1000, turn, True, 0 if turn.passed else 2)
        for turn in history.turns
    ]
    for call in history.calls:
        weight = int(bool(call.failed or call.fault or call.attempt > 1))
        if call.committed:
            weight = 2
        if call.Index in history.harms:
            weight = 4
        events.append(_Event(call.started_s, call.ended_s, call, False, weight))
    events.sort(key=lambda event: event.from_s)
    return [
        event._replace(weight=max(event.weight, 3)) if place in (0, len(events) - 1) else event
        for place, event in enumerate(events)
    ]


def _described(event: _Event, history: TaskHistory) -> tuple[str, str, bool]:
    """An event's name, what came of it, and whether that was bad."""
    row = event.row
    if event.is_turn:
        result = "passed" if row.passed else "failed"
        return f"Turn {row.place + 1}", f"{result}, {turn_timing(row)}", not row.passed
    harm = history.harms.get(row.Index)
    return call_name(row), ", ".join(call_notes(row, harm)), bool(row.failed or harm)


def with_links(html: str, task_ids: Collection[str]) -> Markup:
    """The HTML with each of these tasks a link to its example, wherever its text names one."""

    def link(found: re.Match[str]) -> str:
        task = found[0]
        return f'<a href="#task-{task}"><code>{task}</code></a>' if task in task_ids else task

    parts, depth = _TAG.split(html), 0
    for place, part in enumerate(parts):
        if tag := _NO_LINKS_IN.match(part):
            depth += -1 if tag[1] else 1
        elif not depth and not part.startswith("<"):
            parts[place] = TASK_ID.sub(link, part)
    return Markup("".join(parts))
