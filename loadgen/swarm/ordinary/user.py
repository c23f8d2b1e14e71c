"""Lets the engine drive an ordinary Locust user, one `@task` run at a time."""

import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar, NoReturn, cast

import gevent
from locust import TaskSet, User
from locust.exception import (
    InterruptTaskSet,
    RescheduleTask,
    RescheduleTaskImmediately,
    StopTest,
    StopUser,
)

from loadgen.failures import Failure, FailureKind
from loadgen.swarm import locust_internals
from loadgen.swarm.engine.user_hooks import explain, hook_limit_s, own_frame
from loadgen.swarm.engine.users import AgentUser, TaskOption
from loadgen.swarm.ordinary.locustfile import Locustfile
from loadgen.swarm.ordinary.request_log import RequestLog
from loadgen.swarm.ordinary.sent_request import SentRequest, network_failure
from loadgen.swarm.ordinary.task_tree import PLAIN, Leaf, is_task_set, leaves_of
from loadgen.swarm.ordinary.user_greenlet import Overdue, UserGreenlet
from loadgen.targets.core.context import Ended, timed_out

# The exceptions with which a task steers its user. None of them is a failure, except that
# rescheduling inside a `with` block is Locust's way to throw a bad reply away.
_MOVING_ON = (InterruptTaskSet, StopUser, StopTest)
_RESCHEDULING = (RescheduleTask, RescheduleTaskImmediately)
_STEERING = (*_MOVING_ON, *_RESCHEDULING)
_MOST_IDLE_STEPS = 1000  # tasks in a row that did nothing
_MOST_IDLE_USERS = 20  # users in a row that stopped having done nothing


class _NeverRan(Exception):
    """A task returned a coroutine or a generator."""


