"""The stopping rule, on seeded simulations.

`python -m tests.analysis.stopping.test_rule` prints the tables of docs/reference/fail-fast.md.
"""

import numpy as np
import pytest

from loadgen.analysis.stopping.rule import WRONG_STOPS, error_share, next_look, tasks_until_stop

TASKS = 2000


def failures(random, share, clump, tasks=TASKS):
    """Which tasks fail: each by itself, or in clumps whose random lengths average `clump`."""
    if clump == 1:
        return random.random(tasks) < share
    good = random.geometric(share / (1 - share) / clump, tasks // 2)
    bad = random.geometric(1 / clump, tasks // 2)
    if random.random() < share:
        good[0] = 0
    ends = np.column_stack([good, bad]).ravel().cumsum()
    return np.searchsorted(ends, np.arange(tasks), side="right") % 2 == 1


def stops(success, objective, clump, runs):
    """The task at which each run is stopped, or infinity."""
    random = np.random.default_rng(17)
    found = (
        tasks_until_stop(failures(random, 1 - success, clump), 1 - objective) for _ in range(runs)
    )
    return np.array([count or np.inf for count in found])


@pytest.mark.parametrize("clump", [1, 5])
def test_the_simulated_agent_fails_as_often_and_in_such_clumps_as_asked(clump):
    failed = failures(np.random.default_rng(1), 0.05, clump, 400_000)
    clumps = (failed[1:] & ~failed[:-1]).sum()
    assert failed.mean() == pytest.approx(0.05, rel=0.05)
    assert failed.sum() / clumps == pytest.approx(clump, rel=0.08)


@pytest.mark.parametrize(("objective", "clump"), [(0.95, 1), (0.99, 1), (0.95, 5)])
def test_an_agent_that_just_meets_its_objective_is_seldom_stopped(objective, clump):
    assert np.isfinite(stops(objective, objective, clump, 150)).mean() <= WRONG_STOPS


def test_an_85_percent_agent_is_stopped_within_300_tasks_by_a_99_percent_objective():
    assert stops(0.85, 0.99, 1, 200).max() <= 300


def test_a_bad_agent_is_stopped_though_its_failures_come_in_clumps():
    assert np.isfinite(stops(0.85, 0.99, 5, 50)).all()


def test_an_agent_that_always_fails_is_stopped_soon_but_not_by_what_may_be_one_clump():
    assert 10 < tasks_until_stop([True] * TASKS, 0.05) < 30
    assert tasks_until_stop([True] * 10 + [False] * TASKS, 0.05) is None


def test_limits_of_none_and_of_all():
    assert tasks_until_stop([False, True, False, False, False], 0) == 5
    assert tasks_until_stop([False] * TASKS, 0) is None
    assert tasks_until_stop([True] * TASKS, 1) is None
    assert tasks_until_stop([], 0.05) is None


def test_the_error_is_split_among_objectives_and_stages():
    total = sum(3 * error_share(3, stage) for stage in range(1, 1000))
    assert 0.99 * WRONG_STOPS < total < WRONG_STOPS
    failed = np.arange(TASKS) % 8 == 0
    assert tasks_until_stop(failed, 0.05) < tasks_until_stop(failed, 0.05, objectives=4, stage=6)


def test_a_million_tasks_take_under_a_hundred_looks():
    count = 0
    for _ in range(100):
        count = next_look(count)
    assert count > 10**6


if __name__ == "__main__":
    for level in (0.9, 0.95, 0.99):
        wrong = [np.isfinite(stops(level, level, clump, 2000)).mean() for clump in (1, 2, 5, 20)]
        print(f"| {level:.0%} |", " | ".join(f"{share:.2%}" for share in wrong), "|", flush=True)
    for rate, level in ((0.85, 0.99), (0.74, 0.95), (0.85, 0.95), (0.9, 0.95)):
        counts = [stops(rate, level, clump, 1000) for clump in (1, 5)]
        found = [np.quantile(each, [0.5, 0.99], method="higher") for each in counts]
        print(
            f"| {rate:.0%} | {level:.0%} |", " | ".join(f"{n:,.0f}" for n in np.ravel(found)), "|"
        )
