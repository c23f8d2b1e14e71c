"""No task is left out of a time objective to its advantage."""

from dataclasses import replace

import pytest

from loadgen.analysis.evidence import Evidence
from loadgen.analysis.slo.capacity_search import judge_step
from loadgen.analysis.slo.objectives import judge_run
from loadgen.records import TurnRecord
from tests.analysis.builders import build_run, stage, task

STREAMED = TurnRecord(900, True, ttft_ms=100)
GOOD = {"turns": [STREAMED]}
QUICK_ERROR = {"outcome": "errored", "took_s": 0.01, "turns": [TurnRecord(10, False)]}
APOLOGY = {"outcome": "wrong", "took_s": 0.01, "turns": [TurnRecord(10, False, ttft_ms=5)]}
SLOW_ERROR = {"outcome": "errored", "took_s": 20, "turns": [TurnRecord(20_000, False)]}
NEVER_BEGUN = {"outcome": "errored", "took_s": 0.01}
TIMES = [{"p95": "8s"}, {"ttft_p95": "1s"}]


def mixed(percent, odd, usual=GOOD, count=1000):
    """Tasks of which `percent` in each hundred, evenly spread, are odd."""
    return [
        task(str(n), n * 60 / count, **(odd if n * percent % 100 < percent else usual))
        for n in range(count)
    ]


def results(tasks, slo):
    judged = judge_run(Evidence(build_run(tasks, slo=slo)), capacity=None)
    return [each.result for each in judged]


@pytest.mark.parametrize("time", TIMES)
@pytest.mark.parametrize(
    ("percent", "odd", "result"),
    [
        (1, QUICK_ERROR, "pass"),
        (10, QUICK_ERROR, "fail"),
        (90, QUICK_ERROR, "fail"),
        (90, NEVER_BEGUN, "fail"),
        (90, APOLOGY, "inconclusive"),
    ],
)
def test_with_no_success_objective_failures_are_not_on_time(time, percent, odd, result):
    assert results(mixed(percent, odd), time) == [result]


@pytest.mark.parametrize("time", TIMES)
@pytest.mark.parametrize(
    ("percent", "odd", "expected"),
    [
        (7, QUICK_ERROR, ["pass", "pass"]),
        (7, APOLOGY, ["pass", "pass"]),
        (7, SLOW_ERROR, ["pass", "fail"]),
        (11, QUICK_ERROR, ["inconclusive", "pass"]),
        (90, QUICK_ERROR, ["fail", "fail"]),
    ],
)
def test_a_success_objective_answers_for_the_quick_failures_it_allows(time, percent, odd, expected):
    assert results(mixed(percent, odd), {"success": 0.9} | time) == expected


def test_a_lax_success_objective_does_not_let_a_few_tasks_stand_for_all():
    assert results(mixed(80, QUICK_ERROR), {"success": 0.1, "p95": "8s"})[1] == "inconclusive"


@pytest.mark.parametrize("odd", [QUICK_ERROR, APOLOGY])
def test_a_rare_task_that_always_fails_does_not_meet_its_own_time(odd):
    tasks = mixed(5, odd | {"name": "rare"}, count=4000)
    overall, own = results(tasks, {"success": 0.9, "tasks": {"rare": {"p95": "8s"}}})
    assert (overall, own != "pass") == ("pass", True)


def test_a_tasks_own_success_objective_counts_for_the_whole_stage():
    slo = {"p95": "8s", "tasks": {"task": {"success": 0.9}}}
    assert results(mixed(7, QUICK_ERROR), slo) == ["pass", "pass"]


def test_the_turns_that_a_failed_task_never_came_to_are_counted():
    tasks = mixed(20, QUICK_ERROR | {"depth": 10}, {"turns": [STREAMED] * 10, "depth": 10})
    assert results(tasks, {"ttft_p95": "1s"}) == ["fail"]


@pytest.mark.parametrize(
    ("percent", "took_ms", "result"),
    [(20, 500, "pass"), (20, 5000, "inconclusive"), (80, 500, "inconclusive")],
)
def test_a_reply_that_was_not_streamed_is_not_left_out(percent, took_ms, result):
    whole = {"turns": [TurnRecord(took_ms, True)]}
    assert results(mixed(percent, whole), {"ttft_p95": "1s"}) == [result]


@pytest.mark.parametrize(("faults", "result"), [({}, "fail"), ({"success": 0.5}, "pass")])
def test_the_fault_suite_is_allowed_only_its_own_failures(faults, result):
    slo = {"success": 0.5, "faults": faults | {"p95": "8s"}}
    run = build_run(mixed(30, QUICK_ERROR), stages=[stage(role="drill")], slo=slo)
    run = replace(run, stages=[replace(run.stages[0], purpose="fault")])
    assert list(judge_run(Evidence(run), capacity=None))[-1].result == result


def test_a_step_that_sheds_its_load_is_no_capacity():
    evidence = Evidence(build_run(mixed(30, QUICK_ERROR), slo={"p95": "8s"}))
    assert judge_step(evidence, evidence.run.stages[0]).result == "fail"


def test_quick_failures_are_given_as_the_cause_without_the_share_that_was_on_time():
    run = build_run(mixed(40, APOLOGY), slo={"success": 0.9, "p90": "8s"})
    *_, p90 = judge_run(Evidence(run), capacity=None)
    assert p90.sentence.startswith('p90 in "peak": 400 of 1,000 tasks failed, more than `success`')
