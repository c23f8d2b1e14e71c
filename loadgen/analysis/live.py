"""Figures for a run that is still going, from its records as they arrive, in bounded memory.

They are provisional: the report settles every task again, with all of the run in view.
"""

from collections import Counter, deque
from collections.abc import Sequence

import msgspec
import numpy as np

from loadgen.analysis.attempts import dependency_figures, group_calls
from loadgen.analysis.cost import total_spend
from loadgen.analysis.effects import settle
from loadgen.analysis.figures import Counts, Scope
from loadgen.analysis.health import lag_ms, lagging_seconds
from loadgen.analysis.intervals import BATCHES, Rate, T, wilson
from loadgen.analysis.latency import TIMED, Histogram, Percentiles
from loadgen.analysis.run import Run, assemble
from loadgen.analysis.storms import find_storms
from loadgen.profile.objectives import Cost
from loadgen.records import (
    CallRecord,
    Event,
    Health,
    Outcome,
    RunFolder,
    RunInfo,
    Simulated,
    StageEnded,
    StageStarted,
    Tail,
    TaskRecord,
)

_WINDOW_S = 15.0  # of calls and health, for what is happening now
_SETTLE_S = 0.5  # a task waits this long for the gateway to write its calls
_FORGET_S = 600.0  # calls whose task never turns up
_STORM_OVER_S = 4.0
_HIGHEST_MS = 24 * 3600 * 1000.0
_MAX_REASONS = 100
_MAX_STEPS = 2048


class TallyFigures(msgspec.Struct, frozen=True):
    tasks: Counts
    success: Rate
    latency_ms: Percentiles
    deadline_ms: float | None
    commonest_failure: str | None


class LiveFigures(msgspec.Struct, frozen=True, kw_only=True):
    elapsed_s: float
    stage: str
    stage_done: float | None  # the share of the stage that is over, where that is known
    in_flight: int
    current: TallyFigures  # the tasks of this stage that have ended
    load: TallyFigures  # those of all load stages
    claim: float | None
    amplification: dict[str, float]  # over the last seconds
    storms: list[str]  # the dependencies that are in one now
    spent: float | None
    currency: str | None
    generator_lag_ms: float | None
    gateway_lag_ms: float | None
    simulated: bool


class _Successes:
    """The interval of `rate_of`, from a running count kept at ever longer steps."""

    def __init__(self) -> None:
        self.count = self._hits = 0
        self._step = 1
        self._hits_at_steps = [0]

    def add(self, hit: bool) -> None:
        self.count += 1
        self._hits += hit
        if self.count % self._step == 0:
            self._hits_at_steps.append(self._hits)
            if len(self._hits_at_steps) > _MAX_STEPS:
                self._hits_at_steps, self._step = self._hits_at_steps[::2], self._step * 2

    def rate(self) -> Rate:
        if not self.count:
            return Rate()
        share = self._hits / self.count
        low, high = wilson(share, self.count)
        if self.count >= BATCHES:
            sizes = self.count // BATCHES + (np.arange(BATCHES) < self.count % BATCHES)
            steps = [*range(0, self.count, self._step), self.count]
            hits = [*self._hits_at_steps[: len(steps) - 1], self._hits]
            means = np.diff(np.interp([0, *sizes.cumsum()], steps, hits)) / sizes
            if variance := float(means.var(ddof=1)) / BATCHES:
                clumped = wilson(share, share * (1 - share) / variance, T)
                low, high = min(low, clumped[0]), max(high, clumped[1])
        return Rate(share, low, high)


