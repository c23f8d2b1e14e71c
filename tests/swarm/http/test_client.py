import asyncio
import gzip
import socket
import ssl
import sys
import threading
import time
import zlib

import hypercorn.asyncio
import hypercorn.config
import pytest

from loadgen.wire.core.reply import Usage
from loadgen.wire.llm import openai_server
from tests.swarm.http.rig import (
    OK,
    STREAM,
    Client,
    Server,
    Tunnel,
    chunk,
    eventually,
    hang_up,
    hold,
    reset,
    whole,
)

CHAT = openai_server.stream("m", ["a", "b"], [], Usage(3, 2))
FINISH, USAGE, DONE = (event + b"\n\n" for event in CHAT.closing.split(b"\n\n")[:3])
TOKENS = chunk(CHAT.opening + b"".join(CHAT.tokens))
END = chunk(b"")
PROBATION_S = 0.06  # a connection is not used again until one has lasted this long

both_schemes = pytest.mark.parametrize("secure", [False, True], ids=["http", "https"])


@pytest.fixture(scope="module")
def driver():
    trap = Server([whole(b"from the environment's proxy")])
    names = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
    client = Client(dict.fromkeys(names, trap.url) | {"no_proxy": "", "NO_PROXY": ""})
    yield client
    trap.stop()
    assert client.stop() == ""
    assert trap.connections == 0


@pytest.fixture(params=["tuned", "stock"])
def options(request, authority):
    # A server that does not offer HTTP/2 is spoken to in HTTP/1.1, by the stock transport.
    return {"ca": authority.path, "http2": request.param == "stock"}


@pytest.fixture
def client(driver, options):
    driver.begin(**options)
    yield driver
    driver.close()
    assert driver.sockets() == 0


@pytest.fixture
def serve(authority):
    servers = []

    def start(*scripts, kind=Server, secure=False, name="127.0.0.1", **settings):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER) if secure else None
        if tls:
            authority.issue_cert(name).configure_cert(tls)
        servers.append(kind(*scripts, tls=tls, **settings))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@both_schemes
def test_requests_share_one_connection(client, serve, secure):
    server = serve([whole(b"hi", b"Set-Cookie: a=1", b"Set-Cookie: b=2")], secure=secure)
    replies = [client.send(server.url + "p?q=1", headers={"X-Key": "k"})]
    time.sleep(PROBATION_S)
    replies += [client.send(server.url + "p?q=1", headers={"X-Key": "k"}) for _ in range(2)]
    assert [each["text"] for each in replies] == ["hi"] * 3
    assert replies[0]["cookies"] == ["a=1", "b=2"]
    assert (server.connections, len(server.requests)) == (1, 3)
    seen = server.requests[0]
    assert (seen["line"], seen["body"], seen["x-key"]) == ("POST /p?q=1 HTTP/1.1", b"xx", "k")
    assert (seen["host"], seen["accept-encoding"]) == (f"127.0.0.1:{server.port}", "identity")


@both_schemes
def test_tokens_are_stamped_as_they_arrive(client, serve, secure):
    sent_s = []

    def note(_):
        sent_s.append(time.monotonic())

    first, second = map(chunk, CHAT.tokens)
    script = [STREAM, chunk(CHAT.opening), 0.05, note, first, 0.25, note, second]
    server = serve([*script, chunk(CHAT.closing), END], secure=secure)
    reply = client.send(server.url, chat=True)
    assert sent_s[0] <= reply["first_token_s"] < sent_s[1] <= reply["last_token_s"]
    assert (reply["text"], reply["usage"]["output"], reply["error"]) == ("ab", 2, None)


