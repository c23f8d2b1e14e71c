from typing import Any

import pytest

from loadgen.analysis.calls.attempts import group_calls
from loadgen.analysis.calls.loops import Loop
from loadgen.analysis.calls.outcomes import FinalOutcomes, final_outcomes
from loadgen.records import CallRecord, ExpectedCall, TaskRecord, TurnRecord
from tests.analysis.builders import build_run, call, stage, task


def outcomes_of(tasks: list[TaskRecord], calls: list[CallRecord], **fields: Any) -> FinalOutcomes:
    run = build_run(tasks, calls, **fields)
    return final_outcomes(run, group_calls(run))


def refund(name: str | None, at_s: float, **fields: Any) -> CallRecord:
    usual: dict[str, Any] = {
        "tool": "refund",
        "writes": True,
        "committed": True,
        "args": {"order": "1", "x": "y"},
    }
    return call(name, at_s, **usual | fields)


def expecting(times: int | None, name: str = "a", tool: str = "refund") -> TaskRecord:
    return task(name, 0, 9, expected=[ExpectedCall(tool, f"{tool}(1)", {"order": "1"}, times)])


def test_a_run_with_nothing_in_it_settles_to_nothing() -> None:
    result = outcomes_of([], [])
    assert (len(result.tasks), result.duplicate_writes, result.leaks, result.loops) == (0, 0, 0, [])


@pytest.mark.parametrize(
    ("first", "second", "duplicates", "unconfirmed"),
    [
        ({"error": "lost"}, {}, 1, 0),
        ({}, {}, 1, 0),
        ({"error": "lost", "idempotency": "k"}, {"idempotency": "k"}, 0, 0),
        ({"error": "lost", "idempotency": "k"}, {"idempotency": "fresh"}, 1, 0),
        ({"error": "503", "committed": False}, {}, 0, 0),
        ({"error": "hung up", "committed": None}, {}, 0, 1),
        ({"error": "hung up", "committed": None, "idempotency": "k"}, {"idempotency": "k"}, 0, 0),
        ({}, {"key": "another order", "args": {"order": "2"}}, 0, 0),
    ],
)
def test_a_second_commit_is_a_duplicate_unless_under_one_idempotency_key(
    first: dict[str, Any], second: dict[str, Any], duplicates: int, unconfirmed: int
) -> None:
    result = outcomes_of([task("a", 0, 9)], [refund("a", 1, **first), refund("a", 2, **second)])
    assert (result.duplicate_writes, result.unconfirmed_writes) == (duplicates, unconfirmed)
    row = result.tasks.iloc[0]
    assert (row["seen"], row["duplicate_writes"]) == ("succeeded", duplicates)
    final = ("wrong", "duplicate write: refund") if duplicates else ("succeeded", None)
    assert (row["outcome"], row["reason"]) == final


@pytest.mark.parametrize(
    ("times", "keys", "duplicates", "reason"),
    [
        (1, "a", 0, None),
        (2, "aa", 0, None),
        (None, "ab", 0, None),
        (0, "", 0, None),
        (None, "", 0, "expected call not made: refund"),
        (2, "a", 0, "expected call not made: refund"),
        (0, "a", 0, "forbidden call made: refund"),
        (None, "aa", 1, "duplicate write: refund"),
        (2, "aaa", 1, "duplicate write: refund"),
        (1, "ab", 1, "duplicate write: refund"),
        (1, "aabb", 3, "duplicate write: refund"),
    ],
)
def test_writes_are_held_against_the_number_expected(
    times: int | None, keys: str, duplicates: int, reason: str | None
) -> None:
    result = outcomes_of(
        [expecting(times)], [refund("a", n, key=key) for n, key in enumerate(keys)]
    )
    assert (result.duplicate_writes, result.tasks["reason"][0]) == (duplicates, reason)


@pytest.mark.parametrize(
    ("times", "fields", "outcome"),
    [
        (1, {"error": "lost"}, "succeeded"),
        (1, {"committed": None}, "succeeded"),
        (1, {"committed": None, "error": "hung up"}, "wrong"),
        (1, {"committed": False}, "wrong"),
        (1, {"args": {"order": "2"}}, "wrong"),
        (0, {"committed": False, "error": "503"}, "wrong"),
    ],
)
def test_an_expected_write_counts_by_its_effect_and_a_forbidden_one_by_the_attempt(
    times: int, fields: dict[str, Any], outcome: str
) -> None:
    assert (
        outcomes_of([expecting(times)], [refund("a", 1, **fields)]).tasks["outcome"][0] == outcome
    )


