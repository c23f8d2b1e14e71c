"""The numbers behind the charts, and the way from a figure into a page."""

import warnings
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from loadgen.analysis.evidence import Evidence
from loadgen.report.charts import canvas
from loadgen.report.charts.load import load_charts, load_points
from loadgen.report.charts.timeline import per_second, timeline_chart, window_edges
from tests.analysis.builders import build_run, call, fault, stage, task
from tests.report.folders import analysed, opened, steady, write_story


def texts(svg):
    return list(ElementTree.fromstring(svg).iter("text"))


def test_text_in_a_chart_is_neither_markup_nor_mathtext_and_needs_no_font():
    words = r'$\nope{x}$ </text><script> url(#a) id="b" 退款'
    with warnings.catch_warnings(action="error"), canvas.drawing(200, 100) as figure:
        figure.text(0, 0, words)
        svg = canvas.svg(figure, words)
    assert [text.text for text in texts(svg)] == [words]
    assert ElementTree.fromstring(svg).get("aria-label") == words


def test_only_stages_that_differ_in_load_alone_are_set_against_load(tmp_path):
    points = load_points(*opened(write_story(tmp_path)), open_model=True)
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
    assert ("fault injected" in timeline_chart(evidence).svg) == fired
