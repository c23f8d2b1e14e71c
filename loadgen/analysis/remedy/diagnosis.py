"""Sorts a run's failures into those that a guard might cure, and those that none can."""

from dataclasses import dataclass, field
from typing import Any, Literal

from loadgen.analysis import words
from loadgen.analysis.data.tables import share_a_task
from loadgen.analysis.effects.model import Harm
from loadgen.analysis.guards.settings import guards_of
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.remedy.failures import RunFailure, RunFailures, Successes, Symptom
from loadgen.analysis.remedy.strain import Strain
from loadgen.analysis.stats.intervals import difference, rate_of
from loadgen.analysis.stats.latency import latencies_ms
from loadgen.failures import FailureKind
from loadgen.records import Outcome

CauseKind = Literal["overload", "repeats"]

_RETRY_BUDGET = {"retry_budget": 0.1}
_RETRIED = 1.1  # attempts a call; a budget would refuse none of fewer
_MOST = 0.5
_ROUNDING = 1e-9
_OF_CONDUCT = ("probes", "process", "churn", "tokens_per_step", "fixed_gap", "holds_to_depth")
_OF_SUCCESS = ("", "success", "silent_failures")
_OF_RETRIES = ("amplification", "cost_per_task")
_UNGUARDED = "A guard needs the calls to pass through the gateway; declare them as `dependencies`."


@dataclass
class Cause:
    """What went wrong at one dependency, and the guards to try against it."""

    kind: CauseKind
    dependency: str
    failures: list[RunFailure] = field(default_factory=list)  # the gravest first
    options: list[dict[str, Any]] = field(default_factory=list)  # the simplest first
    finding: str = ""
    capacity: int | None = None  # of an overloaded dependency, in attempts at once

    def is_met_by(self, guards: dict[str, Any]) -> bool:
        """Whether some of these guards of its dependency are aimed at it."""
        return any((key == "dedupe") == (self.kind == "repeats") for key in guards)


@dataclass(frozen=True)
class Diagnosis:
    failures: dict[RunFailure, set[int]]  # each with the stages that show it
    causes: list[Cause]
    beyond_guards: list[str]
    warm_ups: dict[int, set[int]] = field(default_factory=dict)  # those that lead into a stage
    planned: list[int] = field(default_factory=list)  # all the stages but a sign-off's own
    baselines: list[int] = field(default_factory=list)
    successes: Successes = field(default_factory=dict)

    def stages_for(self, causes: list[Cause]) -> list[int]:
        """The stages to rerun against these causes."""
        stages = {n for cause in causes for each in cause.failures for n in self.failures[each]}
        return sorted(stages.union(*(self.warm_ups.get(n, ()) for n in stages)))


def diagnose(own: RunFailures, verdict: str, void: bool) -> Diagnosis:
    """Read why the agent as it is failed. Of a void run, only harmful writes are certain."""
    present = own.present if verdict in ("fail", "none") else []
    if void:
        present = [each for each in present if each.symptom in (Symptom.WRITES, Symptom.LEAKS)]
    failures = {each: own.stages_of(each) for each in present}
    sorter = _Sorter(own, failures)
    stages = own.evidence.run.stages
    warm_ups: dict[int, set[int]] = {}
    for stage in stages[:-1]:
        is_probe = stage.purpose == "settle" and stage.spec.draws == "unloaded"
        if stage.spec.role == "warmup" and not is_probe:
            warm_ups[stage.index + 1] = {stage.index, *warm_ups.get(stage.index, ())}
    planned = [stage.index for stage in stages if stage.purpose not in ("search", "settle")]
    return Diagnosis(
        failures,
        sorter.causes(),
        sorter.beyond_guards(),
        warm_ups,
        sorted(set(planned).union(*(warm_ups.get(n, ()) for n in planned))),
        [stage.index for stage in stages if stage.spec.role == "baseline"],
        own.successes(),
    )


