from io import StringIO

import pytest
from rich.console import Console

from loadgen.analysis.evidence import Evidence
from loadgen.analysis.summarise import summarise
from loadgen.report.html import render
from loadgen.report.junit import junit_xml
from loadgen.report.markdown import report_markdown
from loadgen.report.sections import guards
from loadgen.report.terminal import print_summary
from tests.analysis.builders import build_run
from tests.analysis.guards.histories import GUARDS, mixed

NOTE = "holds only with the same guards in production: orders (concurrency 2, queue 0,"


@pytest.fixture(scope="module")
def run():
    evidence = Evidence(build_run(*mixed(), guards=GUARDS, slo={"success": 0.3}))
    return evidence, summarise(evidence)


def test_the_terminal_names_the_guards_before_the_reasons(run):
    console = Console(file=StringIO(), width=80, markup=False)
    print_summary(console, run[1], brief=True)
    text = " ".join(console.file.getvalue().split())
    assert text.index(NOTE) < text.index("Why")
    assert "orders 120 90 20 10 0 600 ms" in text
    assert "offered 1.20 attempts a call, and 0.90 were forwarded" in text


def test_markdown_and_junit_name_the_guards(run):
    markdown = report_markdown(*run)
    assert markdown.index(NOTE) < markdown.index("**Why**")
    assert "| orders | 120 | 90 | 20 | 10 | 0 | 600 ms |" in markdown
    xml = junit_xml(*run).decode()
    assert NOTE in xml
    assert 'name="test (with guards)"' in xml


def test_the_page_has_the_table(run):
    html = render(guards.SECTION.template, **guards.SECTION.page_values(*run))
    assert '<td class="n">120</td><td class="n">90</td>' in html
    assert "20 tasks met a refusal, and 10 of them failed." in html
