"""Families of simulated runs whose truth follows from how each is built.

With k attempts a call and a rate r, a queue that times everything out is offered k x r. It stays
full for ever if that is above its capacity, and otherwise drains at the difference.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from tests.analysis.builders import fault, stage
from tests.analysis.resilience.simulator import Policy, Scenario


@dataclass(frozen=True)
class Case:
    scenario: Scenario
    storm: bool = False
    self_sustaining: bool | None = None
    trigger_end_s: float | None = None  # where a trigger ends under load


def _rate(random: Random, low: float = 3, high: float = 40) -> int:
    return round(math.exp(random.uniform(math.log(low), math.log(high))))


def _policy(random: Random, fewest: int = 2) -> Policy:
    return Policy(
        attempts=random.randint(fewest, 4),
        wait_s=random.choice([0, 0.1, 0.25, 0.5]),
        factor=random.choice([1, 2]),
        jitter=random.choice([0, 0.25, 1]),
    )


def _scenario(random: Random, stages: list[dict[str, Any]], **fields: Any) -> Scenario:
    """With ordinary background failures, and sometimes no tracing."""
    usual: dict[str, Any] = {
        "policy": _policy(random),
        "flaky": random.choice([0, 0, 0.02, 0.1]),
        "wrong": random.choice([0, 0.02, 0.1]),
        "tied": random.choice(["traced", "traced", "untraced"]),
    }
    return Scenario(stages, **usual | fields)


def _drill(
    random: Random, rate: int, tail_s: float = 0, **spec: Any
) -> tuple[list[dict[str, Any]], float, float]:
    """A stage with a fault in the middle, long enough at any rate; the fault's length and end."""
    after_s, for_s = round(8 + 90 / rate), round(random.uniform(6, 14) + 60 / rate)
    faults = [fault(after_s, for_s, dependency="api", **spec)]
    length_s = after_s + for_s + round(20 + 90 / rate + tail_s)
    return [stage("drill", length_s, rate=rate, faults=faults)], for_s, after_s + for_s


def outage(random: Random) -> Case:
    stages, _, end_s = _drill(random, _rate(random))
    return Case(_scenario(random, stages), True, False, end_s)


def outage_of_a_whole_stage(random: Random) -> Case:
    rate, for_s = _rate(random), random.randint(20, 30)
    stages = [
        stage("warm", 15, rate=rate, role="warmup"),
        stage("down", for_s, rate=rate, faults=[fault(dependency="api")]),
        stage("up", 30, rate=rate),
    ]
    return Case(_scenario(random, stages), True, False, 15 + for_s)


def outage_with_synchronised_backoff(random: Random) -> Case:
    """Closed users all fail together and return together, with silence in between."""
    policy = Policy(attempts=random.randint(5, 8), wait_s=random.choice([1, 2]), factor=2)
    for_s = random.randint(30, 40)
    faults = [fault(10, for_s, dependency="api")]
    stages = [stage("drill", for_s + 35, users=random.randint(20, 40), faults=faults)]
    return Case(_scenario(random, stages, policy=policy, think_s=1.0), True, False, 10 + for_s)


def outage_that_sticks(random: Random) -> Case:
    rate, policy = _rate(random, 5, 30), _policy(random, 3)
    stages, _, end_s = _drill(random, rate, policy.chain_s, kind="timeout")
    capacity = rate * random.uniform(1.6, 0.8 * policy.attempts)
    return Case(_scenario(random, stages, policy=policy, capacity=capacity), True, True, end_s)


def outage_that_drains(random: Random) -> Case:
    rate, policy = _rate(random, 3, 25), _policy(random)
    stages, _, end_s = _drill(random, rate, 50, kind="timeout")
    capacity = rate * policy.attempts * random.uniform(1.7, 3)
    return Case(_scenario(random, stages, policy=policy, capacity=capacity), True, False, end_s)


def _spike(rate: int, height: float, tail_s: float) -> list[dict[str, Any]]:
    return [
        stage("usual", 20, rate=rate),
        stage("spike", 12, rate=round(rate * height)),
        stage("after", tail_s, rate=rate),
    ]


def spike_that_sticks(random: Random) -> Case:
    rate, policy = _rate(random, 5, 25), _policy(random, 3)
    stages = _spike(rate, random.uniform(3.5, 5), 35)
    capacity = rate * random.uniform(1.6, 2.2)
    return Case(_scenario(random, stages, policy=policy, capacity=capacity), True, True, 32)


def spike_that_drains(random: Random) -> Case:
    rate, policy = _rate(random, 3, 8), replace(_policy(random), attempts=2)
    stages = _spike(rate, random.uniform(9, 11), 90)
    capacity = rate * random.uniform(5.5, 6.5)
    return Case(_scenario(random, stages, policy=policy, capacity=capacity), True, False, 32)


