import numpy as np
import pytest

from loadgen.analysis.metrics.health import lag_ms
from loadgen.records import Health


@pytest.mark.parametrize("share", [0.5, 0.95, 0.99])
@pytest.mark.parametrize("ticks", [{0: 95, 80: 5}, {80: 6, 0: 94}, {3: 1}, {9: 1, 1: 50, 4: 49}])
def test_lag_is_the_nearest_rank_of_the_ticks(share, ticks):
    every = np.repeat(list(ticks), list(ticks.values()))
    expected = np.quantile(every, share, method="inverted_cdf")
    assert lag_ms([Health("generator", 1, ticks)], "generator", share) == expected
