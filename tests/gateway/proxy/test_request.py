"""Whatever an agent sends, the gateway can make a record of it."""

import asyncio
import gzip
import json
from types import SimpleNamespace

import pytest
from multidict import CIMultiDict, CIMultiDictProxy

from loadgen.gateway.pool.ipc import Start
from loadgen.gateway.proxy.exchange import Exchange
from loadgen.gateway.proxy.request import ProxiedRequest, Routes
from loadgen.gateway.proxy.run_state import RunState
from loadgen.profile.load import load
from loadgen.profile.secrets import Secrets
from loadgen.recording.digests import FORM
from loadgen.recording.recorder import Observed
from loadgen.records import CallRecord, RunFolder, Tail
from tests.gateway.rig import MARKS, source
from tests.wire.fuzzing import damaged, deepest_values, rounds, warped

SAID = [{"role": "user", "content": [{"text": MARKS.mark(0, n)}]} for n in range(2)]
ARGS = {"order": MARKS.mark(0, 0), "items": [{"n": 1.5}], "idempotency_key": "k"}
CALL = {"id": 1, "method": "tools/call", "params": {"name": "pay", "arguments": ARGS, "_meta": {}}}
REQUESTS = {
    "openai": (b"/v1/chat/completions", {"messages": SAID, "max_tokens": 5, "background": 0}, {}),
    "http": (b"/pay/7?a=1&a=%C3%A9", ARGS, {"pay": {"route": "POST /pay/{id}", "writes": True}}),
    "mcp": (b"/mcp", CALL, {"pay": {"writes": True}}),
}


class NoFaults:
    def count_only(self, name):
        return None


def as_parsed(data):
    return data.decode(errors="surrogateescape")


def assert_all_recorded(kind, folder, requests):
    """Each request is a target, headers and a body, in bytes."""
    given = {"kind": kind, "listen": 9, "upstream": "http://127.0.0.1:1", "keep_bodies": True}
    dependency = load(source({"d": given | {"tools": REQUESTS[kind][2]}})).profile.dependencies["d"]
    run = RunState(Start(str(folder), "key", 0.0, Secrets({})), NoFaults(), print)
    routes, count = Routes(dependency), 0
    for path, raw_headers, body in requests:
        headers = CIMultiDict({name: as_parsed(raw) for name, raw in raw_headers.items()})
        target = as_parsed(path)
        route = routes.match("POST", target)
        call = ProxiedRequest(
            "d", dependency, "POST", target, CIMultiDictProxy(headers), body, *route
        )
        run.begin(call, seen := Observed("d", "", 0, forwarded=True))
        run.end(seen, call, None, None)
        assert call.error_body(503, "no")
        count += 1
    run.close()
    assert len(list(Tail(RunFolder(folder).calls, CallRecord).read())) == count


def damaged_request(path, value, random):
    body = damaged(json.dumps(warped(value, random)).encode(), random)
    headers = {
        "content-type": random.choice([b"application/json", FORM.encode(), b"a; boundary=b"]),
        "traceparent": MARKS.traceparent(0, 0).encode(),
        random.choice(["x-stainless-retry-count", "idempotency-key"]): b"1",
    }
    if random.random() < 0.2:
        body, headers["content-encoding"] = damaged(gzip.compress(body, mtime=0), random), b"gzip"
    headers = {name: damaged(raw, random) for name, raw in headers.items()}
    return random.choice([path, damaged(path, random)]), headers, body


@pytest.mark.parametrize("kind", REQUESTS)
def test_no_request_goes_unrecorded(kind, tmp_path):
    path, value, _ = REQUESTS[kind]
    requests = (damaged_request(path, value, random) for random in rounds(kind, 150))
    assert_all_recorded(kind, tmp_path, requests)


@pytest.mark.parametrize("kind", ["http", "mcp"])
def test_arguments_nested_near_pythons_limit_are_recorded(kind, tmp_path):
    path, value, _ = REQUESTS[kind]
    body = json.dumps(value).encode()
    requests = ((path, {}, body.replace(b"1.5", nested)) for nested in deepest_values())
    assert_all_recorded(kind, tmp_path, requests)


def test_a_call_starts_when_it_arrives_and_not_when_a_busy_gateway_gets_to_it(tmp_path):
    counted = []
    faults = SimpleNamespace(count_only=lambda name: counted.append)
    given = {"kind": "http", "listen": 9, "upstream": "http://127.0.0.1:1"}
    dependency = load(source({"d": given})).profile.dependencies["d"]
    run = RunState(Start(str(tmp_path), "key", 0.0, Secrets({})), faults, print)
    route, headers = Routes(dependency).match("GET", "/a"), CIMultiDictProxy(CIMultiDict())

    async def arrive():
        Exchange(None, ProxiedRequest("d", dependency, "GET", "/a", headers, b"", *route), run)
        arrived_s = run.now_s()
        assert not counted
        await asyncio.sleep(0)
        return arrived_s

    arrived_s = asyncio.run(arrive())
    run.close()
    assert 0 < counted[0].started_s <= arrived_s