class _Tally:
    def __init__(self) -> None:
        self._outcomes: Counter[str] = Counter()
        self._reasons: Counter[str] = Counter()
        self._successes = _Successes()
        self._latency = Histogram(_HIGHEST_MS)
        self._deadline_ms: float | None = None

    def add(self, tasks: Sequence[tuple[TaskRecord, str]]) -> None:
        """Each task with its settled outcome."""
        latencies_ms = []
        for task, outcome in tasks:
            self._outcomes[outcome] += 1
            self._successes.add(outcome == Outcome.SUCCEEDED)
            if task.reason and (task.reason in self._reasons or len(self._reasons) < _MAX_REASONS):
                self._reasons[task.reason] += 1
            if task.outcome == Outcome.TIMED_OUT:
                self._deadline_ms = task.deadline_s * 1000
                latencies_ms.append(self._deadline_ms)
            elif task.outcome in TIMED:
                latencies_ms.append((task.ended_s - task.scheduled_s - task.paused_s) * 1000)
        self._latency.add(latencies_ms)

    def figures(self) -> TallyFigures:
        return TallyFigures(
            Counts(self._successes.count, **self._outcomes),
            self._successes.rate(),
            self._latency.percentiles(),
            self._deadline_ms,
            next((reason for reason, _ in self._reasons.most_common(1)), None),
        )


