"""`concurrency`, `queue` and `cancel`, held against the upstream's own ledger."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from loadgen.records import Uncounted
from tests.gateway.rig import PATIENCE_S, until

CHAT = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}
COMPLETIONS = "/v1/chat/completions"


def test_the_limit_is_reached_and_never_exceeded(run, ledger):
    run.guard("shop", {"concurrency": 3})
    callers = [run.call("/orders/1", task=n, do="wait") for n in range(3)]
    until(lambda: ledger.at_work == 3)
    callers += [run.call("/orders/1", task=n, do="work") for n in range(3, 15)]
    run.settle()
    ledger.go_on.set()
    assert [caller.answer().status for caller in callers] == [200] * 15
    assert (ledger.most_at_work, len(ledger.arrived)) == (3, 15)
    calls = run.calls()
    assert len({call.process for call in calls}) == run.processes
    assert {call.guard for call in calls} == {None}
    assert sum(call.guard_wait_s == 0 for call in calls) == 3
    assert all(call.guard_wait_s < call.ended_s - call.started_s for call in calls)


def test_the_queue_is_bounded_and_served_in_order(run, ledger):
    run.guard("model", {"concurrency": 1, "queue": 3})
    callers = []
    for name in "abcd":
        callers.append(run.call(COMPLETIONS, CHAT, do="wait", name=name))
        run.settle()
    refused = run.call(COMPLETIONS, CHAT, name="e").answer()
    assert refused.status == 503
    assert refused.json()["error"]["message"] == "loadgen: model: the guard's queue is full"
    ledger.go_on.set()
    assert [caller.answer().status for caller in callers] == [200] * 4
    assert ledger.arrived == list("abcd")
    first, *served = run.calls()
    assert (first.guard, first.failure) == ("queue_full", "guard")
    assert not first.guard.reached_upstream
    assert (first.uncounted, first.input_tokens) == (Uncounted.UNSENT, None)
    assert [call.output_tokens for call in served] == [4] * 4


@pytest.mark.parametrize("cancel", [False, True])
@pytest.mark.parametrize("stream", [False, True])
def test_a_caller_that_leaves_frees_no_slot_while_the_upstream_works(run, ledger, cancel, stream):
    run.guard("model", {"concurrency": 2, "cancel": cancel})
    body = CHAT | {"stream": stream}
    leavers = [run.call(COMPLETIONS, body, task=n, do="wait") for n in range(2)]
    until(lambda: ledger.at_work == 2)
    leavers += [run.call(COMPLETIONS, body, task=n, name="left") for n in range(2, 5)]
    run.settle()
    for caller in leavers:
        caller.leave()
    stayer = run.call(COMPLETIONS, body, task=5)
    run.settle()
    assert len(ledger.arrived) == 2
    ledger.go_on.set()
    assert stayer.answer().status == 200
    calls = run.calls()
    assert ledger.most_at_work == 2
    assert ledger.arrived.count("left") == (0 if cancel else 3)
    assert Counter(call.guard for call in calls) == (
        {None: 3, "dropped": 3} if cancel else {None: 6}
    )
    assert Counter(call.failure for call in calls) == {"timeout": 5, None: 1}
    # What was read after its caller had left is still paid for.
    assert sum(call.output_tokens or 0 for call in calls) == 4 * len(ledger.arrived)


def test_cancel_frees_a_place_in_the_queue_at_once(run, ledger):
    run.guard("shop", {"concurrency": 1, "queue": 1, "cancel": True})
    holder = run.call("/orders/1", do="wait", name="holder")
    until(lambda: ledger.at_work)
    leaver = run.call("/orders/2", name="leaver")
    run.settle()
    leaver.leave()
    run.settle()
    later = run.call("/orders/3", name="later")
    run.settle()
    ledger.go_on.set()
    assert [holder.answer().status, later.answer().status] == [200, 200]
    assert ledger.arrived == ["holder", "later"]


def test_cancel_alone_hangs_up_on_the_upstream(run, ledger):
    run.guard("model", {"cancel": True})
    caller = run.call(COMPLETIONS, CHAT, do="watch")
    until(lambda: ledger.at_work)
    caller.leave()
    assert ledger.hung_up.wait(PATIENCE_S)
    (call,) = run.calls()
    assert (call.guard, call.failure, call.uncounted) == ("cancelled", "timeout", "abandoned")
    assert call.guard.reached_upstream


def test_cancel_leaves_no_write_unknown(run, ledger):
    run.guard("shop", {"concurrency": 1, "cancel": True})
    sent = run.call("/refunds", {"order": 1}, task=0, do="wait")
    until(lambda: ledger.at_work)
    queued = run.call("/refunds", {"order": 2}, task=1)
    run.settle()
    sent.leave()
    queued.leave()
    run.settle()
    ledger.go_on.set()
    assert {(c.guard, c.committed) for c in run.calls()} == {(None, True), ("dropped", False)}
    assert ledger.commits == [{"order": 1}]


def test_a_fault_holds_a_slot_as_the_dependency_would(run, ledger):
    run.guard("shop", {"concurrency": 1, "queue": 0}, {"kind": "timeout", "step": 1})
    hung = run.call("/orders/1")
    run.settle()
    assert run.call("/orders/2").answer().status == 503
    hung.leave()
    run.settle()
    assert run.call("/orders/3").answer().status == 200
    seen = [(call.guard, call.fault) for call in run.calls()]
    assert seen == [("queue_full", None), (None, "timeout"), (None, None)]


def test_a_limit_keeps_a_simulated_model_from_refusing(run):
    run.guard("simulated", {"concurrency": 1})  # it has one slot and no queue
    callers = [run.call("/v1/messages", CHAT | {"max_tokens": 50}, task=n) for n in range(3)]
    assert [caller.answer().status for caller in callers] == [200] * 3


def test_a_stage_with_no_guard_is_not_held(run, ledger):
    run.guard("shop", {})
    callers = [run.call("/orders/1", task=n, do="wait") for n in range(4)]
    until(lambda: ledger.at_work == 4)
    ledger.go_on.set()
    assert [caller.answer().status for caller in callers] == [200] * 4
    assert {call.guard_wait_s for call in run.calls()} == {None}


@pytest.mark.slow
def test_what_still_waits_when_the_run_ends_is_never_sent(run, ledger):
    run.guard("shop", {"concurrency": 1})
    holder = run.call("/orders/1", do="wait")
    until(lambda: ledger.at_work)
    queued = run.call("/refunds", {"order": 1})
    run.settle()
    (write,) = [call for call in run.calls() if call.writes]
    assert (write.guard, write.failure, write.committed) == ("dropped", "stopped", False)
    ledger.go_on.set()
    assert (holder.answer().status, queued.answer()) == (200, None)
    assert run.call("/orders/2").answer().status == 200
    assert ledger.commits == []


@pytest.mark.slow
@pytest.mark.parametrize("cancel", [False, True])
def test_all_guards_hold_among_callers_that_leave_at_any_moment(run, ledger, cancel):
    def play(task):
        random = Random(task)
        for path, body in [("/orders/1", None), *[("/refunds", {"order": task})] * 3]:
            caller = run.call(path, body, task, "work")
            if random.random() < 0.6:
                time.sleep(random.choice([0, random.uniform(0, 0.1)]))
                caller.leave()
            else:
                caller.answer()

    guards = {"concurrency": 4, "queue": 8, "retry_budget": 0.5, "dedupe": True, "cancel": cancel}
    run.guard("shop", guards, {"kind": "lost_reply", "probability": 0.2})
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(play, range(60)))
    run.settle()
    calls = run.calls()
    assert ledger.most_at_work <= 4
    orders = [commit["order"] for commit in ledger.commits]
    assert len(set(orders)) == len(orders) > 0
    assert Counter(call.committed for call in calls if call.writes).keys() == {True, False}
    assert sum(bool(call.committed) for call in calls) == len(orders)
    assert sum(call.uncounted != Uncounted.UNSENT for call in calls) == len(ledger.arrived)
    # No slot was lost.
    last = [run.call("/orders/2", task=100 + n, do="wait") for n in range(4)]
    until(lambda: ledger.at_work == 4)
    ledger.go_on.set()
    assert [caller.answer().status for caller in last] == [200] * 4
