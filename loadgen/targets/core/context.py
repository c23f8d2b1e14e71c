"""What a task needs from the process that runs it, and how a task ends early."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from random import Random
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from loadgen.failures import Failure, FailureKind
from loadgen.faults.schedule import Injector
from loadgen.profile.load import Loaded
from loadgen.profile.models.stages import Stage
from loadgen.profile.models.targets.base import AGENT
from loadgen.recording.recorder import Recorder
from loadgen.records import CallRecord, Leftover, Note, Outcome, StageStarted
from loadgen.targets.core.requests import Request, Response
from loadgen.targets.core.retry import RetryBudget
from loadgen.targets.state.accounts import AccountPool
from loadgen.targets.state.steps import Steps
from loadgen.targets.transcript import TranscriptSpool
from loadgen.wire.core.reply import Reader, Reply, ToolSpec
from loadgen.workload.marks import Marks, Owner
from loadgen.workload.probes.arms import Arm

T = TypeVar("T")


# Any other kind of failure makes a task errored.
_OUTCOMES = {
    FailureKind.CHECK: Outcome.WRONG,
    FailureKind.DEADLINE: Outcome.TIMED_OUT,
    FailureKind.LOOP: Outcome.LOOPED,
    FailureKind.GENERATOR: Outcome.DROPPED,
    FailureKind.SETUP: Outcome.DROPPED,
    FailureKind.STOPPED: Outcome.INTERRUPTED,
    FailureKind.VERIFY: Outcome.INTERRUPTED,
}


class Ended(BaseException):
    """Ends a task. It is no Exception, so a workflow's own `except` cannot swallow it.

    `reason` is the same for all failures of one sort; left out, it is the kind's own sentence.
    """

    def __init__(
        self, kind: FailureKind, reason: str | None = None, detail: str | None = None
    ) -> None:
        self.kind = kind
        self.outcome = _OUTCOMES.get(kind, Outcome.ERRORED)
        self.reason = reason or kind.sentence()
        self.detail = detail
        super().__init__(self.reason)

    @classmethod
    def by(cls, failure: Failure, prefix: str = "") -> "Ended":
        """The end of a task whose call failed for good."""
        return cls(failure.kind, prefix + failure.reason, str(failure))


class MessageSocket(Protocol):
    """One WebSocket. All but `close` raise CallError."""

    def open(self, request: Request, reader: Reader, timeout_s: float) -> Response:
        """Connect. If the server refuses, its reply goes to `reader`."""

    def wait_for_greeting(
        self, has_come: Callable[[], bool], timeout_s: float, discount: Callable[[float], None]
    ) -> None:
        """`discount` takes seconds off the task's clock, or puts them back if negative."""

    def ask(self, message: bytes, reader: Reader, timeout_s: float) -> None:
        """Send text, and feed `reader` a message at a time until it is done."""

    def close(self) -> None: ...


class Network(Protocol):
    """One user's connections, and its way of doing several things at once."""

    def send(self, request: Request, reader: Reader, timeout_s: float) -> Response: ...

    def websocket(self, on_unasked: Callable[[bytes], None]) -> MessageSocket:
        """A socket that is not open yet. `on_unasked` gets the messages that no turn asked for."""

    def gather(self, jobs: Sequence[Callable[[], T]]) -> list[T]: ...

    def spawn(self, job: Callable[[], None]) -> Callable[[], None]:
        """Start a job without waiting, even from a reader. Returns a function that stops it."""


class Once(Generic[T]):
    """A value that one caller fetches while the others wait. If it fails, the next one tries."""

    def __init__(self) -> None:
        self.value: T | None = None
        self._lock = threading.Lock()  # gevent's, in a worker

    def get(self, fetch: Callable[[], T], left_s: float, what: str) -> T:
        if (value := self.value) is not None:
            return value
        if not self._lock.acquire(timeout=max(left_s, 0)):
            raise timed_out(f"while waiting for {what}")
        try:
            if self.value is None:
                self.value = fetch()
            return self.value
        finally:
            self._lock.release()


