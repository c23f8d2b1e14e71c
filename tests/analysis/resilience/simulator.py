"""A discrete-event simulation of retrying tasks and one dependency with a FIFO queue.

The server works through every request in its queue, also those whose callers have given up. A
`timeout` fault pauses it; `status` and `rate_limit` faults refuse requests before the queue.
"""

import heapq
import math
import random
from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from loadgen.analysis.data.tables import RunTables, StageRun
from loadgen.failures import FailureKind
from loadgen.records import CallRecord, TaskRecord
from tests.analysis.builders import build_run, task

NETWORK_S = 0.02
Process = Iterator[float]  # yields each time at which it goes on


@dataclass(frozen=True)
class Policy:
    attempts: int = 3
    wait_s: float = 0.0
    factor: float = 1.0
    jitter: float = 0.0  # the share of a wait that may be taken off at random
    obeys: bool = True  # Retry-After
    timeout_s: float = 1.0

    def waits_s(self) -> list[float]:
        return [min(self.wait_s * self.factor**n, 8.0) for n in range(self.attempts - 1)]

    @property
    def chain_s(self) -> float:
        """The longest that one call can take."""
        return sum(self.waits_s()) + self.attempts * self.timeout_s


@dataclass(frozen=True)
class Scenario:
    stages: list[dict[str, Any]]
    policy: Policy = Policy()
    capacity: float = 1e6  # requests a second
    flaky: float = 0.0  # the chance that an attempt fails by itself
    wrong: float = 0.0  # the chance that a task fails by itself
    steps: tuple[int, ...] = (1,)  # calls a task, by stage; the last goes on
    repeats_s: float | None = None  # the steps are one request, repeated after this wait
    think_s: float = 0.5  # part of a closed user's task
    tied: Literal["traced", "untraced", "identical"] = "traced"
    loop_at_s: float | None = None  # one more task, which repeats a failing call for ever
    lagging_s: set[int] = field(default_factory=set)  # every attempt times out in these seconds


class Simulation:
    """`run` has the records. `refused_s` is the server's own ledger of when it let callers down."""

    def __init__(self, scenario: Scenario, seed: int = 0) -> None:
        self._scenario = scenario
        self._random = random.Random(seed)
        self._stages = build_run(stages=scenario.stages).stages
        self._tasks: list[TaskRecord] = []
        self._calls: list[CallRecord] = []
        self._begun = 0
        self._now_s = self._free_s = 0.0
        self._quota: Counter[int] = Counter()
        self._faults = [
            (stage.start_s + (fault.after or 0), fault, stage, place)
            for stage in self._stages
            for place, fault in enumerate(stage.spec.faults)
        ]
        self.refused_s: list[float] = []
        queue = [(at_s, n, process) for n, (at_s, process) in enumerate(self._processes())]
        heapq.heapify(queue)
        while queue:
            self._now_s, n, process = heapq.heappop(queue)
            if (at_s := next(process, None)) is not None:
                heapq.heappush(queue, (at_s, n, process))
        self.run: RunTables = build_run(self._tasks, self._calls, scenario.stages)

    def _processes(self) -> Iterator[tuple[float, Process]]:
        for stage in self._stages:
            if stage.spec.users:
                for _ in range(int(stage.spec.load[0])):
                    yield stage.start_s + self._random.random(), self._user(stage)
                continue
            (first, last), at_s = stage.spec.load, stage.start_s
            while (at_s := at_s + self._random.expovariate(max(first, last))) < stage.end_s:
                part = (at_s - stage.start_s) / (stage.end_s - stage.start_s)
                if self._random.random() * max(first, last) < first + part * (last - first):
                    yield at_s, self._task(stage)
        if self._scenario.loop_at_s is not None:
            yield self._scenario.loop_at_s, self._loop()

    def _user(self, stage: StageRun) -> Process:
        while self._now_s < stage.end_s:
            yield from self._task(stage, self._scenario.think_s * self._random.uniform(0.5, 1.5))

    def _task(self, stage: StageRun, think_s: float = 0.0) -> Process:
        scenario, start_s = self._scenario, self._now_s
        self._begun += 1
        name, good = f"t{self._begun}", True
        for step in range(scenario.steps[min(stage.index, len(scenario.steps) - 1)]):
            key = name if scenario.repeats_s else f"{name}/{step}"
            good = yield from self._call(name, "same" if scenario.tied == "identical" else key)
            if not good:
                break
            if scenario.repeats_s:
                yield self._now_s + scenario.repeats_s
        if think_s:
            yield self._now_s + think_s
        wrong = self._random.random() < scenario.wrong
        outcome = "errored" if not good else "wrong" if wrong else "succeeded"
        self._tasks.append(task(name, start_s, self._now_s - start_s, outcome, stage=stage.index))

    def _loop(self) -> Process:
        start_s = self._now_s
        while self._now_s < self._stages[-1].end_s:
            ended_s = self._now_s + NETWORK_S
            self._calls.append(CallRecord("api", "loop", self._now_s, ended_s, "loop", error="500"))
            yield ended_s
        self._tasks.append(task("loop", start_s, self._now_s - start_s, "timed_out"))

    def _call(self, name: str, key: str) -> Generator[float, None, bool]:
        policy = self._scenario.policy
        for wait_s in [*policy.waits_s(), None]:
            record = CallRecord("api", key, self._now_s, self._now_s + NETWORK_S)
            record.task = name if self._scenario.tied == "traced" else None
            self._serve(record)
            if record.failure:
                self.refused_s.append(self._now_s)
            elif self._random.random() < self._scenario.flaky:
                record.failure = FailureKind.STATUS
            record.error = record.failure and record.failure.sentence()
            self._calls.append(record)
            yield record.ended_s
            if record.error is None or wait_s is None:
                break
            wait_s *= 1 - policy.jitter * self._random.random()
            if policy.obeys and record.retry_after_s:
                wait_s = record.retry_after_s
            yield self._now_s + wait_s + self._random.expovariate(1 / 0.003)  # a busy scheduler
        return record.error is None

    def _serve(self, record: CallRecord) -> None:
        now_s, timeout_s = self._now_s, self._scenario.policy.timeout_s
        for from_s, fault, stage, place in self._faults:
            until_s = min(from_s + (fault.lasts or math.inf), stage.end_s)
            if not from_s <= now_s < until_s or self._random.random() >= fault.probability:
                continue
            if fault.kind == "rate_limit":
                self._quota[int(now_s)] += 1
                if self._quota[int(now_s)] <= (fault.requests or 0):
                    continue
            record.fault, record.fault_at = fault.kind, (stage.index, place)
            if fault.kind == "timeout":
                self._free_s = max(self._free_s, until_s)
            else:
                record.failure, record.retry_after_s = FailureKind.STATUS, fault.retry_after
                return
        self._free_s = max(self._free_s, now_s) + 1 / self._scenario.capacity
        record.ended_s = self._free_s + NETWORK_S
        if record.ended_s > now_s + timeout_s or int(now_s) in self._scenario.lagging_s:
            record.ended_s, record.failure = now_s + timeout_s, FailureKind.TIMEOUT
