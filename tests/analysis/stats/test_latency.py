import numpy as np
import pytest
from hdrh.histogram import HdrHistogram
from hdrh.log import HistogramLogReader

from loadgen.analysis import words
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.stats.latency import Histogram, Percentiles, hlog, percentiles_of
from tests.analysis.builders import build_run, task


def test_percentiles_are_nearest_rank_and_never_hide_the_one_slow_sample():
    assert percentiles_of(range(1, 13)).p95 == 12
    assert percentiles_of([10] * 59 + [5000]).p99 == 5000
    assert percentiles_of([]) == Percentiles()


@pytest.mark.parametrize("count", [1, 2, 7, 100, 1001, 20_000])
def test_percentiles_are_within_a_thousandth_at_any_scale(count):
    values = np.random.default_rng(count).lognormal(6, 3, count).round(3)
    found = percentiles_of(values)
    exact = np.quantile(values, [0.5, 0.9, 0.95, 0.99, 0.999, 1], method="inverted_cdf")
    assert found.count == count
    assert [found.p50, found.p90, found.p95, found.p99, found.p999, found.max] == pytest.approx(
        exact, rel=0.001
    )


def test_the_counts_are_those_that_the_library_would_have_recorded():
    edges_us = [2**power + step for power in range(1, 32) for step in (-1, 0, 1)]
    values_us = [0, *edges_us, *np.random.default_rng(1).integers(0, 10**7, 2000).tolist()]
    found = Histogram.of(np.array(values_us) / 1000).hdr
    library = HdrHistogram(1, found.highest_trackable_value, 3)
    assert all(map(library.record_value, values_us))
    assert found.encode() == library.encode()


def test_latency_leaves_out_think_time_and_errors_and_holds_timeouts_at_the_deadline():
    tasks = [task(f"e{n}", took_s=0.001, outcome="errored") for n in range(50)]
    tasks += [task("a", took_s=5, paused_s=3), task("b", took_s=30.4, outcome="timed_out")]
    figures = Evidence(build_run(tasks)).load.figures
    assert (figures.latency_ms.count, figures.error_ms.count) == (2, 50)
    assert words.latency(figures.latency_ms.p50, figures.deadline_ms) == "2 s"
    assert words.latency(figures.latency_ms.p99, figures.deadline_ms) == "> 30 s"


def test_the_log_reads_back_whole_with_the_standard_reader(tmp_path):
    tasks = [task(str(n), at_s=n / 10, took_s=(n + 1) / 100) for n in range(500)]
    (tmp_path / "l.hlog").write_text(
        hlog(Evidence(build_run(tasks)).load.tasks, "2026-01-01T00:00:00+00:00")
    )
    total = HdrHistogram(1, 3_600_000_000, 3)
    reader = HistogramLogReader(tmp_path / "l.hlog", total)
    intervals = sum(1 for _ in iter(lambda: reader.add_next_interval_histogram(total), None))
    reader.close()
    assert (intervals, total.get_total_count()) == (50, 500)
    assert total.get_value_at_percentile(50) == pytest.approx(2_500_000, rel=0.001)


def test_a_share_is_never_rounded_to_all_or_nothing():
    shares = (0, 0.00004, 0.912, 0.99996, 1, None)
    assert list(map(words.percent, shares)) == ["0.0%", "0.004%", "91.2%", "99.996%", "100.0%", "-"]
    assert words.percent(0.9497, limit=0.95) == "94.97%"
