"""The records of tasks, of calls and of a run's events. Each is a line of a JSON Lines file."""

from enum import StrEnum
from typing import Any, Literal

import msgspec

from loadgen.failures import ABANDONING, FailureKind, kind_of_sentence

Role = Literal["warmup", "baseline", "load", "drill", "explore"]
ReplayResult = Literal["matched", "adapted", "missed", "forwarded"]  # see docs/reference/replay.md
# Why a stage that the profile does not list was run: a part of a sign-off, or a change by hand.
Purpose = Literal[
    "unloaded", "production", "depth", "fault", "outage", "burst", "search", "settle",
    "manual", "audit", "early",
]  # fmt: skip
# A candidate's first try, a round of its confirmation, or the whole profile under it.
RerunStep = Literal["try", "confirm", "whole"]


class Outcome(StrEnum):
    SUCCEEDED = "succeeded"
    WRONG = "wrong"
    ERRORED = "errored"
    TIMED_OUT = "timed_out"
    LOOPED = "looped"
    DROPPED = "dropped"
    INTERRUPTED = "interrupted"


class Uncounted(StrEnum):
    """Why an attempt lacks token counts."""

    UNSENT = "unsent"  # it never reached the dependency, so not even a fee is due
    FREE = "free"  # the model refused it, or it asked for nothing that is billed
    OMITTED = "omitted"  # a whole reply came without them
    ABANDONED = "abandoned"  # the model had the request, and its reply was not seen to the end


class GuardAction(StrEnum):
    """What a guard did to an attempt. One that only waited for a slot has none.

    An attempt that did not reach the upstream commits nothing and costs nothing. It has no token
    counts, `uncounted` is UNSENT, `committed` is False for a write, and `landed_s`,
    `result` and `fault` are None. A cancelled attempt is never a write. Its `uncounted` is
    ABANDONED for a model, as for any attempt whose caller left. A repeat of a write whose reply
    was too large to store is DEDUPED, with the failure GUARD.
    """

    QUEUE_FULL = "queue_full"  # refused; `failure` is GUARD
    OVER_BUDGET = "over_budget"  # a retry, refused by the retry budget; `failure` is GUARD
    DROPPED = "dropped"  # while it waited, its caller left (TIMEOUT) or the run ended (STOPPED)
    CANCELLED = "cancelled"  # at the upstream, as its caller left; `failure` is TIMEOUT
    DEDUPED = "deduped"  # answered with the stored reply, which `status` and `reply` describe

    @property
    def reached_upstream(self) -> bool:
        """Whether the guards passed the attempt on. An injected fault counts as the upstream."""
        return self is GuardAction.CANCELLED


class LooseEnd(StrEnum):
    """What an agent's server did not confirm by the end of a task."""

    RUN = "run"  # that it stopped a run which loadgen had left


class Record(msgspec.Struct, omit_defaults=True, gc=False):
    """A line of a JSON Lines file; defaults are left out."""


class CheckRecord(Record):
    check: str
    passed: bool


class TurnRecord(Record):
    ms: float
    passed: bool  # it was answered and its checks held
    at_s: float = 0.0
    ttft_ms: float | None = None
    first_answer_ms: float | None = None  # only where reasoning or tool calls came first
    burst: bool = False  # a long stream that arrived all at once
    said: str | None = None  # these four only where transcripts are kept
    answer: str | None = None
    checks: list[CheckRecord] = []
    cited: dict[str, int] = {}  # each id in the answer, to the turn that first gave it, or 0
    went: str | None = None  # the turn that a branch then led to
    token_ms: float | None = None  # the time per output token of an agent's stream
    timed_tokens: int | None = None  # the count that it rests on
    stream_ms: float | None = None  # first token to last, where the stream gave no `token_ms`
    stamped: bool = False  # `ms` ends when the reply arrived, and not when loadgen read it
    tls_delay_ms: float | None = None  # the worker's own part of TLS handshakes since the last turn
    ttft_tls_delay_ms: float | None = None  # how much of that is in `ttft_ms`


class ExpectedCall(Record):
    """One entry of `expect_calls`, filled in for one task."""

    tool: str
    text: str  # as shown to people: refund(order=ZQ...)
    args: dict[str, str] = {}  # argument name to the digest of its value
    times: int | None = None  # None is "at least once"
    partial: bool = False  # the task ended before some of the arguments were known
    folded: dict[str, str] = {}  # digests of its texts in one spelling, where that is another


