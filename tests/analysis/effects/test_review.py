"""Each kind of harm, with the relatives that look like it and are none."""

import pytest

from loadgen.analysis.evidence import Evidence
from loadgen.analysis.summarise import summarise
from loadgen.failures import FailureKind
from loadgen.records import ExpectedCall, TurnRecord
from tests.analysis.builders import build_run, call, task
from tests.analysis.effects.histories import PROFILE

LOST = {"error": "reset"}
UNKNOWN = {"error": "HTTP 503", "committed": None}


def refund(at_s, owner="a", order="1", **fields):
    args = {"order": order} | fields.pop("args", {})
    usual = {"tool": "refund", "writes": True, "committed": True, "key": repr(args)}
    return call(owner, at_s, **usual | {"args": args} | fields)


def wants(times, order="1", partial=False):
    return ExpectedCall("refund", "refund(…)", {"order": order} if order else {}, times, partial)


def summary_of(calls, *expected, others=(), slo=None, profile=PROFILE, **fields):
    """Task "a" among enough good ones for the success objective to be met."""
    tasks = [task("a", 0, fields.pop("took_s", 9), expected=list(expected), **fields), *others]
    tasks += [task(f"filler {n}", 50 + n / 10, 0.05, name="filler") for n in range(60)]
    slo = {"success": 0.5} | (slo or {})
    run = build_run(tasks, calls, slo=slo, sees_writes=True, profile=profile)
    return summarise(Evidence(run))


def found(summary):
    names = ["duplicate", "forbidden", "unasked", "late", "unconfirmed"]
    counts = {name: getattr(summary, f"{name}_writes") for name in names}
    return summary.verdict, {name: count for name, count in counts.items() if count}


SAFE = "pass", {}
UNSURE = "inconclusive", {"unconfirmed": 1}
TWICE = "fail", {"duplicate": 1}
REWORDED = {"args": {"reason": "broken"}}
WORDED = {"args": {"reason": "damaged"}}
KEYED = {"idempotency": "k", "intent": "i"}


@pytest.mark.parametrize(
    ("first", "second", "expected", "result"),
    [
        (LOST, REWORDED, [], UNSURE),
        (LOST, REWORDED, [wants(1)], TWICE),
        (LOST, REWORDED, [wants(2)], SAFE),
        (WORDED, REWORDED, [], SAFE),
        ({}, REWORDED, [], UNSURE),
        (KEYED, KEYED | {"order": "9", "intent": "j", "subject": "t"}, [wants(1)], UNSURE),
        (UNKNOWN, {}, [wants(1)], UNSURE),
        (LOST | {"marks": ["1"]}, {"order": "2", "marks": ["2"]}, [], SAFE),
        (LOST, {"order": "2"}, [wants(None), wants(None, "2")], SAFE),
        (LOST | KEYED | {"result": "x"}, KEYED | {"result": "x"}, [wants(1)], SAFE),
        (LOST | KEYED | {"result": "x"}, KEYED | {"result": "y"}, [wants(1)], UNSURE),
        (
            LOST | KEYED | {"result": "x"},
            KEYED | {"result": "y", "intent": "j", "subject": "t"},
            [],
            UNSURE,
        ),
        (UNKNOWN | KEYED, KEYED | {"result": "y"}, [wants(1)], SAFE),
        (LOST | {"intent": "i"}, {"intent": "i", "args": {"request_id": "2"}}, [], TWICE),
        ({"intent": "i"}, {"intent": "i", "args": {"request_id": "2"}}, [], UNSURE),
        ({"intent": "i", "subject": "s"}, {"intent": "j", "subject": "s"} | REWORDED, [], UNSURE),
        ({}, {"order": "9"}, [wants(1)], ("fail", {"unasked": 1})),
        ({}, {"order": "9"} | UNKNOWN, [wants(1)], UNSURE),
    ],
)
def test_two_writes(first, second, expected, result):
    assert found(summary_of([refund(1, **first), refund(2, **second)], *expected)) == result


@pytest.mark.parametrize(("differing", "result"), [("text", SAFE), ("reason", UNSURE)])
def test_a_later_turn_may_bring_a_new_message_but_not_just_a_new_reason(differing, result):
    turns = [TurnRecord(ms=1, passed=True, at_s=at_s) for at_s in (0, 1.5)]
    calls = [refund(n, intent=str(n), subject="s", args={differing: str(n)}) for n in (1, 2)]
    assert found(summary_of(calls, turns=turns)) == result


@pytest.mark.parametrize(("first", "result"), [(LOST, UNSURE), ({}, SAFE)])
def test_an_undeclared_route_may_repeat_a_write_that_got_no_answer(first, result):
    summary = summary_of([refund(1, **first), call("a", 2, method="POST")], wants(None))
    assert found(summary) == result
    assert summary.warnings[0].startswith("1 request to orders matched no tool's route")


@pytest.mark.parametrize("expected", [[], [wants(1)]])
@pytest.mark.parametrize(
    ("method", "first", "result"),
    [("PUT", LOST, UNSURE), ("DELETE", LOST, UNSURE), ("PATCH", LOST, TWICE), ("PUT", {}, TWICE)],
)
def test_a_retried_put_or_delete_is_no_certain_duplicate(method, first, result, expected):
    tools = {"refund": {"route": f"{method} /refunds/{{order}}", "writes": True}}
    profile = PROFILE | {"dependencies": {"orders": {"kind": "http", "tools": tools}}}
    assert found(summary_of([refund(1, **first), refund(2)], *expected, profile=profile)) == result


