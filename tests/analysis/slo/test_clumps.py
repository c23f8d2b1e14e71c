"""How often a share passes or fails, for simulated agents whose failures come in clumps of five."""

import numpy as np
import pytest

from loadgen.analysis.evidence import Evidence
from loadgen.analysis.slo.judge import result_of_share
from loadgen.analysis.stats.clumps import may_be_lucky
from loadgen.analysis.stats.shares import ObservedShare, count_to_pass
from loadgen.analysis.summarise import summarise
from tests.analysis.builders import build_run, task


def spells(random, count, share, lengths):
    """Clumps between good spells of geometric length. The run begins at any point in them."""
    cycles = int((count + 2000) * share)
    good = random.geometric(share / (1 - share) / 5, cycles)
    sizes = np.column_stack([good, lengths(cycles)]).ravel()
    return np.repeat(np.tile([False, True], cycles), sizes)[1000 : 1000 + count]


def fixed(random, count, share):
    return spells(random, count, share, lambda cycles: np.full(cycles, 5))


def geometric(random, count, share):
    return spells(random, count, share, lambda cycles: random.geometric(1 / 5, cycles))


def blocks(random, count, share):
    return np.repeat(random.random(count // 5 + 1) < share, 5)[:count]


def independent(random, count, share):
    return random.random(count) < share


CLUMPED = [fixed, geometric, blocks]


def share_of(result, agent, count, failing, limit=0.95, runs=1000):
    random = np.random.default_rng([count, runs])
    results = [
        result_of_share(ObservedShare(~agent(random, count, failing)), limit, at_least=True)
        for _ in range(runs)
    ]
    return results.count(result) / runs


@pytest.mark.parametrize("agent", CLUMPED)
@pytest.mark.parametrize("count", [73, 182, 260])
def test_a_90_percent_agent_seldom_passes_95(agent, count):
    assert share_of("pass", agent, count, 0.1) <= 0.03


@pytest.mark.slow
@pytest.mark.parametrize("agent", CLUMPED)
def test_it_seldom_passes_at_any_length(agent):
    counts = [50, 100, 150, *range(180, 500, 20), 600, 800, 1000, 2000, 4000]
    assert max(share_of("pass", agent, count, 0.1, runs=4000) for count in counts) <= 0.03


@pytest.mark.parametrize("agent", CLUMPED)
@pytest.mark.parametrize("count", [10, 50, 150])
def test_an_agent_with_half_the_failures_allowed_seldom_fails(agent, count):
    assert share_of("fail", agent, count, 0.025) <= 0.03


def test_a_bad_agent_still_fails_soon():
    assert share_of("fail", independent, 50, 0.26) >= 0.95
    assert result_of_share(ObservedShare.of([False] * 10), 0.95, at_least=True) == "fail"


def test_a_run_with_no_failure_is_lucky_as_often_as_theory_says():
    # It starts outside a clump, and none begins after any success but the last.
    chances = {count: 0.9 * (1 - 0.1 / 0.9 / 5) ** (count - 1) for count in range(150, 220)}
    assert all(may_be_lucky(0, count, 0.05) == (p > 0.015) for count, p in chances.items())


def judged(count, slo, failed=()):
    tasks = [
        task(str(n), n * 50 / count, outcome="wrong" if n in failed else "succeeded")
        for n in range(count)
    ]
    return summarise(Evidence(build_run(tasks, slo=slo)))


@pytest.mark.parametrize(
    ("slo", "allowed", "needed"),
    [
        ({"success": 0.9}, 0.1, 79),
        ({"success": 0.95}, 0.05, 184),
        ({"p95": "8s"}, 0.05, 184),
        ({"silent_failures": 0.02}, 0.02, 498),
    ],
)
def test_a_perfect_agent_passes_with_just_the_tasks_that_it_is_told_to_run(slo, allowed, needed):
    assert count_to_pass(allowed) == needed
    for count in (20, needed - 1):
        short = judged(count, slo)
        assert short.verdict == "inconclusive"
        assert f"Run at least {needed} tasks" in short.reasons[0]
    assert judged(needed, slo).verdict == "pass"


def test_too_few_tasks_is_said_in_plain_words():
    assert judged(50, {"p95": "8s"}).reasons == [
        'p95 in "peak": All 50 tasks finished within 8 s, but 50 are too few to show 95%. '
        "Run at least 184 tasks."
    ]


def test_one_clump_in_a_short_run_is_no_fail():
    assert judged(12, {"success": 0.95}, failed=range(4, 9)).verdict == "inconclusive"
    assert judged(12, {"success": 0.95}, failed=range(0, 10, 2)).verdict == "fail"


@pytest.mark.parametrize("failures", [29, 31])
def test_a_share_very_near_its_limit_is_not_given_a_huge_count_to_run(failures):
    [reason] = judged(600, {"success": 0.95}, failed=range(0, 19 * failures, 19)).reasons
    assert "so near 95%" in reason and "Run at least" not in reason
