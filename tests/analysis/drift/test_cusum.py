import numpy as np
import pytest

from loadgen.analysis.drift.cusum import Cusum, Sample, sample_of
from tests.analysis.drift.simulation import TARGETS, Target


def signals(baseline, checks, tasks=200):
    cusum, said = Cusum(Sample(tasks, baseline, 0.0)), []
    for succeeded in checks:
        cusum.add(Sample(tasks, succeeded, 0.0))
        said.append(cusum.drifting)
    return said


def test_one_clump_has_the_variance_of_one_batch_in_ten():
    assert sample_of([False] * 10 + [True] * 90) == Sample(100, 90, pytest.approx(0.01))


def test_a_slide_from_94_to_89_is_flagged():
    assert np.quantile(Target(200).delays(40), 0.9) <= 12
    assert np.quantile(Target(200).delays(40, over=20), 0.9) <= 26


def test_a_steady_target_seldom_raises_an_alarm():
    assert Target(200).false_alarms(20) <= 0.01


@pytest.mark.slow
@pytest.mark.parametrize("name", TARGETS)
def test_false_alarms_are_at_most_1_in_100_checks(name):
    assert TARGETS[name].false_alarms(200) <= 0.01


@pytest.mark.slow
def test_a_slide_is_flagged_through_clumps_and_straight_after_the_baseline():
    assert np.median(Target(1000, clump=5, luck=20).delays(40)) <= 10
    assert np.median(Target(1000).delays(40, after=0)) <= 10


def test_drift_stands_while_the_target_is_down_and_ends_soon_after_it_is_back():
    said = signals(188, [188] * 10 + [100] + [178] * 500 + [188] * 10)
    assert said[:511] == [False] * 10 + [True] * 501
    assert said[511]
    assert not said[-1]


def test_the_reference_does_not_follow_a_very_slow_slide():
    assert signals(188, [round(n) for n in np.linspace(188, 178, 2000)])[-1]


def test_a_perfect_baseline_forgives_a_stray_failure():
    assert not any(signals(200, [200, 199, 200, 198, 200]))


@pytest.mark.parametrize("tasks", [1, 5, 200])
def test_a_check_with_no_success_is_drift_at_once_and_can_clear(tasks):
    said = signals(tasks, [0] + [tasks] * 30, tasks)
    assert (said[0], said[-1]) == (True, False)


def test_an_outage_in_one_check_is_drift_and_does_not_hide_a_later_slide():
    def healthy(succeeded):
        return sample_of([(n + 1) * succeeded // 1000 > n * succeeded // 1000 for n in range(1000)])

    cusum, said = Cusum(healthy(940)), []
    outage = sample_of([True] * 470 + [False] * 530)
    for sample in [healthy(940)] * 10 + [outage] + [healthy(940)] * 10 + [healthy(870)] * 3:
        cusum.add(sample)
        said.append(cusum.drifting)
    assert [said[at] for at in (9, 10, 20, 23)] == [False, True, False, True]
