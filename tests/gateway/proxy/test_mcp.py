"""MCP through the gateway, before a server that answers as each call's arguments say."""

import asyncio
import threading

import pytest
from aiohttp import web

from loadgen.errors import BadInput
from loadgen.profile.load import load
from loadgen.profile.secrets import Secrets
from loadgen.records import Problem
from tests.gateway.rig import MARKS, PATIENCE_S, Run, free_port, source, until
from tests.harness import serving
from tests.wire.reading import event

GOOD = {"result": {"content": [{"type": "text", "text": "Receipt 42"}]}}
RELEASED = threading.Event()


async def server(request):
    message = await request.json() if request.can_read_body else {}
    if not isinstance(message, dict) or message.get("method") != "tools/call":
        return web.Response(status=202)
    arguments = message["params"]["arguments"]
    reply = {"jsonrpc": "2.0", "id": message["id"], **arguments.get("reply", GOOD)}
    if arguments.get("resume"):
        return web.Response(body=b"id: 1\ndata: \n\n", content_type="text/event-stream")
    if not arguments.get("stream"):
        return web.json_response(reply, status=arguments.get("status", 200))
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    if arguments.get("wait"):
        await asyncio.to_thread(RELEASED.wait, PATIENCE_S)
        for _ in range(3):
            await response.write(b": ping\n\n")
            await asyncio.sleep(0.01)
    await response.write(event(reply))
    return response


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with serving(server) as upstream:
        run, port = Run.spawn(tmp_path_factory.mktemp("run")), free_port()
        shop = {"kind": "mcp", "listen": port, "upstream": upstream}
        run.url = f"http://127.0.0.1:{port}/mcp"
        run.open({"shop": shop | {"tools": {"refund": {"writes": True}}}})
        yield run
        run.close()


@pytest.fixture
def run(running):
    running.next_stage()
    return running


def call(name, number=1, meta=None, **arguments):
    params = {"name": name, "arguments": arguments, "_meta": meta or {}}
    return {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params}


def test_a_call_is_known_by_its_tool_and_arguments_and_owned_through_its_meta(run, client):
    for message in [
        call("refund", 1, run.trace(1), order="A"),
        call("refund", 2, run.trace(1) | {"progressToken": 2}, order="A"),
        call("refund", 3, order="B"),
        call("lookup", 4, order="A"),
    ]:
        client.post(run.url, json=message, headers=run.trace(2))
    first, again, other, lookup = calls = run.calls()
    assert first.key == again.key and len({each.key for each in calls}) == 3
    assert (first.task, other.task) == (MARKS.mark(run.stage, 1), MARKS.mark(run.stage, 2))
    assert (first.tool, first.args) == ("refund", MARKS.digest_args({"order": "A"}, Secrets({})))
    assert (first.model, first.committed, first.reply) == (False, True, again.reply)
    assert (lookup.tool, lookup.writes, lookup.committed) == ("lookup", False, None)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("reply", "error", "committed"),
    [
        ({"result": GOOD["result"] | {"isError": True}}, "the tool reported an error", None),
        ({"error": {"code": -32603, "message": "words"}}, "JSON-RPC error -32603", None),
        ({"result": {}}, "malformed reply", None),
    ],
)
def test_a_failure_inside_a_200_is_a_failure(run, client, stream, reply, error, committed):
    run.next_stage({"dependency": "shop", "kind": "lost_reply"})
    client.post(run.url, json=call("refund", meta=run.trace(), stream=stream, reply=reply))
    [got] = run.calls()
    assert (got.status, got.error, got.committed, got.fault) == (200, error, committed, None)


def test_only_tool_calls_are_recorded_or_meet_faults(run, client):
    run.next_stage({"dependency": "shop", "kind": "status"})
    for method in ("server/discover", "initialize", "tools/list", "ping", "notifications/x"):
        message = {"jsonrpc": "2.0", "id": 1, "method": method}
        assert client.post(run.url, json=message, headers=run.trace()).status_code == 202
    for method in ("GET", "DELETE"):
        assert client.request(method, run.url, headers=run.trace()).status_code == 202
    refused = client.post(run.url, json=call("refund", "x", run.trace()))
    assert (refused.status_code, refused.json()["id"]) == (503, "x")
    assert [(got.tool, got.committed) for got in run.calls()] == [("refund", False)]


def test_a_round_that_asks_for_input_is_not_an_attempt(run, client):
    client.post(run.url, json=call("refund", reply={"result": {"resultType": "input_required"}}))
    assert run.calls() == []


@pytest.mark.parametrize("failed", [True, False])
def test_a_write_is_followed_to_its_result_after_the_caller_has_gone(run, client, failed):
    RELEASED.clear()
    reply = {"result": GOOD["result"] | {"isError": failed}}
    with client.stream("POST", run.url, json=call("refund", stream=True, wait=True, reply=reply)):
        pass
    client.get(run.url)  # by whose end the gateway has seen the hang-up
    RELEASED.set()
    [got] = until(run.on_disk)
    assert (got.error, got.committed) == ("caller gave up", None if failed else True)


@pytest.mark.parametrize(
    ("message", "cause"), [([call("refund")], "batch"), (call("refund", status=202), "separate")]
)
def test_calls_that_cannot_be_followed_void_the_run(run, client, message, cause):
    client.post(run.url, json=message)
    problem = run.receive()
    assert isinstance(problem, Problem) and cause in problem.text


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"upstream": None, "stub": {}}, "cannot stand in for an MCP server"),
        ({"tools": {"a": {"stub": {}}}}, "cannot stand in for an MCP server"),
        ({"tools": {"a": {"route": "GET /a"}}}, "goes by its name"),
        ({"kind": "http", "tools": {"a": {"writes": True}}}, 'missing key "route"'),
    ],
)
def test_what_does_not_suit_the_kind_is_refused(fields, words):
    shop = {"kind": "mcp", "listen": 9, "upstream": "http://127.0.0.1:1"} | fields
    with pytest.raises(BadInput, match=words):
        load(source({"shop": {key: value for key, value in shop.items() if value is not None}}))


def test_a_stream_that_its_client_is_to_resume_is_no_failure_and_the_run_says_so(run, client):
    client.post(run.url, json=call("refund", resume=True))
    assert [(got.error, got.committed, got.reply) for got in run.calls()] == [(None, None, None)]
    assert "shop closed streams for its client to resume" in run.folder.events.read_text()