@dataclass
class Shared:
    """The state that all tasks of one run share within a worker."""

    loaded: Loaded
    marks: Marks
    injector: Injector
    worker: int = 0
    checking: bool = False
    origin_s: float = 0.0  # `time.monotonic()` at second 0 of the run
    calls: list[CallRecord] = field(default_factory=list)  # not yet sent to the run folder
    notes: list[Note] = field(default_factory=list)  # nor are these
    advised: bool = False  # `check` has suggested keys for the answer
    budgets: dict[str, RetryBudget] = field(default_factory=dict)
    learned: dict[str, Once[Any]] = field(default_factory=dict)  # cards and lists of tools
    simulated: bool = False
    transcripts_kept: Counter[object] = field(default_factory=Counter)
    spool: TranscriptSpool = field(default_factory=TranscriptSpool)
    has_faults: bool = False
    faults_agent: bool = False
    aborted: bool = False  # tasks in flight are to end now, and clean up
    steps: Steps | None = None
    accounts: AccountPool | None = None
    # Sends a line to cleanup.jsonl. Told to wait, it returns whether that has been written.
    note_leftover: Callable[[Leftover, bool], bool] = lambda leftover, wait: True

    def is_own(self, dependency: str, tool: str | None) -> bool:
        """Whether this is called directly, and not through the gateway."""
        if dependency not in self._own_tools:
            return False
        tools = self._own_tools[dependency]
        return tool is None or tools is None or tool in tools

    @cached_property
    def _own_tools(self) -> dict[str, list[str] | None]:
        """None stands for any tool that is discovered."""
        profile = self.loaded.profile
        own = profile.own_dependencies
        return {name: None if name in profile.discovering else own[name] for name in own}

    @cached_property
    def named_tools(self) -> set[str]:
        """The tools that the user has named, in the profile or in a task's expectations."""
        profile = self.loaded.profile
        expected = (call.tool for task in profile.tasks for call in task.expect_calls)
        return {*profile.own_tools, *expected}

    @cached_property
    def reviews_calls(self) -> bool:
        """Whether analysis will see calls, from which it may find that any task did harm."""
        return bool(self.loaded.profile.dependencies or self.loaded.profile.sees_writes)

    @cached_property
    def recorder(self) -> Recorder:
        return Recorder(self.marks, self.loaded.secrets, self.named_tools.__contains__)

    def add_stage(self, issued: StageStarted, spec: Stage) -> None:
        self.injector.add(issued)
        self.has_faults |= bool(spec.faults)
        self.faults_agent |= any(fault.dependency == AGENT for fault in spec.faults)

    def now_s(self) -> float:
        return time.monotonic() - self.origin_s


class Lent(NamedTuple):
    """A tool that a probe adds to the built-in loop's for one task."""

    spec: ToolSpec
    answer: Callable[[int], Reply]  # given the number of the turn


@dataclass(slots=True)
class Job:
    """One scheduled task, and its clock."""

    owner: Owner
    name: str
    random: Random
    seed: str  # for whatever else must be random and repeatable
    scheduled_s: float
    deadline_s: float
    depth: int | None = None  # the stage's, if it sets one
    paused_s: float = 0.0
    arm: Arm | None = None  # where the task is a probe
    lent: Lent | None = None
    row: int | None = None  # which of its data file's distinct rows it has
    off_clock: bool = False  # it is being set up, or has ended and is being tidied up
    patience_s: float = 0.0  # how long an abort lets it go on, so that it leaves nothing behind

    def left_s(self, now_s: float) -> float:
        return self.scheduled_s + self.paused_s + self.deadline_s - now_s


def timed_out(where: str) -> Ended:
    return Ended(FailureKind.DEADLINE, detail=where)
