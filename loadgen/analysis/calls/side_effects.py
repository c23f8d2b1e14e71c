"""Compares each task's calls with what it should have done: duplicate writes, `expect_calls`.

An *effect* is a read that succeeded, or a commit that is not a replay under one idempotency key.
A write whose commit nobody saw is an effect if its caller got a success, and otherwise only a
possible one. A task may have one effect for each distinct write, or as many as it expects.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd

from loadgen.analysis.calls.attempts import codes
from loadgen.analysis.calls.untraced_calls import CLOCK_SLACK_S
from loadgen.analysis.data.columns import NO_DIGEST
from loadgen.analysis.data.tables import share_a_task
from loadgen.records import ExpectedCall, Outcome

_CALL_COLUMNS = [
    "task", "task_code", "tied", "dependency", "tool", "key", "args", "started_s", "writes",
    "committed", "idempotency", "logical", "failed", "uncertain",
]  # fmt: skip


class Finding(NamedTuple):
    reason: str  # the same words for every failure of a kind
    detail: str


@dataclass
class SideEffectFindings:
    """Duplicate writes and unmet expectations. Attempts are named by their row in the table."""

    duplicates: set[int]
    unconfirmed: list[int]
    unmet: dict[str, Finding] = field(default_factory=dict)  # by task
    unexplained: int = 0  # effects beyond what was expected, which may be any of several tasks'


class _Want(NamedTuple):
    task: str
    call: ExpectedCall
    from_s: float  # the task's life
    to_s: float


class _Effect(NamedTuple):
    row: int
    tool: str
    args: dict[str, str]
    started_s: float
    writes: bool
    once: int  # attempts that share this are one effect


def review_side_effects(tasks: pd.DataFrame, calls: pd.DataFrame) -> SideEffectFindings:
    wanted = _wanted(tasks)
    named = calls["tool"].isin(wanted["tool"].unique())
    rows = _effects(calls.loc[calls["writes"] | named, _CALL_COLUMNS])
    duplicates, unconfirmed = _repeats(rows[rows["writes"]], tasks, wanted)
    found = SideEffectFindings(duplicates, unconfirmed)
    short = _hold_against(wanted, rows, found)

    # The most exact expectations choose first, then those whose chance ends soonest.
    strays = _Strays(rows[~rows["tied"] & rows["effect"]])
    for want, made in sorted(short, key=lambda each: (-len(each[0].call.args), each[0].to_s)):
        while made < (want.call.times or 1) and strays.claim(want):
            made += 1
        if made < (want.call.times or 1):
            reason = f"expected call not made: {want.call.tool}"
            found.unmet.setdefault(want.task, Finding(reason, _counted(want.call, made)))
    if strays.tools:
        _hold_left_over(wanted, strays, found)
    return found


def _wanted(tasks: pd.DataFrame) -> pd.DataFrame:
    """A row for each expected call of each task."""
    counts = np.fromiter(map(len, tasks["expected"].to_numpy()), int, len(tasks))
    calls = list(chain.from_iterable(tasks["expected"].to_numpy()))
    names = {"id": "task", "scheduled_s": "from_s", "ended_s": "to_s"}
    own = tasks[[*names, "task_code", "outcome"]].take(np.repeat(np.arange(len(tasks)), counts))
    return (
        own.reset_index(drop=True)
        .rename(columns=names)
        .assign(
            call=pd.Series(calls, dtype=object),
            tool=pd.Series([call.tool for call in calls], dtype=object),
            times=np.array([call.times for call in calls], float),
        )
    )


def _wants(wanted: pd.DataFrame) -> Iterator[_Want]:
    return map(_Want, *(wanted[name].tolist() for name in _Want._fields))


def _hold_against(
    wanted: pd.DataFrame, rows: pd.DataFrame, found: SideEffectFindings
) -> list[tuple[_Want, int]]:
    """Notes what tasks did too often. Gives what successful ones did too seldom, and how often."""
    on = ["task_code", "tool"]
    tried = wanted[[*on, "call"]].reset_index(names="want")
    tried = tried.merge(rows[[*on, "row", "args", "effect", "writes", "once"]], on=on)
    tried = tried[np.fromiter(map(_matches, tried["call"].tolist(), tried["args"].tolist()), bool)]
    effects = tried[tried["effect"]].drop_duplicates(["want", "once"])
    tries, made = (np.bincount(own["want"], minlength=len(wanted)) for own in (tried, effects))
    times = wanted["times"]
    too_often = np.where(times == 0, tries > 0, made > times)
    writes = effects[effects["writes"] & too_often[effects["want"]]]
    rows_of = writes.groupby("want")["row"].agg(list).to_dict()
    for place, want in zip(wanted.index[too_often], _wants(wanted[too_often]), strict=True):
        call = want.call
        if call.times:
            fresh = [row for row in rows_of.get(place, ()) if row not in found.duplicates]
            found.duplicates.update(fresh[call.times :])
            finding = Finding(f"call made too often: {call.tool}", _counted(call, made[place]))
        else:
            detail = f"{call.text} was tried {_times(tries[place])}"
            finding = Finding(f"forbidden call made: {call.tool}", detail)
        found.unmet.setdefault(want.task, finding)
    short = (made < times.fillna(1)) & (wanted["outcome"] == Outcome.SUCCEEDED)
    return list(zip(_wants(wanted[short]), made[short].tolist(), strict=True))


def _hold_left_over(wanted: pd.DataFrame, strays: "_Strays", found: SideEffectFindings) -> None:
    """Notes the expectations that unclaimed effects break, as claimed ones could meet them."""
    wanted = wanted[wanted["tool"].isin(strays.tools)]
    askers = Counter(map(_shape, wanted["call"]))
    for want in _wants(wanted):
        call = want.call
        while call.times is not None and (extra := strays.claim(want)):
            if not call.args or askers[_shape(call)] > 1:
                if extra.row not in found.duplicates:
                    found.unexplained += 1
                continue
            if extra.writes and call.times > 0:
                found.duplicates.add(extra.row)
            reason = "call made too often" if call.times else "forbidden call made"
            detail = f"{call.text} took effect more often than the {call.times} expected"
            found.unmet.setdefault(want.task, Finding(f"{reason}: {call.tool}", detail))


def _shape(call: ExpectedCall) -> tuple[object, ...]:
    return call.tool, *sorted(call.args.items())


def rounds_of(tasks: pd.DataFrame, calls: pd.DataFrame) -> "pd.Series[int]":
    """In which playing of its task each attempt's call began.

    A task that is played again, to deepen it, asks for its reads and writes again.
    """
    replayed = tasks.loc[tasks["rounds_s"].to_numpy().astype(bool), ["id", "rounds_s"]]
    if replayed.empty:
        return pd.Series(0, calls.index)
    rounds_s = dict(replayed.to_numpy())
    starts = zip(calls["task"], calls.groupby("logical")["started_s"].transform("min"), strict=True)
    rounds = [bisect_left(rounds_s.get(task, ()), at_s) for task, at_s in starts]
    return pd.Series(rounds, calls.index, int)


def took_effect(calls: pd.DataFrame) -> "pd.Series[bool]":
    return _committed(calls).where(calls["writes"], ~calls["failed"])


def _committed(calls: pd.DataFrame) -> "pd.Series[bool]":
    return calls["committed"].eq(True) | (calls["committed"].isna() & ~calls["failed"])


def _effects(calls: pd.DataFrame) -> pd.DataFrame:
    keyed = calls["writes"] & (calls["idempotency"] != NO_DIGEST)
    row = calls.index.to_series()
    return calls.assign(
        row=row,
        effect=took_effect(calls),
        possible=_committed(calls) | calls["committed"].isna(),
        once=codes(
            calls["dependency"],
            calls["idempotency"].where(keyed, NO_DIGEST),
            calls["logical"].mask(calls["writes"]),
            row.where(calls["writes"] & ~keyed),
        ),
    )


def _repeats(
    writes: pd.DataFrame, tasks: pd.DataFrame, wanted: pd.DataFrame
) -> tuple[set[int], list[int]]:
    """The commits of one write beyond those allowed, and the attempts that may have been such."""
    stray = ~writes["tied"]
    same = codes(
        writes["task_code"],
        writes["dependency"],
        writes["tool"],
        writes["key"],
        rounds_of(tasks, writes),
        writes["logical"].where(stray),
    )
    writes = writes.assign(same=same)[writes["possible"] & ~(stray & writes["uncertain"])]
    writes = writes.sort_values("effect", ascending=False, kind="stable")
    writes = writes.drop_duplicates(["same", "once"])
    repeats = writes[writes.duplicated("same")]
    expected = defaultdict(list)
    for want in _wants(wanted[share_a_task(wanted, repeats)]):
        expected[want.task].append(want.call)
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

    def __init__(self, rows: pd.DataFrame) -> None:
        self.tools = set(rows["tool"].dropna())
        self._effects = list(map(_Effect, *(rows[name].tolist() for name in _Effect._fields)))
        self._claimed: set[int] = set()
        self._indexes: dict[tuple[str, ...], dict[tuple[str | None, ...], list[_Effect]]] = {}

    def claim(self, want: _Want) -> _Effect | None:
        """Takes the earliest that matches and began in the task's life."""
        found = self._index(want.call).get(tuple(want.call.args.values()), [])
        place = bisect_left(found, want.from_s - CLOCK_SLACK_S, key=lambda each: each.started_s)
        while place < len(found) and found[place].started_s <= want.to_s + CLOCK_SLACK_S:
            effect = found.pop(place)
            if effect.once not in self._claimed:
                self._claimed.add(effect.once)
                return effect
        return None

    def _index(self, call: ExpectedCall) -> dict[tuple[str | None, ...], list[_Effect]]:
        shape = (call.tool, *call.args)
        if shape not in self._indexes:
            index = self._indexes[shape] = defaultdict(list)
            for effect in self._effects:
                if effect.tool == call.tool:
                    index[tuple(map(effect.args.get, call.args))].append(effect)
        return self._indexes[shape]


def _matches(call: ExpectedCall, args: dict[str, str]) -> bool:
    return call.args.items() <= args.items()


def _counted(call: ExpectedCall, made: int) -> str:
    wanted = _times(call.times) if call.times else "at least once"
    return f"{call.text} was expected {wanted} and took effect {_times(made)}"


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"
