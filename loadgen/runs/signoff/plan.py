"""Plans the stages of a sign-off.

A `stage` that the profile sets is the length of every stage. Without one, the plan is sized in
tasks: each part gets what its purpose needs.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from loadgen.errors import BadInput
from loadgen.profile.models.profile import Profile
from loadgen.profile.models.stages import Fault, Signoff, Stage
from loadgen.profile.models.targets.base import AGENT
from loadgen.profile.models.turns import MAX_DEPTH
from loadgen.profile.models.values import format_seconds
from loadgen.records import DataFile
from loadgen.runs.signoff.needs import FAULT_SHARE, Need, NeededIn, needs_of
from loadgen.runs.signoff.parts import Part, checked_stage, with_exact_rate
from loadgen.runs.signoff.suite import expecting_share, is_model, standard_faults
from loadgen.workload.depth import turns_at

MOST_TASKS = 2500  # a stage is lengthened no further unless the profile asks
CLOSING_CHECK = "closing check"
PROBE_TASKS = 6  # sent between two parts, to see that the target has recovered
BRIEF_PROBE_TASKS = 4  # sent first: if these do well, two more could not change the finding
_TASK_LENGTHS = 5  # in a stage whose queue must settle
_FEWEST_BUILD_UPS = 3  # a shorter production stage was under its full load too briefly to pass
_SPARE_TASKS = 1.25  # times what a flawless step needs, so that one failure does not undo it
_LONGEST_STEP = 4  # times the production stage
_FEWEST_HITS = 15  # so that a fault of the suite is all but sure to fire
_FEWEST_WRITES = 5  # expected, in the stage for a write that was too rare for production to make
_SURE_WRITES = 2  # unloaded tasks that wrote in every trial, and so will do it again
_CONCENTRATION = 5  # a short fault stage fires this many times as often, for as many hits
_MOST_CONCENTRATED = 0.5  # above this, most retries would fail, as in an outage
_MOST_LOST = 0.75  # of replies: a retry shows a duplicate write even if it fails too
_FEWEST_DEEP_TASKS = 30
_DISRUPTED_TASKS = 10  # fewer cannot show a storm
_HEALTHY_TASKS = 20  # that show a recovery
_SCOUT_TASKS = 150  # enough to show a backlog that grows by a tenth of the arrivals
_CLOSING_TASKS = 70
# Clients back off and breakers close by the clock, however short a `stage` the profile sets.
_BACKOFF_S, _COOL_DOWN_S = 3.0, 60.0

Attempts = Mapping[tuple[str, str | None], float]  # by dependency and tool; None is every tool


class Plan:
    """Makes the stages of a sign-off from its profile."""

    def __init__(
        self,
        profile: Profile,
        signoff: Signoff,
        data: Mapping[str, DataFile] | None = None,
        fail_fast: bool = False,
    ) -> None:
        if signoff.users and any(task.data and task.data.order == "once" for task in profile.tasks):
            raise BadInput(
                "a sign-off with `users` cannot know how many rows of `once` data each stage "
                "needs; give it a `rate`, or choose another order"
            )
        self.profile = profile
        self.signoff = signoff
        self.fail_fast = fail_fast
        self.sized_in_tasks = "stage" not in signoff.model_fields_set
        self.top = signoff.search_up_to or 4 * signoff.load
        # How long a long task lasts, and the mean one, once something has shown it.
        self.task_s = self.mean_task_s = 0.0
        self.loaded_task_s = 0.0  # the mean one again, with all the `users` at work
        self.build_up_s = 0.0  # how long production load took to build up
        weights = sum(task.weight for task in profile.tasks)
        turns = sum(task.weight * task.depth for task in profile.tasks)
        self.mean_depth = turns / weights if weights else 1.0
        self.needs: list[Need] = []
        if profile.slo:
            self.needs = needs_of(profile.slo, profile.tasks, data or {}, self.tested_depths)

    @property
    def stage_s(self) -> float:
        """The length of a stage. Long tasks need longer ones, as load takes a task to build up."""
        return max(self.signoff.stage, _TASK_LENGTHS * self.task_s)

    @property
    def longest_task_s(self) -> float:
        """The longest task for which no stage is lengthened."""
        return self.signoff.stage / _TASK_LENGTHS

    @property
    def settle_s(self) -> float:
        """The longest wait for the target to recover between two parts."""
        slo = self.profile.slo
        allowed_s = slo.recovery if slo and slo.recovery else 0
        return self.signoff.settle or max(2 * self.stage_s, allowed_s, _COOL_DOWN_S)

    @property
    def rate(self) -> float:
        """Tasks a second at production load. For users it is infinite until a task is timed."""
        if self.signoff.rate:
            return self.signoff.rate
        task_s = max(self.mean_task_s, self.loaded_task_s)
        return self.signoff.load / task_s if task_s else math.inf

    def _wanted_tasks(self, part: NeededIn) -> int:
        """How many tasks settle the objectives of this part, leaving out those beyond reach."""
        needs = [need for need in self.needs if need.part == part and not need.obstacle]
        most = max(MOST_TASKS, self.rate * self.stage_s)
        return max((int(min(n.ample, most)) for n in needs if n.tasks <= most), default=0)

    def fewest_tasks(self, part: NeededIn) -> int:
        """The tasks for which a stage of this part is lengthened, if it would have fewer."""
        tasks = self._wanted_tasks(part) if self.sized_in_tasks else 0
        if part == "production" or any(need.part == part for need in self.needs):
            tasks = max(tasks, self.signoff.tasks or 0)
        return tasks

    def _length_s(self, part: NeededIn, rate: float) -> float:
        return max(self.stage_s, self.fewest_tasks(part) / rate)

    @property
    def _lead_in_s(self) -> float:
        """How long production load builds up before it is judged or disrupted."""
        return max(self.stage_s / 20, self.task_s, _DISRUPTED_TASKS / self.rate)

    @property
    def production_s(self) -> float:
        return self._length_s("production", self.rate)

    @property
    def dependencies(self) -> list[str]:
        """The dependencies to break. A bare endpoint is left out: nothing could cope for it."""
        profile = self.profile
        loops = profile.own_tools or (profile.mcp_servers and profile.target.kind != "mcp")
        own = profile.own_dependencies if loops or profile.target.retry else {}
        return [name for name in own if name != AGENT] + list(profile.dependencies)

    def stage(self, name: str, role: str, load: float, lasts_s: float, **more: Any) -> Stage:
        spec = {"name": name, "role": role, "duration": format_seconds(lasts_s)} | more
        if self.signoff.users:
            return checked_stage(spec | {"users": max(1, round(load))})
        return checked_stage(spec | {"rate": load, "arrivals": self.signoff.arrivals})

    def _exact(self, stage: Stage) -> Stage:
        return with_exact_rate(stage, self.profile.seed)

    def foreseen(self, attempts: Attempts | None = None) -> list[Part]:
        """Return the parts up to the search, without the probes between them."""
        first = [self.unloaded(), *self.timing(), *self.early()]
        return [*first, self.production(), *self.after_production(attempts)]

    def after_production(self, attempts: Attempts | None = None) -> list[Part]:
        """Return the parts between production and the search, the likeliest to fail first.

        One lost reply can show a duplicate write, and a drill can show a storm. The other faults
        seldom fail an agent, and deep tasks cost the most.
        """
        faults = list(self.faults(attempts))
        lost = [part for part in faults if part.stages[0].faults[0].kind == "lost_reply"]
        called = [n for n in self.dependencies if attempts is None or attempts.get((n, None))]
        others = [part for part in faults if part not in lost]
        return [*lost, *self.drills(called), *others, *self.depths()]

    def unloaded(self) -> Part:
        signoff = self.signoff
        stage = {"name": "unloaded", "role": "baseline", "users": min(2, signoff.users or 2)}
        stage |= {"tasks": signoff.baseline_tasks, "trials": signoff.trials}
        return Part(
            "unloaded", [checked_stage(stage | {"duration": format_seconds(signoff.stage)})]
        )

    def timing(self) -> list[Part]:
        """Return a part that shows how many tasks the `users` get done, if a length rests on it."""
        if not self.signoff.users or not (self.sized_in_tasks or self.signoff.tasks):
            return []
        lasts_s = max(self.stage_s / 10, self.task_s)
        stage = self.stage("timing the users", "warmup", self.signoff.load, lasts_s)
        return [Part("settle", [stage])]

    def _as_production(
        self, name: str, role: str, lasts_s: float, faults: Sequence[Fault] = ()
    ) -> Stage:
        """Return a stage with the production stage's tasks and times, which is then its control."""
        load, more = self.signoff.load, {"draws": "production", "faults": faults}
        if self.signoff.users:
            return self.stage(name, role, load, lasts_s, **more)
        whole = self._exact(self.stage(name, role, load, self.production_s, **more))
        return whole.model_copy(update={"tasks": max(1, round(load * lasts_s))})

    def production(self) -> Part:
        stage = self._as_production("production", "load", self.production_s)
        warm_up_s = max(self.stage_s / 10, self._lead_in_s if self.sized_in_tasks else self.task_s)
        warm_up = self.stage("warm-up", "warmup", self.signoff.load, warm_up_s)
        return Part("production", [warm_up, stage])

    @property
    def tested_depths(self) -> list[int]:
        """The depths to run. A task passes through the shallow ones on its way to the deepest."""
        depths, slo = sorted(self.signoff.depths), self.profile.slo
        if "depths" in self.signoff.model_fields_set:
            return depths
        if not self.profile.tasks:
            return []  # a locustfile's tasks may have no way to stretch
        if not self.sized_in_tasks:
            return depths
        if slo and slo.holds_to_depth:
            return sorted({*depths, min(max(slo.holds_to_depth, depths[-1]), MAX_DEPTH)})
        return depths[-1:]

    def depths(self) -> Iterator[Part]:
        """Yield a part for each depth. Deep tasks arrive less often, for equal turns a second."""
        signoff, seen = self.signoff, set()
        needed = [need.tasks for need in self.needs if need.part == "depth"]
        fewest = max(_FEWEST_DEEP_TASKS, _SPARE_TASKS * max(needed, default=0))
        for depth in self.tested_depths:
            turns = tuple(turns_at(task, depth) for task in self.profile.tasks) or (depth,)
            if turns in seen:
                continue
            seen.add(turns)
            stretch = max(1.0, max(turns) / self.mean_depth)
            load, rate = signoff.load, self.rate / stretch
            if signoff.rate:
                load = rate = max(rate, min(load, fewest / self.stage_s))
            more = {"depth": depth, "deadline": format_seconds(self.profile.deadline * stretch)}
            lasts_s = self._length_s("depth", rate)
            stage = self.stage(f"depth {depth}", "explore", load, lasts_s, **more)
            yield Part("depth", [self._exact(stage) if self.sized_in_tasks else stage])

    def faults(self, attempts: Attempts | None = None) -> Iterator[Part]:
        """Yield a part for each fault. `attempts` are the production stage's, once known."""
        listed = self.signoff.faults
        for place, (fault, lasts_s) in enumerate(self._faults(attempts), 1):
            name = f"fault {place}: {fault.label}"
            usual = Part("fault", [self._as_production(name, "drill", lasts_s, [fault])])
            most = _MOST_LOST if fault.kind == "lost_reply" else _MOST_CONCENTRATED
            share = min(_CONCENTRATION * fault.probability, most)
            if listed is not None or not self._only_harms_count or share <= fault.probability:
                yield usual
                continue
            dense = fault.model_copy(update={"probability": share})
            short = self._as_production(name, "drill", lasts_s * fault.probability / share, [dense])
            again = usual.stages[0].model_copy(update={"name": f"{name}, less often"})
            yield Part("fault", [short], fallback=Part("fault", [again]))

    @property
    def _only_harms_count(self) -> bool:
        """Whether only a harm can fail a fault's stage, which takes hits rather than tasks."""
        return self.sized_in_tasks and not any(need.part == "fault" for need in self.needs)

    def _faults(self, attempts: Attempts | None) -> Iterator[tuple[Fault, float]]:
        """Yield each fault and the length of its stage, for the calls that the tasks make."""
        lasts_s = self._length_s("fault", self.rate)
        if self.signoff.faults is not None:
            yield from ((fault, lasts_s) for fault in self.signoff.faults)
            return
        for fault in standard_faults(self.profile, self.dependencies):
            expected = expecting_share(self.profile, fault.tool)
            seen = (expected or 1) * self.rate * self.production_s
            if attempts is not None:
                seen = attempts.get((fault.dependency, fault.tool), 0)
            if seen:
                in_a_stage = seen * self.stage_s / self.production_s
                share = round(min(1, max(FAULT_SHARE, _FEWEST_HITS / in_a_stage)), 1)
                # A rare call may first come late among production's tasks.
                rare_s = min(1, _FEWEST_HITS / seen) * self.production_s if share == 1 else 0
                yield fault.model_copy(update={"probability": share}), max(lasts_s, rare_s)
            elif self.sized_in_tasks and expected:
                tasks = _FEWEST_WRITES / expected
                if self.rate * self.production_s < tasks <= MOST_TASKS:
                    yield fault.model_copy(update={"probability": 1.0}), tasks / self.rate

    def early(self, unloaded: Attempts | None = None, tasks: int = 0) -> Iterator[Part]:
        """Yield the brief tests with which `--fail-fast` finds the plainest flaws cheaply.

        `unloaded` has the attempts of so many unloaded `tasks`. The full tests still follow.
        """
        signoff, slo = self.signoff, self.profile.slo
        if not (self.fail_fast and self.sized_in_tasks and slo):
            return
        called = [n for n in self.dependencies if unloaded is None or unloaded.get((n, None))]
        # With no limit on recovery, a brief watch could not tell slow from never.
        if called and slo.recovery and "outage" in signoff.drills:
            disruption_s = max(self.stage_s / 20, _DISRUPTED_TASKS / self.rate)
            watch_s = self._watch_s(disruption_s)
            part = self._outage("early outage", called, self.mean_task_s, disruption_s, watch_s)
            if (part.stages[0].duration or 0) < self.production_s / 2:
                yield part._replace(purpose="early")
        if signoff.faults is not None or not self._only_harms_count:
            return
        for fault in standard_faults(self.profile, called):
            made = math.inf if unloaded is None else unloaded.get((fault.dependency, fault.tool), 0)
            if fault.tool and made >= _SURE_WRITES * signoff.trials:
                # One trial of each unloaded task, as those are known to write.
                stage = {
                    "name": f"early {fault.label}",
                    "role": "drill",
                    "draws": "unloaded",
                    "users": min(2, signoff.users or 2),
                    "tasks": math.ceil((tasks or signoff.baseline_tasks) / signoff.trials),
                    "faults": [fault.model_copy(update={"probability": 1.0})],
                }
                yield Part("early", [checked_stage(stage)])

    def drills(self, dependencies: Sequence[str]) -> Iterator[Part]:
        """Yield the outage and burst drills. The outage hits a model, or else the first given."""
        signoff, load = self.signoff, self.signoff.load
        if self.sized_in_tasks:
            disruption_s = max(self.stage_s / 10, _DISRUPTED_TASKS / self.rate)
            before_s = self._lead_in_s
        else:
            disruption_s = max(self.stage_s / 10, _BACKOFF_S)
            before_s = max(self.stage_s / 5, _BACKOFF_S)
        # An agent that is back in time may still relapse, so `slo.recovery` never shortens this.
        after_s = max(0.7 * self.stage_s, self._watch_s(disruption_s))
        if dependencies and "outage" in signoff.drills:
            yield self._outage("outage", dependencies, before_s, disruption_s, after_s)
        if "burst" in signoff.drills:
            stages = [
                self.stage("before the burst", "drill", load, before_s),
                self.stage("burst", "drill", load * signoff.burst, disruption_s),
                self.stage("after the burst", "drill", load, after_s),
            ]
            yield Part("burst", stages)

    def _watch_s(self, disruption_s: float) -> float:
        """The least time after a disruption that shows whether the agent came back."""
        slo, gap_s = self.profile.slo, 1 / self.rate
        allowed_s = slo.recovery if slo and slo.recovery else 0
        return max(
            1.25 * allowed_s + _HEALTHY_TASKS * gap_s,
            # An agent is known to have stayed down only after so long.
            _TASK_LENGTHS * max(disruption_s, self.task_s) + gap_s,
        )

    def _outage(
        self, name: str, called: Sequence[str], before_s: float, lasts_s: float, after_s: float
    ) -> Part:
        fault = {
            "dependency": min(called, key=lambda each: not is_model(self.profile, each)),
            "kind": "status",
            "after": format_seconds(before_s),
            "for": format_seconds(lasts_s),
        }
        whole_s = before_s + lasts_s + after_s
        return Part(
            "outage", [self.stage(name, "drill", self.signoff.load, whole_s, faults=[fault])]
        )

    def search(self, load: float) -> Part:
        """Return a step of the capacity search.

        In a plan that is sized in tasks it is a short one, which only looks for the limit.
        """
        if self.sized_in_tasks:
            tasks = max(_SCOUT_TASKS, self.rate * self.stage_s / 2)
            return self._step("search", load, tasks, self.stage_s / 5)
        fewest = max((need.tasks for need in self.needs if need.part == "production"), default=0)
        tasks = max(_SPARE_TASKS * fewest, self.signoff.tasks or 0)
        return self._step("search", load, tasks, self.stage_s)

    @property
    def confirming_tasks(self) -> float:
        return max(_SCOUT_TASKS, self.rate * self.production_s)

    def confirmation(self, load: float) -> Part:
        """Return a step with as many tasks as the production stage, to show that `load` passes.

        It lasts a whole stage too. A quota for each minute lets a far higher load through at first.
        """
        return self._step("confirm", load, self.confirming_tasks, self.stage_s)

    def longer_production(self) -> Part | None:
        """Return a step at production load, if its own stage was too short for it to build up."""
        if self.production_s >= _FEWEST_BUILD_UPS * self.build_up_s:
            return None
        return self._step("hold", self.signoff.load, self.confirming_tasks, self.stage_s)

    def _step(self, word: str, load: float, tasks: float, shortest_s: float) -> Part:
        lasts_s = max(shortest_s, _TASK_LENGTHS * max(self.task_s, self.build_up_s))
        longest_s = _LONGEST_STEP * self.production_s
        if self.signoff.rate:
            lasts_s = max(lasts_s, min(tasks / load, longest_s))
        elif (self.sized_in_tasks or self.signoff.tasks) and self.mean_task_s:
            # More users than in production may get no more tasks done.
            rate = self.rate * min(1, load / self.signoff.load)
            lasts_s = max(lasts_s, min(tasks / rate, longest_s))
        name = f"{word} {load:g}" + ("/s" if self.signoff.rate else " users")
        return Part("search", [self._exact(self.stage(name, "explore", load, lasts_s))])

    def closing(self, longer: bool = False) -> Part:
        """Return a last spell of production load, in which an agent that wears out shows it."""
        whole_s = max(self.stage_s, _TASK_LENGTHS * self.build_up_s)
        name, lasts_s = CLOSING_CHECK, max(whole_s / 3, _CLOSING_TASKS / self.rate)
        if longer:
            name, lasts_s = f"longer {name}", self.production_s
        stage = self.stage(name, "warmup", self.signoff.load, lasts_s)
        return Part("settle", [self._exact(stage)])
