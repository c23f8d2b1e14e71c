"""The Locust user classes. The engine hands each user one scheduled task at a time."""

import inspect
import traceback
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Sequence
from functools import partial
from pathlib import Path
from random import Random
from typing import Any, NamedTuple, TypeVar

import gevent
from locust import User

from loadgen.errors import BadInput
from loadgen.failures import FailureKind
from loadgen.profile.load import Loaded
from loadgen.profile.models.tasks import Task
from loadgen.records import TaskRecord
from loadgen.swarm.http.client import Http, HttpOptions
from loadgen.targets.core.context import Ended, MessageSocket, timed_out
from loadgen.targets.core.requests import Request, Response
from loadgen.targets.probe import play_probe
from loadgen.targets.script import play
from loadgen.targets.task import TaskRun
from loadgen.wire.core.reply import Reader
from loadgen.workload.checks import Answer

T = TypeVar("T")
_GRACE_S = 0.1  # lets a request's own timeout, which knows more, come before the deadline timer
RUN_NOTHING_WHEN_CALLED = (
    inspect.iscoroutinefunction,
    inspect.isgeneratorfunction,
    inspect.isasyncgenfunction,
    inspect.isclass,  # a TaskSet
)
_PLAIN = "write each task as a plain method, with no async, yield or TaskSet"


class TaskOption(NamedTuple):
    """A task that a user class can do."""

    name: str
    weight: float
    perform: Callable[["AgentUser"], None]


