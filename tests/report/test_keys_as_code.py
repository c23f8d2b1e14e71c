"""A key in one of loadgen's sentences is set as code, and other text in backticks stays text."""

from markdown_it import MarkdownIt

from loadgen.report.html import report_html
from loadgen.report.markdown import report_markdown
from tests.analysis.advice.runs import failing
from tests.report.folders import Page, analysed, steady


def test_keys_are_code_and_markup_in_backticks_is_not():
    said = "`<b>x</b>` ``a_b`` `*y*`"
    run = analysed(failing(steady(30), "wrong", reason=said), slo={"success": 0.9})
    for html in (report_html(*run), MarkdownIt().render(report_markdown(*run))):
        assert "<code>baseline</code> stage would" in html and "`dependencies`" not in html
        assert "<b>x</b>" not in html and "<em>" not in html
        assert f"({said}). Read the example" in Page(html).text
