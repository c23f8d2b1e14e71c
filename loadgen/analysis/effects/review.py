"""Reads a run's tables into the model of side effects, and reviews every task."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from loadgen.analysis.data.columns import NO_DIGEST, Array
from loadgen.analysis.data.tables import RunTables, lookup_by_task, share_a_task
from loadgen.analysis.data.turns import turn_starts_s
from loadgen.analysis.effects.model import (
    Doubt,
    Harm,
    HarmfulCall,
    Review,
    TaskFacts,
    ToolAttempt,
    effects_of,
)
from loadgen.analysis.effects.task_review import ToolReview
from loadgen.analysis.effects.untied import UntiedCalls
from loadgen.failures import FailureKind
from loadgen.recording.write_digests import is_per_attempt
from loadgen.records import ExpectedCall, GuardAction, Outcome

SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS"})


def review_side_effects(run: RunTables, calls: pd.DataFrame) -> Review:
    """Reviews the writes and the expected calls of every stage. `calls` is from `group_calls`."""
    review = Review()
    expected = {call.tool for call in chain.from_iterable(run.tasks["expected"].to_numpy())}
    wanted = calls["writes"] | calls["tool"].isin(expected)
    if not expected and not wanted.any():
        return review
    to_review = run.tasks[run.tasks["outcome"] != Outcome.DROPPED]
    if calls["tied"][wanted].all():  # or any task could own a call that has none
        to_review = to_review[~_plainly_fine(to_review, calls, wanted)]
    ours = share_a_task(calls, to_review) | ~calls["tied"]
    tasks = {task.id: task for task in _tasks(to_review, run.turns)}
    untied: defaultdict[str, list[ToolAttempt]] = defaultdict(list)
    for attempt in _attempts(calls[wanted & ours], _idempotent_tools(run)):
        if attempt.task in tasks:
            tasks[attempt.task].attempts.append(attempt)
        elif attempt.task is None:
            untied[attempt.tool].append(attempt)
    for owner, ended_s in calls.loc[calls["failed"] & ours, ["task", "ended_s"]].to_numpy():
        if owner in tasks:
            tasks[owner].failures_s.append(ended_s)
    _lend_expectations(tasks.values(), run.tasks)

    in_order = sorted(tasks.values(), key=lambda task: task.started_s)
    pools = [UntiedCalls(tool, attempts, in_order) for tool, attempts in untied.items()]
    for pool in pools:
        pool.give_to_tasks()
    for pool in pools:
        pool.judge_the_rest(review)
    usual = _usual_counts(in_order)
    for task in in_order:
        for tool, attempts in _by_tool(task).items():
            ToolReview(task, tool, attempts, usual[task.name, tool], review).run()
    review.harms += _fallbacks(tasks, calls[may_write_undeclared(calls)])
    return review


def may_write_undeclared(calls: pd.DataFrame) -> "pd.Series[bool]":
    """Which attempts matched no tool's route, and were sent on with a method that can write."""
    found = calls["method"].notna() & calls["forwarded"]
    found[found] = ~calls["method"][found].isin(SAFE_METHODS).to_numpy()  # few, and `isin` is slow
    return found


def _fallbacks(tasks: dict[str, TaskFacts], undeclared: pd.DataFrame) -> Iterator[HarmfulCall]:
    """Writes that got no answer, and may have been made again by a route that nobody declared."""
    rows = undeclared[["task", "dependency", "started_s"]].to_numpy()
    last_s = {(owner, dependency): at_s for owner, dependency, at_s in rows}
    for (owner, dependency), at_s in last_s.items():
        if owner not in tasks:
            continue
        for attempts in _by_tool(tasks[owner]).values():
            for effect in effects_of(each for each in attempts if each.writes):
                unanswered = not effect.answered and effect.began_s < at_s
                if unanswered and effect.attempt.dependency == dependency:
                    yield HarmfulCall(Harm.DUPLICATE, effect.attempt, owner, Doubt.UNDECLARED_ROUTE)


def took_effect(calls: pd.DataFrame) -> "pd.Series[bool]":
    """Which attempts certainly did. A write of unknown fate did if its caller got a success."""
    committed = calls["committed"].eq(True) | (calls["committed"].isna() & ~calls["failed"])
    return committed.where(calls["writes"], ~calls["failed"])


def _plainly_fine(tasks: pd.DataFrame, calls: pd.DataFrame, wanted: "pd.Series[bool]") -> Array:
    """The tasks with no call to review, or with just the one that they expected, made in time.

    Most tasks are such, and leaving them out keeps the report of a large run quick.
    """
    own = calls.loc[wanted, ["task_code", "tool", "args", "failed", "committed", "ended_s"]]
    counts = lookup_by_task(own["task_code"].value_counts(), tasks, 0)
    expected = tasks["expected"].to_numpy()
    expected_counts = np.fromiter(map(len, expected), int, len(tasks))
    fine: Array = (counts == 0) & (expected_counts == 0)
    single = np.flatnonzero((counts == 1) & (expected_counts == 1))
    places = lookup_by_task(pd.Series(np.arange(len(own)), own["task_code"]), tasks, 0)
    call = own.take(places[single])
    sound = ~call["failed"] & call["committed"].ne(False)
    until_s = np.minimum(tasks["ended_s"], tasks["scheduled_s"] + tasks["deadline_s"])
    in_time = call["ended_s"].to_numpy() <= np.asarray(until_s)[single]
    pairs = zip(expected[single], call["tool"].tolist(), call["args"].tolist(), strict=True)
    matched = [
        want.times in (1, None) and want.tool == tool and want.args.items() <= args.items()
        for (want,), tool, args in pairs
    ]
    fine[single] = sound.to_numpy() & in_time & np.array(matched, bool)
    return fine