@pytest.mark.parametrize(
    ("errors", "reason"),
    [
        (["503", None], None),
        (["503"], "expected call not made: lookup"),
        ([None, None], "call made too often: lookup"),
    ],
)
def test_reads_count_as_calls_that_succeeded(errors: list[str | None], reason: str | None) -> None:
    calls = [
        call("a", n, tool="lookup", args={"order": "1"}, error=e) for n, e in enumerate(errors)
    ]
    result = outcomes_of([expecting(1, tool="lookup")], calls)
    assert (result.tasks["reason"][0], result.duplicate_writes) == (reason, 0)


def test_an_unattributed_call_is_credited_once_and_only_to_a_task_then_alive() -> None:
    calls = [refund(None, 1), refund(None, 30, key="late"), refund(None, 2, key="b", args={})]
    result = outcomes_of([expecting(1, "a"), expecting(1, "b")], calls)
    assert list(result.tasks["outcome"]) == ["succeeded", "wrong"]


def test_unattributed_writes_are_duplicates_only_within_one_certain_call() -> None:
    calls = [refund(None, 1, error="lost"), refund(None, 2)]
    assert outcomes_of([task("a", 0, 9)], calls).duplicate_writes == 1
    assert outcomes_of([task("a", 0, 1.5), task("b", 1.6)], calls).duplicate_writes == 0
    assert outcomes_of([task("a", 0, 9)], [refund(None, 1), refund(None, 2)]).duplicate_writes == 0


def test_another_tasks_mark_in_an_answer_or_a_request_is_a_leak() -> None:
    tasks = [
        task("a", 0, leaked=["b", "c"]),
        task("b", 1),
        task("c", 2, leaked=["c", "of another run"]),
        task("d", 3, outcome="errored", reason="HTTP 500", leaked=["a"]),
    ]
    result = outcomes_of(tasks, [call("b", leaked=["a"]), call("a", leaked=["b"])])
    assert (result.leaks, list(result.tasks["leaks"])) == (3, [2, 1, 0, 1])
    leaked = "another task's data appeared"
    assert list(result.tasks["reason"]) == [leaked, leaked, None, "HTTP 500"]
    assert result.tasks["detail"][1] == "the mark of task a was in a request to orders"


def test_a_failed_task_keeps_its_outcome_but_its_duplicate_counts() -> None:
    result = outcomes_of([task("a", outcome="timed_out")], [refund("a", 0), refund("a", 1)])
    assert (result.tasks["outcome"][0], result.duplicate_writes) == ("timed_out", 1)


def test_harms_in_warm_up_count() -> None:
    tasks, calls = [task("a", leaked=["b"]), task("b", 1)], [refund("a", 0), refund("a", 1)]
    result = outcomes_of(tasks, calls, stages=[stage(role="warmup")])
    assert (result.tasks["outcome"][0], result.duplicate_writes, result.leaks) == ("wrong", 1, 1)


@pytest.mark.parametrize(
    ("outcome", "repeats", "fields", "looped"),
    [
        ("timed_out", 4, {"reply": "same"}, True),
        ("errored", 4, {"error": "404"}, True),
        ("timed_out", 3, {"reply": "same"}, False),
        ("timed_out", 4, {"reply": "same", "polls": True}, False),
        ("timed_out", 4, {}, False),
        ("succeeded", 4, {"reply": "same"}, False),
    ],
)
def test_a_failed_task_that_repeated_one_call_to_the_same_effect_has_looped(
    outcome: str, repeats: int, fields: dict[str, Any], looped: bool
) -> None:
    calls = [call("a", at_s, **fields) for at_s in range(repeats)]
    calls += [call("a", at_s, key="paging", reply=str(at_s)) for at_s in range(9)]
    result = outcomes_of([task("a", outcome=outcome)], calls, max_repeats=3)
    assert result.tasks["outcome"][0] == ("looped" if looped else outcome)
    assert (result.loops, result.total_loops) == ([Loop("a", "orders", None, 4)] * looped, looped)


def test_asking_the_same_thing_once_in_every_turn_is_no_loop() -> None:
    turns = [TurnRecord(ms=1, passed=True, at_s=at_s) for at_s in range(50)]
    calls = [call("a", at_s + 0.5, reply="same") for at_s in range(50)]
    result = outcomes_of([task("a", took_s=50, outcome="errored", turns=turns)], calls)
    assert (result.tasks["outcome"][0], result.loops) == ("errored", [])