@pytest.mark.parametrize(
    ("method", "reply", "status", "text"),
    [
        ("GET", b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 X\r\nX-No: 1\r\n\r\n" + OK, 200, "ok"),
        ("GET", b"HTTP/1.1 204 No Content\r\n\r\n", 204, ""),
        ("HEAD", b"HTTP/1.1 200 OK\r\nContent-Length: 50\r\n\r\n", 200, ""),
        ("GET", b"HTTP/1.1 307 Go\r\nLocation: /x\r\nContent-Length: 0\r\n\r\n", 307, ""),
        ("GET", STREAM + chunk(b"ok") + b"0\r\nX-No: 1\r\n\r\n", 200, "ok"),
        ("GET", b"HTTP/1.1 200 OK\nContent-Length: 2\n\nok", 200, "ok"),
    ],
    ids=["1xx", "204", "HEAD", "redirect", "trailer", "bare LF"],
)
@pytest.mark.parametrize("bytewise", [False, True], ids=["whole", "bytewise"])
def test_every_framing_keeps_the_connection(client, serve, method, reply, status, text, bytewise):
    steps = [step for byte in reply for step in (bytes([byte]), 0.0001)] if bytewise else [reply]
    server = serve(steps)
    for _ in range(2):
        got = client.send(server.url, method=method)
        assert (got["status"], got["text"]) == (status, text)
        assert "x-no" not in got["headers"]
        assert got["ended_s"] is not None
        time.sleep(PROBATION_S)
    assert (server.connections, len(server.requests)) == (1, 2)


@both_schemes
def test_a_body_of_no_stated_length_ends_at_the_close(client, serve, secure):
    server = serve([b"HTTP/1.0 200 OK\r\n\r\no", 0.01, b"k", hang_up], secure=secure)
    assert [client.send(server.url)["text"] for _ in range(2)] == ["ok", "ok"]


def test_connection_close_is_obeyed(client, serve):
    server = serve([whole(b"ok", b"Connection: close"), hold])
    assert [client.send(server.url)["text"] for _ in range(2)] == ["ok", "ok"]
    assert server.connections == 2


def test_an_unasked_reply_is_not_given_to_the_next_request(client, serve):
    server = serve([OK, 0.1, whole(b"stray")], [whole(b"second")])
    client.send(server.url)
    assert eventually(lambda: client.sockets() == 0)
    assert client.send(server.url)["text"] == "second"


def test_the_tuned_transport_drops_a_stray_reply_in_the_same_read(driver, serve):
    server = serve([OK + whole(b"stray")], [whole(b"second")])
    driver.begin()
    assert [driver.send(server.url)["text"] for _ in range(2)] == ["ok", "second"]


@both_schemes
def test_large_bodies_pass_whole_in_both_directions(client, serve, secure):
    server = serve([whole(b"y" * 1_000_000)], secure=secure)
    assert client.send(server.url, size=12_000_000)["text"] == "y" * 1_000_000
    assert server.requests[0]["body"] == b"x" * 12_000_000


def test_a_reply_that_comes_before_the_request_is_sent_is_read(client, serve):
    refusal = b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n"
    server = serve([refusal, 0.05, reset], read_body=False)
    assert client.send(server.url, size=30_000_000)["status"] == 413


@pytest.mark.parametrize(
    ("encoding", "bits"), [(b"gzip", 31), (b"deflate", 15), (b"deflate", -15)], ids=str
)
def test_compressed_replies_are_decoded(client, serve, encoding, bits):
    reply = whole(zlib.compress(b"z" * 1_500_000, wbits=bits), b"Content-Encoding: " + encoding)
    assert client.send(serve([reply[:-9], 0.01, reply[-9:]]).url)["text"] == "z" * 1_500_000


def test_the_size_limit_counts_decompressed_bytes(client, serve):
    server = serve([whole(gzip.compress(bytes(2**20)) * 100, b"Content-Encoding: gzip")])
    assert client.send(server.url)["error"] == "the reply is larger than 64 MiB"


@pytest.mark.parametrize(
    "script",
    [
        [hang_up],
        [reset],
        [OK[:20], hang_up],
        [OK[:-1], hang_up],
        [STREAM, TOKENS, hang_up],
        [b"HTTP/1.1 200 OK\r\n\r\npart", 0.02, reset],
        [b"SSH-2.0-secret\r\n\r\n", hold],
        [whole(gzip.compress(b"ok")[:-6], b"Content-Encoding: gzip")],
        [whole(b"not gzip", b"Content-Encoding: gzip")],
        [whole(b"?", b"Content-Encoding: br")],
    ],
)
def test_a_broken_reply_is_a_connection_error_and_is_never_resent(client, serve, script):
    server = serve([OK], script, [OK])
    replies = [client.send(server.url, chat=True) for _ in range(3)]
    assert [each["kind"] for each in replies] == [None, "connection", None]
    assert "secret" not in replies[1]["why"]
    assert len(server.requests) == 3


@pytest.mark.parametrize("ending", [[DONE, hold], [DONE, hang_up], [hold], [0.02, reset]])
def test_a_complete_stream_stands_whatever_the_connection_then_does(client, serve, ending):
    steps = [chunk(step) if step is DONE else step for step in ending]
    server = serve([STREAM, TOKENS, chunk(FINISH), *steps])
    reply = client.send(server.url, chat=True, timeout_s=3600)
    assert (reply["kind"], reply["error"], reply["text"]) == (None, None, "ab")
    assert client.sockets() == 0


def test_usage_that_trails_the_finish_reason_is_awaited(client, serve):
    server = serve([STREAM, TOKENS, chunk(FINISH), 0.12, chunk(USAGE + DONE) + END])
    for _ in range(2):
        assert client.send(server.url, chat=True)["usage"]["input"] == 3
        time.sleep(PROBATION_S)
    assert server.connections == 1


def test_heartbeats_do_not_defeat_the_timeout(client, serve):
    server = serve([STREAM, *[chunk(b": ping\n\n"), 0.02] * 500, hang_up])
    reply = client.send(server.url, chat=True, timeout_s=0.15)
    assert reply["kind"] == "timeout"
    assert reply["took_s"] >= 0.149
    assert client.sockets() == 0


def test_nothing_is_sent_when_no_time_is_left(client, serve):
    server = serve([OK])
    assert client.send(server.url, timeout_s=0)["kind"] == "timeout"
    assert server.connections == 0


def test_a_handshake_that_hangs_is_a_timeout(client):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        url = f"https://127.0.0.1:{deaf.getsockname()[1]}/"
        assert client.send(url, timeout_s=0.1)["kind"] == "timeout"
        assert client.send_and_kill(url) == "GreenletExit"
        assert client.sockets() == 0


@both_schemes
def test_a_killed_greenlet_leaves_no_socket(client, serve, secure):
    assert client.send_and_kill(serve([STREAM, hold], secure=secure).url) == "GreenletExit"
    assert client.sockets() == 0


def test_close_ends_calls_in_flight(client, serve):
    assert client.send_and_close(serve([STREAM, hold]).url)["kind"] == "connection"


@both_schemes
def test_an_idle_connection_notices_a_close(client, serve, secure):
    server = serve([OK, 0.02, hang_up], secure=secure)
    client.send(server.url)
    assert eventually(lambda: client.sockets() == 0)
    assert client.send(server.url)["text"] == "ok"


def test_a_close_that_the_loop_has_not_seen_is_found_before_reuse(client, serve):
    server = serve([OK, 0.02, hang_up])
    replies = client.send_twice_without_yielding(server.url, 0.25)
    assert [each["kind"] for each in replies] == [None, None]
    assert len(server.requests) == 2


def test_a_server_that_hangs_up_unannounced_after_each_reply_fails_no_request(client, serve):
    server = serve([OK, 0.005, hang_up])
    assert [client.send(server.url)["kind"] for _ in range(20)] == [None] * 20
    assert len(server.requests) == 20


def test_idle_connections_expire(client, options, serve):
    client.begin(idle_s=0.05, **options)
    client.send(serve([OK]).url)
    assert eventually(lambda: client.sockets() == 0)


def test_parallel_calls_to_several_origins_overlap(client, serve):
    barrier = threading.Barrier(6, timeout=5)
    one, two = (serve([lambda _: barrier.wait(), whole(text)]) for text in (b"1", b"2"))
    for _ in range(2):
        assert [each["text"] for each in client.together([one.url, two.url] * 3)] == ["1", "2"] * 3
        time.sleep(PROBATION_S)
    assert (one.connections, two.connections) == (3, 3)


def test_a_host_name_is_resolved(client, serve):
    server = serve([OK], secure=True, name="localhost")
    assert client.send(f"https://localhost:{server.port}/")["text"] == "ok"


def test_an_ipv6_address_is_reached(client, serve):
    try:
        server = serve([OK], host="::1")
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    assert client.send(server.url)["text"] == "ok"


def test_a_refused_connection_is_unreachable(client):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        reply = client.send(f"http://127.0.0.1:{bound.getsockname()[1]}/")
    assert (reply["kind"], reply["why"]) == ("unreachable", "connection refused")


@pytest.mark.parametrize("url", ["ftp://127.0.0.1/", "http://127.0.0.1:70000/", "https://../"])
def test_a_url_that_cannot_be_dialled_is_unreachable(client, url):
    assert client.send(url)["why"].startswith("the URL")


def test_a_bad_certificate_is_unreachable_and_names_no_host(client, options, serve):
    reply = client.send(serve([OK], secure=True, name="other.test").url)
    assert reply["kind"] == "unreachable"
    assert reply["why"] == "the certificate was refused: it is for another host"
    client.begin(**options | {"ca": None})
    assert client.send(serve([OK], secure=True).url)["kind"] == "unreachable"


def test_running_out_of_descriptors_is_the_generators_fault(client, options, serve):
    client.warm(**options)
    assert client.send_without_descriptors(serve([OK]).url)["kind"] == "generator"


@pytest.mark.parametrize("headers", [{"X": "secret\r\nY: 1"}, {"X": "secret\n"}, {"secret:": "1"}])
def test_an_invalid_header_is_refused_and_not_quoted(client, serve, headers):
    server = serve([OK])
    reply = client.send(server.url, headers=headers)
    assert (reply["kind"], server.connections) == ("generator", 0)
    assert "secret" not in reply["why"]


def test_credentials_in_the_url_become_basic_auth(client, serve):
    server = serve([OK])
    client.send(server.url.replace("//", "//Aladdin:open%20sesame@"))
    assert server.requests[0]["authorization"] == "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ=="  # RFC 7617


def test_warming_refuses_bad_options(driver, tmp_path):
    assert "CA bundle" in driver.warm(ca=str(tmp_path / "absent.pem"))
    assert "proxy" in driver.warm(proxy="ftp://127.0.0.1")


def test_plain_requests_go_to_the_proxy(driver, serve):
    server, proxy = serve([OK]), serve([whole(b"proxied")])
    driver.begin(proxy=proxy.url)
    assert driver.send(server.url)["text"] == "proxied"
    assert (proxy.requests[0]["line"], server.connections) == (f"POST {server.url} HTTP/1.1", 0)


@both_schemes
def test_tls_is_tunnelled_through_the_proxy(driver, authority, serve, secure):
    server = serve([OK], secure=True)
    proxy = serve(server, kind=Tunnel, secure=secure)
    driver.begin(proxy=proxy.url, ca=authority.path)
    assert [time.sleep(PROBATION_S) or driver.send(server.url)["text"] for _ in "12"] == ["ok"] * 2
    assert [each["line"] for each in proxy.requests] == [
        f"CONNECT 127.0.0.1:{server.port} HTTP/1.1"
    ]


def test_a_proxy_that_refuses_is_unreachable(driver, serve):
    proxy = serve([b"HTTP/1.1 407 Who\r\nContent-Length: 0\r\n\r\n"])
    driver.begin(proxy=proxy.url)
    reply = driver.send(serve([OK], secure=True).url)
    assert reply["kind"] == "unreachable"
    assert "407" in reply["why"]


def test_a_server_that_garbles_http2_is_a_connection_error(driver, authority):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    tls.set_alpn_protocols(["h2"])
    data_on_stream_zero = bytes(9)
    server = Server([data_on_stream_zero, hold], tls=tls)
    driver.begin(http2=True, ca=authority.path)
    assert driver.send(server.url)["kind"] == "connection"
    server.stop()


@pytest.fixture
def http2_server(authority, tmp_path):
    ports = []

    async def app(scope, receive, send):
        if scope["type"] != "http":
            return
        ports.append(scope["client"][1])
        while (await receive()).get("more_body"):
            pass
        headers = [(b"version", scope["http_version"].encode())]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        if scope["path"] == "/hang":
            await receive()
            return
        for event in (CHAT.opening, *CHAT.tokens):
            await send({"type": "http.response.body", "body": event, "more_body": True})
        await send({"type": "http.response.body", "body": CHAT.closing})

    config = hypercorn.config.Config()
    config.certfile = config.keyfile = str(tmp_path / "server.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(config.certfile)
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"https://127.0.0.1:{listener.getsockname()[1]}/"
    config.bind, config.errorlog, config.graceful_timeout = [f"fd://{listener.detach()}"], None, 0.1
    stop = threading.Event()
    serving = hypercorn.asyncio.serve(
        app, config, shutdown_trigger=lambda: asyncio.to_thread(stop.wait)
    )
    thread = threading.Thread(target=asyncio.run, args=[serving], daemon=True)
    thread.start()
    yield url, ports
    stop.set()
    thread.join(5)


def test_http2_streams_reuses_its_connection_and_times_out(driver, authority, http2_server):
    url, ports = http2_server
    driver.begin(http2=True, ca=authority.path)
    replies = [time.sleep(PROBATION_S) or driver.send(url, chat=True) for _ in range(4)]
    assert {(each["headers"]["version"], each["text"]) for each in replies} == {("2", "ab")}
    assert len(ports) == 4
    assert len(set(ports)) < 4
    assert driver.send(url + "hang", timeout_s=0.1)["kind"] == "timeout"
    assert driver.sockets() == 0
    assert [each["status"] for each in driver.together([url] * 3)] == [200] * 3
    driver.close()


# After its first token, the tuned transport holds a stream's reads and decodes them together.

LONG = openai_server.stream("m", [f"{number} " for number in range(80)], [], Usage(3, 80))
PACED = [STREAM, chunk(LONG.opening), *(s for t in LONG.tokens for s in (0.001, chunk(t)))]
LONG_TEXT = "".join(f"{number} " for number in range(80))


@both_schemes
def test_every_token_of_a_long_stream_is_read_in_order(client, serve, secure):
    server = serve([*PACED, chunk(FINISH), 0.002, chunk(USAGE), chunk(DONE), END], secure=secure)
    for _ in range(2):
        reply = client.send(server.url, chat=True)
        assert (reply["text"], reply["deltas"], reply["error"]) == (LONG_TEXT, 80, None)


@pytest.mark.parametrize("ending", [[hold], [0.005, reset], [hang_up], [b"not a chunk\r\n"]])
def test_a_finish_among_held_reads_stands_and_keeps_its_own_time(client, serve, ending):
    sent_s = []
    script = [*PACED, lambda _: sent_s.append(time.monotonic()), chunk(FINISH), *ending]
    reply = client.send(serve(script).url, chat=True)
    assert (reply["kind"], reply["text"], reply["error"]) == (None, LONG_TEXT, None)
    assert sent_s[0] <= reply["ended_s"] < sent_s[0] + 0.9  # not the end of the second of grace


def test_an_error_among_held_reads_ends_a_stream_that_is_left_open(client, serve):
    error = chunk(b'data: {"error": {"message": "overloaded"}}\n\n')
    endless = [step for _ in range(4000) for step in (0.002, chunk(LONG.tokens[0]))]
    for after in ([hold], endless):
        reply = client.send(serve([*PACED[:8], error, *after]).url, chat=True, timeout_s=5)
        assert (reply["text"], reply["error"]) == ("0 1 2 ", "error in the stream: overloaded")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux stamps TCP's packets")
@both_schemes
def test_a_busy_loop_does_not_add_to_the_time_of_the_first_token(driver, authority, serve, secure):
    sent_s = []
    script = [STREAM, 0.4, lambda _: sent_s.append(time.monotonic()), TOKENS, 1.6]
    server = serve([*script, chunk(CHAT.closing), END], secure=secure)
    driver.begin(ca=authority.path)
    reply, busy_until_s = driver.send_while_busy(server.url, after_s=0.3, busy_s=1.2)
    assert sent_s[0] - 0.001 <= reply["first_token_s"] < busy_until_s
    driver.close()
