"""Names each way in which a run failed, so that a rerun can be asked about the same one."""

from enum import Enum, StrEnum
from functools import cached_property
from typing import NamedTuple

from loadgen.analysis.effects.model import Harm, HarmfulCall
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.resilience.recovery import Recovery
from loadgen.analysis.resilience.storms import Storm
from loadgen.analysis.resilience.triggers import SAME_TIME_S
from loadgen.analysis.slo import overload, stability, verdict
from loadgen.analysis.slo.backlog import growth
from loadgen.analysis.slo.capacity_search import find_capacity
from loadgen.analysis.slo.judgement import Judgement
from loadgen.analysis.slo.objectives import judge_run
from loadgen.records import Outcome

Successes = dict[str, list[bool]]  # by stage, for each task in the order of their starts


class Symptom(StrEnum):
    """The gravest comes first."""

    STORM = "storm"
    WRITES = "writes"
    LEAKS = "leaks"
    STAYED_DOWN = "stayed_down"
    OBJECTIVE = "objective"
    BACKLOG = "backlog"
    NO_SUCCESS = "no_success"


class Presence(Enum):
    PRESENT = "present"
    GONE = "gone"
    UNCLEAR = "unclear"


class RunFailure(NamedTuple):
    symptom: Symptom
    key: str = ""  # a harm or an objective
    dependency: str | None = None
    stage: str | None = None
    task: str | None = None

    @property
    def is_harm(self) -> bool:
        return self.symptom in (Symptom.STORM, Symptom.WRITES, Symptom.LEAKS)

    @property
    def label(self) -> str:
        if self.symptom is Symptom.WRITES:
            return f"{Harm(self.key).noun}s to {self.dependency}"
        text = {
            Symptom.STORM: f"retry storm on {self.dependency}",
            Symptom.LEAKS: "leaks",
            Symptom.STAYED_DOWN: "no recovery",
            Symptom.OBJECTIVE: self.key,
            Symptom.BACKLOG: "backlog",
            Symptom.NO_SUCCESS: "no task succeeded",
        }[self.symptom]
        if self.task:
            text += f' of "{self.task}"'
        return f'{text} in "{self.stage}"' if self.stage else text


class Sighting(NamedTuple):
    presence: Presence
    measured: str | None = None


