"""Whether to ship, why and what to do next, in every format and in a real browser."""

import re
from io import StringIO

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from loadgen.report.charts import timeline
from loadgen.report.html import report_html
from loadgen.report.markdown import report_markdown
from loadgen.report.terminal import print_summary
from tests import browser as chromium
from tests.analysis.advice.runs import (
    REFUSED,
    SLO,
    every_harm,
    failing,
    halted_signoff,
    searched_signoff,
    signoff,
    written_twice,
)
from tests.analysis.builders import call
from tests.browser import DESKTOP, visit
from tests.report.chart_reading import Reading
from tests.report.folders import Page, analysed, steady

browser = chromium.browser
PHONE, PHONE_HEIGHT, A4_TEXT_WIDTH = 390, 844, 688
LINES = """cells => cells.map(cell => {
    const range = document.createRange();
    range.selectNodeContents(cell);
    return new Set([...range.getClientRects()].map(box => box.top)).size;
})"""


def in_terminal(summary):
    shown = StringIO()
    print_summary(Console(file=shown, width=80), summary)
    return " ".join(shown.getvalue().split())


def unproven_signoff(path):
    """Every task is right and on time, and each load has too few of them to show that."""
    parts = [("production", "production", 2, lambda n: 0.1), ("search", "search", 4, lambda n: 0.1)]
    return signoff(path, parts, slo={"p99": "3s"})


@pytest.mark.slow
def test_each_format_opens_with_ship_or_not_then_every_harm_then_the_steps():
    evidence, summary = every_harm()
    harms = [each.finding for each in summary.reason_parts if each.kind == "harm"]
    order = ["Do not ship", "Why", *harms, "What to do next", *summary.advice[:5]]
    markdown = Page(MarkdownIt().render(report_markdown(evidence, summary)))
    for text in (in_terminal(summary), markdown.text):
        places = [re.sub("[` ]", "", text).index(re.sub("[` ]", "", words)) for words in order]
        assert len(harms) == 5 and places == sorted(places)
    assert markdown.values("href") == 2 * [f"report.html#task-T{n}" for n in (1, 8, 2, 7, 4)]


def test_a_remedy_is_said_once():
    text = in_terminal(analysed(steady(50), slo=SLO)[1])
    assert text.count("Run at least") == 1 and "Do not ship yet" in text


@pytest.mark.slow
def test_capacity_gives_the_reason_the_limit_and_what_was_served(tmp_path):
    text = in_terminal(searched_signoff(tmp_path / "a")[1])
    served = re.search(r"failed at 24 tasks a second, where it served ([\d.]+)", text)
    assert float(served[1]) == pytest.approx(16, rel=0.05)
    assert "finished within 3 s (29.2%); the objective is at least 95%" in text

    text = in_terminal(unproven_signoff(tmp_path / "b")[1])
    assert "capacity is not known" in text and "40 are too few to show 99%" in text
    assert "set `signoff.tasks` to" in text and "Why it failed" not in text


@pytest.mark.slow
def test_goodput_is_never_drawn_above_what_the_target_served(tmp_path):
    drawn = Reading(timeline.timeline_chart(searched_signoff(tmp_path)[0]).svg)
    assert max(drawn.ys("goodput")) == pytest.approx(16, abs=1.01)
    assert max(drawn.ys("offered load")) == pytest.approx(24, abs=1)


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder, tasks = tmp_path_factory.mktemp("pages"), steady(600)
    asked = {"error": "HTTP 429", "retry_after_s": 0.5, "call": 1, "dependency": "model"}
    retries = [call(t.id, t.scheduled_s + k / 90, **asked) for t in tasks[99:] for k in (0, 1, 2)]
    runs = {
        "pass": analysed(tasks, slo=SLO),
        "fail": analysed(tasks, written_twice(tasks[:68]) + retries, slo=SLO, sees_writes=True),
        "harms": every_harm(),
        "short": analysed(steady(50), slo=SLO),
        "died": analysed(tasks[:540] + failing(tasks[540:], **REFUSED), slo=SLO),
        "halted": halted_signoff(folder / "halted"),
        "searched": searched_signoff(folder / "searched"),
        "unproven": unproven_signoff(folder / "unproven"),
    }
    for name, run in runs.items():
        (folder / f"{name}.html").write_text(report_html(*run), encoding="utf-8")
    return {name: folder / f"{name}.html" for name in runs}


@pytest.mark.slow
@pytest.mark.xdist_group("first screens")
class TestInABrowser:
    @pytest.mark.parametrize("name", ["pass", "fail", "short", "died", "halted", "searched"])
    def test_a_phone_shows_the_first_step_and_every_link_leads_somewhere(
        self, browser, pages, name
    ):
        seen = visit(browser, pages[name], PHONE)
        box = seen.page.locator("#advice li, #advice > p").first.bounding_box()
        assert box["y"] + box["height"] < PHONE_HEIGHT
        assert (seen.overflow() <= 0, seen.errors) == (True, [])
        lost = "links => links.map(a => a.hash).filter(hash => !document.querySelector(hash))"
        assert seen.page.eval_on_selector_all("#verdict a", lost) == []

    def test_no_harm_is_folded_and_each_opens_its_example(self, browser, pages):
        page = visit(browser, pages["harms"], PHONE).page
        for where in ("#why > ul", "#advice > ol"):
            for place, task in enumerate((1, 8, 2, 7, 4)):
                page.locator(f"{where} > li").nth(place).locator("a").last.click()
                assert page.locator(f"#task-T{task}:target").is_visible()

    @pytest.mark.parametrize(("width", "media"), [(DESKTOP, "screen"), (A4_TEXT_WIDTH, "print")])
    def test_what_is_wanted_stays_on_one_line(self, browser, pages, width, media):
        seen = visit(browser, pages["short"], width)
        seen.page.emulate_media(media=media)
        assert seen.page.eval_on_selector_all('[data-label="Wanted"]', LINES) == [1, 1]
        assert seen.overflow() <= 0

    @pytest.mark.parametrize(
        ("name", "said_once", "never"),
        [
            ("fail", ["ignored Retry-After", "idempotency key with every"], ["What to change"]),
            ("died", ["stopped answering 54 s into"], ["Run at least", "ease the objective"]),
            ("halted", ["succeeded but were slow"], ["loadgen signoff searches", 'in "settle']),
            ("searched", ["where it served 15.7", 'Measured in "unloaded"'], []),
            ("unproven", ["capacity is not known"], ["Not found", "Why it failed"]),
        ],
    )
    def test_the_page_says_the_true_thing_once(self, browser, pages, name, said_once, never):
        text = " ".join(visit(browser, pages[name]).page.text_content("main").split())
        assert [text.count(words) for words in said_once] == [1] * len(said_once)
        assert [words for words in never if words in text] == []