class Connections:
    """One user's `Network`: sends its requests, and runs its parallel calls in greenlets."""

    def __init__(self, options: HttpOptions) -> None:
        self.http = Http(options)

    def send(self, request: Request, reader: Reader, timeout_s: float) -> Response:
        return self.http.send(request, reader, timeout_s)

    def websocket(self, on_unasked: Callable[[bytes], None]) -> MessageSocket:
        return self.http.websocket(on_unasked)

    def gather(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        if len(jobs) == 1:
            return [jobs[0]()]
        greenlets = [gevent.spawn(_caught, job) for job in jobs]
        try:
            gevent.joinall(greenlets)
        finally:
            gevent.killall(greenlets)
        results = [greenlet.value for greenlet in greenlets]
        for result in results:
            if isinstance(result, BaseException):
                raise result
        return results

    def spawn(self, job: Callable[[], None]) -> Callable[[], None]:
        greenlet = gevent.spawn(job)
        return lambda: greenlet.kill(block=False)


def _caught(job: Callable[[], T]) -> T | BaseException:
    try:
        return job()
    except (Exception, Ended) as error:
        return error


class UserState:
    """What the engine keeps on each user, apart from the names that a subclass may define."""

    serve: Callable[[], None]  # runs the user's tasks, one after another
    task: TaskRun  # the one in progress
    _deadline_timer: Any
    login_s = 0.0  # how long `on_start` kept the user's first task waiting

    def discount_login(self, record: TaskRecord) -> None:
        """Keep the wait for `on_start` from reading as the generator's lag."""
        if self.login_s and record.started_s is not None:
            record.started_s, self.login_s = round(record.started_s - self.login_s, 6), 0.0

    def start_deadline_timer(self, workflow: gevent.Greenlet) -> None:
        """End the workflow at its deadline, even if it is waiting on something of its own."""
        left_s = self.task.job.left_s(self.task.shared.now_s())
        self._deadline_timer = gevent.get_hub().loop.timer(max(left_s, 0) + _GRACE_S, priority=-1)
        self._deadline_timer.start(self._on_deadline, workflow, update=True)

    def stop_deadline_timer(self) -> None:
        self._deadline_timer.stop()
        self._deadline_timer.close()

    def _on_deadline(self, workflow: gevent.Greenlet) -> None:
        if self.task.job.left_s(self.task.shared.now_s()) > 0:  # time was left out meanwhile
            self.stop_deadline_timer()
            self.start_deadline_timer(workflow)
        else:
            workflow.throw(timed_out("the workflow was still running"))


class AgentUser(User):
    """Subclass this to write workflows in Python. Each `@task` method is one whole task.

    The profile supplies the target, the stages and the objectives. A failed `assert` or
    `check` makes the task wrong; a failed request or the deadline ends it at once.
    """

    abstract = True
    loadgen_state: UserState  # set by the engine; not part of the public API
    loadgen_idle_s = 2.0  # an open stage's spare user retires after this long; nor is this

    @property
    def task_id(self) -> str:
        return self.loadgen_state.task.job.owner.id

    @property
    def random(self) -> Random:
        """Seeded for this task, so that a run can be repeated."""
        return self.loadgen_state.task.job.random

    @property
    def depth(self) -> int | None:
        """The number of turns that the stage asks for, if it does."""
        return self.loadgen_state.task.job.depth

    def mark(self) -> str:
        """A fresh, unguessable value that names this task wherever it turns up."""
        return self.loadgen_state.task.mark()

    def say(self, message: str, **values: Any) -> Answer:
        """Take one turn. `values` are for the templates of the profile's target."""
        self.loadgen_state.task.values |= values
        return self.loadgen_state.task.say(message)

    def resume(self, value: Any) -> Answer:
        """Answer the agent's request for approval, as a turn: "approve" or "deny"."""
        return self.loadgen_state.task.resume(value)

    def call(self, tool: str, /, **args: Any) -> Answer:
        """Call one of the target's tools directly, as a turn."""
        return self.loadgen_state.task.call(tool, args)

    def think(self, seconds: float) -> None:
        """Pause. It counts toward neither latency nor the deadline."""
        self.loadgen_state.stop_deadline_timer()
        self.loadgen_state.task.think(seconds)
        self.loadgen_state.start_deadline_timer(gevent.getcurrent())

    def check(self, passed: object, name: str) -> None:
        """Like `assert`, but the task goes on."""
        self.loadgen_state.task.check(bool(passed), name)

    def expect_call(self, tool: str, times: int | None = None, /, **args: Any) -> None:
        """The agent must make this call during the task: `times` times, or at least once."""
        self.loadgen_state.task.expect_call(tool, args, times)

    def run(self) -> None:  # type: ignore[misc]  # the schedule picks tasks, not Locust's dice
        self.loadgen_state.serve()


class ProfileUser(AgentUser):
    """Subclass this to run the `tasks` of the profile."""

    abstract = True


def tasks_of(user_class: type[AgentUser], loaded: Loaded) -> list[TaskOption]:
    """The tasks that a user class runs: the profile's, or its own `@task` methods."""
    if issubclass(user_class, ProfileUser):
        tasks = loaded.required_tasks()
        return [TaskOption(task.name, task.weight, partial(_play, task)) for task in tasks]
    if not user_class.tasks:
        raise BadInput(f"{user_class.__name__} has no tasks; mark a method with @task")
    weights: Counter[Any] = Counter(user_class.tasks)
    for method in weights:
        if any(is_kind(method) for is_kind in RUN_NOTHING_WHEN_CALLED):
            raise BadInput(f"{user_class.__name__}.{method.__name__} would never run; {_PLAIN}")
    return [
        TaskOption(method.__name__, weight, partial(_run_workflow, method))
        for method, weight in weights.items()
    ]


def _play(task: Task, user: AgentUser) -> None:
    if task.probe:
        play_probe(task, user.loadgen_state.task)
    else:
        play(task, user.loadgen_state.task)


def _run_workflow(workflow: Callable[[AgentUser], object], user: AgentUser) -> None:
    """Run one `@task` method within the deadline. A failed `assert` makes the task wrong."""
    state = user.loadgen_state
    state.start_deadline_timer(gevent.getcurrent())
    try:
        if isinstance(workflow(user), Awaitable | Generator | AsyncGenerator):  # decorated
            raise TypeError(f"its body never ran; {_PLAIN}")
    except AssertionError as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        reason = f"{Path(frame.filename).name}:{frame.lineno}: {frame.line}"
        state.task.check(False, reason)
        raise Ended(FailureKind.CHECK, f"check failed: {reason}", str(error)) from None
    finally:
        state.stop_deadline_timer()
