"""Writes the run folders that the report's benchmark reads, and keeps a ledger of each."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random
from typing import Any

import msgspec

from loadgen import records
from loadgen.records import CallRecord, ExpectedCall, Outcome, RunFolder, TaskRecord, TurnRecord

RATE = 200  # tasks a second
_DEADLINE_S = 30.0
_ATTEMPTS = 3
_OUTAGE_S = (2.0, 7.0)  # into the drill
_FLAKY = [
    {"dependency": "model", "kind": "status", "status": 503, "probability": 0.03},
    {"dependency": "orders", "tool": "refund", "kind": "lost_reply", "probability": 0.02},
]
_DOWN = [{"dependency": "model", "kind": "status", "status": 503, "after": "2s", "for": "5s"}]
_Stages = list[tuple[float, dict[str, Any]]]  # each with its share of the tasks
_AGENT_STAGES: _Stages = [
    (0.02, {"name": "alone", "role": "baseline"}),
    (0.03, {"name": "warm", "role": "warmup"}),
    (0.50, {"name": "peak", "role": "load"}),
    (0.30, {"name": "flaky", "role": "load", "faults": _FLAKY}),
    (0.15, {"name": "outage", "role": "drill", "faults": _DOWN}),
]


class Ledger(Counter[str]):
    """What was written, under the dotted path at which summary.json should say the same."""

    def mismatches(self, summary: dict[str, Any]) -> list[str]:
        found = []
        for path, count in self.items():
            value: Any = summary
            for key in path.split("."):
                value = value[key]
            if value != count:
                found.append(f"{path} is {value}, and {count} were written")
        return found


class _Story:
    """One task as it unfolds."""

    def __init__(self, task: TaskRecord, stage: dict[str, Any], into_s: float, random: Random):
        self.task, self.random = task, random
        self.calls: list[list[CallRecord]] = []  # each with its attempts
        self.duplicate_writes = 0
        self._faults, self._into_s = stage.get("faults"), into_s

    def digest(self) -> str:
        return f"{self.random.getrandbits(64):016x}"

    def turn(self, steps: list[dict[str, Any]]) -> TurnRecord:
        task, at_s = self.task, self.task.ended_s
        if not all(self._call(step) for step in steps):
            task.outcome, task.reason, task.detail = Outcome.ERRORED, "HTTP 502", "model is down"
        elif self.random.random() < 0.01:
            task.outcome, task.reason = Outcome.WRONG, "the answer lacks {{ order }}"
            task.detail = f"expected {task.id} in the answer"
        passed = task.outcome == Outcome.SUCCEEDED
        task.turns.append(TurnRecord(round((task.ended_s - at_s) * 1000, 3), passed, at_s))
        return task.turns[-1]

    def _call(self, step: dict[str, Any]) -> bool:
        task, key, attempts = self.task, self.digest(), list[CallRecord]()
        self.calls.append(attempts)
        while len(attempts) < _ATTEMPTS:
            started_s = round(task.ended_s + 0.2 * len(attempts) * self.random.random(), 6)
            usual_s = 0.3 if step.get("model") else 0.02
            task.ended_s = round(started_s + usual_s * self.random.lognormvariate(0, 0.4), 6)
            call = CallRecord(key=key, started_s=started_s, ended_s=task.ended_s, **step)
            call.task = task.id
            if call.call is None:  # the gateway carried it
                call.request_delay_ms = call.reply_delay_ms = int(key[:2], 16) / 100
            attempts.append(call)
            self._answer(call)
            if call.error is None:
                self.duplicate_writes += (len(attempts) - 1) * call.writes
                return True
        self.duplicate_writes += (_ATTEMPTS - 1) * attempts[0].writes
        return False

    def _answer(self, call: CallRecord) -> None:
        flaky, chance = self._faults is _FLAKY, self.random.random()
        into_s = self._into_s + call.started_s - self.task.scheduled_s
        down = self._faults is _DOWN and _OUTAGE_S[0] <= into_s < _OUTAGE_S[1]
        if call.model and (down or (flaky and chance < 0.03)):
            call.status, call.error, call.fault = 503, "HTTP 503", "status"
            call.fault_at = (self.task.stage, 0)
        elif call.writes and flaky and chance < 0.02:
            call.error, call.fault = "connection reset", "lost_reply"
            call.fault_at = (self.task.stage, 1)
        else:
            call.status, call.reply = 200, self.digest()
            if call.model:
                call.input_tokens = self.random.randrange(200, 2000)
                call.output_tokens = self.random.randrange(10, 200)


def _support(story: _Story) -> None:
    """Two turns through the gateway: five calls, of which one writes in two tasks of three."""
    task, order = story.task, {"order": story.digest()}
    model = {"dependency": "model", "model": True}
    lookup = {"dependency": "orders", "tool": "lookup", "args": order}
    last: dict[str, Any] = lookup | {"tool": "track"}
    task.name, task.depth, task.context = "track", 2, 40
    if task.index % 3:
        last = lookup | {"tool": "refund", "writes": True, "committed": True}
        task.name = "refund"
        task.expected = [ExpectedCall("refund", f"refund(order={task.id})", order, 1)]
    if story.turn([model, lookup, model]).passed:
        story.turn([model, last])


def _chat(story: _Story) -> None:
    """One streamed reply from a model."""
    story.task.name, story.task.depth, story.task.context = "chat", 1, 80
    turn = story.turn([{"dependency": "model", "model": True, "call": 1}])
    turn.ttft_ms = round(turn.ms * story.random.uniform(0.1, 0.3), 3)


def write_agent_run(path: Path, tasks: int) -> Ledger:
    return _write(RunFolder(path), tasks, _AGENT_STAGES, _support)


def write_chat_run(path: Path, tasks: int) -> Ledger:
    return _write(RunFolder(path), tasks, [(1, {"name": "peak", "role": "load"})], _chat)


def _write(
    folder: RunFolder, tasks: int, stages: _Stages, tell: Callable[[_Story], None]
) -> Ledger:
    ledger, random, start_s = Ledger(), Random(tasks), 0.0
    events: list[records.Record] = []
    folder.path.mkdir(parents=True)
    with folder.tasks.open("wb") as task_file, folder.calls.open("wb") as call_file:
        for index, (share, stage) in enumerate(stages):
            length_s = round(share * tasks) / RATE
            spec = stage | {"rate": RATE, "duration": f"{length_s}s"}
            events.append(records.StageStarted(index, start_s, spec, start_s + length_s))
            for second in _seconds(index, stage, start_s, round(share * tasks), random):
                for story in second:
                    tell(story)
                    _enter(ledger, story, stage["role"])
                ended = [story.task for story in second]
                calls = [each for story in second for call in story.calls for each in call]
                task_file.write(records.encode_lines(sorted(ended, key=lambda r: r.ended_s)))
                call_file.write(records.encode_lines(sorted(calls, key=lambda r: r.ended_s)))
            start_s += length_s
    for at_s in range(1, math.ceil(start_s) + 1):
        events.append(records.Health("generator", at_s, {0: 40, 1: 9, 3: 1}, in_flight=RATE))
        events.append(records.Health("gateway", at_s, {0: 45, 1: 5}))
    folder.events.write_bytes(records.encode_lines([*events, records.Finished(start_s)]))
    folder.info.write_bytes(msgspec.json.encode(_info(sees_writes=tell is _support)))
    return ledger


def _seconds(
    index: int, stage: dict[str, Any], start_s: float, tasks: int, random: Random
) -> Iterator[list[_Story]]:
    def story(place: int) -> _Story:
        at_s = round(start_s + place / RATE, 6)
        started_s = round(at_s + random.random() / 1000, 6)
        id = f"ZQ{random.getrandbits(48):012X}"
        task = TaskRecord(id, index, place, "", Outcome.SUCCEEDED, at_s, started_s, _DEADLINE_S)
        task.started_s = started_s
        return _Story(task, stage, place / RATE, random)

    for first in range(0, tasks, RATE):
        yield [story(place) for place in range(first, min(first + RATE, tasks))]


def _enter(ledger: Ledger, story: _Story, role: str) -> None:
    if role == "warmup":
        return
    for attempts in story.calls:
        dependency = f"dependencies.{attempts[0].dependency}"
        ledger[f"{dependency}.calls"] += 1
        ledger[f"{dependency}.attempts"] += len(attempts)
        ledger[f"{dependency}.failed_calls"] += attempts[-1].error is not None
        ledger["tokens.input"] += (attempts[-1].input_tokens or 0) * (role == "load")
    outcome = story.task.outcome
    if story.duplicate_writes:
        ledger["duplicate_writes"] += story.duplicate_writes
        outcome = Outcome.WRONG if outcome == Outcome.SUCCEEDED else outcome
    if role == "load":
        ledger["tasks.scheduled"] += 1
        ledger[f"tasks.{outcome}"] += 1


def _info(sees_writes: bool) -> records.RunInfo:
    return records.RunInfo(
        format=records.FORMAT,
        name="benchmark",
        command="run",
        started="2026-01-01T00:00:00+00:00",
        seed=0,
        key="benchmark",
        workers=1,
        simulated=True,
        profile={},
        slo={"success": 0.9, "p95": "5s"},
        cost={"prices": {"model": {"input": 3, "output": 15}}} if sees_writes else None,
        claim=None,
        hashes={},
        versions={},
        sees_writes=sees_writes,
    )
