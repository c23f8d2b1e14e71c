import numpy as np
import pytest

from loadgen.profile.models.stages import Stage
from loadgen.workload.arrivals import length_s, offsets_s, user_span_s


def stage(**spec):
    return Stage.model_validate({"name": "s"} | spec)


def times(seed=1, **spec):
    return np.array(list(offsets_s(stage(**spec), seed)))


@pytest.mark.parametrize(
    ("rate", "duration", "count"), [(10, "10s", 100), (0.1, "30s", 3), (7, "0.3s", 3)]
)
def test_constant_arrivals_are_even_and_exact(rate, duration, count):
    assert times(rate=rate, duration=duration, arrivals="constant") == pytest.approx(
        np.arange(count) / rate
    )


def test_poisson_gaps_are_exponential():
    gaps = np.diff(times(rate=50, tasks=50_000))
    assert gaps.mean() == pytest.approx(1 / 50, rel=0.02)
    assert gaps.std() == pytest.approx(1 / 50, rel=0.02)


def test_bursts_keep_the_rate_and_have_the_dispersion_of_geometric_batches():
    counts = np.histogram(times(rate=50, duration="3000s", arrivals="bursty", burst=5), 3000)[0]
    assert counts.mean() == pytest.approx(50, rel=0.03)
    assert counts.var() / counts.mean() == pytest.approx(2 * 5 - 1, rel=0.1)


@pytest.mark.parametrize(("start", "end", "halves"), [(0, 40, [50, 150]), (40, 0, [150, 50])])
def test_a_ramp_follows_the_integral_of_its_rate(start, end, halves):
    due = times(rate={"from": start, "to": end}, duration="10s", arrivals="constant")
    assert np.histogram(due, [0, 5 - 1e-9, 10])[0].tolist() == halves


def test_the_seed_and_the_draws_decide_the_schedule():
    assert (times(rate=5, tasks=9) == times(rate=5, tasks=9, name="other", draws="s")).all()
    assert (times(rate=5, tasks=9) != times(seed=2, rate=5, tasks=9)).all()


def test_a_stage_ends_by_time_or_count_whichever_is_first():
    even = {"rate": 10, "arrivals": "constant", "duration": "5s"}
    assert length_s(stage(**even, tasks=20), 1) == 2
    assert length_s(stage(**even, tasks=200), 1) == 5
    assert length_s(stage(users=2, tasks=20), 1) is None


def test_users_join_and_leave_along_a_ramp():
    up, down = (stage(users={"from": a, "to": b}, duration="8s") for a, b in ((2, 6), (6, 2)))
    assert [user_span_s(up, user)[0] for user in range(6)] == [0, 0, 0, 2, 4, 6]
    assert [user_span_s(down, user)[1] for user in range(6)] == [8, 8, 8, 6, 4, 2]
