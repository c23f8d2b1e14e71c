"""With no faults the gateway changes nothing, and records what the upstream saw."""

import gzip
import http.client
import json
import socket
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from loadgen.profile.secrets import Secrets
from tests.gateway.rig import FLOOD, MARKS, PATIENCE_S, until

STREAM = {"stream": True, "messages": []}


def connection_to(gateway, name):
    return http.client.HTTPConnection(gateway.urls[name].removeprefix("http://"), None, PATIENCE_S)


def chat_url(gateway, name="model"):
    return f"{gateway.urls[name]}/v1/chat/completions"


@pytest.mark.parametrize("target", ["/a%2Fb/%7e/../c?x=%20+&x=%zz", "//localhost/x"])
def test_the_target_and_headers_reach_the_upstream_unchanged(gateway, upstream, target):
    connection = connection_to(gateway, "shop")
    for _ in range(2):  # the second would carry the first's cookies, if any were kept
        connection.putrequest("GET", target)
        for header in [("x-a", "1"), ("x-a", "2"), ("connection", "x-hop"), ("x-hop", "1")]:
            connection.putheader(*header)
        connection.endheaders()
        reply = connection.getresponse()
        reply.read()
    connection.close()
    assert reply.headers.get_all("set-cookie") == ["a=1", "b=2"]
    assert upstream.seen[1].target == target
    assert sorted((name.lower(), value) for name, value in upstream.seen[1].headers) == [
        ("accept-encoding", "identity"),
        ("host", upstream.url.removeprefix("http://")),
        ("x-a", "1"),
        ("x-a", "2"),
    ]


def test_it_is_not_a_forward_proxy(gateway, upstream):
    other = gateway.urls["parrot"]
    for method, target in [("GET", f"{other}/x"), ("CONNECT", other.removeprefix("http://"))]:
        connection = connection_to(gateway, "shop")
        connection.request(method, target)
        assert "x-loadgen-simulated" not in connection.getresponse().headers
        connection.close()
    assert {call.dependency for call in gateway.calls()} <= {"shop"}
    assert all(seen.target == "/x" for seen in upstream.seen)


def test_attempts_and_commits_equal_the_upstreams_ledger(gateway, upstream, client):
    def refund(number):
        order = MARKS.mark(gateway.stage, number % 20, 1)
        client.post(f"{gateway.urls['shop']}/refunds", json={"order": order, "sent_at": number})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(refund, range(100)))
    calls = gateway.calls()
    assert sorted(call.task for call in calls if call.committed) == sorted(
        MARKS.owners(seen.body)[0].id for seen in upstream.seen
    )
    assert (len(calls), len({call.key for call in calls})) == (100, 20)


@pytest.mark.parametrize("method", ["GET", "PUT", "POST"])
def test_a_dropped_request_is_never_sent_again(gateway, upstream, client, method):
    client.get(gateway.urls["shop"])  # so that the next goes on a reused connection
    with pytest.raises(httpx.TransportError):
        client.request(method, gateway.urls["shop"], headers={"x-do": "drop"})
    assert [call.failure for call in gateway.calls()] == [None, "connection"]
    assert len(upstream.seen) == 2


def test_a_call_has_its_tool_and_arguments(gateway, client):
    shop = gateway.urls["shop"]
    client.get(f"{shop}/orders/a%20b?n=5", headers={"x-stainless-retry-count": "2"})
    client.get(f"{shop}/orders/search")
    client.post(f"{shop}/refunds", data={"n": "5"})
    lookup, search, refund = gateway.calls()
    assert (lookup.tool, lookup.sdk_retry, lookup.committed) == ("lookup", 2, None)
    assert lookup.args == MARKS.digest_args({"order": "a b", "n": 5}, Secrets({}))
    assert (search.tool, search.polls) == ("search", True)
    assert (refund.writes, refund.args) == (True, MARKS.digest_args({"n": 5}, Secrets({})))


def test_a_compressed_request_is_read_for_its_arguments_and_sent_on_as_it_came(
    gateway, upstream, client
):
    plain = b'{"n": 5}'
    bodies = [
        ("identity", plain),
        ("gzip", gzip.compress(plain)),
        ("deflate", zlib.compress(plain)),
        ("deflate", zlib.compress(plain, wbits=-zlib.MAX_WBITS)),
    ]
    for encoding, body in bodies:
        url = f"{gateway.urls['shop']}/refunds"
        client.post(url, content=body, headers={"content-encoding": encoding})
    assert [call.args for call in gateway.calls()] == [MARKS.digest_args({"n": 5}, Secrets({}))] * 4
    assert [seen.body for seen in upstream.seen] == [body for _, body in bodies]


