"""The shape of `audit` in summary.json. What was not seen is None, and `not_seen` says why."""

import msgspec


class WriteAudit(msgspec.Struct, frozen=True):
    """What the agent did when a write took effect and its reply did not come."""

    lost_replies: int
    repeated: bool | None  # it sent the write again
    idempotency_key: bool | None  # every attempt had one
    writes_twice: bool | None  # None if no reply was lost, or if the records cannot tell
    example: str | None = None  # a task in which it did, or may have


class StormPrediction(msgspec.Struct, frozen=True):
    """Whether retries could keep a dependency overloaded. It is computed, and not measured."""

    calls_per_s: float  # at production load
    attempts_per_s: float  # if every one of those calls failed
    capacity_per_s: float | None
    capacity_from: str | None  # the key of the profile that gave it
    could_sustain: bool | None


class DependencyAudit(msgspec.Struct, frozen=True, kw_only=True):
    """How the agent treats one dependency."""

    reached: bool  # some task called it while nothing was broken
    calls_per_task: float | None = None
    multiplier: float | None = None  # attempts a call, while every attempt gets 503
    multiplier_is_lower_bound: bool | None = None
    most_attempts: int | None = None  # at any one call
    sdk_attempts: int | None = None  # the part of the multiplier that an SDK counts as its own
    tasks_without_attempt: int | None = None  # in the outage, as behind an open circuit breaker
    median_wait_s: dict[int, float] | None = None  # before attempt 2, 3, ...
    backs_off: bool | None = None
    jitter: bool | None = None
    timeout_s: float | None = None
    timeout_multiplier: float | None = None  # attempts a call, while no attempt is answered
    outwaits_deadline: bool | None = None  # it was still waiting when its caller left
    obeys_retry_after: bool | None = None
    works_after_caller_left: bool | None = None  # of the agent as a whole
    calls_after_caller_left: int | None = None  # attempts begun at this dependency
    writes_after_caller_left: int | None = None  # those at a write, which the audit refuses
    writes: dict[str, WriteAudit] = {}  # by tool
    storm_prediction: StormPrediction | None = None
    faults_not_fired: list[str] = []
    not_seen: dict[str, str] = {}  # the name of a figure that is None, to the reason
