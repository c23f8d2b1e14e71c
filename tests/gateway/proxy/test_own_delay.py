"""A call's record says how long the gateway itself held its request and its reply."""

import http.client
import json
import sys
import time
from contextlib import ExitStack, closing, contextmanager

import psutil
import pytest

from tests.gateway.proxy.test_downstream import raw_caller
from tests.gateway.rig import PATIENCE_S, until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux stamps packets")
STALL_S = 0.1


@contextmanager
def stalled(gateway):
    """Stop the gateway's processes during the block, and for a while after it."""
    first = psutil.Process(gateway.process.pid)
    processes = [first, *first.children()]
    try:
        for process in processes:
            process.suspend()
        until(lambda: all(each.status() == psutil.STATUS_STOPPED for each in processes))
        yield
        time.sleep(STALL_S)
    finally:
        for process in processes:
            process.resume()


def caller(gateway, name):
    address = gateway.urls[name].removeprefix("http://")
    return closing(http.client.HTTPConnection(address, None, PATIENCE_S))


def ask(connection, stream=False, **headers):
    body = json.dumps({"stream": stream, "messages": []})
    connection.request("POST", "/v1/chat/completions", body, headers)


def test_the_wait_of_a_request_counts_from_its_arrival_even_on_a_new_connection(gateway):
    with caller(gateway, "model") as connection:
        began_s = time.monotonic()
        with stalled(gateway):
            ask(connection)
        connection.getresponse().read()
    took_ms = (time.monotonic() - began_s) * 1000
    (call,) = gateway.calls()
    assert call.request_delay_ms >= STALL_S * 1000
    assert call.request_delay_ms + call.reply_delay_ms <= took_ms


@pytest.mark.parametrize("stream", [False, True])
def test_the_wait_of_a_reply_counts_from_its_arrival(gateway, upstream, stream):
    with caller(gateway, "model") as connection:
        began_s = time.monotonic()
        ask(connection, stream, **{"x-do": "wait"})
        until(lambda: upstream.seen)
        with stalled(gateway):
            upstream.go_on.set()
            until(lambda: upstream.answered)
        connection.getresponse().read()
    took_ms = (time.monotonic() - began_s) * 1000
    (call,) = gateway.calls()
    assert call.reply_delay_ms >= STALL_S * 1000
    assert call.request_delay_ms + call.reply_delay_ms <= took_ms


def test_the_wait_of_a_streams_end_is_measured_in_a_sample(gateway, upstream):
    with ExitStack() as stack:
        # Enough for each of four processes to sample one.
        connections = [stack.enter_context(caller(gateway, "model")) for _ in range(28)]
        for connection in connections:
            ask(connection, True, **{"x-do": "handshake"})
        replies = [connection.getresponse() for connection in connections]
        for reply in replies:
            next(line for line in reply if b'"It "' in line)
        with stalled(gateway):
            began_s = time.monotonic()
            upstream.go_on.set()
            until(lambda: len(upstream.answered) == len(replies))
        assert all(reply.read().endswith(b"[DONE]\n\n") for reply in replies)
    calls = gateway.calls()
    took_ms = (time.monotonic() - began_s) * 1000
    delays_ms = [call.end_delay_ms for call in calls if call.end_delay_ms is not None]
    assert len(delays_ms) == 4
    assert all(STALL_S * 1000 <= delay_ms <= took_ms for delay_ms in delays_ms)


def test_an_injected_delay_is_not_the_gateways_own(gateway, client):
    gateway.next_stage({"dependency": "shop", "kind": "latency", "delay": "200ms"})
    began_s = time.monotonic()
    client.get(gateway.urls["shop"], headers=gateway.trace())
    took_ms = (time.monotonic() - began_s) * 1000
    (call,) = gateway.calls()
    assert call.fault == "latency"
    assert call.request_delay_ms + call.reply_delay_ms <= took_ms - 200


def test_a_reply_from_no_upstream_has_no_delay_measured(gateway, client):
    client.get(f"{gateway.urls['stubbed']}/find/7")
    (call,) = gateway.calls()
    assert call.request_delay_ms >= 0 and call.reply_delay_ms is None


@pytest.mark.parametrize("together", [True, False])
def test_a_wait_behind_an_earlier_request_is_not_the_gateways_own(gateway, upstream, together):
    first, later = (b"GET / HTTP/1.1\r\nx-do: %b\r\n\r\n" % do for do in (b"wait", b"answer"))
    with raw_caller(gateway) as (send, next_reply, _):
        send(first + later if together else first)
        until(lambda: upstream.seen)
        for _ in range(1 if together else 2):
            send(later)
            time.sleep(STALL_S)
        freed_s = time.monotonic()
        upstream.go_on.set()
        assert [next_reply().status for _ in range(3)] == [200] * 3
    _, *waited = gateway.calls()
    took_ms = (time.monotonic() - freed_s) * 1000
    assert [0 <= call.request_delay_ms <= took_ms for call in waited] == [True] * 2