class _Sorter:
    def __init__(self, own: RunFailures, failures: dict[RunFailure, set[int]]) -> None:
        self._own = own
        self._evidence = evidence = own.evidence
        self._failures = failures
        self._gated: dict[str, Any] = evidence.run.info.profile.get("dependencies", {})
        self._strains = {name: Strain(evidence, name) for name in self._gated}
        self._causes: dict[tuple[CauseKind, str], Cause] = {}
        self._beyond: dict[str, list[RunFailure]] = {}
        for failure, stages in failures.items():
            why_not = (
                "The target was never reached."
                if own.never_reached
                else self._assign(failure, stages)
            )
            if why_not:
                self._beyond.setdefault(why_not, []).append(failure)
        for cause in self._causes.values():
            self._choose_options(cause)
            if not cause.options:
                why_not = f"The guard for it is already on at {cause.dependency}."
                self._beyond.setdefault(why_not, []).extend(cause.failures)

    def beyond_guards(self) -> list[str]:
        return [
            f"No guard can help with {words.joined([each.label for each in failures])}. {why_not}"
            for why_not, failures in self._beyond.items()
        ]

    def causes(self) -> list[Cause]:
        return [cause for cause in self._causes.values() if cause.options]

    def _choose_options(self, cause: Cause) -> None:
        """The guards to try, less those that the failing stages already had."""
        run = self._evidence.run
        stages = set().union(*(self._failures[each] for each in cause.failures))
        if cause.kind == "repeats":
            cause.options = [{"dedupe": True}]
            cause.finding = f"The agent sent the same write to {cause.dependency} again."
        else:
            self._size(cause, stages)
        in_force = [guards_of(run, run.stages[n]).get(cause.dependency, {}) for n in stages]
        options = []
        for option in cause.options:
            if all(own.get("retry_budget", 1) <= _RETRY_BUDGET["retry_budget"] for own in in_force):
                option = {key: value for key, value in option.items() if key != "retry_budget"}
            if option not in options and any(own | option != own for own in in_force):
                options.append(option)
        cause.options = options

    def _size(self, cause: Cause, stages: set[int]) -> None:
        name, strain = cause.dependency, self._strains[cause.dependency]
        amplification, troubled = strain.amplification(stages), strain.troubled_share(stages)
        found = []
        if troubled and (capacity := strain.capacity):
            cause.capacity = capacity
            queue = strain.queue_for(capacity, stages)
            cause.options.append({"concurrency": capacity, "queue": queue, "cancel": True})
            found.append(
                f"{words.percent(troubled)} of the attempts at {name} were slow or turned away. "
                f"It was seen to serve {capacity:,} at once at its usual speed."
            )
        if amplification > _RETRIED or not cause.options:
            limits = cause.options
            cause.options = [_RETRY_BUDGET, *limits, *(each | _RETRY_BUDGET for each in limits)]
            found.append(f"Calls to {name} took {amplification:.1f} attempts each.")
        cause.finding = " ".join(found)

    def _add(self, kind: CauseKind, dependency: str | None, failure: RunFailure) -> str | None:
        if dependency is None or dependency not in self._gated:
            return _UNGUARDED
        tools = self._gated[dependency].get("tools", {}).values()
        if kind == "repeats" and not any(tool.get("writes") for tool in tools):
            return _UNGUARDED
        cause = self._causes.setdefault((kind, dependency), Cause(kind, dependency))
        cause.failures.append(failure)
        return None

    def _assign(self, failure: RunFailure, stages: set[int]) -> str | None:
        """Add a failure to its cause, or else say why no guard can help."""
        if failure.symptom is Symptom.STORM:
            return self._add("overload", failure.dependency, failure)
        if failure.key == Harm.DUPLICATE:
            return self._add("repeats", failure.dependency, failure)
        if failure.symptom is Symptom.LEAKS:
            return "The agent mixes up the data of its tasks, which only its own code can stop."
        if failure.key in (Harm.FORBIDDEN, Harm.UNASKED):
            return "The agent chose to make these writes, and a guard cannot tell them from others."
        if failure.key.partition(".")[0] in _OF_CONDUCT:
            return "It is about what the agent says and does, which a guard does not change."
        scope = self._evidence.where(lambda stage: stage.index in stages)
        if failure.task:
            scope = scope.named(failure.task)
        if failure.key in _OF_SUCCESS and failure.symptom is not Symptom.BACKLOG:
            failed = scope.tasks[~scope.having(Outcome.SUCCEEDED)]
            if (failed["duplicate_writes"] > 0).sum() > _MOST * len(failed):
                return self._add("repeats", self._most_repeated(), failure)
            if why_not := self._wrong_answers(failure, scope, stages):
                return why_not
        if failure.key not in _OF_RETRIES and (why_not := self._few_workers(scope, stages)):
            return why_not
        if self._gated:
            strained = max(self._gated, key=lambda name: self._strains[name].troubled_share(stages))
            if self._strains[strained].troubled_share(stages):
                return self._add("overload", strained, failure)
            retried = max(self._gated, key=lambda name: self._strains[name].amplification(stages))
            if (
                failure.key in _OF_RETRIES
                and self._strains[retried].amplification(stages) > _RETRIED
            ):
                return self._add("overload", retried, failure)
        return self._not_overload(failure, scope)

    def _wrong_answers(self, failure: RunFailure, scope: Scope, stages: set[int]) -> str | None:
        """Says so if wrong answers alone fail the objective, and no overload brought them."""
        wrong = _wrong_by_itself(scope)
        if wrong <= self._failures_allowed(failure, scope):
            return None
        unloaded = self._evidence.unloaded
        if failure.task:
            unloaded = unloaded.named(failure.task)
        rise = difference(*(rate_of(each.having(Outcome.WRONG)) for each in (unloaded, scope)))
        overloaded = any(strain.troubled_share(stages) for strain in self._strains.values())
        if overloaded and rise.low is not None and rise.low > 0:
            return None
        return (
            f"{wrong:,} of {words.counted(len(scope.tasks), 'task')} got a wrong answer though all "
            "their calls worked, which alone is too many. A guard changes no answer: fix the "
            "prompt, the tools or the model, and run it again."
        )

    def _few_workers(self, scope: Scope, stages: set[int]) -> str | None:
        """Says so if tasks mostly waited for the agent, and no dependency held its workers up."""
        split = scope.figures.time_ms
        if not split.waiting or not split.total:
            return None
        share = split.waiting / (split.total + split.outside_ms(latencies_ms(scope.tasks)))
        if share <= _MOST:
            return None
        if (self._evidence.unloaded.figures.time_ms.waiting or 0) > _MOST * split.waiting:
            return None  # it takes as long with no load, so that is work and not a queue
        if any(strain.explains_waiting(stages) for strain in self._strains.values()):
            return None
        return (
            f"Tasks spent {words.percent(share)} of their time waiting "
            "for the agent to make its first call. It has too few workers; add some."
        )

    def _failures_allowed(self, failure: RunFailure, scope: Scope) -> float:
        """How many wrong answers would still leave a cure possible."""
        for each in self._own.judgements_of(failure):
            share = 1 - each.limit if failure.key == "success" else each.limit
            return share * len(scope.tasks) + _ROUNDING
        return _MOST * (len(scope.tasks) - scope.counts.succeeded)

    def _most_repeated(self) -> str | None:
        calls = self._evidence.outcomes.certain(Harm.DUPLICATE)
        names = [each.attempt.dependency for each in calls]
        return max(sorted(set(names)), key=names.count, default=None)

    def _not_overload(self, failure: RunFailure, scope: Scope) -> str:
        if not self._gated:
            return _UNGUARDED
        if (scope.of_calls("failure") == FailureKind.GUARD).any():
            return "No dependency was overloaded, and the profile's own guards refused attempts."
        if failure.key == Harm.LATE:
            return "The agent works on after its caller has left. Have it stop then."
        if scope.of_calls("fault").notna().any():
            return (
                "No dependency was overloaded: the injected faults did it. A guard only holds "
                "calls back, so the agent must retry or fall back by itself."
            )
        if not len(self._evidence.unloaded.tasks):
            return (
                "No dependency was seen to be overloaded. One that was slow from the start would "
                "show only beside a `baseline` stage; add one."
            )
        return "No dependency was overloaded, so there is no call for a guard to hold back."


def _wrong_by_itself(scope: Scope) -> int:
    """How many tasks were wrong with no failed attempt to blame."""
    wrong = scope.tasks[scope.having(Outcome.WRONG) & ~(scope.tasks["duplicate_writes"] > 0)]
    failed = scope.calls_with("task_code", "tied", where=scope.of_calls("failed"))
    blamed = share_a_task(wrong, failed[failed["tied"]]).sum() + (~failed["tied"]).sum()
    return len(wrong) - int(blamed)
