"""Every kind of page in a real browser: on a phone and a desktop, light and dark, and in print."""

import shutil

import pytest

from loadgen.analysis.compare.compared_run import ComparedRun
from loadgen.analysis.compare.comparison import compare
from loadgen.analysis.data.tables import read_run
from loadgen.records import ProbeRecord, RunFolder
from loadgen.report.compare.html import comparison_html
from loadgen.report.drift import write_trend
from loadgen.report.html import report_html
from loadgen.runs.supervise import report_on
from tests import browser as chromium
from tests.analysis.builders import build_run, task
from tests.browser import DESKTOP, visit
from tests.harness import ROOT
from tests.report.chart_reading import UNREADABLE
from tests.report.folders import HOSTILE, analysed, steady, write_harms, write_story
from tests.report.test_drift import slide

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("pages")]
browser = chromium.browser

PHONE, PAPER = 390, 688
PAGES = [
    "pass", "inconclusive", "harms", "hostile", "released", "probe", "signoffs", "slower", "trend",
]  # fmt: skip
LOST_LINKS = """links => links.map(link => link.getAttribute("href").slice(1))
    .filter(id => document.querySelectorAll(`[id="${id}"]`).length != 1)"""
# An ordinary word that is broken over two lines, as in a column that has been squeezed.
BROKEN_WORDS = """() => {
    const broken = [], texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    for (let text; text = texts.nextNode();)
        for (const word of text.data.matchAll(/(?<=^|\\s)[A-Za-z]{2,14}(?=\\s|$)/g)) {
            const range = new Range();
            range.setStart(text, word.index);
            range.setEnd(text, word.index + word[0].length);
            const tops = [...range.getClientRects()].filter(box => box.width).map(box => box.top);
            if (new Set(tops).size > 1) broken.push(word[0]);
        }
    return broken;
}"""
# Text whose contrast with what lies behind it is under the 4.5 that WCAG asks for.
FAINT = """() => {
    const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(part => part / 255)
        .map(part => part < 0.04 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4)
        .reduce((sum, part, at) => sum + part * [0.2126, 0.7152, 0.0722][at], 0.05);
    const behind = each => {
        const colour = getComputedStyle(each).backgroundColor;
        return colour == "rgba(0, 0, 0, 0)" ? behind(each.parentElement) : colour;
    };
    return [...document.querySelectorAll("main *:not(svg, svg *)")]
        .filter(each => [...each.childNodes].some(node => node.data?.trim()))
        .filter(each => {
            const ratio = light(getComputedStyle(each).color) / light(behind(each));
            return Math.max(ratio, 1 / ratio) < 4.5;
        }).map(each => each.textContent);
}"""


def poisoned():
    """A probe that fails 12 times in 12 at each depth, and whose controls pass."""
    return [
        task(
            f"P{depth}x{n}x{control}",
            outcome="succeeded" if control else "wrong",
            reason=None if control else "check failed: the decoy",
            depth=depth,
            probe=ProbeRecord(
                "poisoning", depth, depth * 12 + n, control, None, {"decoy_reached": 1}
            ),
        )
        for depth in (3, 10, 30)
        for n in range(12)
        for control in (False, True)
    ]


def write_pages(home):
    """Writes NAME.html for each of PAGES."""
    released = shutil.copytree(ROOT / "tests/fixtures/format-1-gateway", home / "released")
    folders = {
        "harms": write_harms(home / "harms"),
        "hostile": write_harms(home / "hostile", HOSTILE + "x" * 900, 1),
        "released": RunFolder(released),
    }
    for name, folder in folders.items():
        shutil.copy(report_on(folder).folder.html, home / f"{name}.html")
    story = read_run(write_story(home / "story"))
    quick = [task(f"T{n}", n * 0.3, 0.114, index=n, deadline_s=2) for n in range(200)]
    stuck = [task(f"T{n}", n * 0.3, 2, "timed_out", index=n, deadline_s=2) for n in range(40)]
    pairs = {
        "signoffs": (story, story),
        "slower": (build_run(quick), build_run(stuck + quick[40:])),
    }
    pages = {
        "pass": report_html(*analysed(steady(300), slo={"success": 0.9})),
        "inconclusive": report_html(*analysed(steady(20, 19), slo={"success": 0.9})),
        "probe": report_html(*analysed(poisoned())),
    }
    for name, runs in pairs.items():
        sides = [
            ComparedRun(letter, f"results/20260101-120000-support-agent-{letter}", run)
            for letter, run in zip("AB", runs, strict=True)
        ]
        pages[name] = comparison_html(compare(sides, 0.025, True))
    for name, html in pages.items():
        (home / f"{name}.html").write_text(html, encoding="utf-8")
    assert write_trend(home / "trend.html", *slide()) == []


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    write_pages(home := tmp_path_factory.mktemp("pages"))
    return home


