"""`dedupe`, held against the upstream's own ledger.

The task has two turns. It asks for one refund, two charges and two transfers that differ in their
memo. It gives no count for notes.
"""

from uuid import uuid4

import pytest

from loadgen.gateway.guards.dedupe import MAX_STORED_BYTES
from tests.gateway.rig import until

DEDUPE = {"dedupe": True}
FIRST_LOST = {"kind": "lost_reply", "step": 1}


def reworded(order=1):
    return {"order": order, "reason": f"as asked {uuid4()}", "request_id": str(uuid4())}


def serial(caller):
    return caller.answer().json()["serial"]


def test_a_retry_after_a_lost_reply_gets_the_stored_one(run, ledger):
    run.guard("shop", DEDUPE, {"kind": "lost_reply"})
    assert run.call("/refunds", reworded()).answer() is None
    again = run.call("/refunds", reworded()).answer()
    assert (again.status, again.json()) == (201, {"serial": 1})
    assert again.headers["content-type"] == "application/json"
    assert len(ledger.commits) == 1
    first, repeat = run.calls()
    assert (first.committed, first.fault, first.guard) == (True, "lost_reply", None)
    assert (repeat.committed, repeat.fault, repeat.guard) == (False, None, "deduped")
    assert (repeat.failure, repeat.result, repeat.uncounted) == (None, None, "unsent")
    assert len({first.process, repeat.process}) == run.processes


@pytest.mark.parametrize("first_leaves", [False, True])
def test_repeats_that_arrive_while_the_first_is_in_flight_commit_once(run, ledger, first_leaves):
    run.guard("shop", DEDUPE)
    first = run.call("/refunds", reworded(), do="wait")
    until(lambda: ledger.at_work)
    repeats = [run.call("/refunds", reworded()) for _ in range(4)]
    run.settle()
    if first_leaves:
        first.leave()
        run.settle()
    ledger.go_on.set()
    assert [serial(each) for each in repeats] == [1] * 4
    assert first_leaves or serial(first) == 1
    assert len(ledger.arrived) == len(ledger.commits) == 1
    calls = run.calls()
    assert sorted(call.committed for call in calls) == [False] * 4 + [True]
    assert len({call.process for call in calls}) == run.processes


@pytest.mark.parametrize("do", ["429", "503", "decline"])
def test_a_failure_is_not_replayed(run, ledger, do):
    run.guard("shop", DEDUPE)
    run.call("/refunds", reworded(), do=do).answer()
    assert serial(run.call("/refunds", reworded())) == len(ledger.commits) == 1


def test_one_of_those_that_waited_for_a_failure_is_sent(run, ledger):
    run.guard("shop", DEDUPE)
    first = run.call("/refunds", reworded(), do="wait 429")
    until(lambda: ledger.at_work)
    repeats = [run.call("/refunds", reworded()) for _ in range(3)]
    run.settle()
    ledger.go_on.set()
    assert first.answer().status == 429
    assert [serial(each) for each in repeats] == [1] * 3
    assert len(ledger.commits) == 1


def test_other_tasks_and_other_writes_are_never_merged(run, ledger):
    run.guard("shop", DEDUPE, {"kind": "lost_reply"})
    same_key = {"idempotency-key": "k"}
    for task in (0, 1, None, None):
        run.call("/refunds", {"order": 1}, task, headers=same_key).answer()
    for order in (2, str(uuid4()), str(uuid4())):
        run.call("/refunds", {"order": order}).answer()
    for text in ("Your refund is on its way.", "Your parcel is on its way."):
        run.call("/notes", {"to": "a", "text": text}).answer()
    assert len(ledger.commits) == 9


def test_a_write_that_is_asked_for_twice_commits_twice(run, ledger):
    run.guard("shop", DEDUPE)
    assert [serial(run.call("/charges", {"order": 1})) for _ in range(3)] == [1, 2, 2]
    together = [run.call("/charges", {"order": 1}, task=1, do="wait") for _ in range(2)]
    until(lambda: ledger.at_work == 2)
    ledger.go_on.set()
    assert sorted(map(serial, together)) == [3, 4]
    run.guard("shop", DEDUPE, FIRST_LOST)  # and the agent does not retry
    assert run.call("/charges", {"order": 1}).answer() is None
    assert serial(run.call("/charges", {"order": 1})) == len(ledger.commits) == 6


