"""The printed configuration in a real nginx, against the upstream's own ledger."""

import asyncio
import http.client
import select
import ssl
import threading
import time
from contextlib import ExitStack
from random import Random

import pytest
import trustme
from aiohttp import web

from loadgen.analysis.calls.attempts import group_calls
from loadgen.analysis.shipping.limit import CA_BUNDLE
from loadgen.analysis.shipping.ship import how_to_ship
from loadgen.profile.models.guards import REFUSAL_STATUS, Guards
from loadgen.targets.core.retry import RetryBudget
from tests.analysis.builders import build_run, call, task
from tests.harness import free_port, serving, wait_for
from tests.nginx import needs_nginx, nginx_running

pytestmark = [pytest.mark.slow, needs_nginx]
SDK_RETRY = [
    call("t", 0, dependency="a", error="HTTP 503", status=503, sdk_retry=0),
    call("t", 1, dependency="a", sdk_retry=1),
]
CALLS = group_calls(build_run([task("t", took_s=2)], SDK_RETRY))
WRITES = {"refund": {"route": "POST /refunds", "writes": True}}


class HeldService:
    """Answers nothing until it is released, and keeps a ledger."""

    def __init__(self):
        self.released = threading.Event()
        self.paths, self.hung_up = [], []
        self.open = self.most_open = 0

    async def handle(self, request):
        await request.read()
        self.paths.append(request.path)
        self.open += 1
        self.most_open = max(self.most_open, self.open)
        while not self.released.is_set() and request.transport:
            await asyncio.sleep(0.005)
        if not request.transport:
            self.hung_up.append(request.path)
        self.open -= 1
        return web.Response(text="done")


@pytest.fixture
def proxy(tmp_path):
    """`proxy(upstream, **guards)` starts nginx, and gives a function that sends it a request."""
    with ExitStack() as stack:

        def start(upstream, tools=None, ca_bundle=CA_BUNDLE, **guards):
            port = free_port()
            dependency = {"listen": str(port), "upstream": upstream, "tools": tools or {}}
            given = {key: value for key, value in guards.items() if value is not None}
            text = how_to_ship("a", Guards(**given), dependency, CALLS).configs[0].text
            stack.enter_context(nginx_running(tmp_path, text.replace(CA_BUNDLE, ca_bundle)))

            def send(path, method="POST", body=b"{}", **headers):
                connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
                stack.callback(connection.close)
                connection.request(method, path, body, headers)
                return connection

            return send

        yield start


def has_reply(connection):
    return bool(select.select([connection.sock], [], [], 0)[0])


def let_nginx_catch_up(send):
    """It handles events in order, and itself refuses a path above the root."""
    for _ in range(3):
        assert send("/../").getresponse().status == 400


@pytest.mark.parametrize("cancel", [False, True])
@pytest.mark.parametrize(("queue", "served"), [(0, 3), (4, 7), (None, 12)])
def test_the_limit_and_the_queue_are_exact_and_no_slot_is_lost(proxy, serve, queue, served, cancel):
    service = HeldService()
    send = proxy(serve(service.handle), concurrency=3, queue=queue, cancel=cancel)
    for _ in range(2):
        service.released.clear()
        service.paths.clear()
        sent = [send(f"/{n}") for n in range(12)]
        wait_for(lambda: (service.open, sum(map(has_reply, sent))) == (3, 12 - served))  # noqa: B023
        let_nginx_catch_up(send)
        service.released.set()
        statuses = sorted(each.getresponse().status for each in sent)
        assert statuses == [200] * served + [REFUSAL_STATUS] * (12 - served)
        assert (len(service.paths), service.most_open) == (served, 3)
        let_nginx_catch_up(send)


@pytest.mark.parametrize("body_bytes", [0, 2, 5000, 100_000])
@pytest.mark.parametrize(
    ("cancel", "reached"), [(False, ["/sent", "/left", "/a", "/b"]), (True, ["/sent", "/a", "/b"])]
)
def test_a_caller_that_leaves_keeps_its_slot_and_only_cancel_frees_its_place_in_the_queue(
    proxy, serve, cancel, reached, body_bytes
):
    service = HeldService()
    send = proxy(serve(service.handle), concurrency=1, cancel=cancel)
    sent = {}
    for path in ("/sent", "/left", "/a", "/b"):
        sent[path] = send(path, body=b"x" * body_bytes)
        wait_for(lambda: service.paths)
        let_nginx_catch_up(send)
    for path in ("/left", "/sent"):
        sent[path].close()
        let_nginx_catch_up(send)
    time.sleep(0.1)  # time for a wrong hang-up to show
    service.released.set()
    assert [sent[path].getresponse().status for path in ("/a", "/b")] == [200, 200]
    assert (service.paths, service.hung_up, service.most_open) == (reached, [], 1)