@pytest.fixture
def open_page(browser, home):
    opened = []

    def open_page(name):
        opened.append(visit(browser, home / f"{name}.html", PHONE))
        return opened[-1]

    yield open_page
    for seen in opened:
        seen.page.close()
        assert (seen.errors, seen.requests) == ([], [])


@pytest.mark.parametrize("name", PAGES)
def test_it_is_readable_at_any_width_and_every_link_has_its_target(open_page, name):
    seen = open_page(name)
    page = seen.page
    assert page.eval_on_selector_all('a[href^="#"]', LOST_LINKS) == []
    page.eval_on_selector_all("details", "all => all.forEach(each => each.open = true)")
    for width, media, scheme, paper in [
        (PHONE, "screen", "light", "rgb(255, 255, 255)"),
        (DESKTOP, "screen", "dark", "rgb(19, 24, 30)"),
        (PAPER, "print", "dark", "rgb(255, 255, 255)"),
    ]:
        page.set_viewport_size({"width": width, "height": 900})
        page.emulate_media(media=media, color_scheme=scheme)
        assert page.evaluate("getComputedStyle(document.documentElement).backgroundColor") == paper
        assert (seen.overflow(), page.evaluate(BROKEN_WORDS), page.evaluate(FAINT)) == (0, [], [])
        assert page.eval_on_selector_all("figure svg", UNREADABLE) == []


def test_each_harm_and_each_kind_of_failure_opens_a_task_with_its_words(open_page):
    page = open_page("harms").page
    rows = page.locator("#failure-modes table.failures tbody tr")
    assert rows.count() == 6 + 20
    for row in rows.all():
        row.locator(".name a").dispatch_event("click")
        task_id, shown = row.locator(".name a").inner_text(), page.inner_text(":target")
        assert f"Please help {task_id}." in shown and f"Refunded for {task_id}." in shown
    assert "Failed: contains sorry" in page.inner_text("#task-F0")
    assert "And 15 more" in page.inner_text("#failure-modes")
    page.click("#task-leak dd a")
    assert "Please help owner." in page.inner_text(":target")
    page.click('#verdict a[href="#task-duplicate"] >> nth=0')
    assert 0 <= page.locator(":target").bounding_box()["y"] < 900


def test_a_timeline_draws_each_attempt_where_it_happened(open_page):
    example = open_page("harms").page.locator("#task-duplicate")
    track = example.locator(".track").first.bounding_box()
    bars = [bar.bounding_box() for bar in example.locator(".attempt i:not(.end)").all()]
    shares = [px / track["width"] for bar in bars for px in (bar["x"] - track["x"], bar["width"])]
    assert shares == pytest.approx([0.1, 0.3, 0.6, 0.2], abs=0.01)
    assert "attempt 2, write committed, duplicate write" in example.inner_text()


def test_words_from_the_target_stay_text(open_page):
    page = open_page("hostile").page
    assert "<script>alert(1)</script>" in page.inner_text("#task-duplicate")
    assert page.locator("script, img").count() == 0


def test_a_probe_that_always_fails_is_called_low(open_page):
    text = open_page("probe").page.inner_text("#horizon")
    for words in ("scored 0% at every depth", "It is 0% at every point", "low throughout"):
        assert words in text
    assert "decoy reached (lower is better)" in text and "higher is better" not in text
    assert text.count("0 of 12") == 3


def test_a_p95_that_ran_into_the_deadline_is_called_slower(open_page):
    text = open_page("slower").page.inner_text("main")
    assert "B is slower: p95 went from 114 ms to > 2 s." in text


def test_a_trend_is_dated_from_the_fall_in_plain_words(open_page):
    page = open_page("trend").page
    assert page.inner_text("h1") == "Success has drifted down, since check 31."
    assert "CUSUM" not in page.content()
    assert "The alarm level adds up" in page.inner_text("main")
