"""What a run is judged by: the `slo`, the `cost` and the `benchmark` of a profile."""

import re
from typing import Any, Literal, NamedTuple, Self

from pydantic import ConfigDict, Field, model_validator

from loadgen.profile.models.files import TableKeys
from loadgen.profile.models.probes import ProbeKind
from loadgen.profile.models.values import (
    Amount,
    Count,
    Model,
    Name,
    Number,
    Positive,
    Share,
    Span,
    wrong,
)

_PREFIXES = ["ttft_", "token_"]  # the times, other than a task's latency, that take a percentile
_PERCENTILE = rf"^({'|'.join(_PREFIXES)})?p([1-9][0-9]?([.][0-9]+)?|99[0-9]+)$"
NOT_OBJECTIVES = {"tasks", "faults", "allow"}  # the keys of `slo` that set no limit themselves

Allowable = Literal[
    "storms", "duplicate_writes", "forbidden_writes", "unasked_writes", "late_writes", "leaks"
]


class PercentileLimit(NamedTuple):
    """A percentile objective. `ttft_p95: 800ms` is ("ttft_p95", 0.95, 0.8)."""

    key: str
    share: float
    limit_s: float

    @property
    def prefix(self) -> str:
        """Which time it limits, such as "ttft_". Empty for a task's latency."""
        return self.key.rpartition("p")[0]


class Objectives(Model):
    """Also takes any percentile: `p95: 8s`, `p99.9: 20s`, `ttft_p95: 800ms`, `token_p95: 50ms`."""

    model_config = ConfigDict(
        extra="allow",
        json_schema_extra={
            "patternProperties": {_PERCENTILE: {"type": "string"}},
            "additionalProperties": False,
        },
    )
    __pydantic_extra__: dict[str, Span]

    success: Share | None = None
    """At least this share of tasks succeed."""
    silent_failures: Share | None = None
    """At most this share are wrong."""
    tool_failures: Share | None = None
    """At most this share of tool calls fail, after retries."""
    amplification: Positive | None = Field(None, ge=1)
    """At most this many attempts a call, on each dependency."""
    cost_per_task: Positive | None = None
    """At most this spend for each task that succeeds."""
    probes: dict[ProbeKind, Share] | None = Field(None, min_length=1)
    """At least this score for each kind of probe."""
    process: Share | None = None
    """At least this share of the tasks that have an `expect_order` keep to it."""
    churn: Share | None = None
    """At most this share of reads repeat one that the task has already made."""
    tokens_per_step: Positive | None = None
    """At most this many tokens a call to a model, on average."""
    fixed_gap: Share | None = None
    """Success with fixed values is at most this far above success with fresh ones."""

    @classmethod
    def knows(cls, key: str) -> bool:
        return super().knows(key) or bool(re.match(_PERCENTILE, key))

    @classmethod
    def known_keys(cls) -> list[str]:
        prefixed = [f"{prefix}p95" for prefix in _PREFIXES]
        return [*super().known_keys(), "p50", "p95", "p99", *prefixed]

    def limits(self) -> dict[str, Any]:
        """The limit of each objective that is set, by its key."""
        keys = [key for key in type(self).model_fields if key not in NOT_OBJECTIVES]
        limits = {key: getattr(self, key) for key in self.given(*keys)}
        return limits | {limit.key: limit for limit in self.percentiles()}

    def percentiles(self) -> list[PercentileLimit]:
        """Every percentile objective, in the profile's order."""
        found = []
        for key, limit_s in self.__pydantic_extra__.items():
            digits = key.rpartition("p")[2]
            if digits.isdigit() and len(digits) > 2:
                digits = f"{digits[:2]}.{digits[2:]}"
            found.append(PercentileLimit(key, round(float(digits) / 100, 12), limit_s))
        return found

    def latency_percentiles(self) -> list[PercentileLimit]:
        """The percentile objectives on a whole task's latency."""
        return [limit for limit in self.percentiles() if not limit.prefix]


class Slo(Objectives):
    recovery: Span | None = None
    """Goodput is back this soon after an outage or a burst ends."""
    headroom: Positive | None = None
    """Capacity is at least this multiple of production load."""
    holds_to_depth: Count | None = None
    """`success` and `probes` are met at every depth up to this one."""
    cascade_length: Positive | None = None
    """One corrupted turn makes at most this many turns wrong, on average."""
    fault_recovery: Share | None = None
    """At least this share of the tasks that meet a fault succeed."""
    fault_recovery_time: Span | None = None
    """A task that recovers from a fault does so this soon, on average."""
    tasks: dict[str, Objectives] = {}
    """Objectives for single tasks, by name."""
    faults: Objectives | None = None
    """Objectives for each stage of a sign-off's fault suite."""
    allow: list[Allowable] = []
    """Harms that do not fail the run."""

    @model_validator(mode="after")
    def _asks_for_something(self) -> Self:
        if not self.model_fields_set - {"allow"}:
            raise wrong("has no objective; add one like success: 0.95")
        if self.holds_to_depth and not self.given("success", "probes"):
            raise wrong("needs a level to hold; add `success` or `probes`", "holds_to_depth")
        return self


class Price(Model):
    input: Amount = 0
    """For a million tokens."""
    output: Amount = 0
    """For a million tokens."""
    cached: Amount | None = None
    """For a million input tokens read from a cache; as `input` when left out."""
    cache_write: Amount | None = None
    """For a million input tokens written to a cache. Needed if the provider reports any."""
    call: Amount = 0
    """For each attempt."""


class Cost(Model):
    prices: dict[str, Price] = {}
    """By dependency."""
    currency: Name = "USD"
    """The unit of the prices, for reports."""
    cap: Positive | None = None
    """Stop the run when it has spent this much."""
    expected_per_task: Positive | None = None
    """The likely spend on one task, for `signoff --plan`."""
    tasks_per_day: Count | None = None
    """Production volume, for failures and spend a day."""

    @model_validator(mode="after")
    def _can_count_to_its_cap(self) -> Self:
        if self.cap and not self.prices:
            raise wrong("a cap needs `prices`", "cap")
        return self


class Benchmark(TableKeys):
    name: Name = "benchmark"
    """Shown in reports."""
    completion: Share | None = None
    """The claimed success rate."""
    results: Name | None = None
    """A harness's results file, or a table of task, trial and result."""
    metric: Name | None = None
    """Which score to take, where `results` has several metrics, scorers, models or columns."""
    pass_score: Number | None = None
    """The lowest score of a trial that is a success."""
    unscored: Literal["fail", "skip"] | None = None
    """Whether trials that are missing or have no score count as failures, or are left out."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        self.one_of("completion", "results")
        if not self.results and (unused := self.given("metric", "pass_score", "unscored")):
            raise wrong("says how to read `results`; remove it", unused[0])
        return self
