"""Plays a task as the profile describes it."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from random import Random
from typing import Any, NamedTuple

from jinja2 import UndefinedError

from loadgen.failures import FailureKind
from loadgen.profile.models.branches import distances, places_of
from loadgen.profile.models.calls import tools_in
from loadgen.profile.models.state import ACCOUNT
from loadgen.profile.models.tasks import Task
from loadgen.profile.models.turns import Turn
from loadgen.profile.models.values import draw_s
from loadgen.profile.references import variables_of_account
from loadgen.profile.templates import render, render_json
from loadgen.targets.core.context import Ended
from loadgen.targets.core.requests import encode_json
from loadgen.targets.task import TaskRun
from loadgen.wire.core.readers import parse_json
from loadgen.workload.checks import Answer, describe, extract, passes
from loadgen.workload.depth import rounds_of
from loadgen.workload.variables import draw_into

# With no Q, which every mark has, so that a value that many tasks share is never taken for a leak.
_FIXED_ALPHABET = "0123456789ABCDEFGHJKMNPRSTVWXYZ"


class UnsetVariable(Exception):
    """The profile's mistake and not the target's, so it voids the run."""


class _Expectation(NamedTuple):
    place: int  # in `expect_calls`
    args: bytes  # as JSON
    partial: bool


def play(task: Task, run: TaskRun) -> None:
    """Take the task's turns, apply their checks, and note the calls that it expects."""
    run.expect_order(task.expect_order or [])
    random, mark = _source_of_values(task, run)
    given, path = dict(run.values), list[str]()
    expected = Counter[_Expectation]()
    try:
        for number, turns in enumerate(_rounds(task, run)):
            if number > 0:
                run.rounds_s.append(run.shared.now_s())
            # Nothing is carried over, or a path would see what the round before had saved.
            run.values = given | {"turn": run.values["turn"]} | {n: mark() for n in task.marks}
            _draw_values(task, run, random, given)
            run.set_up(task)
            if task.tools is not None:
                run.values["task_tools"] = tools_in(render_json(task.tools, run.values))
            finished = False
            try:
                _play_round(task, turns, run, random, path)
                finished = True
            finally:  # what a task asks for and forbids holds however it ends
                expected.update(_expectations(task, run.values, finished))
    except UndefinedError as error:
        if not path:
            raise
        raise UnsetVariable(
            f"{error.message} on the path {' > '.join(path)}; give it a value in the task's `vars`"
        ) from None
    finally:
        for each, count in expected.items():  # rounds that ask for the same call add up
            call = task.expect_calls[each.place]
            times = call.times and call.times * count
            run.expect_call(call.tool, parse_json(each.args), times, each.partial)


def _draw_values(task: Task, run: TaskRun, random: Random, given: dict[str, Any]) -> None:
    """Draw a round's `vars`. The first round also chooses the account, which `given` then keeps."""
    if run.shared.accounts is None:
        draw_into(run.values, task.vars, random)
        return
    choosers, first = variables_of_account(task), not run.rounds_s
    if first and not choosers:
        run.sign_in(task.account)
    variables = {name: each for name, each in task.vars.items() if first or name not in choosers}
    draw_into(run.values, variables, random)
    if first and choosers:
        run.sign_in(task.account)
    given |= {name: run.values[name] for name in (ACCOUNT, *choosers)}


def _play_round(
    task: Task, turns: list[Turn], run: TaskRun, random: Random, path: list[str]
) -> None:
    if task.branches:
        _walk(turns, run, random, path)
    else:
        for turn in turns:
            _take(turn, run, random)


def _expectations(task: Task, values: dict[str, Any], finished: bool) -> Iterator[_Expectation]:
    """Fill in `expect_calls`. A round that ended early may lack a value from a later turn."""
    for place, call in enumerate(task.expect_calls):
        args = {}
        for name, template in call.args.items():
            try:
                args[name] = render_json(template, values)
            except Exception:
                if finished:
                    raise
        yield _Expectation(place, encode_json(args), partial=len(args) < len(call.args))


def _source_of_values(task: Task, run: TaskRun) -> tuple[Random, Callable[[], str]]:
    if task.fixed is not None:
        run.fixed = run.job.random.random() < task.fixed
    if not run.fixed:
        return run.job.random, run.mark
    random = Random(f"fixed {task.name}")
    return random, lambda: "ZF0" + "".join(random.choices(_FIXED_ALPHABET, k=11))


def _rounds(task: Task, run: TaskRun) -> Iterator[list[Turn]]:
    """Yield the turns of each round that the stage's depth asks for, and set `run.depth`."""
    if not task.branches:
        rounds = rounds_of(task, run.job.depth)
        run.depth = sum(map(len, rounds))
        yield from rounds
        return
    # The least that any path takes. The length of the path taken depends on the answers, so a
    # curve over it would blame depth for the failures that made a path long.
    run.depth = max(distances(task.turns)[len(task.turns)], run.job.depth or 0)
    while run.values["turn"] <= run.depth:
        yield task.turns


def _walk(turns: list[Turn], run: TaskRun, random: Random, path: list[str]) -> None:
    """Follows the branches from the first turn to the end, noting in `path` where it has been."""
    loaded, places = run.shared.loaded, places_of(turns)
    place, visits, limit = 0, Counter[int](), loaded.profile.max_repeats
    path.clear()
    while place < len(turns):
        turn = turns[place]
        path.append(turn.name or f"turn {place + 1}")
        visits[place] += 1
        if visits[place] > limit:
            reason = f"came to {path[-1]} more than max_repeats ({limit}) times"
            raise Ended(FailureKind.LOOP, reason, " > ".join(path))
        for _ in range(turn.repeat or 1):
            answer = _take(turn, run, random)
        values = run.values | {"turn": run.values["turn"] - 1}
        place += 1
        for branch in turn.next or ():
            if branch.when is None or passes(branch.when, answer, values, loaded.functions):
                run.went(branch.go)
                place = places[branch.go]
                break


def _take(turn: Turn, run: TaskRun, random: Random) -> Answer:
    draw_into(run.values, turn.vars, random)
    if turn.think:
        run.think(draw_s(turn.think, run.job.random))
    values = dict(run.values)  # `turn` moves on once the answer is in
    if turn.call:
        answer = run.call(turn.call, render_json(turn.args, values))
    elif turn.resume is not None:
        answer = run.resume(render_json(turn.resume, values))
    else:
        answer = run.say(render(turn.say or "", values))
    for check in turn.expect:
        passed = passes(check, answer, values, run.shared.loaded.functions)
        run.check(passed, "" if passed else describe(check), partial(describe, check, values))
    for name, save in turn.save.items():
        run.values[name] = extract(save, answer, values)
        if run.values[name] is None:
            del run.values[name]
            run.check(False, f"a value to save as {name}")
            raise Ended(FailureKind.CHECK, f"found nothing to save as {name}", answer.text)
    run.note_values()
    return answer
