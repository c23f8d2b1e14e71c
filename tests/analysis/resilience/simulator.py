"""A discrete-event simulation of retrying tasks and one dependency with a FIFO queue.

The server works through every request in its queue, also those whose callers have given up. A
`timeout` fault pauses it; `status` and `rate_limit` faults refuse requests before the queue, and
a `latency` fault holds them there.
"""

import heapq
import math
import random
from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from loadgen.analysis.data.tables import RunTables, StageRun
from loadgen.failures import FailureKind
from loadgen.profile.models.stages import Fault
from loadgen.records import CallRecord, TaskRecord
from tests.analysis.builders import build_run, task

NETWORK_S = 0.02
BREAKER_FAILURES = 5
BUDGET_RESERVE = 3.0
Process = Iterator[float]  # yields each time at which it goes on


@dataclass(frozen=True)
class Policy:
    attempts: int = 3
    wait_s: float = 0.0
    factor: float = 1.0
    jitter: float = 0.0  # the share of a wait that may be taken off at random
    obeys: bool = True  # Retry-After
    timeout_s: float = 1.0
    longest_wait_s: float = 8.0
    rounds: int = 1  # a framework runs the whole chain of attempts this often
    budget: float | None = None  # the retries that each call earns
    breaker_s: float | None = None  # after five failures in a row it makes no call for this long
    falls_back: bool = False  # a task succeeds without its failed call
    rewords: bool = False  # no two attempts are the same bytes

    def waits_s(self) -> list[float]:
        waits_s = [self.wait_s * self.factor**n for n in range(self.attempts - 1)]
        waits_s = [min(wait_s, self.longest_wait_s) for wait_s in waits_s]
        return [*waits_s, self.wait_s] * (self.rounds - 1) + waits_s

    @property
    def chain_s(self) -> float:
        """The longest that one call can take."""
        return sum(self.waits_s()) + self.rounds * self.attempts * self.timeout_s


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
    slots: int = 1  # requests served at once; each takes `slots / capacity`
    spread: float = 0.0  # the sigma of the lognormal times of requests and of work
    work_s: float = 0.0  # the agent's own time before each call
    deadline_s: float = 30.0  # only recorded
    poisoned: float = 0.0  # the chance that a task's requests are bad, and always fail
    damage: float = 0.0  # once a fault has fired, the chance that a task is wrong, for ever


class Entry(NamedTuple):
    """One request in the server's own ledger."""

    at_s: float
    task: str
    call: int
    retry: bool
    refused: bool  # by a fault or a full queue, and not by chance or for being a bad request