@pytest.mark.parametrize(("tools", "hung_up"), [(None, ["/a"]), (WRITES, [])])
def test_cancel_alone_hangs_up_unless_that_could_cut_a_write_off(proxy, serve, tools, hung_up):
    service = HeldService()
    send = proxy(serve(service.handle), tools, cancel=True)
    caller = send("/a")
    wait_for(lambda: service.open)
    caller.close()
    let_nginx_catch_up(send)
    time.sleep(0.1)  # time for a wrong hang-up to show
    wait_for(lambda: service.hung_up == hung_up)


@pytest.mark.parametrize(
    "guards",
    [
        {"retry_budget": 0},
        {"retry_budget": 0.1},
        {"retry_budget": 0.1, "concurrency": 2, "queue": 0},
        {"retry_budget": 0.25, "concurrency": 2, "queue": 1, "cancel": True},
    ],
)
def test_the_retry_budget_refuses_the_same_retries_as_the_gateways(proxy, serve, guards):
    service, random = HeldService(), Random(1)
    service.released.set()
    send, budget = proxy(serve(service.handle), **guards), RetryBudget(guards["retry_budget"])
    allowed = []
    for n in range(100):
        count = random.choice([0, 0, 1, 2]) if n > 20 else 0
        reply = send(f"/{n}", **{"x-stainless-retry-count": count}).getresponse()
        if not count:
            budget.deposit()
        if not count or budget.withdraw():
            allowed.append(f"/{n}")
        else:
            assert (reply.status, reply.headers["x-should-retry"]) == (REFUSAL_STATUS, "false")
    assert service.paths == allowed
    assert len(allowed) < 90


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
@pytest.mark.parametrize(
    ("prefix", "arrives_as"),
    [
        ("", ""),
        ("/v1/a%20b/", "/v1/a%20b"),
        ("/$host;}\"'\\{é", "/%24host%3B%7D%22%27%5C%7B%C3%A9"),
    ],
)
def test_a_request_arrives_as_it_was_sent(proxy, host, prefix, arrives_as):
    seen = []

    async def handle(request):
        size = len(await request.read())
        seen.append((request.raw_path, request.host, request.headers["api_key"], size))
        return web.Response(status=307, headers={"Location": f"{url}{arrives_as}/moved"})

    with serving(handle, host) as url:
        url = url.replace("::1", "[::1]")
        send = proxy(url + prefix, concurrency=1)
        reply = send("/a%2Fb//c?d=%26", body=b"x" * 3_000_000, api_key="k").getresponse()
    assert seen == [(f"{arrives_as}/a%2Fb//c?d=%26", url.removeprefix("http://"), "k", 3_000_000)]
    assert reply.headers["Location"] == "/moved"


def test_a_stream_is_passed_on_at_once_and_holds_its_slot(proxy, serve):
    more = threading.Event()

    async def handle(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"first\n")
        await asyncio.to_thread(more.wait, 60)
        await response.write(b"last\n")
        return response

    send = proxy(serve(handle), concurrency=1, queue=0)
    stream = send("/").getresponse()
    assert stream.readline() == b"first\n"
    assert send("/").getresponse().status == REFUSAL_STATUS
    more.set()
    assert stream.read() == b"last\n"


def test_nginx_does_not_retry_on_a_reused_connection(proxy, serve):
    paths = []

    async def handle(request):
        paths.append(request.path)
        if request.path == "/reset":
            request.transport.abort()
        return web.Response()

    send = proxy(serve(handle), concurrency=1)
    statuses = [send(path, "GET", None).getresponse().status for path in ("/a", "/reset", "/b")]
    assert (statuses, paths) == ([200, 502, 200], ["/a", "/reset", "/b"])


@pytest.mark.parametrize(
    ("name", "trusted", "status"),
    [("localhost", True, 200), ("other.test", True, 502), ("localhost", False, 502)],
)
def test_https_sends_the_name_and_checks_the_certificate(proxy, tmp_path, name, trusted, status):
    root, tls, names = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    root.create_child_ca().create_child_ca().issue_cert(name).configure_cert(tls)
    tls.minimum_version = ssl.TLSVersion.TLSv1_3
    tls.sni_callback = lambda socket, asked, context: names.append(asked)
    root.cert_pem.write_to_path(tmp_path / "ca.pem")
    service = HeldService()
    service.released.set()
    with serving(service.handle, "localhost", tls) as url:
        bundle = str(tmp_path / "ca.pem") if trusted else CA_BUNDLE
        assert proxy(url, ca_bundle=bundle, concurrency=1)("/").getresponse().status == status
    assert (names, len(service.paths)) == (["localhost"], int(status == 200))
