"""Runs stages within one worker: starts each task on schedule and hands it to a Locust user."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count, takewhile
from typing import Any

import gevent
from gevent.event import Event
from gevent.hub import Waiter
from gevent.pool import Group

from loadgen.failures import FailureKind
from loadgen.profile.models.stages import Stage
from loadgen.records import StageStarted, TaskRecord
from loadgen.swarm.engine.abort import abort_users
from loadgen.swarm.engine.user_classes import UserClass, UserClasses
from loadgen.swarm.engine.user_hooks import explain, hook_limit_s, run_hook
from loadgen.swarm.engine.users import AgentUser, Connections, ProfileUser, TaskOption, UserState
from loadgen.swarm.http.client import HttpOptions
from loadgen.targets.core.context import Ended, Job, Shared
from loadgen.targets.task import TaskRun, record_of
from loadgen.workload.arrivals import offsets_s, seeded, user_span_s
from loadgen.workload.marks import Owner
from loadgen.workload.replay import TraceRow
from loadgen.workload.rows import DataFeeder, DataShard, OutOfRows, draw_task

_ON_STOP_AFTER_ABORT_S = 2.0
_SHORT_SLEEP_S = 0.02
_MOST_IN_A_ROW = 100  # tasks started between two polls of the loop
_USERS_IN_A_ROW = 1000
_LATE_USERS_S = 1.0  # the last users of a ramp are due at its very end
_Work = tuple[Job, TaskOption, dict[str, Any]]  # with the variables from its data and trace


@dataclass
class _ActiveStage:
    index: int
    spec: Stage
    start_s: float
    data: DataShard
    end_s: float = math.inf  # set by a cut
    woken: Event = field(default_factory=Event)


class Engine:
    """Runs one worker's share of the stages: every Nth task of a schedule that all share."""

    def __init__(self, environment: Any, shared: Shared, workers: int, options: HttpOptions):
        self.shared = shared
        self.records: list[TaskRecord] = []  # not yet sent to the run folder
        self.problems: list[str] = []
        self.in_flight: dict[str, Job] = {}
        self._job_of: dict[gevent.Greenlet, Job] = {}
        self._environment = environment
        self._workers = workers
        self._options = options
        self._profile = shared.loaded.profile
        self.classes = UserClasses(environment, shared, self._void)
        self._tasks = {task.name: task for task in self._profile.tasks}
        self._loop = gevent.get_hub().loop
        self._feeder = DataFeeder(shared.loaded)
        self._stages: list[_ActiveStage] = []
        self._scheduling = Group()  # open stages' dispatchers and closed stages' users
        self._users = Group()
        self._hook_limit_s = hook_limit_s(self._profile)
        self._idle: dict[UserClass, dict[Waiter, Any]] = {cls: {} for cls in self.classes.tasks}
        self._user_by_number: dict[
            int, gevent.Greenlet
        ] = {}  # closed model: who holds each user number

    @property
    def on_the_clock(self) -> int:
        return sum(not job.off_clock for job in self.in_flight.values())

    def start(self, issued: StageStarted) -> None:
        spec = Stage.model_validate(issued.spec)
        stage = _ActiveStage(issued.index, spec, issued.start_s, self._feeder.shard_for(spec))
        self._stages.append(stage)
        self.shared.add_stage(issued, stage.spec)
        self.classes.review(spec)
        closed = self._check_each_class if self.shared.checking else self._start_users
        run = self._dispatch if spec.rate else closed
        self._watch(self._scheduling.spawn(run, stage))

    def cut(self, at_s: float) -> None:
        self.shared.injector.cut(at_s)
        for stage in self._stages:
            stage.end_s = min(stage.end_s, at_s)
            woken, stage.woken = stage.woken, Event()
            woken.set()

    def drain(self, final: bool = False) -> None:
        """Wait for the stages to end. If `final`, also for every user's `on_stop`."""
        self._scheduling.join()
        while self.in_flight:
            gevent.sleep(0.01)
        if final:
            for idle in self._idle.values():
                while idle:
                    waiter, timer = idle.popitem()
                    timer.stop()
                    self._loop.run_callback(waiter.switch, None)
            self._users.join()

    def abort(self) -> None:
        self.cut(-math.inf)
        self._hook_limit_s = _ON_STOP_AFTER_ABORT_S
        abort_users(self.shared, (self._scheduling, self._users), self._job_of)
        for job in list(self.in_flight.values()):  # handed to a user who never began
            self._finish(record_of(self.shared, job, _STOPPED))

    def _sleep_until(self, stage: _ActiveStage, due_s: float) -> bool:
        """Sleep until `due_s`. Return False if the stage is cut before then."""
        while due_s < stage.end_s and (left_s := due_s - self.shared.now_s()) > 0:
            # A plain sleep costs less, and a cut is told further ahead than this.
            (gevent.sleep if left_s < _SHORT_SLEEP_S else stage.woken.wait)(left_s)
        return due_s < stage.end_s

    # The open model.

    def _dispatch(self, stage: _ActiveStage) -> None:
        """Start each of this worker's tasks at its scheduled time."""
        if not self._sleep_until(stage, stage.start_s):
            return
        loop, polled, in_a_row, seed = self._loop, None, 0, self._profile.seed
        for index, offset_s in enumerate(self._offsets_s(stage.spec)):
            if index % self._workers != self.shared.worker:
                continue
            if not self._sleep_until(stage, stage.start_s + offset_s):
                return
            purpose = f"class {index // stage.spec.trials}"
            user_class = self.classes.for_task(partial(seeded, seed, stage.spec, purpose))
            work = self._draw(stage, index, stage.start_s + offset_s, user_class)
            if work is None:
                return
            self._assign(user_class, work)
            in_a_row = in_a_row + 1 if loop.iteration == polled else 0
            polled = loop.iteration
            if in_a_row >= _MOST_IN_A_ROW:  # a schedule that is behind must let replies be read
                gevent.sleep(1e-6)  # a sleep of 0 need not poll

    def _offsets_s(self, spec: Stage) -> Iterator[float]:
        # A stage set by hand inherits the arrivals of the one before, but has a rate of its own.
        if spec.replay and spec.tasks:
            recorded_s, speed = self.shared.loaded.traces[spec.replay].offsets_s, spec.replay.speed
            return (offset_s / speed for offset_s in recorded_s[: spec.tasks])
        return offsets_s(spec, self._profile.seed)

    def _assign(self, user_class: UserClass, work: _Work) -> None:
        """Give a task to an idle user or a new one, or drop it if too many are in flight."""
        job, limit = work[0], self._profile.generator.max_in_flight
        if len(self.in_flight) > limit:
            reason = f"more than generator.max_in_flight ({limit}) tasks at once"
            self._finish(record_of(self.shared, job, Ended(FailureKind.GENERATOR, reason)))
        elif self._idle[user_class]:
            # The newest has the warmest connection.
            waiter, timer = self._idle[user_class].popitem()
            timer.stop()
            self._loop.run_callback(waiter.switch, work)
        else:
            self._spawn(user_class, partial(self._assigned_work, user_class, work), job)

    def _assigned_work(
        self, user_class: UserClass, work: _Work | None, user: AgentUser
    ) -> Iterator[_Work]:
        """Yield the tasks that one user is given, until it has been idle for too long."""
        idle = self._idle[user_class]
        with self._loop.timer(user_class.loadgen_idle_s) as retirement:
            while work is not None:
                yield work
                idle[waiter := Waiter()] = retirement
                retirement.start(waiter.switch, None)
                try:
                    work = waiter.get()
                finally:
                    idle.pop(waiter, None)

    # The closed model.

    def _start_users(self, stage: _ActiveStage) -> None:
        """Start each of this worker's users when the stage's ramp reaches it."""
        spec, worker = stage.spec, self.shared.worker
        users = min(math.ceil(max(spec.load)), spec.tasks or math.inf)
        indices = takewhile(
            lambda index: spec.tasks is None or index < spec.tasks,
            (index for index in count() if index % users % self._workers == worker),
        )
        for started, number in enumerate(range(worker, int(users), self._workers)):
            if started and not started % _USERS_IN_A_ROW and not self._may_start_more(stage):
                return
            from_s, until_s = (stage.start_s + offset_s for offset_s in user_span_s(spec, number))
            if not self._sleep_until(stage, from_s):
                return
            user_class = self.classes.for_user(number)
            jobs = partial(
                self._closed_loop_work, stage, indices, until_s, self._user_by_number.get(number)
            )
            if (user := self._spawn(user_class, jobs)) is None:
                return
            self._user_by_number[number] = user
            self._scheduling.add(user)

    def _may_start_more(self, stage: _ActiveStage) -> bool:
        """Let the users so far work, and a stop be heard. Return whether the stage goes on."""
        gevent.sleep(1e-6)  # a sleep of 0 need not poll
        now_s, spec = self.shared.now_s(), stage.spec
        if now_s >= stage.end_s:
            return False
        if spec.duration and now_s > stage.start_s + spec.duration + _LATE_USERS_S:
            self._void(f'"{spec.name}" ended before its users had started; add --processes.')
            return False
        return True

    def _check_each_class(self, stage: _ActiveStage) -> None:
        """Have one user of each class do each of its tasks once, one user after another."""
        for user_class, indices in self.classes.places():
            jobs = partial(self._closed_loop_work, stage, indices, math.inf, None)
            if self._sleep_until(stage, stage.start_s) and (user := self._spawn(user_class, jobs)):
                self._scheduling.add(user)
                while user in self._scheduling:  # which gives up on a hook that hangs
                    user.join(_SHORT_SLEEP_S)

    def _closed_loop_work(
        self,
        stage: _ActiveStage,
        indices: Iterator[int],
        until_s: float,
        before: gevent.Greenlet | None,
        user: AgentUser,
    ) -> Iterator[_Work]:
        """Yield one user's tasks, each when the one before has ended."""
        if before is not None:
            before.join()  # its last task of the stage before is still this user's
        due_s, loop = self.shared.now_s(), self._loop
        while self._sleep_until(stage, due_s) and (now_s := self.shared.now_s()) < until_s:
            if now_s >= stage.end_s or (index := next(indices, None)) is None:
                return
            if (work := self._draw(stage, index, now_s, type(user))) is None:
                return
            polled = loop.iteration
            yield work
            if loop.iteration == polled:  # a task that fails without a request would never let go
                gevent.sleep(0)
            wait_s = 0 if self.shared.checking else user.wait_time()
            due_s = min(self.shared.now_s() + wait_s, until_s)

    # Both.

    def _draw(
        self, stage: _ActiveStage, index: int, due_s: float, user_class: UserClass
    ) -> _Work | None:
        """Draw the stage's task number `index`. Return None if the data has run out.

        Running out of data voids the run.
        """
        spec = stage.spec
        tasks, totals = self.classes.tasks[user_class], self.classes.task_totals[user_class]
        place, random = draw_task(self._profile.seed, spec, index // spec.trials, totals)
        option = self.classes.all_tasks[index] if self.shared.checking else tasks[place]
        owner = Owner(self.shared.marks.mark(stage.index, index), stage.index, index)
        try:
            values = self._values(stage, owner, option, user_class)
        except OutOfRows as error:
            self.problems.append(str(error))
            return None
        deadline_s = spec.deadline or self._profile.deadline
        seed = f"{self._profile.seed}/{spec.draws or spec.name}/{index}"
        job = Job(owner, option.name, random, seed, due_s, deadline_s, spec.depth)
        if issubclass(user_class, ProfileUser):
            task, draw = self._tasks[option.name], index // spec.trials
            job.arm = stage.data.arm(task, draw, self.shared.checking)
            if not self.shared.checking:
                job.row = stage.data.row(task, *divmod(index, spec.trials))
        self.in_flight[owner.id] = job
        return job, option, values

    def _values(
        self, stage: _ActiveStage, owner: Owner, option: TaskOption, user_class: UserClass
    ) -> dict[str, Any]:
        loaded, values = self.shared.loaded, {}
        if issubclass(user_class, ProfileUser):
            task = self._tasks[option.name]
            if task.data and self.shared.checking:  # which takes the tasks in turn, not by draw
                values = loaded.data[task.name].values(0)
            else:
                values = stage.data.values(task, *divmod(owner.place, stage.spec.trials))
        if loaded.traces:  # a stage with no trace, such as a baseline, borrows the first one's rows
            trace = loaded.traces[stage.spec.replay or next(iter(loaded.traces))]
            run = self.shared.marks.digest(b"blocks")
            values["trace"] = TraceRow(trace, owner.place // stage.spec.trials, run, owner.id)
        return values

    def _spawn(
        self,
        user_class: UserClass,
        jobs: Callable[[AgentUser], Iterator[_Work]],
        first: Job | None = None,
    ) -> gevent.Greenlet | None:
        """Start a user, who may have been given a `first` task. None if it cannot be made."""
        made: list[AgentUser] = []
        if not self._hook(
            user_class, "__init__", lambda: made.append(user_class(self._environment)), first
        ):
            return None
        user = made[0]
        user.loadgen_state = UserState()
        user.loadgen_state.serve = partial(self._serve, user, jobs(user), first)
        greenlet = user.start(self._environment.runner.user_greenlets)
        self._users.add(greenlet)
        self._watch(greenlet)
        return greenlet

    def _serve(self, user: AgentUser, jobs: Iterator[_Work], first: Job | None) -> None:
        del user.loadgen_state.serve  # a cycle, which only a full collection would free
        began_s = self.shared.now_s()
        if not self._hook(type(user), "on_start", user.on_start, first):
            return
        if first and type(user).on_start is not AgentUser.on_start:  # a login is no part of a task
            first.paused_s = user.loadgen_state.login_s = self.shared.now_s() - began_s
        network = Connections(self._options)
        try:
            for work in jobs:
                self._perform(user, work, network)
                if self.shared.aborted:
                    return
        finally:
            network.http.close()
            self._hook(type(user), "on_stop", user.on_stop)

    def _hook(
        self, user_class: UserClass, name: str, hook: Callable[[], object], job: Job | None = None
    ) -> bool:
        """Run a hook of a user class. If it fails, void the run and wait for that user no more."""
        if getattr(user_class, name) is getattr(AgentUser, name):  # Locust's own needs no timer
            hook()
            return True

        def failed(greenlet: gevent.Greenlet, problem: str) -> None:
            self._void(problem)
            self._scheduling.discard(greenlet)
            self._users.discard(greenlet)
            if job and job.owner.id in self.in_flight:
                self._finish(record_of(self.shared, job, _STOPPED))

        return run_hook(f"{user_class.__name__}.{name}", hook, self._hook_limit_s, failed)

    def _void(self, problem: str) -> None:
        self.problems.append(problem)
        self.cut(self.shared.now_s())

    def _perform(self, user: AgentUser, work: _Work, network: Connections) -> None:
        job, option, values = work
        if job.left_s(self.shared.now_s()) <= 0:
            late = Ended(FailureKind.GENERATOR, "the generator was too far behind to start it")
            self._finish(record_of(self.shared, job, late))
            return
        task = user.loadgen_state.task = TaskRun(self.shared, job, network)
        task.values |= values
        self._job_of[gevent.getcurrent()] = job
        ended: Ended | None = _STOPPED  # stands if this greenlet is killed
        try:
            option.perform(user)
            ended = None
        except Ended as early:
            ended = early
        except Exception as error:
            ended = Ended(FailureKind.STOPPED, "the task's own code failed", explain(error))
            self.problems.append(f'The task "{job.name}" could not be run: {ended.detail}')
        finally:
            record = task.record(ended)
            user.loadgen_state.discount_login(record)
            self._finish(record)
            del self._job_of[gevent.getcurrent()]

    def _finish(self, record: TaskRecord) -> None:
        if arm := self.in_flight.pop(record.id).arm:
            record.probe = arm.record  # a task that never began counts against its probe too
        self.records.append(record)
        if self.classes.all_ordinary:  # Locust's statistics have their requests instead
            return
        self._environment.events.request.fire(
            request_type="task",
            name=record.name,
            response_time=(record.ended_s - record.scheduled_s - record.paused_s) * 1000,
            response_length=0,
            exception=record.reason and f"{record.outcome}: {record.reason}",
            context={},
        )

    def _watch(self, greenlet: gevent.Greenlet) -> None:
        greenlet.link_exception(
            lambda failed: self.problems.append(f"A user failed: {explain(failed.exception)}")
        )


_STOPPED = Ended(FailureKind.STOPPED)
