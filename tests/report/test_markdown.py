"""The report for a pull request, as a Markdown parser reads it."""

import pytest
from markdown_it import MarkdownIt

from loadgen.records import Problem
from loadgen.report.markdown import report_markdown
from loadgen.report.text import printable
from tests.analysis.builders import stage, task
from tests.report.folders import HOSTILE, Page, analysed, steady


def rendered(markdown):
    return Page(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown))


def report_with(text):
    return report_markdown(
        *analysed(steady(9), [], [stage(text)], [Problem(1, text)], slo={"success": 0.5}, name=text)
    )


def test_it_opens_with_the_verdict_then_the_reason_then_the_figures():
    markdown = report_markdown(*analysed(steady(200, 2), slo={"success": 0.9}, simulated=True))
    text = rendered(markdown).text
    order = ["Fail. Do not ship", "Simulated run", 'Success in "peak" missed', "100 of 200"]
    places = [text.index(words) for words in [*order, "Missed success peak at least 90%"]]
    assert places == sorted(places)


@pytest.mark.parametrize(
    "text", [HOSTILE, "# a", "- a", "1. a", "> a", "---", "```", "~~a~~ _b_", "![a](b) <!--", "a\\"]
)
def test_hostile_text_stays_text(text):
    page = rendered(report_with(text))
    assert page.elements == rendered(report_with("plain")).elements
    assert page.text.replace("\N{WORD JOINER}", "").count(printable(text)) >= 3


def test_text_cannot_mention_a_person_or_become_a_link():
    markdown = report_with("@all #12 https://example.test www.example.test :tada:")
    assert not any(live in markdown for live in ("@all", "#12", "https://", "www.e", " :tada"))


def test_it_stays_short_and_a_missed_objective_is_never_the_one_left_out():
    stages = [stage(f"step {n}") for n in range(25)]
    tasks = [
        task(f"T{n}x{k}", n * 60 + k, outcome="errored" if n == 24 else "succeeded", stage=n,
             index=k, reason="no")
        for n in range(25)
        for k in range(20)
    ]  # fmt: skip
    text = rendered(report_markdown(*analysed(tasks, stages=stages, slo={"success": 0.5}))).text
    assert "Missed success step 24" in text and "And 5 more objectives" in text
