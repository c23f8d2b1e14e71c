"""Figures for a run that is still going, from its records as they arrive, in bounded memory.

They are provisional: the report works out every outcome again, with all of the run in view.
"""

import math
from collections import Counter, deque
from collections.abc import Iterable, Sequence

import msgspec
import numpy as np

from loadgen.analysis.calls.attempts import group_calls
from loadgen.analysis.calls.outcomes import final_outcomes
from loadgen.analysis.data.tables import RunTables, assemble
from loadgen.analysis.effects.leaks import LEAKED
from loadgen.analysis.live.guards import GuardCounts, GuardTally
from loadgen.analysis.live.in_flight import InFlight
from loadgen.analysis.live.in_force import InForce, in_force
from loadgen.analysis.live.late_work import LateWork
from loadgen.analysis.live.recent import EndedTask, RecentFigures, RecentTasks
from loadgen.analysis.live.retries import RecentRetries
from loadgen.analysis.live.spend import LiveSpend
from loadgen.analysis.metrics.figures import Counts
from loadgen.analysis.metrics.health import lag_ms
from loadgen.analysis.replay.spend import payable
from loadgen.analysis.stats.intervals import BATCHES, Estimate, by_rows, rate_from
from loadgen.analysis.stats.latency import TIMED, Histogram, Percentiles
from loadgen.failures import FailureKind
from loadgen.profile.models.objectives import Cost
from loadgen.records import (
    CallRecord,
    Event,
    Health,
    Outcome,
    RerunEnded,
    RerunsBegan,
    RunFolder,
    RunInfo,
    Simulated,
    StageEnded,
    StageStarted,
    Tail,
    TaskRecord,
)

_HEALTH_S = 15.0  # loadgen's own lag is shown for this long
_CALLS_DELAY_S = 0.5  # a task waits this long for the gateway to write its calls
_FORGET_S = 600.0  # calls whose task never turns up
_HIGHEST_MS = 24 * 3600 * 1000.0
_MAX_REASONS = 100
_MAX_STEPS = 2048


class RunningFigures(msgspec.Struct, frozen=True):
    """The figures of the tasks that have ended so far."""

    tasks: Counts
    success: Estimate
    latency_ms: Percentiles
    deadline_ms: float | None
    commonest_failure: str | None


class LiveFigures(msgspec.Struct, frozen=True, kw_only=True):
    """A snapshot of a run that is still going."""

    elapsed_s: float
    stage: str
    stage_done: float | None  # the share of the stage that is over, where that is known
    in_flight: int
    current: RunningFigures  # the tasks of this stage that have ended
    load: RunningFigures  # those of all load stages
    claim: float | None
    amplification: dict[str, float]  # of the latest calls
    storms: list[str]  # the dependencies that are in one now
    spent: float | None
    currency: str | None
    generator_lag_ms: float | None
    gateway_lag_ms: float | None
    simulated: bool
    estimated_spend: float = 0.0  # the part of `spent` that is an estimate
    recent: RecentFigures
    in_force: InForce
    guards: dict[str, GuardCounts] = {}  # of the whole run so far, by dependency


class _Successes:
    """A running count of successes, kept at ever longer steps, with the interval of `rate_of`."""

    def __init__(self) -> None:
        self.count = self._hits = 0
        self._step = 1
        self._hits_at_steps = [0]

    def add(self, hits: Iterable[bool]) -> None:
        for hit in hits:
            self.count += 1
            self._hits += hit
            if self.count % self._step == 0:
                self._hits_at_steps.append(self._hits)
                if len(self._hits_at_steps) > _MAX_STEPS:
                    self._hits_at_steps, self._step = self._hits_at_steps[::2], self._step * 2

    def rate(self) -> Estimate:
        if not self.count:
            return Estimate()
        means = None
        if self.count >= BATCHES:
            sizes = self.count // BATCHES + (np.arange(BATCHES) < self.count % BATCHES)
            steps = np.append(np.arange(0, self.count, self._step), self.count)
            hits = [*self._hits_at_steps[: len(steps) - 1], self._hits]
            means = np.diff(np.interp([0, *sizes.cumsum()], steps, hits)) / sizes
        return rate_from(self._hits / self.count, self.count, means)


