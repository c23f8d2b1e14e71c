"""Chooses the loads of a sign-off's capacity search.

With a `stage` that the profile sets, each step is long enough to pass. In a plan that is sized in
tasks, short steps find the limit, and then a full one confirms the highest load that held.
"""

import math
from collections.abc import Sequence

from loadgen.analysis.evidence import Evidence
from loadgen.analysis.slo.capacity import Step, bracket, ordered_steps
from loadgen.analysis.slo.capacity_search import judge_short_step, judge_step
from loadgen.runs.signoff.parts import Part
from loadgen.runs.signoff.plan import Plan

MAX_SEARCH_STEPS = 12
_MAX_CONFIRMATIONS = 3
_AIM = 0.94  # of the throughput at which an overloaded step levelled off
# A step that served less than this part of its load lost tasks to the deadline, and so understates
# the limit. The next one is at `_BEYOND` times what it served.
_MILD, _BEYOND = 0.6, 1.5
_LOWEST = 1 / 16  # of production
_STEP_DOWN = 0.87  # after a load that was not confirmed
_LEAST_GAIN = 1.25  # times production: a second full step is not worth less than this
_WANDER = 5.2  # times the square root of its tasks, a full step must stay below the limit
_NEAR = 1.5  # times a load that held: a full step is tried this far without a short one first