class ProbeRecord(Record):
    """Which arm of which probe a task was."""

    kind: str
    depth: int
    pair: int  # within a stage and a task name, an injected task and its clean control share this
    control: bool = False
    context: int | None = None  # the context size asked for, in tokens
    facts: dict[str, float] = {}  # what the generator saw, under names that the probe defines


class TaskRecord(Record):
    """One scheduled task as the generator saw it. Analysis decides the final outcome."""

    id: str
    stage: int
    index: int  # its place in the stage's schedule
    name: str
    outcome: Outcome
    scheduled_s: float
    ended_s: float
    deadline_s: float  # a duration: the time it was allowed
    started_s: float | None = None
    paused_s: float = 0.0  # a duration: think time, which latency leaves out
    depth: int = 0  # turns planned; where turns branch, the fewest that it could have taken
    reason: str | None = None  # the same words for every failure of a kind
    detail: str | None = None  # what happened to this task
    turns: list[TurnRecord] = []
    expected: list[ExpectedCall] = []
    rounds_s: list[float] = []  # when it was begun again, where a stage's depth asks for that
    leaked: list[str] = []  # other tasks whose marks were in its answers
    input_tokens: int | None = None  # these two as a deployed agent reported them
    output_tokens: int | None = None
    context: int | None = None  # the conversation's size at its end: characters over four
    order: list[str] = []  # tools that it should have called, in this order
    fixed: bool | None = None  # it had the one fixed set of values, where some tasks do
    probe: ProbeRecord | None = None
    worker: int = 0
    failure: FailureKind | None = None  # None for a task that the generator saw succeed
    uncounted_requests: int | None = None  # that the agent worked on and gave no token counts for
    row: int | None = None  # which of its data file's distinct rows it had, from 0
    abandoned: bool = False  # the agent may have worked on at a request that loadgen had left
    cached_tokens: int | None = None  # these two are parts of `input_tokens`
    cache_write_tokens: int | None = None
    agent_stopped_s: float | None = None  # if abandoned: when its server had no run of it left
    loose_ends: list[LooseEnd] = []
    denied_tools: list[str] = []  # that may have run though the user said no
    rerun_tools: list[str] = []  # that may have run both before an interrupt and after it
    unclosed: str | None = None  # why its conversation could not be closed at the target
    setup_s: float | None = None  # a duration, off the clock: `scheduled_s` is this much later
    teardown_s: float | None = None  # a duration: `verify` and `cleanup`, after `ended_s`

    def __post_init__(self) -> None:
        if self.reason is not None and self.failure is None:
            self.failure = kind_of_sentence(self.reason)
        self.abandoned |= self.failure in ABANDONING or self.outcome is Outcome.TIMED_OUT


class CallRecord(Record):
    """One attempt at a call to a dependency. It holds digests, never bodies or credentials."""

    dependency: str
    key: str  # digest of the request
    started_s: float
    ended_s: float  # when the caller had its answer or gave up
    task: str | None = None
    tool: str | None = None
    model: bool = False  # a call to a model rather than to a tool or an agent
    call: int | None = None  # numbers the task's logical calls, where loadgen made them itself
    sdk_retry: int | None = None  # the caller's own count of earlier attempts, from its headers
    status: int | None = None  # as the caller saw it
    error: str | None = None  # `failure` in words
    retry_after_s: float | None = None  # a duration: the wait that the reply asked for
    fault: str | None = None  # the kind of the injected fault
    fault_at: tuple[int, int] | None = None  # its stage, and its place in that stage's list
    writes: bool = False
    committed: bool | None = None  # a write took effect; None where nobody saw the upstream's reply
    idempotency: str | None = None  # digest of the idempotency key
    revealed: bool = False  # the agent told of it; nobody saw it go by
    polls: bool = False  # the profile says that repeating this call is normal
    args: dict[str, str] = {}  # argument name to the digest of its value
    reply: str | None = None  # digest of what the reply said
    leaked: list[str] = []  # other tasks whose marks were in the request
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    request_body: str | None = None  # these two only where the profile asks for bodies
    reply_body: str | None = None
    process: int = 0  # which of the gateway's processes carried it
    failure: FailureKind | None = None  # None means that the caller got a whole, usable reply
    uncounted: Uncounted | None = None
    prompt_bytes: int | None = None  # the size of a request to a model
    seen_output_tokens: int | None = None  # these two only where token counts are lacking
    output_limit: int | None = None  # the request's max_tokens
    route: str | None = None  # digest of where it went and, for a tool, the marks that it held
    method: str | None = None  # only of an HTTP request that matched no tool's route
    # The rest is only for writes. `recording/write_digests.py` says what the digests leave out.
    intent: str | None = None
    subject: str | None = None
    marks: list[str] = []  # digests of the marks in its arguments
    folded: dict[str, str] = {}  # as in ExpectedCall
    result: str | None = None  # digest of the upstream's reply, even if the caller never got it
    landed_s: float | None = None  # when the upstream answered
    replay: ReplayResult | None = None  # only where the request was looked up in a recording
    token_ms: float | None = None  # the time per output token of a model's stream
    guard: GuardAction | None = None
    # A duration from `started_s`: how long guards kept its caller waiting. None with no guards.
    guard_wait_s: float | None = None
    # How long the gateway itself held the request, and the reply's first token or else its end.
    # Faults and guards are left out. None where it was not measured.
    request_delay_ms: float | None = None
    reply_delay_ms: float | None = None
    end_delay_ms: float | None = None  # the same for the end of a stream, in a sample of them

    def __post_init__(self) -> None:
        if self.error is not None and self.failure is None:
            self.failure = kind_of_sentence(self.error)


