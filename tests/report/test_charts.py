"""The numbers behind the charts, and the way from a figure into a page."""

from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from loadgen.analysis.evidence import Evidence
from loadgen.analysis.timing.breakdown import load_steps
from loadgen.report.charts import canvas
from loadgen.report.charts.drift import trend_charts
from loadgen.report.charts.ladder import ladder_chart
from loadgen.report.charts.load import load_charts, load_points
from loadgen.report.charts.percentiles import percentile_chart
from loadgen.report.charts.time_split import time_charts
from loadgen.report.charts.timeline import per_second, timeline_chart, window_edges
from tests.analysis.builders import build_run, call, fault, stage, task
from tests.report.chart_reading import Reading
from tests.report.folders import analysed, opened, steady, write_story
from tests.report.test_drift import slide


def near(values):
    return pytest.approx(values, abs=0.001)


def texts(svg):
    return list(ElementTree.fromstring(svg).iter("text"))


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    return opened(write_story(tmp_path_factory.mktemp("story")))


def test_success_and_latency_are_drawn_where_the_axes_say(story):
    success, p95 = (Reading(chart.svg) for chart in load_charts(*story))
    assert success.xs("passed") + success.xs("failed") == pytest.approx([10, 20, 40], abs=0.01)
    # One in 50 is wrong. At 40 a second, 267 of 800 time out, and 11 others are wrong.
    assert success.ys("passed") + success.ys("failed") == near([0.98, 0.98, 522 / 800])
    assert success.ys("SLO 85%") == near([0.85, 0.85])
    assert success.xs("capacity 20") == pytest.approx([20, 20], abs=0.01)
    assert p95.ys("passed") + p95.ys("failed") == pytest.approx([0.5, 0.5, 5], abs=0.01)
    assert p95.ys("SLO 2 s") == near([2, 2])


def test_the_ladder_stacks_each_outcome_by_its_share(story):
    drawn = Reading(ladder_chart(story[1].ladder).svg)
    assert sorted(set(drawn.xs("succeeded"))) == near([0, 0.88, 0.98])
    assert sorted(set(drawn.xs("errored"))) == near([0.9, 1])


def test_the_percentile_curve_passes_through_the_known_percentiles():
    tasks = [task(f"T{n}", n / 100, (n + 1) / 100, index=n) for n in range(1000)]
    drawn = Reading(percentile_chart(*analysed(tasks)).svg)
    pixels = [x for x, _ in drawn.pixels("under load")]
    ticks = [float(drawn.text(label).get("x")) for label in ("50", "90", "99", "max")]
    assert np.interp(ticks, pixels, drawn.ys("under load")) == pytest.approx([5, 9, 9.9, 10], 0.01)


def test_the_parts_of_a_tasks_time_lie_end_to_end(story):
    drawn = Reading(time_charts(load_steps(story[0]), story[1].time_breakdown)[1].svg)
    # The slowest tasks take 500 ms, of which their one call takes 50.
    assert drawn.xs("own work")[:2] == near([0, 0.45])
    assert drawn.xs("refund")[:2] == near([0.45, 0.5])


def test_a_trend_has_each_check_at_its_number_and_a_gap_for_a_void_one():
    trend, _ = slide()
    drawn = Reading(trend_charts(trend)[2].svg)
    numbers = [number for number in range(1, 46) if number != 12]
    assert drawn.xs("p95") == pytest.approx(numbers, abs=0.01)
    assert drawn.ys("p95") == near([0.8 + 0.005 * number for number in numbers])
    assert drawn.xs("void") == pytest.approx([12], abs=0.01)


def test_only_stages_that_differ_in_load_alone_are_set_against_load(story):
    points = load_points(*story, open_model=True)
    assert [(point.load, point.kind) for point in points] == [
        (10, "passed"),
        (20, "passed"),
        (40, "failed"),
    ]


def test_a_ramp_is_cut_into_slices_that_show_where_it_broke():
    tasks = [
        task(f"T{n}", n / 10, 0.1, "errored" if n >= 300 else "succeeded", index=n, reason="no")
        for n in range(600)
    ]
    ramp = stage(users={"from": 0, "to": 100})
    points = load_points(*analysed(tasks, stages=[ramp]), open_model=False)
    assert [point.load for point in points] == pytest.approx(range(5, 100, 10))
    assert [point.figures.success.rate for point in points] == [1] * 5 + [0] * 5


def test_one_load_makes_no_curve():
    tasks = [*steady(5), task("X", 70, stage=1)]
    assert load_charts(*analysed(tasks, stages=[stage(), stage("again")])) == []


def test_no_window_of_the_timeline_averages_two_loads():
    times_s = pd.Series([*np.arange(0.005, 33.3, 0.1), *np.arange(33.305, 100, 0.01)])
    edges_s = window_edges([(0, 33.3), (33.3, 100)], (0, 100), len(times_s))
    expected = np.where(edges_s[:-1] < 33.3, 10, 100)
    assert per_second(times_s, edges_s) == pytest.approx(expected, rel=0.11)


def test_a_year_of_load_has_no_more_windows_than_the_page_has_pixels():
    periods = [(n * 3600, (n + 1) * 3600) for n in range(8760)]
    assert len(window_edges(periods, (0, 8760 * 3600), 10**9)) < canvas.WIDE


def test_the_labels_of_many_stages_never_touch():
    stages = [stage(f"step {n}", 10) for n in range(90)]
    tasks = [task(f"T{n}", n * 10, stage=n) for n in range(90)]
    chart = timeline_chart(Evidence(build_run(tasks, stages=stages)))
    labels = [text for text in texts(chart.svg) if text.get("font-size") == "11px"]
    assert len(labels) >= 30
    assert np.diff([float(label.get("x")) for label in labels[9:]]).min() >= 2 * 6.2


@pytest.mark.parametrize("fired", [True, False])
def test_a_fault_is_shaded_only_if_it_fired(fired):
    calls = [call("T0", 12, fault="status", fault_at=(0, 0)) if fired else call("T0", 12)]
    evidence, _ = analysed(steady(30), calls, [stage(faults=[fault(10, 5)])])
    shaded_s = set(Reading(timeline_chart(evidence).svg).xs("fault injected"))
    assert sorted(shaded_s) == pytest.approx([10, 15] if fired else [], abs=0.01)
