"""Runs that resemble another kind, and must not get its verdict or its advice."""

import pytest

from loadgen.records import ExpectedCall
from tests.analysis.advice.runs import REFUSED, WRITE, failing, summary_of
from tests.analysis.builders import call, stage, task
from tests.report.folders import steady

BROKEN = {"reason": "the connection broke", "failure": "connection"}
BAD_GATEWAY = {"reason": "HTTP 502", "failure": "status"}
HUNG = {"outcome": "timed_out", "took_s": 30, "failure": "timeout"}
EASY = {"success": 0.5}


def with_failures(*spans):
    tasks = steady(600)
    for where, ending in spans:
        tasks[where] = failing(tasks[where], **ending)
    return tasks


@pytest.mark.parametrize(
    ("spans", "last"),
    [
        ([(slice(3, 590, 25), {}), (slice(596, 600), REFUSED)], 4),
        ([(slice(100, 112), {}), (slice(592, 600), REFUSED)], 8),
        ([(slice(592, 599), BROKEN), (slice(599, 600), REFUSED)], 8),
        ([(slice(585, 600), BAD_GATEWAY)], 15),
        ([(slice(590, 600), HUNG)], 10),
    ],
    ids=["other errors", "a longer streak before", "tasks in flight", "behind a proxy", "hung"],
)
def test_a_target_that_is_gone_at_the_end_does_not_pass(spans, last):
    summary = summary_of(with_failures(*spans), slo=EASY)
    assert summary.objectives[0].value.low > EASY["success"]
    assert summary.verdict == "inconclusive"
    assert f"did not come back: the last {last} tasks all failed" in summary.reasons[0]


@pytest.mark.parametrize(
    "spans",
    [
        [(slice(3, 590, 10), REFUSED), (slice(598, 600), REFUSED)],
        [(slice(3, 590, 10), {}), (slice(597, 600), {})],
        [(slice(590, 597), REFUSED)],
    ],
    ids=["it often refuses", "it often errs", "it came back"],
)
def test_the_usual_failures_at_the_end_of_a_run_are_no_dead_target(spans):
    assert summary_of(with_failures(*spans), slo=EASY).verdict == "pass"


def test_a_stop_that_hides_hung_tasks_gives_no_pass():
    hung = {"outcome": "interrupted", "failure": "stopped", "took_s": 9}
    summary = summary_of(with_failures((slice(3, 600, 100), hung)))
    assert {summary.verdict, *(each.result for each in summary.objectives)} == {"inconclusive"}
    assert summary.reasons == [
        "6 tasks did not get to finish. One had run for 9 s and may have hung: no task that ended "
        "took over 1 s."
    ]


@pytest.mark.parametrize(
    ("key", "alone_s", "took_s", "said"),
    [
        ("p99", 0.1, lambda n: 0.1 if n % 25 else 5, "5 s (p99), against 100 ms unloaded"),
        ("p95", 1.5, lambda n: 2.6, "2.6 s (p95), against 1.5 s unloaded"),
        ("p50", 2.5, lambda n: 2.6, "2.6 s (p50), and 2.5 s even unloaded, so more capacity"),
        ("p95", 2.5, lambda n: 9, "9 s (p95), and even the 2.5 s unloaded is over the limit"),
    ],
)
def test_load_is_cleared_only_if_the_missed_percentile_is_missed_unloaded_too(
    key, alone_s, took_s, said
):
    stages = [stage("alone", role="baseline", rate=1), stage()]
    tasks = [task(f"B{n}", n, alone_s) for n in range(50)]
    tasks += [task(f"T{n}", 60 + n / 10, took_s(n), stage=1, index=n) for n in range(600)]
    assert said in summary_of(tasks, stages=stages, slo={key: "2s"}).advice[0]


def test_retries_at_another_dependency_are_not_put_down_to_the_one_that_failed():
    tasks = with_failures((slice(0, 600, 3), {}))
    calls = [call(each.id, each.scheduled_s, error="HTTP 503") for each in tasks[::3]]
    other = {"dependency": "model", "key": "ask", "error": "HTTP 503"}
    calls += [call("T0", at_s, **other) for at_s in (0.2, 0.4)]
    text = summary_of(tasks, calls).advice[0]
    assert 'a call to "orders" had got no good reply, and none was retried' in text


def test_a_third_write_where_two_are_wanted_did_not_run_twice():
    tasks = steady(100)
    tasks[0].expected = [ExpectedCall("refund", "refund()", {}, 2)]
    calls = [call("T0", at_s, **WRITE) for at_s in (0.1, 0.3, 0.5)]
    text = summary_of(tasks, calls, sees_writes=True).advice[0]
    assert text.startswith("The tool refund ran once too often in 1 task")


def test_advice_says_why_a_run_whose_interval_clears_the_limit_is_too_short():
    summary = summary_of(steady(50), slo={"success": 0.9})
    assert summary.objectives[0].value.low > 0.9
    assert summary.advice[0].endswith("Fewer could miss a burst of failures.")


@pytest.mark.parametrize(
    ("span", "until"), [(slice(300, 400), "for 10 s"), (slice(500, 600), "until the run ended")]
)
def test_a_streak_of_429s_is_a_rate_limit_and_no_outage(span, until):
    limited = {"reason": "HTTP 429", "failure": "status", "took_s": 0.01}
    summary = summary_of(with_failures((span, limited)), slo={"success": 0.8})
    assert summary.verdict == "inconclusive"
    assert summary.reasons[0].startswith("A rate limit was reached")
    assert f"held {until}: 100 tasks in a row were refused (HTTP 429)" in summary.reasons[0]
    assert "Raise that limit, or send less load" in summary.advice[0]
    said = " ".join([*summary.reasons, *summary.advice])
    assert not any(word in said for word in ("was down", "come back", "came back", "logs"))