class _RunningTotals:
    def __init__(self) -> None:
        self._outcomes: Counter[str] = Counter()
        self._reasons: Counter[str] = Counter()
        self._successes = _Successes()
        self._row_uses: Counter[tuple[str, int]] = Counter()
        self._row_successes: Counter[tuple[str, int]] = Counter()
        self._latency = Histogram(_HIGHEST_MS)
        self._deadline_ms: float | None = None

    def add(self, tasks: Sequence[EndedTask]) -> None:
        succeeded, timed_out = Outcome.SUCCEEDED, Outcome.TIMED_OUT  # slow to look up for each
        outcomes = [each.outcome for each in tasks]
        self._outcomes.update(outcomes)
        self._successes.add(outcome == succeeded for outcome in outcomes)
        latencies_ms = []
        for task, outcome, reason in tasks:
            if task.row is not None:
                self._row_uses[task.name, task.row] += 1
                self._row_successes[task.name, task.row] += outcome == succeeded
            if reason and (reason in self._reasons or len(self._reasons) < _MAX_REASONS):
                self._reasons[reason] += 1
            if task.outcome is timed_out:
                latencies_ms.append(task.deadline_s * 1000)
                self._deadline_ms = min(latencies_ms[-1], self._deadline_ms or _HIGHEST_MS)
            elif task.outcome in TIMED:
                latencies_ms.append((task.ended_s - task.scheduled_s - task.paused_s) * 1000)
        self._latency.add(latencies_ms)

    def figures(self) -> RunningFigures:
        uses, successes = list(self._row_uses.values()), list(self._row_successes.values())
        return RunningFigures(
            Counts(self._successes.count, **{str(k): n for k, n in self._outcomes.items()}),
            by_rows(self._successes.rate(), self._successes.count, uses, successes),
            self._latency.percentiles(),
            self._deadline_ms,
            next((reason for reason, _ in self._reasons.most_common(1)), None),
        )


def _unless_leaky(task: TaskRecord, calls: list[CallRecord]) -> EndedTask:
    """The task with its own outcome, or as wrong if it leaked.

    The owner of a leaked mark is seldom among the tasks at hand, so `final_outcomes` would miss it.
    """
    if (task.leaked or any(call.leaked for call in calls)) and task.outcome == Outcome.SUCCEEDED:
        return EndedTask(task, Outcome.WRONG, LEAKED)
    return EndedTask(task, task.outcome, task.reason)


def _unless_missed(ended: EndedTask, calls: list[CallRecord]) -> EndedTask:
    """The task as it ended, or as interrupted if a recording had no reply for it."""
    if any(call.replay == "missed" for call in calls):
        return EndedTask(ended.task, Outcome.INTERRUPTED, FailureKind.UNRECORDED.sentence())
    return ended