class OrdinaryUser(AgentUser):
    """Holds one ordinary user, and follows it through its TaskSets as Locust would.

    The user is made when its first task is due, with that task's clock paused.
    """

    abstract = True
    loadgen_idle_s = 300.0  # each new user may have to log in
    user_class: ClassVar[type[User]]
    locustfile: ClassVar[Locustfile]

    def __init__(self, environment: Any) -> None:
        super().__init__(environment)
        self._code = UserGreenlet()
        self._user: User | None = None
        self._task_sets: list[TaskSet] = []  # those that the user is in, the innermost last
        self._waits = True  # before its next task
        self._task_log: RequestLog | None = None
        self._failed_starts: dict[type, str] = {}  # each class whose last `on_start` had a failure

    def perform(self, drawn: Leaf) -> None:
        """Run the user's next task that does something. Under `check`, run the one drawn."""
        checking, idle_users = self.locustfile.shared.checking, 0
        for _ in range(_MOST_IDLE_STEPS):
            user = self._user or self._start_user()
            leaf = self._go_to(user, drawn) if checking else self._next_leaf(user)
            if checking and leaf is None:
                raise Ended(FailureKind.STOPPED, "its TaskSet's on_start left the TaskSet")
            if leaf and (self._run_task(user, leaf) or checking):
                return
            for failed in self._failed_starts.values():
                self.locustfile.note_skipped_work(failed)
            idle_users += self._user is None
            if idle_users == _MOST_IDLE_USERS:
                self._void(f"Each new {self.user_class.__name__} stops before it sends anything.")
        self._void(f"The tasks of {self.user_class.__name__} return without sending anything.")

    def wait_time(self) -> float:
        if self._user is None or not self._waits:
            return 0
        holder: Any = self._task_sets[-1] if self._task_sets else self._user
        return float(holder.wait_time())

    def on_stop(self) -> None:
        try:
            with suppress(Ended):  # the run has been voided, and there is no task to end
                self._stop_user()
        finally:
            self._code.close()

    # Hooks, which are off the clock and belong to no task.

    def _start_user(self) -> User:
        made: list[User] = []
        make = self.locustfile.new_user
        self._hook(self.user_class, "__init__", lambda: made.append(make(self.user_class)))
        user = made[0]
        locust_internals.mark_running(user)
        user.wait = self._think  # type: ignore[method-assign]
        self._user = user
        try:
            self._hook(self.user_class, "on_start", user.on_start)
        except Ended:
            self._user = None
            raise
        return user

    def _stop_user(self) -> None:
        while self._task_sets:
            self._leave_task_set()
        user, self._user = self._user, None
        if user is not None:
            self._hook(self.user_class, "on_stop", user.on_stop, StopUser)

    def _enter_task_set(self, user: User, task_set_class: type[TaskSet]) -> bool:
        """Return False if its `on_start` left it at once, or stopped the user."""
        parent: Any = self._task_sets[-1] if self._task_sets else user
        made: list[TaskSet] = []
        self._hook(task_set_class, "__init__", lambda: made.append(task_set_class(parent)))
        task_set = made[0]
        task_set.wait = self._think  # type: ignore[method-assign]
        left = self._hook(task_set_class, "on_start", task_set.on_start, InterruptTaskSet, StopUser)
        if isinstance(left, StopUser):
            self._steer(user, left)
        if left is None:
            self._task_sets.append(task_set)
        return left is None

    def _leave_task_set(self) -> None:
        task_set = self._task_sets.pop()
        self._hook(type(task_set), "on_stop", task_set.on_stop, InterruptTaskSet, StopUser)

    def _hook(
        self, owner: type, name: str, hook: Callable[[], object], *allowed: type[Exception]
    ) -> BaseException | None:
        """Run a hook, and return what it raised of `allowed`. Any other failure voids the run."""
        locustfile, started_s = self.locustfile, time.monotonic()
        limit_s = hook_limit_s(locustfile.shared.loaded.profile)
        log = RequestLog(locustfile.note_stray)
        try:
            raised = self._call(hook, log, lambda: started_s + limit_s - time.monotonic())
        finally:
            self.loadgen_state.task.job.paused_s += time.monotonic() - started_s
        starts, name, refused = name == "on_start", f"{owner.__name__}.{name}", ""
        for sent in log.requests:
            failure = _failure_of(sent, raised)
            locustfile.records.count_unreported(sent, failure)
            if failure and not refused:
                refused = f"{locustfile.records.label(sent)}: {failure}"
                refused = locustfile.records.mask(refused, log.requests)
        if starts and refused:
            self._failed_starts[owner] = f"{name} ({refused})"
        elif starts:
            self._failed_starts.pop(owner, None)
        if isinstance(raised, Overdue):
            self._void(f"{name} did not return within {limit_s:g} s.")
        if raised is not None and not isinstance(raised, allowed):
            after = f" after {refused}" if refused else ""
            self._void(f"{name} failed{after}: {explain(raised)}", log.requests)
        if refused:
            text = f"A request in {name} failed, and the user went on ({refused})."
            locustfile.note(text, topic=name)
        return raised

    # Choosing the task.

    def _next_leaf(self, user: User) -> Leaf | None:
        """Choose a task as Locust would, but from the seed. None if a TaskSet turned it away."""
        random = self.loadgen_state.task.job.random
        while True:
            task: Any
            if not self._task_sets:
                task = random.choice(user.tasks)
            elif (task := locust_internals.take_scheduled_task(self._task_sets[-1])) is None:
                task_set: Any = self._task_sets[-1]
                plain = type(task_set).get_next_task is TaskSet.get_next_task
                task = random.choice(task_set.tasks) if plain else task_set.get_next_task()
            if not is_task_set(task):
                return Leaf(self._path, task)
            if not self._enter_task_set(user, task):
                return None

    def _go_to(self, user: User, leaf: Leaf) -> Leaf | None:
        """Leave and enter TaskSets until the user is where this task is."""
        while self._path != leaf.path[: len(self._path)]:
            self._leave_task_set()
        for task_set_class in leaf.path[len(self._path) :]:
            if not self._enter_task_set(user, task_set_class):
                self.loadgen_state.task.job.name = leaf.name
                return None
        return leaf

    @property
    def _path(self) -> tuple[type[TaskSet], ...]:
        return tuple(map(type, self._task_sets))

    # The task itself.

    def _run_task(self, user: User, leaf: Leaf) -> bool:
        """Run one `@task` function, and return whether it did anything. Raises Ended."""
        task, shared = self.loadgen_state.task, self.locustfile.shared
        job, loop = task.job, gevent.get_hub().loop
        job.name = leaf.name
        holder: Any = self._task_sets[-1] if self._task_sets else user
        traceparent = shared.marks.traceparent(job.owner.stage, job.owner.place)
        log = self._task_log = RequestLog(self.locustfile.note_stray, traceparent)
        waited = True  # on a socket or a timer

        def run() -> None:
            nonlocal waited
            polled, bound = loop.iteration, getattr(leaf.function, "__self__", None) is holder
            try:
                returned = leaf.function() if bound else leaf.function(holder)
            finally:
                waited = loop.iteration != polled
            if isinstance(returned, Awaitable | Generator | AsyncGenerator):
                raise _NeverRan

        raised: BaseException | None = Ended(FailureKind.STOPPED)  # stands if this is killed
        try:
            raised = self._call(run, log, lambda: job.left_s(shared.now_s()))
        finally:
            self._task_log = None
            ended = self._record_requests(log.requests, raised)
        if isinstance(raised, _NeverRan):
            self._void(f'The body of the task "{leaf.name}" never ran; {PLAIN}.')
        if raised is not None and not isinstance(raised, _STEERING):
            ended = ended or self._ended_by(raised, log.requests)
        for error in log.lost_errors:
            if not isinstance(error, _MOVING_ON):
                ended = ended or self._ended_by(error, log.requests)
        self._steer(user, raised)
        if ended:
            raise ended
        if not log.requests and waited:
            self.locustfile.note_unseen_work(leaf.name)
        elif not log.requests and (shared.checking or not isinstance(raised, _MOVING_ON)):
            self.locustfile.note(
                f'The task "{leaf.name}" ended without sending anything. Under load, such a run '
                "is not counted."
            )
        return bool(log.requests) or waited

    def _record_requests(
        self, requests: list[SentRequest], raised: BaseException | None
    ) -> Ended | None:
        """Record a task's requests, and return the first failure among them."""
        task, records, first = self.loadgen_state.task, self.locustfile.records, None
        for number, sent in enumerate(sorted(requests, key=lambda each: each.started_s), 1):
            failure = _failure_of(sent, raised)
            records.record(task, number, sent, failure)
            records.count_unreported(sent, failure or _failure_for(raised))
            if failure is None and sent.unread:
                self.locustfile.note(
                    f'The task "{task.job.name}" did not read the stream of {records.label(sent)} '
                    "with `iter_lines` or `iter_content`, so it may have been timed to the headers."
                )
            if failure and first is None and sent.ended_s is not None:
                detail = records.mask(f"{records.label(sent)}: {failure}", requests)
                first = Ended(failure.kind, failure.reason, detail)
        return first

    def _ended_by(self, raised: BaseException, requests: list[SentRequest]) -> Ended:
        """The end of a task that ran out of time, or whose own code raised."""
        records = self.locustfile.records
        if isinstance(raised, Overdue):
            waiting = [records.label(sent) for sent in requests if sent.ended_s is None]
            return timed_out(
                f"while waiting for {waiting[0]}" if waiting else "it was still running"
            )
        if isinstance(raised, (AssertionError, *_RESCHEDULING)):
            place, frame = own_frame(raised)
            reason = records.mask(f"check failed: {place}: {frame.line}")
            return Ended(FailureKind.CHECK, reason, records.mask(str(raised), requests))
        words = records.mask(str(raised), requests)  # for the web UI's list of exceptions
        shown = raised if words == str(raised) else RuntimeError(words)
        self.environment.events.user_error.fire(
            user_instance=self._user, exception=shown, tb=raised.__traceback__
        )
        failure = network_failure(raised) if isinstance(raised, ConnectionError) else None
        failure = failure or Failure(FailureKind.RAISED, f"it raised {type(raised).__name__}")
        return Ended(failure.kind, failure.reason, records.mask(explain(raised), requests))

    def _steer(self, user: User, raised: BaseException | None) -> None:
        """Do what the task asked for with `interrupt()`, `StopUser` and the like."""
        self._waits = not isinstance(raised, RescheduleTaskImmediately)
        if isinstance(raised, StopTest):
            self._void(f"The locustfile stopped the run: {explain(raised)}")
        if isinstance(raised, InterruptTaskSet):
            if not self._task_sets:
                self._void(f"A task outside any TaskSet was interrupted: {explain(raised)}")
            self._waits = not raised.reschedule
            self._leave_task_set()
        if isinstance(raised, StopUser) or locust_internals.was_asked_to_stop(user):
            self.locustfile.note(
                f"A {self.user_class.__name__} stopped itself. A new user takes the place of each "
                "one that does, so that the stage keeps its load."
            )
            self._stop_user()

    def _think(self) -> None:
        """Stands in for `self.wait()`. Within a task, that is think time."""
        if self._task_log is None:
            gevent.sleep(self.wait_time())
        else:
            self.loadgen_state.task.think(self.wait_time())

    def _call(
        self, code: Callable[[], object], log: RequestLog, left_s: Callable[[], float]
    ) -> BaseException | None:
        """Run the user's code with its requests going to `log`, and return what it raised."""

        def logged() -> None:
            log.enter()
            code()

        self._waits = True
        raised: BaseException | None = Overdue()  # stands if this is killed
        try:
            raised = self._code.call(logged, left_s)
        finally:
            log.close(isinstance(raised, Overdue))
        return raised

    def _void(self, why: str, requests: list[SentRequest] | None = None) -> NoReturn:
        self.locustfile.void(self.locustfile.records.mask(why, requests))
        raise Ended(FailureKind.STOPPED)


