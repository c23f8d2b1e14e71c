"""Holds each task's calls against what it should have done: duplicate writes and `expect_calls`.

An *effect* is a read that succeeded, or a commit that is not a replay under one idempotency key.
A write whose commit nobody saw is an effect if its caller got a success, and otherwise only a
possible one. A task may have one effect for each distinct write, or as many as it expects.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd

from loadgen.analysis.attempts import codes
from loadgen.analysis.shared import CLOCK_SLACK_S
from loadgen.records import ExpectedCall, Outcome


class Finding(NamedTuple):
    reason: str  # the same words for every failure of a kind
    detail: str


@dataclass
class Audit:
    """Attempts are named by their row in the table of calls."""

    duplicates: list[int] = field(default_factory=list)
    unconfirmed: list[int] = field(default_factory=list)
    unmet: dict[str, Finding] = field(default_factory=dict)  # by task
    unexplained: int = 0  # effects beyond what was expected, which may be any of several tasks'


class _Entry(NamedTuple):
    row: int
    args: dict[str, str]
    started_s: float
    effect: bool
    writes: bool
    once: int  # entries that share this are one effect


def audit(tasks: pd.DataFrame, calls: pd.DataFrame) -> Audit:
    expecting = tasks[tasks["expected"].map(bool).astype(bool)]
    expected: dict[str, list[ExpectedCall]] = dict(
        zip(expecting["id"], expecting["expected"], strict=True)
    )
    tools = {call.tool for wanted in expected.values() for call in wanted}
    rows = _effects(calls[calls["writes"] | calls["tool"].isin(tools)])
    duplicates, unconfirmed = _repeats(_with_rounds(rows[rows["writes"]], tasks), expected)

    entries: defaultdict[tuple[str | None, str], list[_Entry]] = defaultdict(list)
    named = rows[rows["tool"].isin(tools)]
    columns = (named[name].tolist() for name in ("task", "tool", *_Entry._fields))
    for task, tool, *values in zip(*columns, strict=True):
        entries[task, tool].append(_Entry(*values))

    unmet: dict[str, Finding] = {}
    missing = []
    names = ("id", "outcome", "scheduled_s", "ended_s")
    for task, outcome, from_s, to_s in zip(*(expecting[name] for name in names), strict=True):
        for call in expected[task]:
            tried = [e for e in entries.get((task, call.tool), ()) if _matches(call, e.args)]
            effects = _distinct(entry for entry in tried if entry.effect)
            if call.times == 0:
                if tried:
                    detail = f"{call.text} was tried {_times(len(tried))}"
                    unmet.setdefault(task, Finding(f"forbidden call made: {call.tool}", detail))
            elif len(effects) < (call.times or 1):
                if outcome == Outcome.SUCCEEDED:
                    missing.append((task, call, len(effects), from_s, to_s))
            elif call.times and len(effects) > call.times:
                writes = [e.row for e in effects if e.writes and e.row not in duplicates]
                duplicates.update(writes[call.times :])
                reason = f"call made too often: {call.tool}"
                unmet.setdefault(task, Finding(reason, _counted(call, len(effects))))

    # The most exact expectations choose first, then those whose chance ends soonest.
    strays = _Strays(entries)
    for task, call, made, from_s, to_s in sorted(missing, key=lambda m: (-len(m[1].args), m[4])):
        while made < (call.times or 1) and strays.claim(call, from_s, to_s):
            made += 1
        if made < (call.times or 1):
            reason = f"expected call not made: {call.tool}"
            unmet.setdefault(task, Finding(reason, _counted(call, made)))

    # What is left over can break an expectation, as what was claimed could meet one.
    askers = Counter(_shape(call) for wanted in expected.values() for call in wanted)
    unexplained = 0
    for task, _, from_s, to_s in zip(*(expecting[name] for name in names), strict=True):
        for call in expected[task]:
            while call.times is not None and (extra := strays.claim(call, from_s, to_s)):
                if not call.args or askers[_shape(call)] > 1:
                    unexplained += extra.row not in duplicates
                    continue
                duplicates.update([extra.row] * (extra.writes and call.times > 0))
                reason = "call made too often" if call.times else "forbidden call made"
                detail = f"{call.text} took effect more often than the {call.times} expected"
                unmet.setdefault(task, Finding(f"{reason}: {call.tool}", detail))
    return Audit(sorted(duplicates), unconfirmed, unmet, unexplained)


def _shape(call: ExpectedCall) -> tuple[object, ...]:
    return call.tool, *sorted(call.args.items())


def _with_rounds(writes: pd.DataFrame, tasks: pd.DataFrame) -> pd.DataFrame:
    """A task that is played again, to deepen it, asks for its writes again."""
    replayed = tasks[tasks["rounds_s"].map(bool).astype(bool)]
    rounds_s = dict(zip(replayed["id"], replayed["rounds_s"], strict=True))
    starts = zip(
        writes["task"], writes.groupby("logical")["started_s"].transform("min"), strict=True
    )
    return writes.assign(round=[bisect_left(rounds_s.get(task, ()), at_s) for task, at_s in starts])


def took_effect(calls: pd.DataFrame) -> "pd.Series[bool]":
    return _committed(calls).where(calls["writes"], ~calls["failed"])


def _committed(calls: pd.DataFrame) -> "pd.Series[bool]":
    return calls["committed"].eq(True) | (calls["committed"].isna() & ~calls["failed"])


def _effects(calls: pd.DataFrame) -> pd.DataFrame:
    keyed = calls["writes"] & calls["idempotency"].notna()
    row = calls.index.to_series()
    return calls.assign(
        row=row,
        effect=took_effect(calls),
        possible=_committed(calls) | calls["committed"].isna(),
        once=codes(
            calls["dependency"],
            calls["idempotency"].where(keyed),
            calls["logical"].mask(calls["writes"]),
            row.where(calls["writes"] & ~keyed),
        ),
    )


def _repeats(
    writes: pd.DataFrame, expected: dict[str, list[ExpectedCall]]
) -> tuple[set[int], list[int]]:
    """The commits of one write beyond those allowed, and the attempts that may have been such."""
    stray = writes["task"].isna()
    same = codes(
        writes["task"],
        writes["dependency"],
        writes["tool"],
        writes["key"],
        writes["round"],
        writes["logical"].where(stray),
    )
    writes = writes.assign(same=same)[writes["possible"] & ~(stray & writes["uncertain"])]
    writes = writes.sort_values("effect", ascending=False, kind="stable")
    writes = writes.drop_duplicates(["same", "once"])
    repeats = writes[writes.duplicated("same")]
    duplicates, unconfirmed = set(), []
    counts: Counter[int] = Counter()
    names = ("row", "same", "task", "tool", "args", "effect")
    for row, write, task, tool, args, effect in zip(*(repeats[n] for n in names), strict=True):
        counts[write] += 1
        asked = [
            c.times or 1 for c in expected.get(task, ()) if c.tool == tool and _matches(c, args)
        ]
        if counts[write] < max(asked, default=1):
            continue
        if effect:
            duplicates.add(row)
        else:
            unconfirmed.append(row)
    return duplicates, unconfirmed


class _Strays:
    """Effects that are tied to no task. Each can make up for one missing call."""

    def __init__(self, entries: dict[tuple[str | None, str], list[_Entry]]) -> None:
        self._entries = entries
        self._claimed: set[int] = set()
        self._indexes: dict[tuple[str, ...], dict[tuple[str | None, ...], list[_Entry]]] = {}

    def claim(self, call: ExpectedCall, from_s: float, to_s: float) -> _Entry | None:
        """Takes the earliest that matches and began in this span."""
        found = self._index(call).get(tuple(call.args.values()), [])
        place = bisect_left(found, from_s - CLOCK_SLACK_S, key=lambda entry: entry.started_s)
        while place < len(found) and found[place].started_s <= to_s + CLOCK_SLACK_S:
            entry = found.pop(place)
            if entry.once not in self._claimed:
                self._claimed.add(entry.once)
                return entry
        return None

    def _index(self, call: ExpectedCall) -> dict[tuple[str | None, ...], list[_Entry]]:
        shape = (call.tool, *call.args)
        if shape not in self._indexes:
            index = self._indexes[shape] = defaultdict(list)
            for entry in self._entries.get((None, call.tool), ()):
                if entry.effect:
                    index[tuple(map(entry.args.get, call.args))].append(entry)
        return self._indexes[shape]


def _matches(call: ExpectedCall, args: dict[str, str]) -> bool:
    return call.args.items() <= args.items()


def _distinct(entries: Iterable[_Entry]) -> list[_Entry]:
    first: dict[int, _Entry] = {}
    for entry in entries:
        first.setdefault(entry.once, entry)
    return list(first.values())


def _counted(call: ExpectedCall, made: int) -> str:
    wanted = _times(call.times) if call.times else "at least once"
    return f"{call.text} was expected {wanted} and took effect {_times(made)}"


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"
