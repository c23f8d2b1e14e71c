"""The official MCP client and server, in both eras, with the gateway and its faults between."""

import json
import socket
import threading
from contextlib import asynccontextmanager

import pytest

from tests.gateway.rig import MARKS, Run, free_port, until

pytestmark = [pytest.mark.slow, pytest.mark.anyio]
REFUNDS = []


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    import uvicorn
    from mcp.server import MCPServer

    shop = MCPServer("shop", log_level="CRITICAL")

    @shop.tool()
    def lookup(order: str) -> dict[str, str]:
        return {"order": order}

    @shop.tool()
    def refund(order: str) -> str:
        if order == "none":
            raise ValueError("no such order")
        REFUNDS.append(order)
        return f"Receipt {len(REFUNDS)}"

    server = uvicorn.Server(uvicorn.Config(shop.streamable_http_app(), log_level="critical"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        until(lambda: server.started)
        run, port = Run.spawn(tmp_path_factory.mktemp("run")), free_port()
        run.url = f"http://127.0.0.1:{port}/mcp"
        upstream = f"http://127.0.0.1:{listener.getsockname()[1]}"
        writes = {"tools": {"refund": {"writes": True}}, "idempotency_key": "order"}
        run.open({"shop": {"kind": "mcp", "listen": port, "upstream": upstream, **writes}})
        yield run
        run.close()
        server.should_exit = True
        thread.join()


@pytest.fixture(params=[("auto", "2026-07-28"), ("legacy", "2025-11-25")], ids=lambda era: era[0])
def connected(request, run):
    from mcp import Client

    mode, revision = request.param

    @asynccontextmanager
    async def connected(*faults, **more):
        REFUNDS.clear()
        run.next_stage(*({"dependency": "shop"} | fault for fault in faults), **more)
        async with Client(run.url, mode=mode) as client:
            assert client.protocol_version == revision
            yield lambda tool, order: client.call_tool(tool, {"order": order}, meta=run.trace())

    return connected


async def test_the_tool_calls_are_recorded_and_nothing_else(run, connected):
    async with connected() as call:
        assert (await call("lookup", "A-17")).structured_content == {"order": "A-17"}
        assert not (await call("refund", "A-17")).is_error
        assert (await call("refund", "none")).is_error
    calls = sorted(run.calls(), key=lambda got: got.started_s)
    assert [(got.tool, got.error, got.committed) for got in calls] == [
        ("lookup", None, None),
        ("refund", None, True),
        ("refund", "the tool reported an error", None),
    ]
    assert {got.task for got in calls} == {MARKS.mark(run.stage, 0)}


async def test_an_outage_fails_the_call_and_leaves_the_era_alone(run, connected):
    from mcp import MCPError

    async with connected({"kind": "status"}) as call:
        with pytest.raises(MCPError):
            await call("refund", "A-17")
    assert ([got.error for got in run.calls()], REFUNDS) == (["HTTP 503"], [])


async def test_altered_results_pass_the_clients_validation(run, connected):
    faults = [{"kind": "corrupt", "tool": "lookup"}, {"kind": "stale", "tool": "refund"}]
    async with connected(*faults) as call:
        found = await call("lookup", "A-17")
        await call("refund", "A-17")
        second = await call("refund", "B-2")
    assert json.loads(found.content[0].text) == found.structured_content == {"order": "A-16"}
    assert second.content[0].text == second.structured_content["result"] == "Receipt 1"
    assert {got.fault for got in run.calls()} == {"corrupt", None, "stale"}


async def test_a_lost_reply_is_a_write_that_committed(run, connected):
    with pytest.raises(Exception):  # noqa: B017 - the client may fail the call or its whole context
        async with connected({"kind": "lost_reply", "tool": "refund"}) as call:
            await call("refund", "A-17")
    [got] = run.calls()
    assert (got.failure, got.committed, REFUNDS) == ("connection", True, ["A-17"])


async def test_the_client_accepts_a_stored_reply_and_goes_on_after_a_refusal(connected):
    from mcp import MCPError

    guards = {"shop": {"dedupe": True, "retry_budget": 0, "concurrency": 1}}
    async with connected(guards=guards) as call:
        receipts = [(await call("refund", "A")).content[0].text for _ in range(2)]
        assert (await call("refund", "none")).is_error
        with pytest.raises(MCPError, match="retry budget"):
            await call("refund", "none")
        assert (await call("lookup", "A")).structured_content == {"order": "A"}
    assert (receipts, REFUNDS) == (["Receipt 1"] * 2, ["A"])