def test_a_repeat_does_not_take_the_place_of_a_write_that_is_wanted(run, ledger):
    run.guard("shop", DEDUPE, FIRST_LOST)
    assert run.call("/charges", {"order": 1}).answer() is None
    assert [serial(run.call("/charges", {"order": 1})) for _ in ("retry", "wanted")] == [2, 3]
    run.guard("shop", DEDUPE)
    memos = ("rent", "rent", "gas")
    assert [serial(run.call("/charges", {"memo": memo})) for memo in memos] == [4, 5, 6]
    assert [serial(run.call("/charges", {"to": to}, task=1)) for to in "aaba"] == [7, 8, 9, 10]


def test_writes_that_the_task_tells_apart_by_a_remark_are_not_merged(run, ledger):
    run.guard("shop", DEDUPE, FIRST_LOST)
    assert run.call("/transfers", {"to": "a", "memo": "rent"}).answer() is None
    assert serial(run.call("/transfers", {"to": "a", "memo": "gas"})) == 2


@pytest.mark.slow
def test_the_oldest_replies_are_forgotten(run, ledger):
    run.guard("shop", DEDUPE)
    count = MAX_STORED_BYTES // 10**6 + 1
    for task in range(count):
        run.call("/refunds", {"order": 1}, task, "large").answer()
    assert serial(run.call("/refunds", {"order": 1}, task=1)) == 2
    assert serial(run.call("/refunds", {"order": 1}, task=0)) == count + 1


def test_a_later_turn_may_ask_for_the_same_write(run, ledger):
    run.guard("shop", DEDUPE, FIRST_LOST)
    assert run.call("/notes", {"to": "a"}).answer() is None
    assert [serial(run.call("/notes", {"to": "a"})) for _ in ("retry", "turn 2")] == [1, 2]


def test_each_round_may_ask_for_the_same_write(run, ledger):
    run.guard("shop", DEDUPE, depth=6)
    assert [serial(run.call("/refunds", {"order": 1})) for _ in range(4)] == [1, 2, 3, 3]
    # A mark is of one round alone.
    assert [serial(run.call("/refunds", {"order": run.mark(0)})) for _ in range(2)] == [4, 4]


def test_a_new_idempotency_key_is_a_new_write_unless_the_task_has_had_its_count(run, ledger):
    def serials(path, keys, task):
        callers = (run.call(path, {"order": 1}, task, headers={"idempotency-key": k}) for k in keys)
        return [answer and answer.json()["serial"] for answer in (c.answer() for c in callers)]

    run.guard("shop", DEDUPE, FIRST_LOST)
    assert serials("/notes", "aba", 0) == [None, 2, 1]
    assert serials("/charges", "aab", 1) == [None, 3, 4]
    assert serials("/refunds", "ab", 2) == [None, 5]


def test_a_reply_too_large_to_store_still_stops_the_repeat(run, ledger):
    run.guard("shop", DEDUPE)
    assert serial(run.call("/refunds", {"order": 1}, do="too large")) == 1
    assert run.call("/refunds", {"order": 1}).answer().status == 409
    assert len(ledger.commits) == 1
    assert [(c.guard, c.failure) for c in run.calls()] == [(None, None), ("deduped", "guard")]


def test_a_replayed_mcp_reply_has_the_new_id(run, ledger):
    def pay(number):
        params = {"name": "pay", "arguments": reworded()}
        message = {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params}
        return run.call("/mcp", message).answer()

    run.guard("mcp", DEDUPE, FIRST_LOST)
    assert pay(1) is None
    result = {"content": [{"type": "text", "text": '{"serial": 1}'}]}
    again = pay("second")
    assert again.json() == {"jsonrpc": "2.0", "id": "second", "result": result}
    assert again.headers.get_all("content-type") == ["application/json"]
    assert len(ledger.commits) == 1
