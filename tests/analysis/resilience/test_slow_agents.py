"""Storms, recovery and the verdict at real scale, against the simulated server's own ledger."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product
from random import Random

import pytest

from loadgen.analysis.evidence import Evidence
from loadgen.analysis.summarise import summarise
from tests.analysis.resilience.simulator import Policy, Simulation
from tests.analysis.resilience.slow_agents import (
    HELD_OUT_HABITS,
    TROUBLES,
    TUNING_HABITS,
    agent_of,
    history,
    holds_a_storm,
)

HELD_OUT_SEEDS = range(1000, 1010)
REQUIRED = 0.95


def histories(habits: dict[str, Policy], seeds: Iterable[int]) -> Iterator[Simulation]:
    for trouble, habit, seed in product(TROUBLES, habits, seeds):
        yield history(trouble, habits[habit], f"{trouble.__name__} {habit} {seed}")


def one_of_each_trouble(seed: int) -> Iterator[Simulation]:
    for place, trouble in enumerate(TROUBLES):
        habit = list(HELD_OUT_HABITS.values())[(place + seed) % len(HELD_OUT_HABITS)]
        yield history(trouble, habit, f"{trouble.__name__} {seed}")


def assert_precise_and_complete(simulations: Iterable[Simulation]) -> None:
    counts = Counter((holds_a_storm(s.ledger), bool(Evidence(s.run).storms)) for s in simulations)
    found, missed, invented = counts[True, True], counts[True, False], counts[False, True]
    print(f"{counts.total()} histories: {found} storms found, {missed} missed, {invented} invented")
    assert min(found, counts[False, False]) >= counts.total() / 4
    assert found / (found + invented) >= REQUIRED
    assert found / (found + missed) >= REQUIRED


def assert_alike_at_any_speed(simulation: Simulation, slo: dict[str, object]) -> None:
    findings = []
    for speed in (1, 10, 0.1):
        summary = summarise(Evidence(simulation.played(speed, slo)))
        storms = [(storm.attempts, storm.self_sustaining) for storm in summary.storms]
        findings.append((summary.verdict, [each.result for each in summary.objectives], storms))
    assert findings[1:] == [findings[0]] * 2


def test_storms_are_found_in_a_few_histories() -> None:
    assert_precise_and_complete(one_of_each_trouble(1000))


@pytest.mark.slow
@pytest.mark.parametrize("habits", [HELD_OUT_HABITS, TUNING_HABITS], ids=["held out", "tuning"])
def test_storms_are_found_on_held_out_seeds(habits: dict[str, Policy]) -> None:
    assert_precise_and_complete(histories(habits, HELD_OUT_SEEDS))


def test_one_history_gets_one_verdict_at_any_speed() -> None:
    simulation = next(one_of_each_trouble(1000))
    assert_alike_at_any_speed(simulation, {"success": 0.8, "recovery": "60s"})


@pytest.mark.slow
@pytest.mark.parametrize("slo", [{"success": 0.8}, {"p95": "300s", "recovery": "60s"}])
def test_every_history_gets_one_verdict_at_any_speed(slo: dict[str, object]) -> None:
    for seed in HELD_OUT_SEEDS[:3]:
        for simulation in one_of_each_trouble(seed):
            assert_alike_at_any_speed(simulation, slo)


@pytest.mark.slow
@pytest.mark.parametrize("damage", [0, 0.3, 1])
def test_a_damaged_agent_never_passes_a_drill_and_a_healthy_one_does(damage: float) -> None:
    verdicts: Counter[str] = Counter()
    for habit, seed in product(HELD_OUT_HABITS, HELD_OUT_SEEDS):
        random = Random(f"{habit} {seed}")
        scenario = replace(agent_of(random, HELD_OUT_HABITS[habit]).drill(45), damage=damage)
        run = Simulation(scenario, seed).played(1, {"success": 0.8})
        verdicts[summarise(Evidence(run)).verdict] += 1
    print(damage, verdicts)
    if damage:
        assert not verdicts["pass"]
    else:
        assert not verdicts["fail"]
        assert verdicts["pass"] >= 0.9 * verdicts.total()


@pytest.mark.slow
@pytest.mark.parametrize(("headroom", "sustains"), [(1.6, True), (12, False)])
def test_a_storm_sustains_itself_if_retries_alone_exceed_capacity(headroom, sustains) -> None:
    """With four attempts a call, a queue that times everything out is offered four calls a task."""
    found = []
    for seed in HELD_OUT_SEEDS:
        agent = agent_of(Random(seed), TUNING_HABITS["at once"])
        agent = replace(agent, calm=replace(agent.calm, steps=(1,)))
        stall = agent.drill(3 * agent.calm.policy.timeout_s, kind="timeout")
        stall.stages[-1]["duration"] = f"{30 * agent.calm.policy.timeout_s + agent.watch_s:.0f}s"
        storms = Evidence(Simulation(agent.short_of_slots(stall, headroom), seed).run).storms
        found += [storm.self_sustaining for storm in storms]
    assert found.count(sustains) >= 0.8 * len(HELD_OUT_SEEDS)
    assert (not sustains) not in found
