"""The section on time says the same on the page, in Markdown and in the terminal."""

from io import StringIO

from msgspec.structs import replace
from rich.console import Console

from loadgen.report.html import report_html
from loadgen.report.markdown import report_markdown
from loadgen.report.terminal import print_summary
from tests.analysis.timing.test_own_delay import HELD, MODEL, calls_of, lagging, tasks_of
from tests.analysis.timing.test_split import RISING, history, turns
from tests.report.folders import Page, analysed


def reports(*records):
    evidence, summary = analysed(*records)
    shown = StringIO()
    print_summary(Console(file=shown, width=80), summary)
    page = report_html(evidence, summary)
    texts = Page(page).text, report_markdown(evidence, summary), shown.getvalue()
    return page, [" ".join(text.replace("|", " ").split()) for text in texts]


def test_each_report_has_the_split_what_grows_and_the_tokens():
    tasks, calls = history(lambda n: 6 * (n >= 200), stages=3)
    tasks = [replace(t, turns=turns((t.scheduled_s, t.ended_s))) for t in tasks]
    counts = {"input_tokens": 90, "output_tokens": 10, "token_ms": 12}
    calls = [replace(c, **counts) if c.model else replace(c, dependency="<b>") for c in calls]
    page, texts = reports(tasks, calls, RISING)
    for text in texts:
        assert "Waiting 2 s 64." in text
        assert "What grows first with load is waiting: from 0 s a task (1 task/s) to 6 s" in text
        assert "p50 12 ms" in text and "Peak tokens a minute" in text
    assert "Time against load" in texts[0] and "The slowest tasks beside the rest" in texts[0]
    assert "to <b>" not in page and "Calls to &lt;b&gt; 100 ms" in texts[1]


def test_with_no_gateway_each_says_what_cannot_be_seen():
    for text in reports(history(lambda n: 1)[0])[1]:
        assert "cannot be told apart" in text and "Waiting " not in text
        assert "loadgen itself added" not in text


def test_each_report_states_the_delay_that_loadgen_added():
    tasks = tasks_of(late_s=0.002, ttft_ms=500)
    calls = calls_of(tasks, (0.1, 0.5, HELD | MODEL), (0.7, 0.1, HELD))
    _, texts = reports(tasks, calls, None, lagging())
    for text in texts:
        assert (
            "loadgen itself added about 82 ms (generator 2 ms, gateway 80 ms) to the mean latency, "
            "and about 40 ms (generator 0 ms, gateway 40 ms) to the mean TTFT."
        ) in text
    assert "TTFT, gateway peak 2 ms 80 ms 0 s 40 ms" in texts[0]
