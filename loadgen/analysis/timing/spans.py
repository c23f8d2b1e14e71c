"""Finds the spans in which the agent had each task, and the calls that it made in each.

The tasks are laid end to end on one axis, in seconds. Then one sort or one running maximum serves
all the tasks at once, and no task's calls can overlap another's.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from loadgen.analysis.calls.untraced_calls import CLOCK_SLACK_S
from loadgen.analysis.data.columns import Array
from loadgen.analysis.data.tables import RunTables, lookup_by_task
from loadgen.analysis.data.turns import turns_of
from loadgen.profile.models.targets.base import AGENT
from loadgen.records import Outcome
from loadgen.wire.llm.apis import APIS

_APART_S = 1.0  # between two tasks on the axis; anything above CLOCK_SLACK_S would do


@dataclass(frozen=True)
class Spans:
    """A span for each turn, and one for a task with no turns. They are in order, and disjoint."""

    task: Array  # its row in the run's tasks
    turn: Array  # its row in the run's turns, or -1
    start_s: Array
    end_s: Array
    timed_out: Array  # the task's deadline ended it


@dataclass(frozen=True)
class SpanCalls:
    """The attempts that began within a span, cut to that span, in order of their start."""

    row: Array  # in the run's calls
    span: Array
    start_s: Array
    end_s: Array


@dataclass(frozen=True)
class Layout:
    spans: Spans
    calls: SpanCalls
    opening_s: Array  # for each task, from its start to its first turn
    traced: Array  # for each task, whether the gateway tied any call to it
    to_agent: Array  # for each attempt, whether it is loadgen's own request to the agent
    loadgen_is_agent: bool  # the target is a model or a tool server, and loadgen makes the calls


def lay_out(run: RunTables, calls: pd.DataFrame) -> Layout:
    """`calls` is what `group_calls` gave."""
    tasks = run.tasks
    due_s, ended_s = tasks["scheduled_s"].to_numpy(), tasks["ended_s"].to_numpy()
    room_s = (ended_s - due_s).clip(min=0) + _APART_S
    shift_s = room_s.cumsum() - room_s - due_s

    owner = lookup_by_task(pd.Series(np.arange(len(tasks)), tasks["task_code"]), calls, -1)
    at_gateway = (calls["call"].isna() & ~calls["revealed"]).to_numpy()
    traced = np.zeros(len(tasks), np.bool_)
    traced[owner[at_gateway & (owner >= 0)]] = True

    row = np.flatnonzero(owner >= 0)
    owner = owner[row]
    start_s, end_s = (
        calls[name].to_numpy()[row].clip(due_s[owner], ended_s[owner]) + shift_s[owner]
        for name in ("started_s", "ended_s")
    )
    own = ~at_gateway & ~calls["revealed"].to_numpy()
    to_agent = (calls["dependency"] == AGENT).to_numpy() & own
    own &= ~to_agent
    kind = run.info.profile.get("target", {}).get("kind")
    loadgen_is_agent = kind in (*APIS, "mcp") or bool((own & calls["model"].to_numpy()).any())
    if _encloses(own[row], at_gateway[row], start_s, end_s):
        to_agent, loadgen_is_agent = to_agent | own, False

    spans, opening_s = _spans(run, shift_s, whole=loadgen_is_agent)
    placed = _place(spans, row, owner, start_s, end_s)
    return Layout(spans, placed, opening_s, traced, to_agent, loadgen_is_agent)


def _encloses(own: Array, at_gateway: Array, start_s: Array, end_s: Array) -> bool:
    """Whether the gateway's calls lie within loadgen's own.

    Then what loadgen calls as a model or a tool is an agent, with dependencies of its own.
    """
    if not (own.any() and at_gateway.any()):
        return False
    order = np.argsort(start_s[own])
    reach_s = np.maximum.accumulate(np.append(-np.inf, end_s[own][order]))
    before = np.searchsorted(start_s[own][order], start_s[at_gateway])
    return bool(np.mean(reach_s[before] > (start_s + end_s)[at_gateway] / 2) > 0.5)


def _spans(run: RunTables, shift_s: Array, whole: bool) -> tuple[Spans, Array]:
    """The spans, and each task's time before its first. With `whole`, each runs to the next."""
    tasks = run.tasks
    due_s, paused_s = tasks["scheduled_s"].to_numpy(), tasks["paused_s"].to_numpy()
    started_s = np.fmax(tasks["started_s"].to_numpy(), due_s)
    timed_out = (tasks["outcome"] == Outcome.TIMED_OUT).to_numpy()
    deadline_s = np.where(timed_out, due_s + paused_s + tasks["deadline_s"].to_numpy(), np.inf)
    ended_s = np.minimum(tasks["ended_s"].to_numpy(), deadline_s)

    turns = turns_of(tasks, run.turns[["at_s", "ms"]])
    counts = tasks["turns"].to_numpy()
    task = np.repeat(np.arange(len(tasks)), counts.clip(min=1))
    is_turn = counts[task] > 0
    turn = np.full(len(task), -1)
    turn[is_turn] = tasks["first_turn"].to_numpy()[turns["owner"]] + turns["place"].to_numpy()
    start_s, took_s = started_s[task], (ended_s - started_s - paused_s)[task]
    start_s[is_turn] = np.maximum(turns["at_s"].to_numpy(), start_s[is_turn])
    took_s[is_turn] = turns["ms"].to_numpy() / 1000
    limit_s = np.maximum(ended_s, due_s)[task] + shift_s[task]
    start_s = np.minimum(start_s + shift_s[task], limit_s)

    order = np.argsort(start_s, kind="stable")  # a locustfile's requests may run side by side
    turn, start_s = turn[order], start_s[order]
    end_s = np.minimum(start_s + took_s[order].clip(min=0), limit_s)
    if whole:  # a turn's length leaves out any wait for a stream to close, and its calls do not
        end_s = np.minimum(np.append(start_s[1:], np.inf)[: len(task)], limit_s)
    end_s = np.maximum.accumulate(end_s)
    start_s[1:] = np.maximum(start_s[1:], end_s[:-1])

    last = counts.clip(min=1).cumsum() - 1
    cut_off = np.zeros(len(task), np.bool_)
    cut_off[last] = timed_out
    opening_s = start_s[last + 1 - counts.clip(min=1)] - shift_s - started_s
    return Spans(task, turn, start_s, end_s, cut_off), opening_s.clip(min=0)


def _place(spans: Spans, row: Array, owner: Array, start_s: Array, end_s: Array) -> SpanCalls:
    """Gives each attempt to the turn in which it began. What outlives that turn is cut off."""
    if not len(row):
        return SpanCalls(row, row, start_s, end_s)
    # Another process timed the call, so it may seem to begin just before its turn.
    within_s = np.minimum((start_s + end_s) / 2, start_s + CLOCK_SLACK_S)
    span = (np.searchsorted(spans.start_s, within_s, side="right") - 1).clip(min=0)
    start_s = np.maximum(start_s, spans.start_s[span])
    end_s = np.minimum(end_s, spans.end_s[span])
    kept = np.flatnonzero((spans.task[span] == owner) & (start_s < end_s))
    kept = kept[np.argsort(start_s[kept], kind="stable")]
    return SpanCalls(row[kept], span[kept], start_s[kept], end_s[kept])
