"""How often a 95% objective passes, in simulated runs whose true rate is known."""

import math

import numpy as np
import pytest

from loadgen.analysis.evidence import Evidence
from loadgen.analysis.slo.judgement import result_of
from loadgen.analysis.slo.objectives import judge_stage
from loadgen.analysis.stats.intervals import rate_of, wilson
from loadgen.analysis.stats.latency import percentiles_of
from loadgen.profile.models.objectives import Objectives
from tests.analysis.builders import build_run, task


def mm1_responses(random, tasks):
    """Arrivals 0.8 and service rate 1, from the steady state, by Lindley's recursion."""
    service, gaps = random.exponential(1, tasks), random.exponential(1 / 0.8, tasks)
    first_wait = random.exponential(1 / 0.2) * (random.random() < 0.8)
    walk = first_wait + np.concatenate([[0], np.cumsum(service - gaps)[:-1]])
    return walk - np.minimum(np.minimum.accumulate(walk), 0) + service


def limit_for(true_rate):
    return -math.log(1 - true_rate) / 0.2


def passes(hits):
    return result_of(rate_of(hits), 0.95, at_least=True) == "pass"


def test_wilson_gives_the_published_intervals():
    assert wilson(81 / 263, 263) == pytest.approx((0.2553, 0.3662), abs=5e-5)
    assert wilson(0, 20) == pytest.approx((0, 0.1611), abs=5e-5)


def test_the_simulated_queue_has_the_p95_of_theory():
    responses = mm1_responses(np.random.default_rng(0), 2_000_000)
    assert percentiles_of(responses.round(2)).p95 == pytest.approx(14.979, rel=0.03)


@pytest.mark.parametrize(
    ("tasks", "true_rate", "at_most"), [(4000, 0.92, 0.03), (20_000, 0.95, 0.06)]
)
def test_clumped_failures_seldom_pass(tasks, true_rate, at_most):
    random = np.random.default_rng(1)
    passed = [passes(mm1_responses(random, tasks) <= limit_for(true_rate)) for _ in range(2000)]
    assert np.mean(passed) <= at_most


def test_a_good_target_with_independent_failures_passes():
    random = np.random.default_rng(2)
    assert np.mean([passes(random.random(1000) < 0.98) for _ in range(4000)]) >= 0.9


@pytest.mark.slow
def test_a_run_that_is_short_beside_its_queues_memory_says_so():
    """Batch means alone pass about 10% of these."""
    random, wanted = (
        np.random.default_rng(3),
        Objectives.model_validate({"p95": f"{limit_for(0.92)}s"}),
    )
    runs = [mm1_responses(random, 1000) for _ in range(600)]
    judged = []
    for responses in (run for run in runs if passes(run <= limit_for(0.92))):
        tasks = [task(str(n), n, took_s, deadline_s=999) for n, took_s in enumerate(responses)]
        evidence = Evidence(build_run(tasks))
        judged += judge_stage(evidence, evidence.run.stages[0], wanted)
    assert sum(judgement.result == "pass" for judgement in judged) / len(runs) <= 0.03
    assert any("too few of them" in (judgement.note or "") for judgement in judged)
