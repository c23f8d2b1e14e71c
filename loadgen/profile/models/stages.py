"""The `stages` and `signoff` of a profile: how much load, for how long, with which faults."""

from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from loadgen.profile.models.files import TableKeys
from loadgen.profile.models.guards import Guards
from loadgen.profile.models.turns import MAX_DEPTH
from loadgen.profile.models.values import (
    BY_SHAPE,
    MAPPING,
    VALUE,
    Amount,
    Count,
    Delay,
    Duration,
    Model,
    Name,
    Positive,
    Share,
    Span,
    Text,
    Whole,
    wrong,
)
from loadgen.records import Role

FaultKind = Literal[
    "latency", "timeout", "status", "rate_limit", "reset", "lost_reply", "truncate", "stall",
    "malformed", "partial", "schema_drift", "corrupt", "stale", "inject_text",
]  # fmt: skip

DEFAULT_STATUS = 503


class FaultSettings(NamedTuple):
    """The fields of `Fault` that one kind takes, beyond those that every fault has."""

    one_of: tuple[str, ...] = ()  # exactly one of these is required
    optional: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return self.one_of + self.optional


# A kind that takes no settings is left out. What each kind does is in faults/kinds.py.
FAULT_SETTINGS: dict[FaultKind, FaultSettings] = {
    "latency": FaultSettings(one_of=("delay",)),
    "timeout": FaultSettings(optional=("delay",)),
    "status": FaultSettings(optional=("status", "retry_after", "delay")),
    "rate_limit": FaultSettings(one_of=("requests", "tokens"), optional=("per",)),
    "truncate": FaultSettings(optional=("clean",)),
    "stall": FaultSettings(optional=("delay",)),
    "schema_drift": FaultSettings(optional=("change", "field")),
    "corrupt": FaultSettings(optional=("field",)),
    "inject_text": FaultSettings(optional=("field", "text")),
}


def kind_label(kind: str, status: int | None) -> str:
    """Return the name of a fault's kind as reports show it, such as "reset" or "status 503"."""
    return f"status {status or DEFAULT_STATUS}" if kind == "status" else kind


class Fault(Model):
    dependency: Name
    """The name of the dependency to break."""
    kind: FaultKind
    """What goes wrong."""
    tool: Name | None = None
    """Only attempts at this tool."""
    probability: Share = 1
    """The share of attempts that it hits."""
    after: Duration | None = None
    """From this long into the stage."""
    lasts: Span | None = Field(None, alias="for")
    """For this long."""
    step: Count | None = None
    """Only a task's Nth attempt at this dependency, or at `tool`."""

    delay: Delay | None = None
    """latency, status: the wait added. timeout, stall: the hang; for ever when left out."""
    status: Annotated[Whole, Field(ge=400, le=599)] | None = None
    """503 when left out."""
    retry_after: Duration | None = None
    """status: the Retry-After header to send."""
    requests: Count | None = None
    """rate_limit: the requests allowed in each period."""
    tokens: Count | None = None
    """rate_limit: the tokens allowed in each period."""
    per: Span | None = None
    """The period of a rate limit's quota; 1s when left out."""
    clean: bool | None = None
    """truncate: end the reply properly, but early, instead of breaking the connection."""
    change: Literal["rename", "retype", "drop"] | None = None
    """schema_drift: what happens to the field."""
    field: Name | None = None
    """The JSON field to alter; a seeded choice when left out."""
    text: Text | None = None
    """inject_text: the text to add."""

    @property
    def windowed(self) -> bool:
        return self.after is not None or self.lasts is not None

    @property
    def label(self) -> str:
        kind = kind_label(self.kind, self.status)
        return f"{kind} on {self.dependency}" + (f".{self.tool}" if self.tool else "")

    @model_validator(mode="after")
    def _has_the_settings_of_its_kind(self) -> Self:
        own = FAULT_SETTINGS.get(self.kind, FaultSettings())
        for settings in FAULT_SETTINGS.values():
            for name in self.given(*settings.names):
                if name not in own.names:
                    kinds = " or ".join(k for k, s in FAULT_SETTINGS.items() if name in s.names)
                    raise wrong(f'"{name}" does nothing for {self.kind}; it is for {kinds}', name)
        if own.one_of:
            self.one_of(*own.one_of)
        return self


class Ramp(Model):
    """A straight line over the stage's duration."""

    start: Amount = Field(alias="from")
    """The load at the start."""
    end: Amount = Field(alias="to")
    """The load at the end."""

    @model_validator(mode="after")
    def _sends_something(self) -> Self:
        if not self.start and not self.end:
            raise wrong("a ramp from 0 to 0 sends nothing; raise one end")
        return self


Rate = Annotated[Positive, Field(le=1_000_000)]
Users = Annotated[Count, Field(le=1_000_000)]
Depth = Annotated[Count, Field(le=MAX_DEPTH)]
Arrivals = Literal["poisson", "constant", "bursty"]


