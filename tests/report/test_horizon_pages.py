import json
from io import StringIO

import pytest
from rich.console import Console

from loadgen.analysis.compare.compared_run import ComparedRun
from loadgen.analysis.compare.comparison import compare
from loadgen.report.compare.html import comparison_html
from loadgen.report.compare.terminal import print_comparison
from loadgen.report.html import report_html
from loadgen.report.terminal import print_summary
from tests.analysis.builders import build_run
from tests.analysis.long_runs import everything, remembering
from tests.browser import DESKTOP, PHONE, browser, visit  # noqa: F401
from tests.report.chart_reading import UNREADABLE
from tests.report.folders import analysed, steady


def printed(show, shown):
    console = Console(file=StringIO(), width=80)
    show(console, shown)
    return console.file.getvalue()


def compared(*runs):
    sides = [ComparedRun(n, n, build_run(own, key=n)) for n, own in zip("AB", runs, strict=True)]
    return compare(sides, 0.025, False)


def test_a_run_of_short_tasks_says_nothing_of_long_ones():
    evidence, summary = analysed(steady(100))
    assert "horizon" not in (printed(print_summary, summary) + report_html(evidence, summary))
    assert json.loads(summary.to_json())["probes"] is None


def test_probes_reach_the_terminal_and_the_summary():
    summary = analysed(remembering(10))[1]
    rows = [row.split() for row in printed(print_summary, summary).splitlines()]
    row = next(row for row in rows if row[:1] == ["retention"])
    assert (row[2], row[-3:]) == ("50.0%", ["100.0%", "depth", "11"])
    assert json.loads(summary.to_json())["probes"]["retention"]["by_depth"]["11"]["rate"] == 0


@pytest.mark.slow
def test_compare_shows_what_moved_and_warns_only_where_all_are_at_the_ceiling():
    moved = compared(remembering(20), remembering(10))
    for text in (printed(print_comparison, moved), comparison_html(moved)):
        for part in ("worse on long tasks: retention probe", "-50.0", "Knee of retention"):
            assert part in text
        assert "ceiling" not in text
    assert "Retention at depth 11" in comparison_html(moved)
    level = compared(steady(100), steady(100))
    for text in (printed(print_comparison, level), comparison_html(level)):
        assert "Every run is at the ceiling" in text
        assert "Long horizon" not in text


@pytest.mark.slow
def test_the_section_has_every_chart_and_fits_a_phone(browser, tmp_path):  # noqa: F811
    path = tmp_path / "report.html"
    path.write_text(report_html(*analysed(*everything())))
    for width in (DESKTOP, PHONE):
        seen = visit(browser, path, width)
        assert (seen.errors, seen.requests, seen.overflow()) == ([], [], 0)
        assert seen.page.eval_on_selector_all("figure svg", UNREADABLE) == []
        assert seen.page.locator("#horizon figure h4").all_inner_texts() == [
            "Retention by depth", "Retention by depth and load", "Success by depth and load",
            "Right answers by context size", "Error matrix", "Tokens by step",
        ]  # fmt: skip