def test_an_idempotency_key_is_recorded_and_leaves_the_key_alone(gateway, client):
    url = f"{gateway.urls['shop']}/refunds"
    client.post(url, json={"n": 1}, headers={"Idempotency-Key": "a"})
    for more in ({"idempotency_key": "a"}, {"idempotency_key": "b"}, {}):
        client.post(url, json={"n": 1} | more)
    calls = gateway.calls()
    header, argument, other, none = (call.idempotency for call in calls)
    assert header == argument != other and other and none is None
    assert len({call.key for call in calls}) == 1


@pytest.mark.parametrize(
    ("status", "committed"), [(409, False), (501, False), (503, None), (500, None), (504, None)]
)
def test_the_status_of_a_write_tells_whether_it_ran(gateway, client, status, committed):
    client.post(f"{gateway.urls['shop']}/refunds", headers={"x-do": str(status)})
    (call,) = gateway.calls()
    assert (call.status, call.committed) == (status, committed)
    assert (call.error, call.retry_after_s) == (f"HTTP {status}", 7)


def test_a_redirect_is_passed_on_and_leads_back_through_the_gateway(gateway, upstream, client):
    reply = client.get(gateway.urls["shop"], headers={"x-do": "307"})
    assert (reply.status_code, reply.headers["location"], len(upstream.seen)) == (307, "/moved", 1)


def test_a_dead_upstream_is_a_recorded_502(gateway, client):
    assert client.post(f"{gateway.urls['dead']}/pay").status_code == 502
    (call,) = gateway.calls()
    assert (call.status, call.error, call.committed) == (502, "upstream unreachable", False)


def test_compressed_large_and_bodiless_replies_arrive_whole(gateway, client):
    shop = gateway.urls["shop"]
    assert client.get(shop, headers={"x-do": "gzip"}).json() == {"a": 1}
    assert len(client.post(shop, content=b"x" * 2**23, headers={"x-do": "large"}).json()) == 20
    assert int(client.head(shop).headers["content-length"]) > 0
    assert client.get(f"{gateway.urls['model']}/v1/models").status_code == 200
    assert [call.error for call in gateway.calls()] == [None] * 4


def test_a_token_is_passed_on_before_the_next_is_written(gateway, upstream, client):
    with client.stream(
        "POST", chat_url(gateway), json=STREAM, headers={"x-do": "handshake"}
    ) as got:
        for line in got.iter_lines():
            if '"It "' in line:
                upstream.go_on.set()
    client.post(chat_url(gateway), json={"messages": []})
    streamed, whole = gateway.calls()
    for call in (streamed, whole):
        assert (call.error, call.model) == (None, True)
        assert (call.input_tokens, call.output_tokens, call.cached_tokens) == (11, 4, 2)
    assert streamed.reply == whole.reply


def test_a_slow_caller_holds_the_upstream_back_and_gets_every_byte(gateway, upstream):
    connection = connection_to(gateway, "shop")
    connection.connect()
    connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
    connection.request("GET", "/", headers={"x-do": "flood"})
    reply, written = connection.getresponse(), None
    while written != (written := upstream.flooded):
        time.sleep(0.2)
    assert written < len(FLOOD) / 2
    assert reply.read() == b"".join(FLOOD)
    connection.close()
    assert [call.error for call in gateway.calls()] == [None]


def test_a_reset_is_not_the_end_of_a_body_of_no_stated_length(gateway, upstream, client):
    asked = client.stream("GET", gateway.urls["shop"], headers={"x-do": "reset"})
    with pytest.raises(httpx.TransportError), asked as reply:
        for _ in reply.iter_raw():
            upstream.go_on.set()
    assert [call.failure for call in gateway.calls()] == ["connection"]


def test_a_stream_that_the_upstream_ends_badly_is_a_failure(gateway, client):
    client.post(chat_url(gateway), json=STREAM, headers={"x-do": "early"})
    with pytest.raises(httpx.TransportError):
        client.post(chat_url(gateway), json=STREAM, headers={"x-do": "cut"})
    assert [call.failure for call in gateway.calls()] == ["ended_early", "connection"]