class Simulation:
    """`run` has the records. `ledger` is the server's own account of every request."""

    def __init__(self, scenario: Scenario, seed: int = 0) -> None:
        self._scenario = scenario
        self._random = random.Random(seed)
        self._stages = build_run(stages=scenario.stages).stages
        self._tasks: list[TaskRecord] = []
        self._calls: list[CallRecord] = []
        self._begun = 0
        self._now_s = self._open_until_s = 0.0
        self._free_s = [0.0] * scenario.slots  # a heap
        self._call_numbers = count()
        self._failures_in_a_row = 0
        self._retries_earned = BUDGET_RESERVE
        self._damaged = False
        self._quota: Counter[int] = Counter()
        self._faults = [
            (stage.start_s + (fault.after or 0), fault, stage, place)
            for stage in self._stages
            for place, fault in enumerate(stage.spec.faults)
        ]
        self.ledger: list[Entry] = []
        queue = [(at_s, n, process) for n, (at_s, process) in enumerate(self._processes())]
        heapq.heapify(queue)
        while queue:
            self._now_s, n, process = heapq.heappop(queue)
            if (at_s := next(process, None)) is not None:
                heapq.heappush(queue, (at_s, n, process))
        self.run: RunTables = build_run(self._tasks, self._calls, scenario.stages)

    @property
    def refused_s(self) -> list[float]:
        return [entry.at_s for entry in self.ledger if entry.refused]

    def played(self, speed: float, slo: dict[str, Any]) -> RunTables:
        """The same history, with its profile, `speed` times as fast."""
        tasks = [_faster(each, speed) for each in self._tasks]
        calls = [_faster(each, speed) for each in self._calls]
        stages = _faster_spec(self._scenario.stages, speed)
        return build_run(tasks, calls, stages, slo=_faster_spec(slo, speed))

    def _varied(self, mean_s: float) -> float:
        sigma = self._scenario.spread
        return mean_s * self._random.lognormvariate(-(sigma**2) / 2, sigma) if sigma else mean_s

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
        poisoned = bool(scenario.poisoned) and self._random.random() < scenario.poisoned
        for step in range(scenario.steps[min(stage.index, len(scenario.steps) - 1)]):
            key = name if scenario.repeats_s else f"{name}/{step}"
            key = "same" if scenario.tied == "identical" else key
            if scenario.work_s:
                yield self._now_s + self._varied(scenario.work_s)
            good = (yield from self._call(name, key, poisoned)) or scenario.policy.falls_back
            if not good:
                break
            if scenario.repeats_s:
                yield self._now_s + scenario.repeats_s
        if think_s:
            yield self._now_s + think_s
        wrong = self._random.random() < (scenario.damage if self._damaged else scenario.wrong)
        outcome = "errored" if not good else "wrong" if wrong else "succeeded"
        fields = {"stage": stage.index, "deadline_s": scenario.deadline_s}
        self._tasks.append(task(name, start_s, self._now_s - start_s, outcome, **fields))

    def _loop(self) -> Process:
        start_s = self._now_s
        while self._now_s < self._stages[-1].end_s:
            ended_s = self._now_s + NETWORK_S
            self._calls.append(CallRecord("api", "loop", self._now_s, ended_s, "loop", error="500"))
            yield ended_s
        self._tasks.append(task("loop", start_s, self._now_s - start_s, "timed_out"))

    def _call(self, name: str, key: str, poisoned: bool) -> Generator[float, None, bool]:
        policy, number = self._scenario.policy, next(self._call_numbers)
        self._retries_earned = min(self._retries_earned + (policy.budget or 0), BUDGET_RESERVE)
        for attempt, wait_s in enumerate([*policy.waits_s(), None]):
            if self._now_s < self._open_until_s:
                return False
            sent = f"{key} at {self._now_s}" if policy.rewords else key
            record = CallRecord("api", sent, self._now_s, self._now_s + NETWORK_S)
            record.task = name if self._scenario.tied == "traced" else None
            self._serve(record)
            self.ledger.append(Entry(self._now_s, name, number, attempt > 0, bool(record.failure)))
            if not record.failure and (poisoned or self._random.random() < self._scenario.flaky):
                record.failure = FailureKind.STATUS
            record.error = record.failure and record.failure.sentence()
            self._calls.append(record)
            yield record.ended_s
            self._failures_in_a_row = self._failures_in_a_row + 1 if record.error else 0
            if policy.breaker_s and self._failures_in_a_row >= BREAKER_FAILURES:
                self._open_until_s = self._now_s + policy.breaker_s
            if record.error is None or wait_s is None or not self._may_retry():
                break
            wait_s *= 1 - policy.jitter * self._random.random()
            if policy.obeys and record.retry_after_s:
                wait_s = record.retry_after_s
            yield self._now_s + wait_s + self._random.expovariate(1 / 0.003)  # a busy scheduler
        return record.error is None

    def _may_retry(self) -> bool:
        if self._scenario.policy.budget is None:
            return True
        if self._retries_earned < 1:
            return False
        self._retries_earned -= 1
        return True

    def _serve(self, record: CallRecord) -> None:
        scenario, now_s, held_s = self._scenario, self._now_s, 0.0
        for from_s, fault, stage, place in self._faults:
            until_s = min(from_s + (fault.lasts or math.inf), stage.end_s)
            if not from_s <= now_s < until_s or not self._fires(fault):
                continue
            record.fault, record.fault_at = fault.kind, (stage.index, place)
            self._damaged = scenario.damage > 0
            if fault.kind == "timeout":
                self._free_s = [max(free_s, until_s) for free_s in self._free_s]
            elif fault.kind == "latency":
                held_s = fault.delay
            else:
                record.failure, record.retry_after_s = FailureKind.STATUS, fault.retry_after
                return
        served_s = max(self._free_s[0], now_s) + self._varied(scenario.slots / scenario.capacity)
        heapq.heapreplace(self._free_s, served_s)
        record.ended_s = served_s + held_s + NETWORK_S
        gave_up_s = now_s + scenario.policy.timeout_s
        if record.ended_s > gave_up_s or int(now_s) in scenario.lagging_s:
            record.ended_s, record.failure = gave_up_s, FailureKind.TIMEOUT

    def _fires(self, fault: Fault) -> bool:
        if self._random.random() >= fault.probability:
            return False
        if fault.kind != "rate_limit":
            return True
        period = int(self._now_s / (fault.per or 1))
        self._quota[period] += 1
        return self._quota[period] > (fault.requests or 0)


def _faster(record: Any, speed: float) -> Any:
    times = {name: getattr(record, name) for name in record.__struct_fields__ if name[-2:] == "_s"}
    numbers = {name: at_s for name, at_s in times.items() if isinstance(at_s, int | float)}
    return replace(record, **{name: at_s / speed for name, at_s in numbers.items()})


def _faster_spec(spec: Any, speed: float, key: str = "") -> Any:
    if isinstance(spec, list):
        return [_faster_spec(each, speed) for each in spec]
    if isinstance(spec, dict):
        return {name: _faster_spec(each, speed, name) for name, each in spec.items()}
    if key in ("rate", "from", "to"):
        return spec * speed
    if key in ("duration", "after", "for", "per", "delay", "retry_after", "recovery", "p95"):
        return f"{float(spec.removesuffix('s')) / speed:.6f}s"
    return spec
