"""The page in a real browser with the network off."""

import pytest

from loadgen.records import Problem
from loadgen.report.html import report_html
from loadgen.runs.supervise import report_on
from tests import browser as chromium
from tests.browser import DESKTOP, PHONE, visit
from tests.report.chart_reading import UNREADABLE
from tests.report.folders import HOSTILE, analysed, write_story

pytestmark = pytest.mark.slow
browser = chromium.browser

A4_TEXT_WIDTH = 688  # in CSS pixels, within the page's margins
SIZES = """charts => charts.map(chart => {
    const box = chart.getBoundingClientRect(), drawn = chart.getBBox();
    return Math.min(box.width, box.height, drawn.width, drawn.height);
})"""


@pytest.fixture(
    scope="module", params=["refund", HOSTILE, "x" * 150], ids=["plain", "hostile", "long"]
)
def report(request, tmp_path_factory):
    folder = write_story(tmp_path_factory.mktemp("story"), request.param)
    report_on(folder)
    return folder.html


@pytest.mark.parametrize("width", [DESKTOP, PHONE])
def test_it_opens_offline_with_every_chart_drawn_and_nothing_overflowing(browser, report, width):
    seen = visit(browser, report, width)
    assert (seen.errors, seen.requests) == ([], [])
    sizes = seen.page.eval_on_selector_all("figure svg", SIZES)
    assert len(sizes) == 10 and min(sizes) > 30
    assert seen.page.eval_on_selector_all("figure svg", UNREADABLE) == []
    assert seen.overflow() <= 0
    assert report.stat().st_size < 3_000_000


def test_the_first_screen_holds_the_verdict_and_the_success_rate(browser, report):
    page = visit(browser, report).page
    for selector in ("h1", ".verdict li", ".tiles .value"):
        box = page.locator(selector).first.bounding_box()
        assert box["y"] + box["height"] < page.viewport_size["height"]


def test_no_table_is_wider_than_the_paper(browser, report):
    seen = visit(browser, report, A4_TEXT_WIDTH)
    seen.page.emulate_media(media="print")
    assert seen.overflow() <= 0


def test_folded_reasons_are_printed(browser, tmp_path):
    problems = [Problem(1, f"Problem {n}.") for n in range(8)]
    path = tmp_path / "report.html"
    path.write_text(report_html(*analysed(events=problems)), encoding="utf-8")
    page = visit(browser, path).page
    last = page.get_by_text("Problem 7.")
    assert not last.evaluate("item => item.checkVisibility()")
    page.emulate_media(media="print")
    assert last.evaluate("item => item.checkVisibility()")
