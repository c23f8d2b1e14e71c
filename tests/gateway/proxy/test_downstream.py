"""The gateway speaks HTTP/1.1 to any caller, however its requests are framed or split."""

import http.client
import json
import socket
from contextlib import closing, contextmanager

import pytest

from tests.gateway.rig import PATIENCE_S, WORDS, Run, free_port, until

CHAT = b'{"stream": true, "messages": []}'
FRAMINGS = {
    "sized": b"Content-Length: 5\r\n\r\nhello",
    "chunked": b"Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3;a=b\r\nllo\r\n0\r\nz: 1\r\n\r\n",
}


class Unclosed:
    """One buffer for all of a connection's replies, which http.client would close after each."""

    def __init__(self, file):
        self.file = file

    def __getattr__(self, name):
        return getattr(self.file, name)

    def makefile(self, mode):
        return self

    def close(self):
        pass


@contextmanager
def raw_caller(gateway, name="shop"):
    """Gives a function that sends bytes, one that reads the next reply, and the bytes read."""
    address = "127.0.0.1", int(gateway.urls[name].rpartition(":")[2])
    with socket.create_connection(address, PATIENCE_S) as sock, sock.makefile("rb") as file:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        def next_reply(method="GET"):
            reply = http.client.HTTPResponse(Unclosed(file), method=method)
            reply.begin()
            reply.body = reply.read()
            return reply

        yield sock.sendall, next_reply, file


@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize("upgrade", [b"", b"Connection: Upgrade\r\nUpgrade: h2c\r\n"])
def test_a_body_arrives_whole_however_it_is_framed_and_split(gateway, upstream, framing, upgrade):
    request = b"POST /a?b=1 HTTP/1.1\r\nHost: x\r\nx-a: caf\xe9\r\n" + upgrade + FRAMINGS[framing]
    with raw_caller(gateway) as (send, next_reply, _):
        for size in (len(request), 1):
            for start in range(0, len(request), size):
                send(request[start : start + size])
            assert next_reply().status == 200
    assert [(seen.target, seen.body) for seen in upstream.seen] == [("/a?b=1", b"hello")] * 2
    for seen in upstream.seen:
        headers = {name.lower(): value for name, value in seen.headers}
        assert headers.keys() == {"host", "accept-encoding", "content-length", "x-a"}
        assert headers["x-a"] == "caf\xe9"


def test_requests_that_are_sent_together_are_answered_in_turn(gateway, upstream):
    methods = ["GET", "HEAD", "GET", "GET"]
    with raw_caller(gateway) as (send, next_reply, _):
        send(
            "".join(f"{m} /{n} HTTP/1.1\r\nHost: x\r\n\r\n" for n, m in enumerate(methods)).encode()
        )
        bodies = [next_reply(method).body for method in methods]
    assert [json.loads(body)["serial"] for body in bodies if body] == [1, 3, 4]
    assert [seen.target for seen in upstream.seen] == ["/0", "/1", "/2", "/3"]
    assert [call.failure for call in gateway.calls()] == [None] * 4


def test_a_caller_that_waits_for_leave_to_send_its_body_gets_it(gateway, upstream):
    with raw_caller(gateway) as (send, next_reply, file):
        send(b"PUT / HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n")
        assert file.readline() + file.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
        send(b"hi")
        assert next_reply().status == 200
    assert upstream.seen[0].body == b"hi"


@pytest.mark.parametrize("rest", [b"HTTP/1.0", b"HTTP/1.1\r\nConnection: close"])
def test_a_stream_ends_with_the_connection_where_the_caller_asks(gateway, rest):
    head = b"POST /v1/chat/completions %b\r\nContent-Length: %d\r\n\r\n" % (rest, len(CHAT))
    with raw_caller(gateway, "model") as (send, next_reply, file):
        send(head + CHAT)
        reply = next_reply()
        assert file.read() == b""
    assert ("transfer-encoding" in reply.headers) == (b"1.1" in rest)
    assert reply.body.endswith(b"[DONE]\n\n")
    assert all(word.encode() in reply.body for word in WORDS)
    assert [call.output_tokens for call in gateway.calls()] == [4]


@pytest.mark.parametrize(
    ("bad", "status"),
    [
        (b"hello there\r\n\r\n", 400),
        (b"POST / HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", 400),
        (b"OPTIONS * HTTP/1.1\r\n\r\n", 400),
        (b"GET / HTTP/1.1\r\nx: ".ljust(2**20 + 1, b"a"), 431),
    ],
    ids=["no HTTP", "two lengths", "no path", "endless header"],
)
def test_a_bad_request_is_refused_and_goes_no_further(gateway, upstream, bad, status):
    with raw_caller(gateway) as (send, next_reply, file):
        send(b"GET /good HTTP/1.1\r\n\r\n")
        assert next_reply().status == 200
        send(bad)
        assert next_reply().status == status
        assert file.read() == b""
    assert [seen.target for seen in upstream.seen] == ["/good"]
    assert len(gateway.calls()) == 1


@pytest.mark.parametrize(
    ("target", "cause"), [("{url}/a", b"not a forward proxy"), ("/a?q=caf\xe9", b"url query")]
)
def test_a_caller_that_is_still_sending_learns_why_it_was_refused(gateway, upstream, target, cause):
    size = 2**24  # more than the sockets hold
    head = f"POST {target.format(url=upstream.url)} HTTP/1.1\r\nExpect: 100-continue\r\n"
    with raw_caller(gateway) as (send, next_reply, file):
        send(f"{head}Content-Length: {size}\r\n\r\n".encode() + bytes(size))
        reply = next_reply()
        assert file.read() == b""
    assert reply.status == 400 and cause in reply.body
    assert upstream.seen == []


@pytest.mark.slow
def test_a_request_over_the_limit_is_refused_and_voids_the_run(upstream, client, tmp_path):
    port = free_port()
    with closing(Run.spawn(tmp_path)) as run:
        run.open({"shop": {"kind": "http", "listen": port, "upstream": upstream.url}})
        reply = client.post(f"http://127.0.0.1:{port}", content=b"x" * (65 * 2**20))
        assert run.receive().text == "a request to shop was over the gateway's 64 MiB"
    assert (reply.status_code, upstream.seen) == (413, [])


def test_a_write_is_sent_on_though_its_caller_left_at_once(gateway, upstream):
    for _ in range(8):  # two for each process
        with raw_caller(gateway) as (send, _, _):
            send(b"POST /refunds HTTP/1.1\r\nContent-Length: 2\r\n\r\n{}")
    until(lambda: len(upstream.seen) == 8)
    calls = []
    until(lambda: calls.extend(gateway.on_disk()) or len(calls) == 8)
    assert [call.committed for call in calls] == [True] * 8