def quota(random: Random) -> Case:
    rate = _rate(random, 6)
    requests = max(1, int(rate * random.uniform(0.15, 0.45)))
    stages, _, end_s = _drill(random, rate, kind="rate_limit", requests=requests)
    return Case(_scenario(random, stages, policy=_policy(random, 3)), True, False, end_s)


def failing_from_the_start(random: Random) -> Case:
    faults = [fault(dependency="api", probability=random.choice([0.85, 0.95, 1]))]
    stages = [stage("down", random.randint(25, 50), rate=_rate(random), faults=faults)]
    tied = random.choice(["traced", "untraced", "identical"])
    return Case(_scenario(random, stages, tied=tied), True)


def overloaded_from_the_start(random: Random) -> Case:
    rate = _rate(random, 5)
    stages = [stage("over", random.randint(30, 50), rate=rate)]
    return Case(_scenario(random, stages, capacity=rate * random.uniform(0.4, 0.7)), True)


def steady_flakiness(random: Random) -> Case:
    stages = [stage("flaky", random.randint(40, 90), rate=_rate(random))]
    flaky = random.uniform(0.2, 0.5)
    return Case(_scenario(random, stages, policy=_policy(random, 3), flaky=flaky))


def overload_without_retries(random: Random) -> Case:
    rate = _rate(random, 5)
    stages = [stage("usual", 15, rate=rate), stage("over", 20, rate=3 * rate)]
    tied = random.choice(["traced", "untraced", "identical"])
    return Case(_scenario(random, stages, policy=Policy(1), capacity=1.5 * rate, tied=tied))


def ramp(random: Random) -> Case:
    top = _rate(random, 15, 60)
    stages = [stage("ramp", random.randint(30, 60), rate={"from": 1, "to": top})]
    return Case(_scenario(random, stages, capacity=2 * top))


def deeper_tasks(random: Random) -> Case:
    rate = _rate(random, 3, 12)
    stages = [stage("shallow", 20, rate=rate), stage("deep", 20, rate=rate)]
    return Case(_scenario(random, stages, steps=(1, random.randint(4, 10))))


def polling_or_paging(random: Random) -> Case:
    stages = [stage("poll", 30, rate=_rate(random, 3, 10))]
    steps, wait_s = (random.randint(5, 15),), random.choice([0.01, 0.5, 1])
    tied = random.choice(["traced", "untraced", "identical"])
    return Case(_scenario(random, stages, steps=steps, repeats_s=wait_s, tied=tied))


def draining_backlog(random: Random) -> Case:
    """Callers either wait their turn or give up, so the queue only ever holds first attempts."""
    rate = _rate(random, 5, 25)
    stages, _, end_s = _drill(random, rate, 50, kind="timeout")
    policy = random.choice([Policy(1), Policy(3, timeout_s=600)])
    scenario = _scenario(random, stages, policy=policy, capacity=rate * random.uniform(1.7, 2.5))
    return Case(scenario, trigger_end_s=end_s)


def retries_that_wait_out_an_outage(random: Random) -> Case:
    stages, _, end_s = _drill(random, _rate(random), 35, retry_after="35s")
    return Case(_scenario(random, stages), trigger_end_s=end_s)


def a_handful_of_calls(random: Random) -> Case:
    faults = [fault(dependency="api")]
    stages = [stage("few", 0.9, users=random.randint(2, 9), faults=faults)]
    policy = Policy(random.randint(3, 9), wait_s=1)
    return Case(_scenario(random, stages, policy=policy))


def one_looping_task(random: Random) -> Case:
    stages = [stage("loop", random.randint(25, 45), rate=_rate(random, 2, 20))]
    return Case(_scenario(random, stages, loop_at_s=random.uniform(0, 15)))


def saturated_generator(random: Random) -> Case:
    lagging_s = set(range(15, random.randint(25, 35)))
    return Case(_scenario(random, [stage("lag", 45, rate=_rate(random))], lagging_s=lagging_s))


FAMILIES: list[Callable[[Random], Case]] = [
    outage, outage_of_a_whole_stage, outage_with_synchronised_backoff, outage_that_sticks,
    outage_that_drains, spike_that_sticks, spike_that_drains, quota, failing_from_the_start,
    overloaded_from_the_start, steady_flakiness, overload_without_retries, ramp, deeper_tasks,
    polling_or_paging, draining_backlog, retries_that_wait_out_an_outage, a_handful_of_calls,
    one_looping_task, saturated_generator,
]  # fmt: skip