class RunFailures:
    """The failures of one run or rerun, by the same rules as its verdict."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.capacity = find_capacity(evidence)
        self.judged = list(judge_run(evidence, self.capacity))
        self._allowed = evidence.slo.allow if evidence.slo else []

    @cached_property
    def present(self) -> list[RunFailure]:
        """The gravest first."""
        evidence = self.evidence
        found = [RunFailure(Symptom.STORM, dependency=each.dependency) for each in self._storms()]
        for harm in Harm:
            if harm not in self._allowed:
                names = sorted({c.attempt.dependency for c in evidence.outcomes.certain(harm)})
                found += [RunFailure(Symptom.WRITES, harm, name) for name in names]
        if evidence.outcomes.leaks and "leaks" not in self._allowed:
            found.append(RunFailure(Symptom.LEAKS))
        if not (evidence.slo and evidence.slo.recovery):
            down = stability.failed_recoveries(evidence)
            found += [RunFailure(Symptom.STAYED_DOWN, stage=each.stage) for each in down]
        for each in self.judged:
            if each.result == "fail":
                where = {"stage": each.stage, "task": each.task}
                found.append(RunFailure(Symptom.OBJECTIVE, each.objective, **where))
        if any(overload.failures(evidence, self.capacity)):
            name = next(s.spec.name for s in evidence.run.stages if s.purpose == "production")
            found.append(RunFailure(Symptom.BACKLOG, stage=name))
        counts = evidence.load.judged.counts
        if not found and counts.scheduled > counts.interrupted and not counts.succeeded:
            found.append(RunFailure(Symptom.NO_SUCCESS))
        return list(dict.fromkeys(found))

    def sighting(self, failure: RunFailure) -> Sighting:
        """How this run fared at a failure of its own or of another run of the same stages."""
        gone, measured = self._is_gone(failure)
        if failure in self.present:
            return Sighting(Presence.PRESENT, measured)
        return Sighting(Presence.GONE if gone else Presence.UNCLEAR, measured)

    def _is_gone(self, failure: RunFailure) -> tuple[bool, str | None]:
        """Whether there is evidence against a failure, and what was measured."""
        evidence, symptom = self.evidence, failure.symptom
        if symptom is Symptom.STORM:
            if storms := self._storms(failure.dependency):
                return False, f"{max(s.peak_amplification for s in storms):.1f} attempts a call"
            watched = [r for r in stability.judged_recoveries(evidence) if r.storm or r.still_down]
            if any(each.recovery_s is None for each in watched):
                return False, "not seen to end"
            return True, "ends by itself" if any(r.storm for r in watched) else "none"
        if symptom is Symptom.WRITES:
            calls = self._harmful_calls(failure)
            certain = sum(not each.doubt for each in calls)
            doubtful = f", and {len(calls) - certain:,} possible" if len(calls) > certain else ""
            return not calls, f"{certain:,}{doubtful}"
        if symptom is Symptom.LEAKS:
            return not evidence.outcomes.leaks, f"{evidence.outcomes.leaks:,}"
        if symptom is Symptom.STAYED_DOWN:
            own = self._recoveries(failure)
            worst = max(own, key=lambda each: (each.recovery_s is None, each.down_s), default=None)
            return (worst.recovery_s is not None, worst.finding) if worst else (False, None)
        if symptom is Symptom.OBJECTIVE:
            return self._is_met(failure)
        if symptom is Symptom.BACKLOG:
            stages = [stage for stage in evidence.run.stages if stage.spec.name == failure.stage]
            grows = any(growth(s, evidence.of(s), evidence.unloaded) != "none" for s in stages)
            return bool(stages) and not grows, "growing" if grows else "steady"
        succeeded = evidence.load.counts.succeeded
        return succeeded > 0, f"{succeeded:,} succeeded"

    def judgements_of(self, failure: RunFailure) -> list[Judgement]:
        wanted = (failure.key, failure.stage, failure.task)
        return [each for each in self.judged if (each.objective, each.stage, each.task) == wanted]

    def successes(self) -> Successes:
        """Which tasks succeeded in each load stage that has no fault to fail them."""
        found = {}
        for stage in self.evidence.run.stages:
            if stage.spec.role == "load" and not stage.spec.faults:
                tasks = self.evidence.of(stage).judged.tasks.sort_values("scheduled_s")
                found[stage.spec.name] = (tasks["outcome"] == Outcome.SUCCEEDED).tolist()
        return found

    def meets_success(self, stage: str) -> bool:
        return self._is_met(RunFailure(Symptom.OBJECTIVE, "success", stage=stage))[0]

    def _is_met(self, failure: RunFailure) -> tuple[bool, str | None]:
        own = self.judgements_of(failure)
        if not own:
            return False, None
        worst = min(own, key=lambda each: (each.result != "fail", _meets_its_limit(each)))
        return all(map(_meets_its_limit, own)), worst.measured.split(" (")[0]

    def stages_of(self, failure: RunFailure) -> set[int]:
        """The stages to rerun for a failure: where it was seen, and what set it off."""
        evidence = self.evidence
        stages = evidence.run.stages
        if failure.symptom is Symptom.WRITES:
            rows = [each.attempt.row for each in self._harmful_calls(failure) if not each.doubt]
            seen = evidence.whole.of_calls("stage").iloc[rows].value_counts().index.tolist()
            planned = {n for n in seen if stages[n].purpose not in ("search", "settle")}
            return planned or set(seen[:1])
        if failure.symptom is Symptom.LEAKS:
            return set(evidence.whole.tasks["stage"][evidence.whole.tasks["leaks"] > 0].tolist())
        if watches := self._recoveries(failure):
            return set().union(*map(self._stages_around, watches))
        if failure.symptom is Symptom.STORM:
            storms = self._storms(failure.dependency)
            return set().union(*(self._stages_between(s.start_s, s.end_s) for s in storms))
        if failure.stage:
            return {stage.index for stage in stages if stage.spec.name == failure.stage}
        return {stage.index for stage in stages if stage.spec.role == "load"}

    @property
    def never_reached(self) -> bool:
        return verdict.never_reached(self.evidence.whole) is not None

    def _storms(self, dependency: str | None = None) -> list[Storm]:
        if "storms" in self._allowed:
            return []
        sustained = [storm for storm in self.evidence.storms if storm.self_sustaining]
        return [storm for storm in sustained if dependency in (None, storm.dependency)]

    def _harmful_calls(self, failure: RunFailure) -> list[HarmfulCall]:
        wanted = failure.key, failure.dependency
        harms = self.evidence.outcomes.effects.harms
        return [each for each in harms if (each.harm, each.attempt.dependency) == wanted]

    def _recoveries(self, failure: RunFailure) -> list[Recovery]:
        """The watches after a trigger that this failure is about."""
        recoveries = self.evidence.recoveries
        if failure.symptom is Symptom.STORM:
            return [
                each
                for each in recoveries
                for storm in self._storms(failure.dependency)
                if storm.trigger == each.trigger
                and storm.start_s < each.end_s + each.observed_s
                and storm.end_s > each.start_s
            ]
        if failure.symptom is Symptom.STAYED_DOWN or failure.key == "recovery":
            return [each for each in recoveries if each.stage == failure.stage]
        return []

    def _stages_around(self, watch: Recovery) -> set[int]:
        """From the load that the trigger met to the end of the watch."""
        found = self._stages_between(watch.start_s, watch.end_s + watch.observed_s)
        before = self._stages_between(watch.start_s - 3 * SAME_TIME_S, watch.start_s)
        return found | before

    def _stages_between(self, from_s: float, until_s: float) -> set[int]:
        return {
            stage.index
            for stage in self.evidence.run.stages
            if stage.end_s > from_s + SAME_TIME_S
            and stage.start_s < until_s - SAME_TIME_S
            and stage.purpose != "settle"
        }


def _meets_its_limit(judgement: Judgement) -> bool:
    """Whether it passed, or its figure meets the limit and only more tasks are wanted."""
    rate = judgement.value.rate
    if judgement.result != "inconclusive" or not judgement.tasks_needed or rate is None:
        return judgement.result == "pass"
    if judgement.wanted.startswith("at most"):
        return rate <= judgement.limit
    return rate >= judgement.limit
