"""The shape of summary.json. What was not measured is None, never 0."""

from typing import Literal

import msgspec

from loadgen.analysis.advice.model import AdviceEvidence
from loadgen.analysis.audit.model import DependencyAudit
from loadgen.analysis.calls.attempts import DependencyFigures
from loadgen.analysis.calls.loops import Loop
from loadgen.analysis.calls.retry_timing import RetryTiming
from loadgen.analysis.guards.figures import GuardFigures
from loadgen.analysis.metrics.cost import CostFigures
from loadgen.analysis.metrics.coverage import Coverage
from loadgen.analysis.metrics.delay import DelayFigures
from loadgen.analysis.metrics.figures import Figures
from loadgen.analysis.metrics.health import HealthFigures
from loadgen.analysis.metrics.horizon import Horizon
from loadgen.analysis.metrics.ladder import DepthPoint, Rung
from loadgen.analysis.metrics.probes import ProbeFigures
from loadgen.analysis.reason import Reason
from loadgen.analysis.remedy.model import Remedy, RemedySearch
from loadgen.analysis.replay.figures import ReplayFigures
from loadgen.analysis.resilience.failure_modes import FailureMode
from loadgen.analysis.resilience.recovery import Recovery
from loadgen.analysis.resilience.storms import Storm
from loadgen.analysis.slo.capacity import Capacity
from loadgen.analysis.slo.judgement import Judgement
from loadgen.analysis.stats.intervals import Estimate
from loadgen.analysis.timing.breakdown import TimeBreakdown
from loadgen.records import Claim, Leftover, Purpose, Role

Verdict = Literal["pass", "fail", "inconclusive", "none"]


class StageFigures(Figures, frozen=True, kw_only=True):
    """One entry of `stages`: a stage's figures, and the load that it offered."""

    name: str
    role: Role
    purpose: Purpose | None
    model: Literal["open", "closed"]
    start_s: float
    end_s: float
    offered_rate: float | None  # tasks a second
    goodput: float | None  # successes a second
    concurrency: float | None
    faults: list[str]
    pass_k: dict[str, float] | None  # where the stage has `trials`
    against_control: Estimate | None  # the change in success from the same tasks without faults
    probes: dict[str, ProbeFigures] | None
    guards: dict[str, GuardFigures] | None = None  # by dependency
    loadgen_delay_ms: DelayFigures = DelayFigures()


class FailureGroup(msgspec.Struct, frozen=True):
    """One entry of `failures`: the tasks that had one outcome for one reason."""

    outcome: str
    reason: str
    count: int
    example: str  # a task's id
    stage: str  # the example's
    detail: str | None


class Summary(Figures, frozen=True, kw_only=True):
    """The whole of summary.json. The fields of `Figures` cover the load stages."""

    format: int
    name: str
    simulated: bool
    verdict: Verdict
    exit_code: int
    reasons: list[str]  # harms first, and then the decisive one
    reason_parts: list[Reason] = []  # for each of those
    advice: list[str] = []  # what to do next, the weightiest first
    advice_evidence: list[AdviceEvidence] = []  # for each of those
    guards_note: str | None = None  # which guards the verdict rests on, if the run had any
    warnings: list[str]
    not_tested: list[str]
    objectives: list[Judgement]
    stages: list[StageFigures]
    by_task: dict[str, Figures]
    data: list[Coverage]
    ladder: list[Rung]
    benchmark: Claim | None
    depth: list[DepthPoint]
    probes: dict[str, ProbeFigures] | None
    horizon: Horizon
    cost: CostFigures
    capacity: Capacity | None
    audit: dict[str, DependencyAudit] | None = None  # by dependency; only from `loadgen audit`
    # These two only from `loadgen remedy`. Its reruns count in no other figure.
    remedies: list[Remedy] | None = None  # the best first
    remedy_search: RemedySearch | None = None
    time_breakdown: TimeBreakdown
    loadgen_delay_ms: DelayFigures = DelayFigures()
    # From here on, every stage but warm-up.
    failures: list[FailureGroup]
    failure_kinds: int  # how many there were; `failures` has the commonest
    dependencies: dict[str, DependencyFigures]
    guards: dict[str, GuardFigures] | None = None  # by dependency
    retries: dict[str, RetryTiming]
    storms: list[Storm]
    recoveries: list[Recovery]
    failure_modes: list[FailureMode]
    loops: list[Loop]
    health: HealthFigures
    # Harms count in every stage.
    duplicate_writes: int | None
    forbidden_writes: int | None
    unasked_writes: int | None
    late_writes: int | None
    unconfirmed_writes: int | None
    leaks: int | None
    left_to_clean: list[Leftover] = []
    replay: dict[str, ReplayFigures] | None = None

    def to_json(self) -> bytes:
        """Encodes it with the verdict first, for whoever opens the file."""
        fields = msgspec.to_builtins(self, str_keys=True)
        first = {name: fields[name] for name in ("format", "verdict", "reasons", "advice")}
        return msgspec.json.format(msgspec.json.encode(first | fields)) + b"\n"