class Monitor:
    """Follows a run folder as it is written."""

    def __init__(self, folder: RunFolder, info: RunInfo) -> None:
        self.tasks_read = self.calls_read = 0
        self.reached_target = False
        self.heard_s: dict[str, float] = {}  # when each source's health was last read
        self.late_work = LateWork()
        self._info = info
        self._cost = Cost.model_validate(info.cost or {})
        self.spend = LiveSpend(payable(self._cost, info))
        self.in_flight = InFlight()
        self._tasks = Tail[TaskRecord](folder.tasks, TaskRecord)
        self._calls = Tail[CallRecord](folder.calls, CallRecord)
        self._events = Tail[Event](folder.events, Event)
        self._simulated = info.simulated
        self._stage_events: list[Event] = []
        self._stages: list[StageStarted] = []
        self._waiting: deque[TaskRecord] = deque()
        self._calls_of: dict[str, list[CallRecord]] = {}
        self._untied_tools: set[str | None] = set()
        self._health: deque[Health] = deque()
        self._current: tuple[int, _RunningTotals] = (0, _RunningTotals())
        self._load = _RunningTotals()
        self._start_afresh(-math.inf)

    def _start_afresh(self, at_s: float) -> None:
        """Drops the alarms and the latest figures, as they say nothing of the rerun to come."""
        info, self._fresh_s = self._info, at_s
        names = info.workflows or [task["name"] for task in info.profile.get("tasks", [])]
        self._recent = RecentTasks(names)
        self._retries = RecentRetries(lambda calls: self._run([], calls))
        self._guards = GuardTally()

    def read(self, now_s: float, final: bool = False) -> None:
        """Takes in the records written since the last read. `final` counts every waiting task."""
        for event in self._events.read():
            if isinstance(event, Health):
                self._health.append(event)
                self.late_work.add_health(event)
                self.heard_s[event.source] = now_s
            elif isinstance(event, StageStarted | StageEnded):
                self._stage_events.append(event)
                if isinstance(event, StageStarted):
                    self._stages.append(event)
            elif isinstance(event, Simulated):
                self._simulated = True
            elif isinstance(event, RerunsBegan):
                self._start_afresh(event.at_s)
            elif isinstance(event, RerunEnded):
                self._start_afresh(event.end_s)
        tasks, calls = list(self._tasks.read()), list(self._calls.read())
        self.tasks_read += len(tasks)
        self.calls_read += len(calls)
        self.reached_target = self.reached_target or any(
            task.failure is not FailureKind.UNREACHABLE for task in tasks
        )
        if self._cost.prices:
            self.spend.add(tasks, calls)
        if self._cost.cap:
            self.in_flight.add(self._health, tasks, now_s)
        fresh = [call for call in calls if call.started_s >= self._fresh_s]
        if self._info.profile.get("dependencies"):
            self.late_work.add(tasks, calls)
            self._guards.add(fresh)
        self._waiting += tasks
        self._retries.add(tasks, fresh, now_s)
        for call in calls:
            if call.task:
                self._calls_of.setdefault(call.task, []).append(call)
            else:
                self._untied_tools.add(call.tool)
        self._count_ended(now_s, final)
        self._judge_recent()
        self._forget(now_s)

    @property
    def running_stages(self) -> list[StageStarted]:
        """The stages issued, less those that were cut short or have been found to be over."""
        ended = {event.index for event in self._stage_events if isinstance(event, StageEnded)}
        return [stage for stage in self._stages if stage.index not in ended]

    def _run(self, tasks: Sequence[TaskRecord], calls: Sequence[CallRecord]) -> RunTables:
        return assemble(self._info, tasks, calls, [*self._stage_events, *self._health])

    def _count_ended(self, now_s: float, final: bool) -> None:
        tasks = []
        while self._waiting and (final or self._waiting[0].ended_s < now_s - _CALLS_DELAY_S):
            tasks.append(self._waiting.popleft())
        calls = {task.id: self._calls_of.pop(task.id, []) for task in tasks}
        overruled = self._overruled([t for t in tasks if self._in_doubt(t, calls[t.id])], calls)
        ended = [overruled.get(task.id) or _unless_leaky(task, calls[task.id]) for task in tasks]
        if self._info.replays:
            ended = [_unless_missed(each, calls[each.task.id]) for each in ended]
        if (index := self._index_at(now_s)) != self._current[0]:
            self._current = (index, _RunningTotals())
        self._current[1].add([each for each in ended if each.task.stage == index])
        loaded = {stage.index for stage in self._stages if stage.spec["role"] == "load"}
        self._load.add([each for each in ended if each.task.stage in loaded])
        self._recent.add([each for each in ended if each.task.scheduled_s >= self._fresh_s])

    def _judge_recent(self) -> None:
        """Judges as of the last health, so that a stalled worker is not blamed on the target."""
        if self._stages and (newest := self._newest_health()):
            stage = self._stages[self._current[0]]
            self._recent.judge(
                min(health.at_s for health in newest),
                sum(health.in_flight for health in newest),
                self._end_s(stage),
                stage.spec.get("depth"),
            )

    def _newest_health(self) -> list[Health]:
        """Each worker's latest."""
        return list({h.worker: h for h in self._health if h.source == "generator"}.values())

    def _end_s(self, stage: StageStarted) -> float:
        """When the stage stops starting tasks. It is infinite where that is not yet known."""
        for event in reversed(self._stage_events):
            if isinstance(event, StageEnded) and event.index == stage.index:
                return event.end_s
        return math.inf if stage.end_s is None else stage.end_s

    def _in_doubt(self, task: TaskRecord, calls: list[CallRecord]) -> bool:
        """Whether its calls could change its outcome. Finding out is slow, even for a few."""
        if task.outcome == Outcome.SUCCEEDED:
            return bool(task.expected) or sum(call.writes for call in calls) > 1
        return len(calls) > self._info.max_repeats

    def _overruled(
        self, tasks: list[TaskRecord], calls: dict[str, list[CallRecord]]
    ) -> dict[str, EndedTask]:
        if not tasks:
            return {}
        by_id = {task.id: task for task in tasks}
        if untied := self._untied_tools:
            # Only with the whole run in view can a call that is tied to no task be given to one.
            for task in tasks:
                task.expected = [call for call in task.expected if call.tool not in untied]
        run = self._run(tasks, [call for task in by_id for call in calls[task]])
        final = final_outcomes(run, group_calls(run)).tasks
        changed = final.loc[final["outcome"] != final["seen"], ["id", "outcome", "reason"]]
        return {task: EndedTask(by_id[task], *rest) for task, *rest in changed.to_numpy()}

    def _forget(self, now_s: float) -> None:
        while self._health and self._health[0].at_s < now_s - _HEALTH_S:
            self._health.popleft()
        old = [task for task, of in self._calls_of.items() if of[-1].ended_s < now_s - _FORGET_S]
        for task in old:
            del self._calls_of[task]

    def _index_at(self, now_s: float) -> int:
        ended = {e.index: e.end_s for e in self._stage_events if isinstance(e, StageEnded)}
        begun = (s for s in self._stages if s.start_s <= min(now_s, ended.get(s.index, now_s)))
        return max((stage.index for stage in begun), default=0)

    def figures(self, now_s: float) -> LiveFigures:
        index, totals = self._current
        current, stage = totals.figures(), self._stages[index] if self._stages else None
        done = None
        if stage and stage.end_s is not None and stage.purpose != "manual":
            done = (now_s - stage.start_s) / max(stage.end_s - stage.start_s, 1e-9)
        elif stage and stage.spec.get("tasks"):
            done = current.tasks.scheduled / stage.spec["tasks"]
        amplification, storms = self._retries.figures(now_s)
        return LiveFigures(
            elapsed_s=max(now_s, 0.0),
            stage=stage.spec["name"] if stage else "",
            stage_done=None if done is None else min(max(done, 0.0), 1.0),
            in_flight=sum(health.in_flight for health in self._newest_health()),
            current=current,
            load=self._load.figures(),
            claim=self._info.claim.rate if self._info.claim else None,
            amplification=amplification,
            storms=[] if self._info.command == "audit" else storms,  # it has no load
            spent=self.spend.total if self._cost.prices else None,
            estimated_spend=self.spend.estimated,
            currency=self._cost.currency if self._cost.prices else None,
            generator_lag_ms=lag_ms(self._health, "generator", 0.95),
            gateway_lag_ms=lag_ms(self._health, "gateway", 0.95),
            simulated=self._simulated,
            recent=self._recent.figures(),
            in_force=in_force(stage, now_s, self._end_s(stage)) if stage else InForce(),
            guards=self._guards.figures(),
        )