class CapacitySearch:
    """Gives the next step, from the results of those so far. The first is the production stage.

    `burst_load` is that of a burst drill which did not slow the target. If the top load is near
    it, the search begins with a full step there.
    """

    def __init__(self, plan: Plan, burst_load: float = 0.0) -> None:
        self._plan = plan
        self._top_is_near = (
            plan.sized_in_tasks and plan.signoff.load < plan.top <= _NEAR * burst_load
        )
        # The load is raised by `_growth`, until what failed is within `_bracket` of what passed.
        self._growth, self._bracket = (4, 1.1) if plan.sized_in_tasks else (2, 1.06)
        self._short_rate_steps = plan.sized_in_tasks and bool(plan.signoff.rate)
        slo = plan.profile.slo
        self._wanted = plan.signoff.load * slo.headroom if slo and slo.headroom else 0.0
        self._steps: list[Step] = []
        self._confirmations: list[Step] = []
        self._confirming = False
        self._proven = 0.0  # the highest load whose first step was already a full one, and passed

    @property
    def ended_well(self) -> bool:
        """Whether the last step was a full one that passed, at production load or more."""
        last = self._confirmations[-1:]
        return any(s.result == "pass" and s.load >= self._plan.signoff.load for s in last)

    @property
    def _begins_at_top(self) -> bool:
        """Whether the step after production is due, and is to be a full one at the top load."""
        return self._top_is_near and [step.result for step in self._steps] == ["pass"]

    def foreseen(self) -> list[Part]:
        """Return the most steps that are run if nothing gives way."""
        plan, parts = self._plan, []
        if longer := plan.longer_production():
            parts.append(longer)
        load = plan.signoff.load
        while load < plan.top:
            load = min(self._growth * load, plan.top)
            parts.append(plan.search(load))
        if load > plan.signoff.load and plan.sized_in_tasks:
            parts.append(plan.confirmation(load))
        return parts

    def add(self, evidence: Evidence) -> None:
        """Take in the step that has just run, which is the last stage of `evidence`."""
        stage = evidence.run.stages[-1]
        if self._confirming:
            self._confirmations.append(judge_step(evidence, stage))
        elif self._begins_at_top:
            self._steps.append(judge_short_step(evidence, stage))
            if self._steps[-1].result == "pass":
                self._confirmations.append(judge_step(evidence, stage))
        elif self._plan.sized_in_tasks:
            self._steps.append(judge_short_step(evidence, stage))
            plan, count = self._plan, len(evidence.of(stage).tasks)
            is_full = (
                stage.end_s - stage.start_s >= 0.99 * plan.stage_s
                and count >= plan.confirming_tasks
            )
            if is_full and (step := judge_step(evidence, stage)).result == "pass":
                self._proven = max(self._proven, step.load)
        else:
            self._steps.append(judge_step(evidence, stage))

    def next_part(self) -> Part | None:
        """Return the next step, or None to end the search."""
        if self._begins_at_top:
            return self._plan.confirmation(self._plan.top)
        if not self._confirming and (load := self._next_load()) is not None:
            return self._plan.search(load)
        self._confirming = True
        if self._plan.sized_in_tasks and (load := self._load_to_confirm()) is not None:
            return self._plan.confirmation(load)
        return None

    def _ordered(self, steps: Sequence[Step]) -> list[Step]:
        return ordered_steps(steps, open_model=bool(self._plan.signoff.rate))

    def _lowest_failed(self) -> Step | None:
        """The lowest step that failed by itself, and not for what a higher one served."""
        failed = (step for step in self._steps if step.result == "fail")
        return min(failed, key=lambda step: step.load, default=None)

    def _rounded(self, load: float) -> float:
        return float(f"{load:.3g}") if self._plan.signoff.rate else round(load)

    def _next_load(self) -> float | None:
        """The first load worth a step that has not been tried, or None if the limit is found."""
        plan, ordered = self._plan, self._ordered(self._steps)
        if len(ordered) > MAX_SEARCH_STEPS or not ordered:
            return None
        for rule in (self._to_check_a_plateau, self._to_close_in, self._to_rule_out_headroom):
            if (load := rule(ordered)) is None:
                continue
            load = self._rounded(load)
            tried = any(abs(load - step.load) <= 0.01 * load for step in ordered)
            if not tried and load >= plan.signoff.load * _LOWEST:
                return min(load, plan.top)
        return None

    def _to_check_a_plateau(self, ordered: list[Step]) -> float | None:
        """A milder overload, if a load that held is failed only for what a heavy one served.

        A heavy overload loses tasks to the deadline, so it may serve far less than the limit.
        """
        failed = self._lowest_failed()
        if failed is None or not self._short_rate_steps or self._provable():
            return None
        below = [step for step in ordered if step.load < failed.load]
        if any(step.result == "fail" for step in below):
            return self._between(below[-1].load, failed)
        return None

    def _to_close_in(self, ordered: list[Step]) -> float | None:
        """The load grows until a step fails, and then closes in on the limit."""
        plan, (best, above) = self._plan, bracket(ordered)
        first_failed = next((s for s in ordered if s.result == "fail" or s.by_generator), None)
        if first_failed is None and (not plan.sized_in_tasks or ordered[-1].load < 0.99 * plan.top):
            return min(self._growth * ordered[-1].load, plan.top)
        if best and above:
            return self._between(best.load, above)
        if first_failed is None:
            return None
        if below := [step.load for step in ordered if step.load < first_failed.load]:
            return self._between(below[-1], first_failed)
        if first_failed.served < first_failed.load / 2:
            return max(_AIM * first_failed.served, first_failed.load / 4)
        return first_failed.load / 2

    def _to_rule_out_headroom(self, ordered: list[Step]) -> float | None:
        """A load just under the headroom wanted. If it fails, the headroom is proved missed."""
        best, _ = bracket(ordered)
        failed = self._lowest_failed()
        load = 0.99 * self._wanted
        if self._short_rate_steps and best and failed and best.load < load < failed.load:
            return load
        return None

    def _between(self, low: float, high: Step) -> float:
        """The next load between these two, or `low` if they are near enough."""
        provable = self._provable()
        if high.load <= low * self._bracket or (provable and provable <= _NEAR * low):
            return self._for_headroom(low, high.load)
        if not self._plan.signoff.rate or high.served >= 0.9 * high.load:
            return math.sqrt(low * high.load)
        aim = _AIM * high.served
        if self._plan.sized_in_tasks:
            aim = provable or _BEYOND * high.served
        return aim if 1.02 * low < aim < high.load else math.sqrt(low * high.load)

    def _provable(self) -> float | None:
        """The highest load that a full step is likely to prove, if throughput has levelled off.

        Nearer to its limit, a queue wanders too far for so many tasks to show that it is steady.
        """
        plan = self._plan
        limits = [
            step.served
            for step in [*self._steps, *self._confirmations]
            if step.result == "fail" and _MILD * step.load <= step.served < 0.9 * step.load
        ]
        if not (limits and self._short_rate_steps):
            return None
        tasks = max(plan.confirming_tasks, max(limits) * plan.stage_s)
        return max(limits) * min(_AIM, 1 - _WANDER / math.sqrt(tasks))

    def _for_headroom(self, low: float, high: float) -> float:
        """The load that would show the headroom wanted, if it lies between these. Else `low`."""
        # What a step serves is a little below its load, and more so in a short one.
        wanted = (1.05 if self._plan.sized_in_tasks else 1.02) * self._wanted
        return wanted if low < wanted < high else low

    def _load_to_confirm(self) -> float | None:
        """The highest load that held in a short step, and then lower ones until one passes."""
        production, done = self._steps[0], self._confirmations
        if not done:
            best, above = bracket(self._ordered(self._steps))
            if best is None:
                return None
            load = min(best.load, self._provable() or math.inf)
            if above and best.load < (provable := self._provable() or 0) < above.load:
                load = min(provable, _NEAR * best.load)
            return self._if_worth_it(self._for_headroom(load, 1.01 * best.load))
        best, _ = bracket(self._ordered([*self._steps, *done]))
        last = done[-1]
        passed = last.result == "pass" and best is not None and best.load >= last.load
        if passed or len(done) >= _MAX_CONFIRMATIONS:
            return None
        load = _STEP_DOWN * last.load
        if last.result == "fail":
            load = min(load, _AIM * last.served, self._provable() or math.inf)
            load = max(load, math.sqrt(last.load * min(production.load, last.load / 2)))
        load = self._for_headroom(load, 0.98 * last.load)
        settled = production.result == "pass" and not production.load < self._wanted <= load
        return None if settled and load < _LEAST_GAIN * production.load else self._if_worth_it(load)

    def _if_worth_it(self, load: float) -> float | None:
        """The load, rounded, unless it was confirmed before or production has shown as much."""
        load, production = self._rounded(load), self._steps[0]
        if load <= 1.01 * self._proven or (production.result == "pass" and load <= production.load):
            return None
        tried = any(math.isclose(load, step.load, rel_tol=0.01) for step in self._confirmations)
        return None if tried else load
