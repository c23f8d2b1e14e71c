"""Simulated histories at real scale: 0.2 to 2 tasks a second, each of 10 to 120 s.

A history is one agent habit meeting one kind of trouble. Whether it holds a storm is read from the
server's own ledger, which knows each request's true call and why it failed.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from tests.analysis.builders import fault, stage
from tests.analysis.resilience.simulator import Entry, Policy, Scenario, Simulation

# The detector's thresholds were set on these habits, with seeds under 100.
TUNING_HABITS = {
    "stock SDK": Policy(3, 0.5, factor=2, jitter=0.25),
    "at once": Policy(4),
    "no retries": Policy(1),
    "one retry": Policy(2, 1.0),
    "budget": Policy(3, 0.5, factor=2, jitter=1, budget=0.1),
}
HELD_OUT_HABITS = {
    "nested retries": Policy(3, 0.5, factor=2, jitter=0.25, rounds=3),
    "patient": Policy(7, 2.0, factor=2, jitter=1, longest_wait_s=60),
    "fixed wait": Policy(5, 5.0, obeys=False),
    "breaker": Policy(3, 1.0, breaker_s=15),
    "fallback": Policy(3, 0.5, factor=2, falls_back=True),
    "rewording": Policy(4, 1.0, factor=1.5, jitter=0.5, rewords=True),
}


@dataclass(frozen=True)
class Agent:
    """An agent's pace, and the scenario in which nothing goes wrong for it."""

    rate: float
    task_s: float
    calm: Scenario

    @property
    def calls_per_s(self) -> float:
        return self.rate * self.calm.steps[0]

    @property
    def watch_s(self) -> int:
        """How long load stays on after a trigger."""
        return round(max(80 / self.rate, 5 * self.task_s))

    def drill(self, for_s: float, closed: bool = False, **spec: Any) -> Scenario:
        load = {"users": math.ceil(self.rate * self.task_s)} if closed else {"rate": self.rate}
        after_s, for_s = round(self.task_s), round(for_s)
        faults = [fault(after_s, for_s, dependency="api", **spec)]
        stages = [
            stage("peak", round(max(100 / self.rate, 3 * self.task_s)), **load),
            stage("drill", after_s + for_s + self.watch_s, role="drill", faults=faults, **load),
        ]
        return replace(self.calm, stages=stages)

    def short_of_slots(self, scenario: Scenario, headroom: float) -> Scenario:
        call_s = scenario.slots / scenario.capacity
        slots = math.ceil(headroom * self.calls_per_s * call_s)
        return replace(scenario, slots=slots, capacity=slots / call_s)


def _between(random: Random, low: float, high: float) -> float:
    return math.exp(random.uniform(math.log(low), math.log(high)))


def agent_of(random: Random, habit: Policy) -> Agent:
    rate, task_s = round(_between(random, 0.2, 2), 2), _between(random, 10, 120)
    steps, in_calls = random.randint(1, 6), random.uniform(0.4, 0.9)
    call_s, slots = in_calls * task_s / steps, 2000
    calm = Scenario(
        [stage("peak", round(max(200 / rate, 6 * task_s)), rate=rate)],
        replace(habit, timeout_s=4 * call_s),
        slots=slots,
        capacity=slots / call_s,
        spread=0.4,
        steps=(steps,),
        work_s=(1 - in_calls) * task_s / steps,
        deadline_s=10 * task_s,
        flaky=random.choice([0, 0.01, 0.05]) if habit.attempts > 1 else 0,
        wrong=random.choice([0, 0, 0.03]),
        tied=random.choice(["traced", "traced", "traced" if habit.rewords else "untraced"]),
    )
    return Agent(rate, task_s, calm)


def outage(random: Random, agent: Agent) -> Scenario:
    return agent.drill(_between(random, 10, 120))


def outage_for_users(random: Random, agent: Agent) -> Scenario:
    return agent.drill(_between(random, 20, 120), closed=True)


def brownout(random: Random, agent: Agent) -> Scenario:
    return agent.drill(_between(random, 40, 120), probability=random.uniform(0.85, 0.95))


def slowdown(random: Random, agent: Agent) -> Scenario:
    delay = f"{agent.calm.policy.timeout_s:.1f}s"
    return agent.drill(agent.task_s * random.uniform(1, 4), kind="latency", delay=delay)


def stall_with_few_slots(random: Random, agent: Agent) -> Scenario:
    stalled = agent.drill(agent.calm.policy.timeout_s * random.uniform(2, 4), kind="timeout")
    return agent.short_of_slots(stalled, random.choice([1.6, 2.5, 8]))


def quota(random: Random, agent: Agent) -> Scenario:
    requests = max(1, round(30 * agent.calls_per_s * random.uniform(0.05, 0.2)))
    return agent.drill(random.uniform(90, 180), kind="rate_limit", requests=requests, per="30s")


def overload(random: Random, agent: Agent) -> Scenario:
    return agent.short_of_slots(agent.calm, random.uniform(0.3, 0.6))


def outage_that_is_waited_out(random: Random, agent: Agent) -> Scenario:
    return agent.drill(random.uniform(10, 40), retry_after="45s")


def mild_fault(random: Random, agent: Agent) -> Scenario:
    return agent.drill(_between(random, 40, 120), probability=random.uniform(0.1, 0.3))


def flakiness(random: Random, agent: Agent) -> Scenario:
    return replace(agent.calm, flaky=random.uniform(0.1, 0.45))


def bad_requests(random: Random, agent: Agent) -> Scenario:
    return replace(agent.calm, poisoned=random.uniform(0.03, 0.2))


def polling(random: Random, agent: Agent) -> Scenario:
    return replace(agent.calm, repeats_s=random.uniform(1, 3))


TROUBLES: list[Callable[[Random, Agent], Scenario]] = [
    outage, outage_for_users, brownout, slowdown, stall_with_few_slots, quota, overload,
    outage_that_is_waited_out, mild_fault, flakiness, bad_requests, polling,
]  # fmt: skip


def history(trouble: Callable[[Random, Agent], Scenario], habit: Policy, seed: str) -> Simulation:
    random = Random(seed)
    return Simulation(trouble(random, agent_of(random, habit)), random.getrandbits(32))


def holds_a_storm(ledger: list[Entry]) -> bool:
    """Whether, while the server let callers down, five tasks' retries multiplied calls in vain."""
    places = [place for place, entry in enumerate(ledger) if entry.refused]
    if not places:
        return False
    during = ledger[places[0] : places[-1] + 1]
    # A stray timeout long before or after is not part of the trouble.
    gain = best = first = 0
    worst: list[Entry] = []
    for place, entry in enumerate(during):
        gain += 1 if entry.refused else -1
        if gain <= 0:
            gain, first = 0, place + 1
        elif gain > best:
            best, worst = gain, during[first : place + 1]
    calls = {entry.call for entry in worst}
    retries = [entry for entry in worst if entry.retry]
    return (
        len({entry.task for entry in retries if entry.refused}) >= 5
        and 2 * sum(entry.refused for entry in retries) > len(retries)
        and sum(entry.call in calls for entry in ledger) >= 1.5 * len(calls)
    )
