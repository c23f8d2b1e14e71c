from io import StringIO

from rich.console import Console

from loadgen.report.html import report_html
from loadgen.report.markdown import report_markdown
from loadgen.report.terminal import print_summary
from tests.analysis.builders import call, fault, stage, task
from tests.report.folders import Page, analysed, steady


def test_each_count_says_which_stages_it_covers():
    stages = [stage("calm"), stage("flaky", faults=[fault()]), stage("outage", role="drill")]
    tasks = [task("a"), *(task(str(n), stage=n, outcome="errored", reason="no") for n in (1, 2))]
    _, summary = analysed(tasks, [call("1", fault="status", fault_at=(1, 0))], stages)
    shown = StringIO()
    print_summary(Console(file=shown, width=80), summary)
    text = " ".join(shown.getvalue().replace("█", "").replace("░", "").split())
    assert "load without faults 100.0%" in text and "load with faults 0.0%" in text
    assert "2 tasks in the load stages, faults included: 1 succeeded, 1 errored." in text
    assert "Commonest failures (in every stage but warm-up) 2 errored: no" in text


def printed(summary):
    shown = StringIO()
    print_summary(Console(file=shown, width=80), summary)
    return " ".join(shown.getvalue().split())


def test_reasons_that_are_left_out_are_said_to_be_on_the_page():
    slo = dict.fromkeys(("p50", "p75", "p90", "p95", "p99"), "100ms")
    evidence, summary = analysed(steady(100), slo=slo)
    assert "- and 2 more, in report.html What to do next" in printed(summary)
    assert "- and 2 more, in `report.html`" in report_markdown(evidence, summary)
    page = Page(report_html(evidence, summary)).text
    assert all(reason in page for reason in summary.reasons)


def test_an_interval_that_ends_at_a_worst_case_has_no_upper_end():
    """One call in ten is abandoned, and may have written up to its `max_tokens`."""
    model = {"dependency": "model", "model": True}

    def reports(limit):
        calls = [
            call(each.id, each.scheduled_s + step / 10, key=f"{each.id} {step}", **model | tokens)
            for each in steady(100)
            for step in range(10)
            for tokens in [
                {"input_tokens": 10, "output_tokens": 5}
                if step < 9
                else {"error": "caller gave up", "uncounted": "abandoned", "output_limit": limit}
            ]
        ]
        cost = {"prices": {"model": {"input": 1, "output": 1}}}
        evidence, summary = analysed(steady(100), calls, cost=cost)
        return printed(summary), " ".join(Page(report_html(evidence, summary)).text.split())

    terminal, page = reports(None)
    for text in (terminal, page):
        assert "15 13.5 or more" in text and "set max_tokens" in text.replace("`", "")
    assert "interval 0.000135 or more" in page
    for text in reports(15):
        assert "15 13.5 to 16" in text and "or more" not in text
