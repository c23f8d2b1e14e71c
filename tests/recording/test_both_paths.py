"""One call gives one record, whether loadgen makes it or it goes through the gateway."""

from contextlib import suppress

import httpx
import pytest

from tests.gateway.conftest import client, gateway, shared_gateway, shared_upstream, upstream
from tests.targets.bench import perform

__all__ = ["client", "gateway", "shared_gateway", "shared_upstream", "upstream"]

ARGS = {"order": "A1", "amount": 5}
TIMEOUT_S = 0.3


def made_by_loadgen(upstream, do, fault, *spellings):
    refund = {"http": f"POST {upstream.url}/refunds", "writes": True, "headers": {"x-do": do}}
    target = {"kind": "openai", "url": upstream.url, "model": "m", "tools": {"refund": refund}}
    turns = [{"call": "refund", "args": args} for args in spellings]
    faults = [{"dependency": "tools"} | fault] if fault else []
    return perform(target | {"timeout": f"{TIMEOUT_S}s"}, {"turns": turns}, faults=faults)[1]


def through_the_gateway(gateway, client, do, fault, *spellings):
    if fault:
        gateway.next_stage({"dependency": "shop"} | fault)
    for args in spellings:
        with suppress(httpx.TransportError):
            url, headers = gateway.urls["shop"] + "/refunds", gateway.trace() | {"x-do": do}
            client.post(url, json=args, headers=headers, timeout=TIMEOUT_S)
    return gateway.calls()


@pytest.fixture(params=["target", "gateway"])
def record(request, upstream):
    if request.param == "target":
        return lambda *given: made_by_loadgen(upstream, *given)
    rig = request.getfixturevalue("gateway"), request.getfixturevalue("client")
    return lambda *given: through_the_gateway(*rig, *given)


pytestmark = pytest.mark.usefixtures("shared_gateway")


def test_the_order_of_arguments_does_not_change_the_key(record):
    one, same, other = record("", None, ARGS, dict(reversed(ARGS.items())), ARGS | {"amount": 6})
    assert one.key == same.key != other.key


@pytest.mark.parametrize(
    ("do", "fault", "status", "failure", "error", "committed"),
    [
        ("", None, 200, None, None, True),
        ("302", None, 302, "redirect", "HTTP 302", None),
        ("503", None, 503, "status", "HTTP 503", None),
        ("200", None, 200, "reported", "error in the reply", False),
        ("429", None, 429, "status", "HTTP 429", False),
        ("", {"kind": "malformed"}, 200, "malformed", "malformed reply", True),
        ("", {"kind": "truncate"}, 200, "connection", "the connection broke", True),
        ("", {"kind": "stall"}, 200, "timeout", "caller gave up", True),
        ("", {"kind": "reset"}, None, "connection", "the connection broke", False),
    ],
    ids=["good", "302", "503", "error in 200", "429", "malformed", "truncate", "stall", "reset"],
)
def test_both_paths_record_the_same(record, do, fault, status, failure, error, committed):
    (call,) = record(do, fault, ARGS)
    assert (call.status, call.failure, call.error) == (status, failure, error)
    assert (call.committed, call.fault) == (committed, fault and fault["kind"])


def test_a_slow_write_arrives_though_its_caller_has_gone(record, upstream):
    (call,) = record("", {"kind": "latency", "delay": "0.5s"}, ARGS)
    assert (call.failure, call.committed, len(upstream.seen)) == ("timeout", True, 1)


def test_a_lost_reply_is_digested_so_that_a_replay_can_be_told(record):
    (lost,), (other,) = (record("", {"kind": "lost_reply"}, ARGS) for _ in range(2))
    assert None not in (lost.result, other.result)
    assert lost.result != other.result  # the upstream numbers its replies
