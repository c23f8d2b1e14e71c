"""Replies of an MCP server that take more than one request."""

import asyncio
import itertools

import pytest
from aiohttp import web

from tests.harness import PATIENT, run
from tests.targets.bench import perform
from tests.targets.kinds.official import hosting
from tests.targets.tools.test_mcp import Server, direct
from tests.wire.reading import event

RESULT = event({"id": 1, "result": {"content": [{"type": "text", "text": "done"}]}})
TASK = {"turns": [{"call": "refund", "expect": [{"equals": "done"}]}]}
WRITES = {"writes": ["refund"]}


class Resuming(Server):
    """Answers a call, and each request for its rest, with the next of `parts`."""

    def __init__(self, *parts, cut=False):
        super().__init__(stateless=False)
        self.parts, self.cut, self.resumed_from = list(parts), cut, []

    async def handle(self, request):
        if "last-event-id" in request.headers:
            assert request.headers["mcp-session-id"]
            self.resumed_from.append(request.headers["last-event-id"])
        elif b"tools/call" not in await request.read():
            return await super().handle(request)
        if isinstance(part := self.parts.pop(0), int):
            return web.Response(status=part)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(part)
        if self.cut and self.parts:
            request.transport.close()
        return response


OPENING = b"id: 1\r\nretry: 1\r\ndata: \r\n\r\n"


@pytest.mark.parametrize("cut", [False, True])
def test_a_stream_is_resumed_from_its_last_whole_event_as_one_attempt(cut):
    server = Resuming(OPENING + b"id: 9\n" + RESULT[:20], 503, b"id: 2\n\n", RESULT, cut=cut)
    if cut:
        server.parts.remove(503)  # a broken connection counts as a failure too
    [record], [call] = direct(server, TASK, WRITES)
    assert (record.outcome, call.failure, call.committed) == ("succeeded", None, True)
    assert server.resumed_from == (["1", "2"] if cut else ["1", "1", "2"])


@pytest.mark.parametrize(
    ("parts", "outcome"),
    [([OPENING, 404, 404], "errored"), ([b"id: 1\nretry: 999999\n\n"], "timed_out")],
)
def test_a_stream_that_cannot_be_resumed_fails_and_its_write_is_in_doubt(parts, outcome):
    server = Resuming(*parts)
    [record], [call] = direct(server, TASK, WRITES, deadline="1s" if len(parts) == 1 else "30s")
    assert (record.outcome, call.committed, server.parts) == (outcome, None, [])


def test_requests_in_a_calls_stream_are_answered_while_it_is_open():
    answers = asyncio.Queue()

    class Asking(Server):
        async def handle(self, request):
            if b'"id":"s' in await request.read():
                answers.put_nowait(await request.json())
                return web.Response(status=202)
            if b"tools/call" not in await request.read():
                return await super().handle(request)
            response = web.StreamResponse(headers={"content-type": "text/event-stream"})
            await response.prepare(request)
            for method in ("ping", "roots/list"):
                await response.write(event({"id": f"s-{method}", "method": method}))
                heard.append(await answers.get())
            await response.write(RESULT)
            return response

    heard = []
    [record], _ = direct(Asking(stateless=False), TASK)
    assert record.outcome == "succeeded"
    assert heard[0] == {"jsonrpc": "2.0", "id": "s-ping", "result": {}}
    assert (heard[1]["id"], heard[1]["error"]["code"]) == ("s-roots/list", -32601)


def later(state, **more):
    return {"resultType": "input_required", "requestState": state} | more


@pytest.mark.parametrize(
    ("rounds", "requests", "reason"),
    [
        ([later("0"), later("1")], 3, None),
        ([later(str(n)) for n in range(20)], 11, "no result after 10 rounds"),
        ([later("0", inputRequests={"a": {"method": "elicitation/create"}})], 1, "asks for input"),
    ],
)
def test_a_request_state_goes_back_and_the_rounds_are_one_call(
    monkeypatch, rounds, requests, reason
):
    monkeypatch.setattr("loadgen.targets.tools.mcp_client._ROUND_WAITS_S", [0.0] * 10)
    server = Server(call=list(rounds))
    [record], [call] = direct(server, target=WRITES)
    states = [body["params"].get("requestState") for body, _ in server.asked("call")]
    assert states == [None, *map(str, range(requests - 1))]
    assert (
        reason in record.reason
        if reason
        else (record.outcome, call.committed) == ("succeeded", True)
    )
    assert (call.failure is None) == (reason is None)


def official_app(ledger):
    from mcp import types
    from mcp.server import MCPServer
    from mcp.server.mcpserver import Context
    from mcp.server.streamable_http import EventMessage, EventStore

    class Store(EventStore):
        def __init__(self):
            self.events, self.numbers = {}, itertools.count(1)

        async def store_event(self, stream_id, message):
            self.events[number := next(self.numbers)] = stream_id, message
            return str(number)

        async def replay_events_after(self, last_event_id, send_callback):
            stream = self.events[int(last_event_id)][0]
            for number, (own, message) in list(self.events.items()):
                if number > int(last_event_id) and own == stream and message:
                    await send_callback(EventMessage(message, str(number)))
            return stream

    server = MCPServer("orders", log_level="CRITICAL")

    @server.tool()
    async def refund(ctx: Context) -> str:
        await ctx.session.send_ping()
        await ctx.close_sse_stream()
        ledger.append("refund")
        return "done"

    @server.tool()
    async def wait(ctx: Context) -> str | types.InputRequiredResult:
        return ctx.request_state or types.InputRequiredResult(request_state="done")

    return server.streamable_http_app(event_store=Store(), retry_interval=20)


@pytest.mark.slow
def test_the_official_server_pings_closes_a_stream_and_asks_to_be_called_again(tmp_path):
    ledger = []
    with hosting(lambda url: official_app(ledger)) as (url, seen):
        target = {"kind": "mcp", "url": f"{url}/mcp"}
        [record], _ = perform(target, {"turns": [TASK["turns"][0] | {"call": "wait"}]})
        profile = {
            "target": target | WRITES | {"revision": "handshake"},
            "tasks": [{"name": "t"} | TASK],
            "stages": [{"name": "s", "users": 1, "tasks": 3}],
        }
        ran = run(tmp_path, profile | {"generator": PATIENT})
    assert [record.outcome, *(task["outcome"] for task in ran.tasks)] == ["succeeded"] * 4
    assert len(ledger) == sum("last-event-id" in each["headers"] for each in seen) == 3