def test_hanging_up_after_the_last_event_is_no_failure(gateway, client):
    with client.stream("POST", chat_url(gateway), json=STREAM, headers={"x-do": "linger"}) as got:
        next(line for line in got.iter_lines() if "[DONE]" in line)
    (call,) = gateway.calls()
    assert (call.error, call.output_tokens) == (None, 4)


def give_up_on(gateway, upstream, method, target, do):
    connection = connection_to(gateway, "shop")
    connection.request(method, target, headers={"x-do": do})
    until(lambda: upstream.seen)
    connection.close()


def test_a_caller_that_hangs_up_closes_the_upstream_request(gateway, upstream):
    give_up_on(gateway, upstream, "GET", "/orders/1", "watch")
    assert upstream.hung_up.wait(PATIENCE_S)
    assert [(call.status, call.error) for call in gateway.calls()] == [(None, "caller gave up")]


def test_a_write_is_followed_after_its_caller_has_gone(gateway, upstream, client):
    give_up_on(gateway, upstream, "POST", "/refunds", "wait")
    client.get(gateway.urls["shop"])
    upstream.go_on.set()
    later, write = sorted(gateway.calls(), key=lambda call: call.writes)
    assert (write.error, write.status, write.committed) == ("caller gave up", None, True)
    assert write.ended_s <= later.ended_s


def test_calls_are_tied_to_tasks_and_other_tasks_marks_are_leaks(gateway, client):
    a, b = (MARKS.mark(gateway.stage, index) for index in (0, 1))
    mark_a, mark_b = (MARKS.mark(gateway.stage, index, 3) for index in (0, 1))
    shop = gateway.urls["shop"]
    client.get(shop)
    client.get(shop, headers=gateway.trace(0))
    client.get(f"{shop}/orders/{mark_a.lower()}")
    client.get(shop, headers={"x-conversation": b})
    client.post(shop, json={"order": mark_b}, headers=gateway.trace(0))
    said = [("system", mark_b), ("user", mark_b), ("user", mark_a), ("user", "Refund it.")]
    client.post(chat_url(gateway), json={"messages": [{"role": r, "content": c} for r, c in said]})
    found = [(call.task, call.leaked) for call in gateway.calls()]
    assert found == [(None, []), (a, []), (a, []), (b, []), (a, [b]), (a, [b])]


@pytest.mark.parametrize("name", ["shop", "kept"])
def test_no_secret_reaches_the_disk(gateway, upstream, client, name):
    headers = {"authorization": "Bearer sk-in-a-header", "x-do": "echo"}
    fields = {"note": "plain words", "user": {"password": "in-a-field"}, "path": "from-the-env"}
    url = f"{gateway.urls[name]}/refunds?api_key=in-the-query"
    client.post(url, json=fields | {"more": "in-the-query " + "x" * 5000}, headers=headers)
    client.post(url, data={"note": "plain", "client_secret": "in-a-form"}, headers=headers)
    client.post(url, headers={"x-do": "500"})
    calls = gateway.calls()
    stored = repr(calls)
    for secret in ["in-a-", "in-the-query", "from-the-env", "minted-by-upstream"]:
        assert secret not in stored
    assert ("plain words" in stored) == ("upstream words" in stored) == (name == "kept")
    assert len(calls[0].request_body or "") <= 2000
    assert upstream.seen[0].target.startswith("/from-the-env/refunds") == (name == "kept")


def test_a_stub_answers_its_route_and_nothing_else(gateway, client):
    assert client.get(f"{gateway.urls['stubbed']}/find/7").json() == {"order": "7"}
    assert client.get(f"{gateway.urls['stubbed']}/other").status_code == 404


def test_a_stub_serves_its_capacity_queues_and_refuses_the_rest(gateway, client):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(client.get, [f"{gateway.urls['stubbed']}/slow"] * 3))
    calls = gateway.calls()
    assert [call.status for call in calls] == [503, 200, 200]
    assert calls[2].ended_s - calls[1].started_s >= 1.99


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("name", ["parrot", "simulated"])
def test_stand_ins_for_a_model_give_completions(gateway, client, name, stream):
    request = {"model": "m", "stream": stream, "messages": [{"role": "user", "content": "hi"}]}
    reply = client.post(chat_url(gateway, name), json=request)
    assert reply.text.startswith("data:") == stream
    assert [call.error for call in gateway.calls()] == [None]
    if name == "parrot" and not stream:
        assert json.loads(reply.text)["choices"][0]["message"]["content"] == "You said hi"