def _tasks(tasks: pd.DataFrame, turns: pd.DataFrame) -> Iterator[TaskFacts]:
    turns_s = turn_starts_s(tasks, turns)
    due_s = tasks["scheduled_s"] + tasks["paused_s"] + tasks["deadline_s"]
    left_s = due_s.mask(tasks["failure"] == FailureKind.TIMEOUT, tasks["ended_s"])
    tasks = tasks.assign(started_s=tasks["scheduled_s"], due_s=due_s, left_s=left_s)
    names = ["id", "name", "outcome", "started_s", "ended_s", "deadline_s", "due_s", "left_s"]
    columns = [tasks[name].tolist() for name in [*names, "expected", "rounds_s"]]
    return map(TaskFacts, *columns, (turns_s[task] for task in tasks["id"].tolist()))


def _idempotent_tools(run: RunTables) -> set[tuple[str, str]]:
    """The dependency and name of each tool whose route is a PUT or a DELETE."""
    return {
        (name, tool)
        for name, dependency in run.info.profile.get("dependencies", {}).items()
        for tool, declared in dependency.get("tools", {}).items()
        if (declared.get("route") or "").startswith(("PUT ", "DELETE "))
    }


def _attempts(calls: pd.DataFrame, idempotent: set[tuple[str, str]]) -> Iterator[ToolAttempt]:
    """Older records lack some digests, and get the nearest that they have."""

    def digests(name: str) -> list[int | None]:
        return [None if each == NO_DIGEST else each for each in calls[name].tolist()]

    def filled(name: str, others: Iterable[Any]) -> list[Any]:
        pairs = zip(calls["intent"].tolist(), calls[name].tolist(), others, strict=True)
        return [other if intent is None else own for intent, own, other in pairs]

    certain = took_effect(calls).to_numpy()
    unknown = ~certain & (calls["writes"] & calls["committed"].isna()).to_numpy()
    tools = zip(calls["dependency"].tolist(), calls["tool"].tolist(), strict=True)
    made = {
        "row": calls.index.tolist(),
        "tool": calls["tool"].fillna(calls["dependency"].astype(object)).tolist(),
        "landed_s": calls["landed_s"].fillna(calls["ended_s"]).tolist(),
        "committed": np.where(unknown, np.array(None), certain.astype(object)).tolist(),
        "intent": filled("intent", calls["key"].tolist()),
        "subject": filled("subject", map(_lasting_arguments, calls["args"].tolist())),
        "idempotency": digests("idempotency"),
        "result": filled("result", digests("reply")),
        "idempotent_method": [tool in idempotent for tool in tools],
        "deduped": (calls["guard"] == GuardAction.DEDUPED).tolist(),
    }
    columns = (made[n] if n in made else calls[n].tolist() for n in ToolAttempt._fields)
    return map(ToolAttempt, *columns)


def _lasting_arguments(args: dict[str, str]) -> Hashable | None:
    return frozenset(item for item in args.items() if not is_per_attempt(item[0])) or None


def _lend_expectations(tasks: Iterable[TaskFacts], everyone: pd.DataFrame) -> None:
    """Give a task that ended before stating its expectations the counts of its namesakes.

    A workflow in Python may state them last, and older records have none for a failed task.
    """
    most: defaultdict[str, dict[str, int]] = defaultdict(dict)
    lacking = [task for task in tasks if not task.ran_to_its_end and not task.expected]
    namesakes = everyone["name"].isin({task.name for task in lacking})
    for name, expected in everyone.loc[namesakes, ["name", "expected"]].to_numpy():
        counts: dict[str, int] = {}
        for call in expected:
            if call.times is not None:
                counts[call.tool] = counts.get(call.tool, 0) + call.times
        for tool, count in counts.items():
            most[name][tool] = max(count, most[name].get(tool, 0))
    for task in lacking:
        counts_by_tool = most[task.name].items()
        task.expected = [
            ExpectedCall(tool, tool, {}, n, partial=True) for tool, n in counts_by_tool
        ]


def _by_tool(task: TaskFacts) -> dict[str, list[ToolAttempt]]:
    by_tool: dict[str, list[ToolAttempt]] = {call.tool: [] for call in task.expected}
    for attempt in sorted(task.attempts):  # by row, which is the order of their start
        by_tool.setdefault(attempt.tool, []).append(attempt)
    return by_tool


def _usual_counts(tasks: list[TaskFacts]) -> Counter[tuple[str, str]]:
    """For each task name and tool, the most effects in a task that met no failure."""
    usual = Counter[tuple[str, str]]()
    for task in tasks:
        if len(task.attempts) > 1 and not task.failures_s:
            for tool, attempts in _by_tool(task).items():
                if len(attempts) > usual[task.name, tool]:
                    usual[task.name, tool] = max(usual[task.name, tool], len(effects_of(attempts)))
    return usual
