"""Plans a sign-off: the stages that are known beforehand, and the next step of the search."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pydantic import ValidationError

from loadgen.analysis.slo.capacity import Step, bracket, ordered_steps
from loadgen.analysis.stats.shares import count_to_pass
from loadgen.errors import BadInput
from loadgen.faults.kinds import signoff_faults
from loadgen.profile.models.objectives import Objectives
from loadgen.profile.models.profile import Profile
from loadgen.profile.models.stages import Fault, Signoff, Stage
from loadgen.profile.models.targets.base import AGENT, MODEL
from loadgen.profile.models.values import format_seconds
from loadgen.records import Purpose
from loadgen.workload.arrivals import length_s
from loadgen.workload.depth import turns_at

MAX_SEARCH_STEPS = 12
_BRACKET = 1.06  # the search ends when what failed is within this of what passed
_AIM = 0.94  # of the throughput at which an overloaded step levelled off
_LOWEST = 1 / 16  # of production
_TASK_LENGTHS_PER_STAGE = 5
_SPARE_TASKS = 1.25  # times what a flawless step needs, so that one failure does not undo it
_FAULT_SHARE = 0.1
_FEWEST_HITS = 15  # so that a fault of the suite is all but sure to fire
_FEWEST_DEEP_TASKS = 30
_SHORTEST_DISRUPTION_S, _SHORTEST_WATCH_S = 3.0, 12.0  # less than these cannot show a storm


class Part(NamedTuple):
    """Stages that run back to back. The target may recover before the next part."""

    purpose: Purpose
    stages: list[Stage]


def _fewest_tasks(wanted: Objectives) -> int:
    allowed = [1 - limit.share for limit in wanted.percentiles()]
    allowed += [1 - (wanted.success or 0), wanted.silent_failures or 0]
    return max((count_to_pass(share) for share in allowed if 0 < share < 1), default=0)


def _planned(spec: dict[str, Any]) -> Stage:
    """Return the stage. Raises BadInput if the sign-off's figures take it past a limit."""
    try:
        return Stage.model_validate(spec)
    except ValidationError as error:
        found = error.errors()[0]
        key = next(iter(found["loc"]), "load")
        raise BadInput(
            f'signoff: the stage "{spec["name"]}" is past a limit ({key}: {found["msg"]}); '
            "lower the sign-off's load, `search_up_to`, `burst`, `stage` or `baseline_tasks`"
        ) from None


