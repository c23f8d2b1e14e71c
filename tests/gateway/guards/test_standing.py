"""Guards in `loadgen gateway`, with no run."""

import signal

import pytest

from tests.gateway.guards.ledger import TASK, Caller, dependencies_before, profile_of
from tests.gateway.rig import until
from tests.harness import finish, start, write_profile


@pytest.mark.slow
def test_guards_hold_between_runs(ledger, tmp_path):
    def refund(**headers):
        return Caller(port, "/refunds", {"order": 1}, headers).answer().json()["serial"]

    shop = dependencies_before(ledger)["shop"]
    shop["guards"], port = {"concurrency": 2, "queue": 0, "dedupe": True}, shop["listen"]
    gateway = start("gateway", write_profile(tmp_path, profile_of({"shop": shop}, [TASK], 2)))
    try:
        said = ""
        while "Ctrl-C" not in said:
            said += gateway.stdout.readline() or pytest.fail(said)
        assert "Guards on shop, also between runs: concurrency, dedupe." in said
        # There are no tasks, so only a key shows a repeat, and only within one caller's writes.
        key = {"idempotency-key": "k"}
        assert [refund(), refund(), refund(**key), refund(**key)] == [1, 2, 3, 3]
        assert refund(**key, authorization="another") == 4
        assert [refund(**key, **{"x-tenant": name}) for name in "aba"] == [5, 6, 5]
        assert refund(**key, **{"x-request-id": "new", "x-stainless-retry-count": "1"}) == 3
        holders = [Caller(port, "/orders/1", headers={"x-do": "wait"}) for _ in range(2)]
        until(lambda: ledger.at_work == 2)
        assert [Caller(port, "/orders/1").answer().status for _ in range(2)] == [503] * 2
        ledger.go_on.set()
        assert [each.answer().status for each in holders] == [200] * 2
    finally:
        gateway.send_signal(signal.SIGINT)
        finish(gateway)
