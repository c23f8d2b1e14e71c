"""A retry is the same intent after a failure, whatever its bytes."""

import pytest

from loadgen.analysis.calls.attempts import dependency_figures, group_calls
from loadgen.failures import FailureKind
from loadgen.records import TurnRecord
from tests.analysis.builders import build_run, call, task


def asked(at_s, owner="a", took_s=0.5, **fields):
    """A request to a model whose prompt holds the time."""
    return call(owner, at_s, took_s, **{"model": True, "key": f"{at_s}", "route": "r"} | fields)


def figures_of(calls, tasks=None):
    (figures,) = dependency_figures(
        group_calls(build_run(tasks or [task("a", 0, 9)], calls))
    ).values()
    return figures


FAILED = {"error": "HTTP 503", "status": 503}


def test_the_report_says_how_each_retry_was_recognised():
    calls = [
        asked(0, sdk_retry=0, **FAILED),
        asked(1, sdk_retry=1, **FAILED),
        asked(2, sdk_retry=0, **FAILED),
        asked(3, sdk_retry=0, key="2"),
        asked(4, sdk_retry=0),
    ]
    figures = figures_of(calls)
    assert (figures.calls, figures.failed_calls) == (2, 0)
    assert figures.retries_by == {"sdk_count": 1, "same_request": 1, "after_failure": 1}
    assert figures.how_retries_were_recognised().startswith("by the SDK's retry count (1), ")


def test_the_sdks_count_ties_retries_that_have_no_task():
    calls = [asked(n, None, sdk_retry=n % 3, **FAILED) for n in range(6)]
    assert figures_of(calls, [task("a", 0, 3), task("b", 3, 3)]).amplification == 3


def test_failed_calls_with_no_task_and_no_count_are_uncertain():
    assert figures_of([asked(0, None, **FAILED), asked(1, None)]).uncertain > 0


@pytest.mark.parametrize(
    ("first", "second", "calls"),
    [
        ({}, {}, 1),
        ({}, {"route": "another order"}, 2),
        ({"status": 404}, {}, 2),
        ({"status": 429}, {}, 1),
        ({"polls": True, "key": "k"}, {"polls": True, "key": "k"}, 2),
    ],
)
def test_a_reworded_call_to_a_tool(first, second, calls):
    tool = {"model": False, "tool": "search"}
    assert figures_of([asked(0, **FAILED | tool | first), asked(1, **tool | second)]).calls == calls


def test_a_poll_that_is_told_to_wait_has_not_failed():
    polls = [asked(n, key="k", polls=True, error="HTTP 404", status=404) for n in range(3)]
    figures = figures_of(polls)
    assert (figures.amplification, figures.failed_calls) == (1, 0)


def test_the_next_turn_is_no_retry():
    turns = [TurnRecord(ms=1, passed=True, at_s=at_s) for at_s in (0, 0.9)]
    assert figures_of([asked(0, **FAILED), asked(1)], [task("a", 0, 9, turns=turns)]).calls == 2


@pytest.mark.parametrize(("attempts", "retries"), [(3, 0), (4, 1)])
def test_a_task_with_no_more_calls_than_usual_went_on_and_did_not_retry(attempts, retries):
    tasks = [task(name, 0, 9) for name in "abcdef"]
    calls = [asked(step, name) for name in "bcdef" for step in range(3)]
    calls += [asked(0, **FAILED), *(asked(step) for step in range(1, attempts))]
    figures = figures_of(calls, tasks)
    assert figures.attempts - figures.calls == retries


def test_parallel_samples_are_separate_calls_and_only_the_failed_one_is_retried():
    samples = [asked(n / 100, took_s=2, key="k") for n in range(4)]
    assert figures_of(samples).amplification == 1
    figures = figures_of(
        [*samples, asked(0.04, took_s=0.1, key="k", **FAILED), asked(0.3, key="k")]
    )
    assert (figures.calls, figures.attempts) == (5, 6)


def test_samples_that_wait_for_a_free_worker_are_no_retries():
    starts_s = [0, 0.01, 1, 1.3, 2, 2.6]
    calls = [asked(at_s, took_s=1.29 if n % 2 else 1, key="k") for n, at_s in enumerate(starts_s)]
    assert figures_of(calls).amplification == 1


def test_a_request_given_up_without_closing_it_is_retried_all_the_same():
    assert figures_of([asked(n, took_s=3, key="k") for n in range(3)]).amplification == 3


@pytest.mark.parametrize(("second", "calls"), [({}, 2), ({"key": "0"}, 1)])
def test_after_a_reply_that_the_sdk_accepted_only_the_same_request_is_a_retry(second, calls):
    empty = asked(0, status=200, error="empty", failure=FailureKind.NO_ANSWER)
    assert figures_of([empty, asked(1, **second)]).calls == calls