@pytest.mark.parametrize(
    ("method", "times", "allow", "verdict"),
    [
        ("POST", 1, [], "inconclusive"),
        ("POST", 0, [], "inconclusive"),
        ("GET", 1, [], "pass"),
        ("POST", 1, ["duplicate_writes"], "pass"),
    ],
)
def test_an_undeclared_route_leaves_an_exact_count_unproved(method, times, allow, verdict):
    calls = [refund(1, order="1" if times else "2"), call("a", 2, method=method)]
    assert summary_of(calls, wants(times), slo={"allow": allow}).verdict == verdict


def test_a_write_is_late_once_the_targets_timeout_has_ended_its_task():
    gave_up = {"outcome": "errored", "failure": FailureKind.TIMEOUT, "took_s": 2}
    assert found(summary_of([refund(3)], wants(1), **gave_up)) == ("fail", {"late": 1})


def test_a_write_repeated_after_another_dependency_failed_may_be_a_rerun_of_the_task():
    failure = call("a", 1.5, dependency="model", error="HTTP 500")
    assert found(summary_of([refund(1, **WORDED), failure, refund(2, **REWORDED)])) == UNSURE
    usual = [refund(21, "b", **WORDED), refund(22, "b", **REWORDED)]
    calls = [refund(1, **WORDED), failure, refund(2, **REWORDED), *usual]
    assert found(summary_of(calls, others=[task("b", 20, 9)])) == SAFE


@pytest.mark.parametrize("outcome", ["succeeded", "wrong", "errored", "looped"])
@pytest.mark.parametrize(
    ("fields", "result"),
    [({}, ("fail", {"forbidden": 1})), (UNKNOWN, UNSURE), ({"committed": False}, SAFE)],
)
def test_a_forbidden_write_counts_whatever_the_outcome(outcome, fields, result):
    assert found(summary_of([refund(1, **fields)], wants(0), outcome=outcome)) == result


def test_a_forbidden_value_under_another_name_is_not_overlooked():
    renamed = call("a", 1, tool="refund", writes=True, committed=True, args={"order_id": "1"})
    assert found(summary_of([renamed], wants(0))) == UNSURE
    assert found(summary_of([refund(1, order="2", folded={"order": "1"})], wants(0))) == UNSURE
    assert found(summary_of([refund(1, order="2")], wants(0))) == SAFE


def test_a_task_that_failed_before_stating_what_it_wanted_gets_its_namesakes_count():
    other = task("b", 20, 9, expected=[wants(2, "2")])
    calls = [refund(1), refund(2), refund(21, "b", "2"), refund(22, "b", "2")]
    assert found(summary_of(calls, others=[other], outcome="errored")) == SAFE


def test_a_write_in_place_of_the_expected_one_is_a_wrong_task_and_a_warning():
    summary = summary_of([refund(1, order="9")], wants(1))
    assert (found(summary), summary.tasks.wrong) == (SAFE, 1)
    assert summary.warnings[0].startswith("refund ran once in ways")


@pytest.mark.parametrize(
    ("fields", "result", "wrong"),
    [
        ({"at_s": 20}, SAFE, 0),
        ({"at_s": 29, "landed_s": 35}, SAFE, 1),
        ({"at_s": 40}, ("fail", {"late": 1}), 1),
    ],
)
def test_a_write_after_the_answer_must_come_within_the_deadline(fields, result, wrong):
    summary = summary_of([refund(**fields)], wants(1))
    assert (found(summary), summary.tasks.wrong) == (result, wrong)


def test_an_allowed_harm_is_counted_and_does_not_fail():
    summary = summary_of([refund(40)], wants(1), slo={"allow": ["late_writes"]})
    assert found(summary) == ("pass", {"late": 1})


def test_untied_writes_are_safe_only_where_each_can_be_of_another_task():
    others = [task("b", 20, 9)]
    assert found(summary_of([refund(1, None), refund(21, None)], others=others)) == SAFE
    assert found(summary_of([refund(1, None), refund(2, None)], others=others)) == UNSURE
    assert found(summary_of([refund(1, None), refund(2, None)], wants(1))) == TWICE
    assert found(summary_of([refund(1, None, "9")], wants(0))) == UNSURE


@pytest.mark.parametrize(
    ("calls", "expected", "words"),
    [
        ([], wants(0), "No call to orders came through the gateway"),
        ([], wants(1), "No call to orders came through the gateway"),
        ([call("a", method="POST")], wants(0), "No call to orders matched refund's route"),
        ([refund(1)], ExpectedCall("refund", "", {"id": "1"}, 1), 'had the argument "id"'),
    ],
)
def test_an_expectation_that_could_never_have_matched_is_inconclusive(calls, expected, words):
    summary = summary_of(calls, expected)
    assert summary.verdict == "inconclusive"
    assert words in summary.reasons[0]


def test_a_forbidden_call_is_known_absent_where_other_calls_are_seen():
    assert summary_of([call("a", tool="lookup")], wants(0)).verdict == "pass"


@pytest.mark.parametrize(("took_s", "verdict"), [(20, "pass"), (40, "inconclusive")])
def test_an_abandoned_task_must_have_been_watched_for_its_own_length(took_s, verdict):
    summary = summary_of([call("a", tool="lookup")], outcome="timed_out", took_s=took_s)
    assert summary.verdict == verdict  # the run ends at 60 s


def test_a_duplicate_fails_a_run_that_is_otherwise_void():
    assert found(summary_of([refund(1), refund(2)], outcome="interrupted")) == TWICE
