"""Axes, plots and legends, on values that no ordinary run has."""

import random
from itertools import pairwise

import pytest

from loadgen.report.charts import axis, svg
from loadgen.report.charts.canvas import BLUE, HALF, Drawing
from loadgen.report.charts.plot import usual_plot
from loadgen.report.charts.svg import Fill, Marker, Pen
from loadgen.report.text import printable
from tests.browser import browser  # noqa: F401
from tests.report.chart_reading import UNREADABLE, Reading
from tests.report.folders import HOSTILE, Page

DOT = Marker("circle", BLUE)


def plot_of(x_end=10, y_end=10):
    x, y = (axis.linear(0, end, "{:,g}".format) for end in (x_end, y_end))
    return usual_plot(Drawing(HALF, 250), x, y)


@pytest.mark.parametrize(
    ("low", "high", "whole", "expected"),
    [
        (0, 1, False, [0, 0.2, 0.4, 0.6, 0.8, 1]),
        (0.1, 0.35, False, [0.1, 0.15, 0.2, 0.25, 0.3, 0.35]),
        (-7, 12, False, [-5, 0, 5, 10]),
        (0.9, 2.1, True, [1, 2]),
        (0, 3e9, True, [0, 1e9, 2e9, 3e9]),
    ],
)
def test_ticks_are_round(low, high, whole, expected):
    assert axis.round_values(low, high, 5, whole) == expected


def test_any_range_has_two_to_six_evenly_spaced_ticks_within_it():
    draw = random.Random(1)
    for _ in range(500):
        width = 10 ** draw.uniform(-6, 12)
        low = width * draw.uniform(-50, 50)
        ticks = axis.round_values(low, low + width, 5)
        steps = [b - a for a, b in pairwise(ticks)]
        assert 2 <= len(ticks) <= 6 and low <= ticks[0] and ticks[-1] <= low + width
        assert steps == pytest.approx([steps[0]] * len(steps))


@pytest.mark.parametrize(("low", "high"), [(1, 1), (0, 1), (0.5, 0.6), (-2, 0.5), (0.9, 1.7)])
def test_an_axis_of_shares_covers_them_all(low, high):
    assert all(map(axis.shares(low, high).covers, (low, high, 1)))


def test_one_point_is_drawn_at_its_value_and_no_point_draws_nothing():
    plot = usual_plot(Drawing(HALF, 250), axis.counts([7], "Turns"), axis.shares(0.5))
    plot.line([7], [0.75], Pen(BLUE), DOT, "one")
    plot.line([], [], Pen(BLUE), DOT, "empty")
    plot.line([7, 8], [None, float("nan")], Pen(BLUE), DOT, "unknown")
    image = plot.drawing.inline("chart")
    assert Reading(image).xs("one") + Reading(image).ys("one") == pytest.approx([7, 0.75], 0.001)
    assert "empty" not in image and "unknown" not in image


def test_a_line_does_not_bridge_a_gap():
    plot = plot_of()
    plot.line(range(5), [1, 2, None, 4, 5], Pen(BLUE), label="series")
    path = Reading(plot.drawing.inline("chart")).root.find("path[@data-name='series']").get("d")
    assert [run.count("L") for run in path.split("M")[1:]] == [1, 1]


def test_what_lies_beyond_an_axis_is_cut_off_at_its_end():
    plot = plot_of()
    plot.bands([(-5, 2), (8, 99), (20, 30)], Fill(BLUE), "shade")
    plot.horizontal([11], Pen(BLUE), "limit")
    image = plot.drawing.inline("chart")
    assert sorted(set(Reading(image).xs("shade"))) == pytest.approx([0, 2, 8, 10], abs=0.01)
    assert "limit" not in image


def test_ten_thousand_marked_points_take_a_quarter_of_a_pages_three_megabytes():
    plot = plot_of(10_000)
    plot.line(range(10_000), [n % 97 / 10 for n in range(10_000)], Pen(BLUE), DOT)
    assert len(plot.drawing.inline("chart")) < 750_000


def test_text_stays_text_in_a_label_a_legend_and_the_description():
    words, plot = HOSTILE + ' url(#a) id="b"', plot_of()
    plot.text((0, 5), words)
    plot.box((0, 1), (0, 1), Fill(BLUE, "dots"), words)
    root = Reading(plot.drawing.inline(words)).root
    assert [text.text for text in root.iter("text")].count(printable(words)) == 2
    assert root.get("aria-label") == printable(words)
    assert {each.tag for each in root.iter()} == {"svg", "pattern", "rect", "path", "text"}


def test_two_charts_on_a_page_each_use_their_own_hatching():
    pages = []
    for hatch in ("dots", "mesh"):
        plot = plot_of()
        plot.box((0, 1), (0, 1), Fill(BLUE, hatch))
        pages.append(Page(plot.drawing.inline("chart")))
        assert f"url(#{pages[-1].values('id')[0]})" in pages[-1].values("fill")
    assert pages[0].values("id") != pages[1].values("id")


@pytest.mark.slow
def test_long_labels_neither_touch_nor_leave_the_chart(browser):  # noqa: F811
    x, y = (axis.linear(0, 9e11, "{:,.0f}".format, 10, title="Tokens") for _ in "xy")
    plot = usual_plot(Drawing(HALF, 330), x, y)
    for letter in "WiЖ退0m":
        plot.points([0], [0], DOT, svg.shortened(letter * 99, 150))
    plot.text((6e11, 5e11), "A finding that is far too long")
    page = browser.new_page(offline=True)
    page.set_content(f'<body style="font-family: sans-serif">{plot.drawing.inline("chart")}')
    assert page.eval_on_selector_all("svg", UNREADABLE) == []
    page.eval_on_selector_all("text", "all => all.forEach(text => text.setAttribute('x', 100))")
    assert page.eval_on_selector_all("svg", UNREADABLE)