class Plan:
    """Makes the stages of a sign-off from its profile."""

    def __init__(self, profile: Profile, signoff: Signoff) -> None:
        if signoff.users and any(task.data and task.data.order == "once" for task in profile.tasks):
            raise BadInput(
                "a sign-off with `users` cannot know how many rows of `once` data each stage "
                "needs; give it a `rate`, or choose another order"
            )
        self.profile = profile
        self.signoff = signoff
        self.top = signoff.search_up_to or 4 * signoff.load
        self.task_s = 0.0  # how long a task lasts, once the unloaded stage has shown it
        weights = sum(task.weight for task in profile.tasks)
        turns = sum(task.weight * task.depth for task in profile.tasks)
        self.mean_depth = turns / weights if weights else 1.0

    @property
    def stage_s(self) -> float:
        """The length of a stage. Long tasks need longer ones, as load takes a task to build up."""
        return max(self.signoff.stage, _TASK_LENGTHS_PER_STAGE * self.task_s)

    @property
    def fewest_tasks(self) -> int:
        """How many tasks a stage needs to meet the SLO's shares of tasks, if none of them fails."""
        slo, tasks = self.profile.slo, self.profile.tasks
        if slo is None:
            return 0
        weights = sum(task.weight for task in tasks)
        needs = [_fewest_tasks(slo)]
        for task in tasks:
            if task.name in slo.tasks:
                needs.append(math.ceil(_fewest_tasks(slo.tasks[task.name]) * weights / task.weight))
        return max(needs)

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
            return _planned(spec | {"users": max(1, round(load))})
        return _planned(spec | {"rate": load, "arrivals": self.signoff.arrivals})

    def _exact(self, stage: Stage) -> Stage:
        """Return the stage with its random arrivals stretched to offer its rate exactly."""
        if not isinstance(stage.rate, float) or not stage.duration:
            return stage
        tasks = max(1, round(stage.rate * stage.duration))
        counted = stage.model_copy(update={"tasks": tasks, "duration": None})
        natural_s = length_s(counted, self.profile.seed) or stage.duration
        return counted.model_copy(update={"rate": stage.rate * natural_s * stage.rate / tasks})

    def foreseen(self) -> list[Part]:
        """Return the parts that are run if nothing gives way, without the probes between them."""
        parts = [self.unloaded(), self.production(), *self.depths(), *self.faults()]
        parts += self.drills(self.dependencies)
        load = self.signoff.load
        while load < self.top:
            load = min(2 * load, self.top)
            parts.append(self.search(load))
        return parts

    def unloaded(self) -> Part:
        signoff = self.signoff
        stage = {"name": "unloaded", "role": "baseline", "users": min(2, signoff.users or 2)}
        stage |= {"tasks": signoff.baseline_tasks, "trials": signoff.trials}
        return Part("unloaded", [_planned(stage | {"duration": format_seconds(signoff.stage)})])

    def _as_production(self, name: str, role: str, faults: Sequence[Fault] = ()) -> Stage:
        """Return a stage with the production stage's tasks and times, which is then its control."""
        signoff = self.signoff
        stage = self.stage(
            name, role, signoff.load, self.stage_s, draws="production", faults=faults
        )
        return self._exact(stage)

    def production(self) -> Part:
        warm = self.stage(
            "warm-up", "warmup", self.signoff.load, max(self.stage_s / 10, self.task_s)
        )
        return Part("production", [warm, self._as_production("production", "load")])

    def depths(self) -> Iterator[Part]:
        """Yield a part for each depth. Deep tasks arrive less often, for equal turns a second."""
        signoff, slo, seen = self.signoff, self.profile.slo, set()
        if not self.profile.tasks and "depths" not in signoff.model_fields_set:
            return  # a locustfile's tasks may have no way to stretch
        fewest: float = _FEWEST_DEEP_TASKS
        if slo and slo.holds_to_depth and slo.success and slo.success < 1:
            fewest = max(fewest, _SPARE_TASKS * count_to_pass(1 - slo.success))
        for depth in sorted(signoff.depths):
            turns = tuple(turns_at(task, depth) for task in self.profile.tasks) or (depth,)
            if turns in seen:
                continue
            seen.add(turns)
            stretch, load = max(1.0, max(turns) / self.mean_depth), signoff.load
            if signoff.rate:
                load = max(load / stretch, min(load, fewest / self.stage_s))
            deadline = format_seconds(self.profile.deadline * stretch)
            stage = self.stage(
                f"depth {depth}", "explore", load, self.stage_s, depth=depth, deadline=deadline
            )
            yield Part("depth", [stage])

    def faults(self, attempts: dict[tuple[str, str | None], int] | None = None) -> Iterator[Part]:
        """Yield a part for each fault.

        `attempts` counts those of the production stage, by dependency and by tool, once they are
        known.
        """
        faults = self.signoff.faults
        for place, fault in enumerate(self._suite(attempts) if faults is None else faults, 1):
            stage = self._as_production(f"fault {place}: {fault.label}", "drill", [fault])
            yield Part("fault", [stage])

    def _suite(self, attempts: dict[tuple[str, str | None], int] | None) -> Iterator[Fault]:
        """Yield the standard faults for each dependency that production load calls."""
        for name in self.dependencies:
            specs = signoff_faults("all")
            if self._is_model(name):
                specs += signoff_faults("models")
            else:
                specs += signoff_faults("services")
                for spec in signoff_faults("writes"):
                    specs += [spec | {"tool": tool} for tool in self._writers(name)]
            for spec in specs:
                seen = math.inf if attempts is None else attempts.get((name, spec.get("tool")), 0)
                if seen:
                    share = round(min(1, max(_FAULT_SHARE, _FEWEST_HITS / seen)), 1)
                    yield Fault.model_validate({"dependency": name, "probability": share} | spec)

    def _is_model(self, name: str) -> bool:
        declared = self.profile.dependencies.get(name)
        return declared.is_model if declared else name == MODEL

    def _writers(self, name: str) -> list[str]:
        if name in self.profile.mcp_servers and name not in self.profile.dependencies:
            return self.profile.mcp_servers[name].writes
        declared = self.profile.dependencies.get(name)
        tools: dict[str, Any] = declared.tools if declared else self.profile.own_tools
        return [tool for tool in self.profile.all_dependencies[name] if tools[tool].writes]

    def drills(self, dependencies: Sequence[str]) -> Iterator[Part]:
        """Yield the outage and burst drills. The outage hits a model, or else the first given."""
        signoff, slo, load = self.signoff, self.profile.slo, self.signoff.load
        before_s = max(self.stage_s / 5, _SHORTEST_DISRUPTION_S)
        disruption_s = max(self.stage_s / 10, _SHORTEST_DISRUPTION_S)
        allowed_s = slo.recovery if slo and slo.recovery else 0
        after_s = max(
            self.stage_s - before_s - disruption_s, 1.25 * allowed_s + 2, _SHORTEST_WATCH_S
        )
        if dependencies and "outage" in signoff.drills:
            fault = {"dependency": min(dependencies, key=lambda name: not self._is_model(name))}
            fault |= {
                "kind": "status",
                "after": format_seconds(before_s),
                "for": format_seconds(disruption_s),
            }
            lasts_s = before_s + disruption_s + after_s
            yield Part("outage", [self.stage("outage", "drill", load, lasts_s, faults=[fault])])
        if "burst" in signoff.drills:
            stages = [
                self.stage("before the burst", "drill", load, before_s),
                self.stage("burst", "drill", load * signoff.burst, disruption_s),
                self.stage("after the burst", "drill", load, after_s),
            ]
            yield Part("burst", stages)

    def search(self, load: float) -> Part:
        """Return a step of the capacity search, long enough to pass if flawless, within reason."""
        lasts_s = self.stage_s
        if self.signoff.rate:
            lasts_s = min(max(lasts_s, _SPARE_TASKS * self.fewest_tasks / load), 4 * lasts_s)
        name = f"search {load:g}" + ("/s" if self.signoff.rate else " users")
        return Part("search", [self._exact(self.stage(name, "explore", load, lasts_s))])

    def next_load(self, steps: Sequence[Step]) -> float | None:
        """Return the next load to try, or None to end the search.

        The load doubles until a step fails, and then closes in on the limit.
        """
        ordered = ordered_steps(steps, open_model=bool(self.signoff.rate))
        best, above = bracket(ordered)
        first_failed = next((s for s in ordered if s.result == "fail" or s.by_generator), None)
        if len(steps) > MAX_SEARCH_STEPS or not ordered:
            return None
        if first_failed is None:
            load = min(2 * ordered[-1].load, self.top)
        elif best and above:
            load = self._between(best.load, above)
        elif below := [step.load for step in ordered if step.load < first_failed.load]:
            load = self._between(below[-1], first_failed)
        else:
            load = (
                min(first_failed.load / 2, _AIM * first_failed.served)
                if first_failed.served < first_failed.load / 2
                else first_failed.load / 2
            )
            load = max(load, first_failed.load / 4)
        load = float(f"{load:.3g}") if self.signoff.rate else round(load)
        tried = any(abs(load - step.load) <= 0.01 * load for step in steps)
        return None if tried or load < self.signoff.load * _LOWEST else min(load, self.top)

    def _between(self, low: float, high: Step) -> float:
        slo = self.profile.slo
        if high.load <= low * _BRACKET:
            # A little above the headroom wanted, as what a step serves is a little below its load.
            wanted = 1.02 * self.signoff.load * slo.headroom if slo and slo.headroom else 0
            return wanted if low < wanted < high.load else low
        aim = _AIM * high.served
        if self.signoff.rate and high.served < 0.9 * high.load and aim > 1.02 * low:
            return aim
        return math.sqrt(low * high.load)
