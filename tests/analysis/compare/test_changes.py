import math

import numpy as np
import pandas as pd
import pytest

from loadgen.analysis.compare.changes import Samples, tasks_needed
from tests.analysis.compare.power import failures, gate_results, samples


def timed(before_ms, after_ms, same_draws=True, **columns):
    def table(ms):
        fixed = {"part": 0, "name": 0, "seen": "succeeded", "outcome": "succeeded"}
        return pd.DataFrame(fixed | {"index": range(len(ms)), "ms": ms, "spend": ms} | columns)

    return Samples(table(before_ms), table(after_ms), same_draws)


def test_at_4000_tasks_one_target_passes_and_one_5_points_worse_is_caught():
    same, worse = (gate_results(4000, by, trials=100) for by in (0, 0.05))
    assert same["pass"] >= 0.95 and same["fail"] == 0
    assert worse["fail"] >= 0.9 and worse["pass"] == 0


def test_clumps_raise_no_false_alarm_and_rarely_let_a_regression_pass():
    same, edge = (gate_results(4000, by, clump=20, trials=120) for by in (0, 0.025))
    assert same["fail"] <= 0.02
    assert edge["pass"] <= 0.06


def test_unpaired_shares_get_newcombes_interval():
    # Newcombe (1998), example (a): 56 of 70 less 48 of 80 is 0.0524 to 0.3339.
    def spread(succeeded, tasks):
        return np.diff(np.arange(tasks + 1) * succeeded // tasks) == 0

    by = samples(spread(48, 80), spread(56, 70)).share("outcome", "succeeded").by
    assert (by.low, by.high) == pytest.approx((0.0524, 0.3339), abs=1e-4)


def test_runs_that_agree_on_every_task_still_leave_wilsons_doubt():
    by = samples(np.zeros(20), np.zeros(20)).share("outcome", "succeeded").by
    assert (by.rate, by.low, by.high) == pytest.approx((0, -0.1611, 0.1611), abs=1e-4)


def test_pairing_cancels_the_failures_that_both_runs_share():
    failed = failures(np.random.default_rng(0), 1000, 0.3, 1)
    paired, unpaired = (samples(failed, failed, s).share("outcome", "wrong") for s in (True, False))
    assert paired.by.high < 0.005 < 0.035 < unpaired.by.high


@pytest.mark.parametrize("same_draws", [True, False])
def test_latency_intervals_cover_the_truth_when_slowness_comes_in_spells(same_draws):
    random = np.random.default_rng(1)

    def run_ms():
        return 500 + 50 * np.repeat(random.normal(size=50), 20) + 20 * random.normal(size=1000)

    covered = []
    for _ in range(40):
        both = timed(run_ms(), run_ms() + 100, same_draws)
        covered += [c.by.low <= 100 <= c.by.high for c in map(both.percentile_ms, (50, 95))]
    assert np.mean(covered) >= 0.87


def test_a_percentile_among_timed_out_tasks_has_no_change():
    late = np.arange(200) % 10 == 0
    seen = np.where(late, "timed_out", "succeeded")
    both = timed(np.where(late, 30_000, 100.0), np.where(late, 30_000, 150.0), seen=seen)
    assert both.percentile_ms(95).by.rate is None
    assert both.percentile_ms(50).by.rate == 50


def test_cost_is_all_spend_over_successes_and_unknown_spend_is_not_zero():
    outcome = ["succeeded", "errored"] * 50
    change = timed(np.ones(100), np.full(100, 1.5), outcome=outcome).cost()
    assert (change.before, change.after, change.by.rate) == (2, 3, 1)
    unknown = timed(np.ones(100), np.full(100, math.nan)).cost()
    assert (unknown.before, unknown.after, unknown.by.rate) == (1, None, None)


def test_the_tasks_said_to_be_needed_are_enough():
    half_width = 1.96 * math.sqrt(2 * 0.05 * 0.95 / 500)
    needed = tasks_needed(500, half_width, 0.025)
    assert needed < 2500
    assert gate_results(needed, 0, trials=100)["pass"] >= 0.75