class Monitor:
    def __init__(self, folder: RunFolder, info: RunInfo) -> None:
        self.tasks_read = self.calls_read = 0
        self.spent = 0.0
        self.reached_target = False
        self.heard_s: dict[str, float] = {}  # when each source's health was last read
        self._info = info
        self._cost = Cost.model_validate(info.cost or {})
        self._tasks = Tail[TaskRecord](folder.tasks, TaskRecord)
        self._calls = Tail[CallRecord](folder.calls, CallRecord)
        self._events = Tail[Event](folder.events, Event)
        self._simulated = info.simulated
        self._stage_events: list[Event] = []
        self._stages: list[StageStarted] = []
        self._waiting: deque[TaskRecord] = deque()
        self._calls_of: dict[str, list[CallRecord]] = {}
        self._recent: deque[CallRecord] = deque()
        self._health: deque[Health] = deque()
        self._current: tuple[int, _Tally] = (0, _Tally())
        self._load = _Tally()

    def read(self, now_s: float, final: bool = False) -> None:
        for event in self._events.read():
            if isinstance(event, Health):
                self._health.append(event)
                self.heard_s[event.source] = now_s
            elif isinstance(event, StageStarted | StageEnded):
                self._stage_events.append(event)
                self._stages += [event] if isinstance(event, StageStarted) else []
            self._simulated |= isinstance(event, Simulated)
        tasks, calls = list(self._tasks.read()), list(self._calls.read())
        self.tasks_read += len(tasks)
        self.calls_read += len(calls)
        self.reached_target = self.reached_target or any(not task.unreachable for task in tasks)
        if self._cost.prices and (tasks or calls):
            run = self._run(tasks, calls)
            self.spent += total_spend(Scope(run.tasks, run.calls, run.turns), self._cost)
        self._waiting += tasks
        self._recent += calls
        for call in calls:
            if call.task:
                self._calls_of.setdefault(call.task, []).append(call)
        self._settle(now_s, final)
        self._forget(now_s)

    def _run(self, tasks: Sequence[TaskRecord], calls: Sequence[CallRecord]) -> Run:
        return assemble(self._info, tasks, calls, [*self._stage_events, *self._health])

    def _settle(self, now_s: float, final: bool) -> None:
        tasks = []
        while self._waiting and (final or self._waiting[0].ended_s < now_s - _SETTLE_S):
            tasks.append(self._waiting.popleft())
        calls = [call for task in tasks for call in self._calls_of.pop(task.id, ())]
        outcomes = {task.id: str(task.outcome) for task in tasks}
        may_loop = len(calls) > self._info.max_repeats and any(
            task.outcome in (Outcome.ERRORED, Outcome.TIMED_OUT) for task in tasks
        )
        if may_loop or any(task.expected for task in tasks) or any(call.writes for call in calls):
            run = self._run(tasks, calls)
            settled = settle(run, group_calls(run)).tasks
            outcomes = dict(zip(settled["id"], settled["outcome"], strict=True))
        leaky = {task.id for task in tasks if task.leaked} | {c.task for c in calls if c.leaked}
        for task in tasks:  # the mark's owner is seldom in the same batch, so `settle` misses it
            if task.id in leaky and outcomes[task.id] == Outcome.SUCCEEDED:
                outcomes[task.id] = str(Outcome.WRONG)
        if (index := self._index_at(now_s)) != self._current[0]:
            self._current = (index, _Tally())
        pairs = [(task, outcomes[task.id]) for task in tasks]
        self._current[1].add([pair for pair in pairs if pair[0].stage == index])
        roles = {stage.index: stage.spec["role"] for stage in self._stages}
        self._load.add([pair for pair in pairs if roles.get(pair[0].stage) == "load"])

    def _forget(self, now_s: float) -> None:
        while self._recent and self._recent[0].ended_s < now_s - _WINDOW_S:
            self._recent.popleft()
        while self._health and self._health[0].at_s < now_s - _WINDOW_S:
            self._health.popleft()
        old = [task for task, of in self._calls_of.items() if of[-1].ended_s < now_s - _FORGET_S]
        for task in old:
            del self._calls_of[task]

    def _index_at(self, now_s: float) -> int:
        ended = {e.index: e.end_s for e in self._stage_events if isinstance(e, StageEnded)}
        begun = (s for s in self._stages if s.start_s <= min(now_s, ended.get(s.index, now_s)))
        return max((stage.index for stage in begun), default=0)

    def figures(self, now_s: float) -> LiveFigures:
        index, tally = self._current
        current, stage = tally.figures(), self._stages[index] if self._stages else None
        done = None
        if stage and stage.end_s is not None and stage.purpose != "manual":
            done = (now_s - stage.start_s) / max(stage.end_s - stage.start_s, 1e-9)
        elif stage and stage.spec.get("tasks"):
            done = current.tasks.scheduled / stage.spec["tasks"]
        newest = {h.worker: h.in_flight for h in self._health if h.source == "generator"}
        amplification, storms = self._retries(now_s)
        return LiveFigures(
            elapsed_s=max(now_s, 0.0),
            stage=stage.spec["name"] if stage else "",
            stage_done=None if done is None else min(max(done, 0.0), 1.0),
            in_flight=sum(newest.values()),
            current=current,
            load=self._load.figures(),
            claim=self._info.claim.rate if self._info.claim else None,
            amplification=amplification,
            storms=storms,
            spent=self.spent if self._cost.prices else None,
            currency=self._cost.currency if self._cost.prices else None,
            generator_lag_ms=lag_ms(self._health, "generator", 0.95),
            gateway_lag_ms=lag_ms(self._health, "gateway", 0.95),
            simulated=self._simulated,
        )

    def _retries(self, now_s: float) -> tuple[dict[str, float], list[str]]:
        recent = self._recent
        if len({(call.task, call.key) for call in recent}) == len(recent):
            return dict.fromkeys(sorted({call.dependency for call in recent}), 1.0), []
        run = self._run([], recent)
        calls = group_calls(run)
        storms = find_storms(run, calls, lagging_seconds(run))
        # Attempts are written when they end, so a storm of slow ones is seen that much later.
        seen_s = calls["started_s"][calls["failed"]].max()
        late_s = calls["ended_s"][calls["failed"]].max()
        going = [s for s in storms if s.end_s > seen_s - 1 and late_s > now_s - _STORM_OVER_S]
        # Of the calls still active, or the calm before a storm would water its figure down.
        active = calls["logical"].isin(calls["logical"][calls["ended_s"] > now_s - _STORM_OVER_S])
        figures = dependency_figures(calls) | dependency_figures(calls[active])
        amplification = {name: each.amplification for name, each in figures.items()}
        return amplification, sorted({storm.dependency for storm in going})