def _failure_of(sent: SentRequest, raised: BaseException | None) -> Failure | None:
    """A request's failure. One that is still under way ends as its task did."""
    if sent.ended_s is not None:
        return sent.failure()
    if isinstance(raised, Overdue):
        return Failure(FailureKind.TIMEOUT)
    return Failure(FailureKind.STOPPED)


def _failure_for(raised: BaseException | None) -> Failure | None:
    if raised is None or isinstance(raised, _STEERING):
        return None
    return Failure(FailureKind.RAISED, f"its `with` block ended with {type(raised).__name__}")


def adapted(
    user_class: type[User], locustfile: Locustfile
) -> tuple[type[AgentUser], list[TaskOption]]:
    """The class that the engine runs in place of an ordinary one, and its tasks."""
    adapter = type(
        user_class.__name__,  # Locust counts its users by this
        (OrdinaryUser,),
        {
            "user_class": user_class,
            "locustfile": locustfile,
            "weight": user_class.weight,
            "fixed_count": user_class.fixed_count,
        },
    )
    return adapter, [
        TaskOption(leaf.name, 1, partial(_perform, leaf)) for leaf in leaves_of(user_class)
    ]


def _perform(leaf: Leaf, user: AgentUser) -> None:
    cast(OrdinaryUser, user).perform(leaf)
