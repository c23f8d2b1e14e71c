"""The storm detector and recovery times against simulated runs whose truth is known."""

from dataclasses import dataclass
from random import Random

import pytest

from loadgen.analysis.calls.attempts import group_calls
from loadgen.analysis.resilience.recovery import Recovery, recoveries
from loadgen.analysis.resilience.storms import Storm, find_storms
from tests.analysis.resilience.corpus import FAMILIES, Case
from tests.analysis.resilience.simulator import Simulation

SEEDS = range(10)  # of each family
pytestmark = pytest.mark.slow
REQUIRED = 0.98


@dataclass(frozen=True)
class Result:
    name: str
    case: Case
    storms: list[Storm]
    recoveries: list[Recovery]
    healed_s: float  # after the trigger's end, by the server's own ledger
    slack_s: float  # a second, two waits between attempts, and ten tasks

    @property
    def storm_is_right(self) -> bool:
        if len(self.storms) != 1 or self.storms[0].self_sustaining is not self.case.self_sustaining:
            return False
        recovery_s = self.storms[0].recovery_s
        if self.case.self_sustaining is not False:
            return recovery_s is None
        return recovery_s is not None and abs(recovery_s - self.healed_s) <= self.slack_s

    @property
    def recovery_is_right(self) -> bool:
        (recovery,) = self.recoveries
        if self.case.self_sustaining:
            return recovery.recovery_s is None
        recovery_s = recovery.recovery_s
        return recovery_s is not None and abs(recovery_s - self.healed_s) <= self.slack_s


def analyse(seeds: range) -> list[Result]:
    results = []
    for family in FAMILIES:
        for seed in seeds:
            name = f"{family.__name__} {seed}"
            case = family(Random(name))
            simulation = Simulation(case.scenario, Random(name).getrandbits(32))
            run = simulation.run
            storms = find_storms(run, group_calls(run), case.scenario.lagging_s)
            healed_s = max(max(simulation.refused_s, default=0) - (case.trigger_end_s or 0), 0)
            policy = case.scenario.policy
            if policy.timeout_s > 60:  # callers who wait are never refused, only kept in the queue
                queued = run.tasks["ended_s"] - run.tasks["scheduled_s"] > 1.2
                healed_s = max(run.tasks["scheduled_s"][queued].max() - case.trigger_end_s, 0)
            between_tasks_s = run.stages[-1].end_s / max(len(run.tasks), 1)
            slack_s = 1 + 2 * max(policy.waits_s(), default=0) + 10 * between_tasks_s
            found = recoveries(run, run.tasks, storms)
            results.append(Result(name, case, storms, found, healed_s, slack_s))
    return results


@pytest.fixture(scope="module")
def results() -> list[Result]:
    return analyse(SEEDS)


def assert_nearly_all(verdicts: dict[str, bool]) -> None:
    wrong = [name for name, right in verdicts.items() if not right]
    assert 1 - len(wrong) / len(verdicts) >= REQUIRED, wrong


def test_storms_are_found_and_timed_as_they_were_built(results: list[Result]) -> None:
    assert len(results) >= 200
    assert_nearly_all({r.name: r.case.storm for r in results if r.storms})  # precision
    assert_nearly_all({r.name: bool(r.storms) for r in results if r.case.storm})  # recall
    assert_nearly_all({r.name: r.storm_is_right for r in results if r.case.storm})


def test_recovery_follows_the_servers_own_ledger(results: list[Result]) -> None:
    assert_nearly_all({r.name: r.recovery_is_right for r in results if r.case.trigger_end_s})
    assert not any(r.recoveries for r in results if not r.case.trigger_end_s)


def test_a_target_that_is_stuck_is_never_reported_as_recovered(results: list[Result]) -> None:
    for result in results:
        if result.case.self_sustaining:
            assert result.recovery_is_right, result.name
            assert all(storm.self_sustaining is not False for storm in result.storms), result.name