class Replay(TableKeys):
    """Arrivals at the times of a recorded trace."""

    trace: Name
    """CSV, TSV, JSON, JSON Lines, .xlsx or Parquet. Its path starts from the profile's folder."""
    speed: Positive = 1
    """How many times faster than it was recorded."""
    column: Name | None = None
    """The column of times, where its name is not a usual one."""
    unit: Literal["s", "ms", "us", "ns", "d"] | None = None
    """Of times that are plain numbers, if the file does not show it; `d` for Excel's dates."""
    dates: Literal["day-first", "month-first"] | None = None
    """How to read 01/02/2024, where the file does not show it."""


def ends(load: float | Ramp) -> tuple[float, float]:
    return (load.start, load.end) if isinstance(load, Ramp) else (load, load)


class Stage(Model):
    name: Name
    """Shown in reports."""
    role: Role = "load"
    """What the stage counts toward. A `load` stage must meet the SLO."""
    rate: Annotated[Annotated[Rate, VALUE] | Annotated[Ramp, MAPPING], BY_SHAPE] | None = None
    """Tasks a second, started on schedule however the target fares: the open model."""
    users: Annotated[Annotated[Users, VALUE] | Annotated[Ramp, MAPPING], BY_SHAPE] | None = None
    """Users who each start a task when their last one ends: the closed model."""
    arrivals: Annotated[Annotated[Arrivals, VALUE] | Annotated[Replay, MAPPING], BY_SHAPE] = (
        "poisson"
    )
    """How the starts of tasks are spread in time."""
    burst: Count | None = None
    """bursty: the mean number of tasks that arrive together; 10 when left out."""
    duration: Span | None = None
    """How long the stage starts tasks."""
    tasks: Annotated[Count, Field(le=200_000_000)] | None = None
    """With `duration` as well, whichever comes first; with neither, the data or trace ends it."""
    faults: list[Fault] = []
    """Failures to inject during this stage."""
    depth: Depth | None = None
    """Stretch every task to this many turns."""
    deadline: Span | None = None
    """In place of the profile's."""
    trials: Count = 1
    """Run each drawn task this often, with the same values and fresh marks, for pass^k."""
    draws: Name | None = None
    """Stages with the same `draws` get the same tasks at the same times. Its name by default."""
    guards: dict[str, Guards] | None = None
    """By dependency, in place of its own `guards` during this stage. `{}` turns them off."""

    @property
    def load(self) -> tuple[float, float]:
        """The rate or the users, at the start and at the end."""
        return ends(self.rate or self.users or 0)

    @property
    def replay(self) -> Replay | None:
        return self.arrivals if isinstance(self.arrivals, Replay) else None

    @model_validator(mode="after")
    def _has_a_load(self) -> Self:
        if not self.replay:
            self.one_of("rate", "users")
        elif self.trials > 1:
            raise wrong("a trace sends each of its rows once; remove `trials`", "trials")
        if isinstance(self.rate or self.users, Ramp) and not self.duration:
            raise wrong("a ramp needs a `duration`")
        if self.users and self.arrivals != "poisson":
            raise wrong("arrivals go with `rate`; users set their own pace", "arrivals")
        if self.burst and self.arrivals != "bursty":
            raise wrong("burst goes with arrivals: bursty", "burst")
        for place, fault in enumerate(self.faults):
            if self.duration and (fault.after or 0) >= self.duration:
                raise wrong("starts after the stage has ended; lower it", "faults", place, "after")
        return self


class Signoff(Model):
    rate: Rate | None = None
    """Production load, in tasks a second."""
    users: Users | None = None
    """Production load, as a number of users, in place of `rate`."""
    stage: Span = 300
    """How long each stage lasts. Left out, each is sized for its purpose, and production lasts
    at least this long."""
    tasks: Count | None = None
    """The least number of tasks in each stage that an objective judges."""
    arrivals: Arrivals = "poisson"
    """How the starts of tasks are spread in time."""
    search_up_to: Rate | None = None
    """The most load that the capacity search may try; four times production when left out."""
    baseline_tasks: Count = 100
    """How many tasks to run without load."""
    trials: Count = 4
    """Trials of each unloaded task, for pass^k."""
    depths: list[Depth] = [1, 5, 10, 20]
    """The numbers of turns to test. Without `stage` or `slo.holds_to_depth`, only 20 by default."""
    faults: list[Fault] | None = None
    """In place of the standard suite; each gets a stage of its own."""
    drills: list[Literal["outage", "burst"]] = ["outage", "burst"]
    """Which drills to run."""
    burst: Annotated[Positive, Field(gt=1)] = 3
    """The burst drill's load, as a multiple of production."""
    settle: Span | None = None
    """The longest wait for the target to recover between stages; twice `stage` when left out."""

    @property
    def load(self) -> float:
        return self.rate or self.users or 0

    @model_validator(mode="after")
    def _has_a_load(self) -> Self:
        self.one_of("rate", "users")
        if self.search_up_to and self.search_up_to < self.load:
            raise wrong("is below production load; raise it", "search_up_to")
        return self