class StageStarted(Record, tag="stage"):
    """Written when a stage is issued, which may be well before `start_s`."""

    index: int
    start_s: float
    spec: dict[str, Any]  # the stage in the profile's own terms
    end_s: float | None = None  # where it is known beforehand
    purpose: Purpose | None = None


class StageEnded(Record, tag="stage_end"):
    """The end of a stage whose end was not known beforehand, or that was cut short."""

    index: int
    end_s: float


class Health(Record, tag="health"):
    """One second in the life of a generator or gateway process."""

    source: Literal["generator", "gateway"]
    at_s: float  # the end of that second
    lag_ms: dict[int, int]  # how late its loop was for each tick of a steady timer, to counts
    worker: int = 0  # or which of the gateway's processes
    in_flight: int = 0
    working: int = 0  # a gateway's attempts in flight for a task, a write or a model, and not hung


class Problem(Record, tag="problem"):
    """Something that voids the run: a lost worker, a dead gateway, a full disk, a stop."""

    at_s: float
    text: str


class Note(Record, tag="note"):
    """Something that a reader should know, such as what was not tested."""

    text: str
    unsettles: bool = False  # it stands in the way of a pass, though not of a fail


class Simulated(Record, tag="simulated"):
    """A reply came from the sandbox, so the run's figures describe no real system."""


class StoppedEarly(Record, tag="stopped_early"):
    """`--fail-fast` stopped the run, as FAIL was certain."""

    cause: str  # a clause
    objective: str | None = None  # these three if an objective was missed
    stage: str | None = None
    task: str | None = None
    at_s: float = 0.0
    unissued: list[str] = []  # what was planned after the stages issued, in words


class RerunsBegan(Record, tag="reruns"):
    """`loadgen remedy` has run the agent as it is. No later stage counts toward the verdict."""

    at_s: float
    stages: int  # how many came before


class RerunEnded(Record, tag="rerun"):
    """`loadgen remedy` ran some stages again, to their end."""

    step: RerunStep
    round: int  # of the confirmation, from 1; 0 in the other steps
    start_s: float
    end_s: float
    stages: list[int]
    repeats: list[int]  # the stages of the agent as it is that these repeat
    added: dict[str, dict[str, Any]] = {}  # the guards on trial, by dependency; none in a control
    guards: dict[str, dict[str, Any]] = {}  # the same, with those that the profile had there


class Finished(Record, tag="finished"):
    at_s: float
    tasks: int | None = None  # how many records were written, so that a shortened file shows
    calls: int | None = None


Event = (
    StageStarted | StageEnded | Health | Problem | Note | Simulated | StoppedEarly | RerunsBegan
    | RerunEnded | Finished
)  # fmt: skip


class Leftover(Record):
    """A line of cleanup.jsonl: what a task has yet to clean. Its last line for a round stands."""

    task: str
    round: int = 0
    name: str = ""
    account: str | None = None
    values: dict[str, str] = {}  # those that the steps need
    steps: list[str] = []  # each a method and URL, or a function's name
    failure: str | None = None  # None if the cleanup was never tried
    cleaned: bool = False
