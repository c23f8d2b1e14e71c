"""Plays a task as the profile describes it."""

from collections import Counter
from functools import partial

from loadgen.profile.calls import tools_in
from loadgen.profile.tasks import Task, Turn
from loadgen.profile.templates import render, render_json
from loadgen.profile.values import draw_s
from loadgen.records import Outcome
from loadgen.targets.context import Ended
from loadgen.targets.requests import encode_json
from loadgen.targets.task import TaskRun
from loadgen.wire.base import parse_json
from loadgen.workload.checks import describe, extract, passes
from loadgen.workload.depth import rounds_of
from loadgen.workload.variables import draw_into


def play(task: Task, run: TaskRun) -> None:
    rounds = rounds_of(task, run.job.depth)
    run.depth = sum(map(len, rounds))
    expected: Counter[tuple[int, bytes]] = Counter()
    for number, turns in enumerate(rounds):
        run.rounds_s += [run.shared.now_s()] * bool(number)
        run.values |= {name: run.mark() for name in task.marks}
        draw_into(run.values, task.vars, run.job.random)
        if task.tools is not None:
            run.values["task_tools"] = tools_in(render_json(task.tools, run.values))
        for turn in turns:
            _take(turn, run)
        for place, call in enumerate(task.expect_calls):
            expected[place, encode_json(render_json(call.args, run.values))] += 1
    for (place, args), count in expected.items():  # rounds that ask for the same call add up
        call = task.expect_calls[place]
        run.expect_call(call.tool, parse_json(args), call.times and call.times * count)


def _take(turn: Turn, run: TaskRun) -> None:
    draw_into(run.values, turn.vars, run.job.random)
    if turn.think:
        run.think(draw_s(turn.think, run.job.random))
    values = dict(run.values)  # `turn` moves on once the answer is in
    if turn.call:
        answer = run.call(turn.call, render_json(turn.args, values))
    else:
        answer = run.say(render(turn.say or "", values))
    for check in turn.expect:
        passed = passes(check, answer, values, run.shared.loaded.functions)
        run.check(passed, describe(check), partial(describe, check, values))
    for name, save in turn.save.items():
        run.values[name] = extract(save, answer, values)
        if run.values[name] is None:
            run.check(False, f"a value to save as {name}")
            raise Ended(Outcome.WRONG, f"found nothing to save as {name}", answer.text)
