"""Servers built on the official MCP, A2A and AG-UI packages, each with a ledger of its own."""

import asyncio
import json
import socket
import threading
from contextlib import contextmanager

from tests.harness import wait_for


@contextmanager
def hosting(build):
    """Serves `build(url)` with uvicorn from a thread. Gives the URL and the requests seen."""
    import uvicorn

    listener = socket.create_server(("127.0.0.1", 0))
    url, seen = f"http://127.0.0.1:{listener.getsockname()[1]}", []
    app = build(url)

    async def noting(scope, receive, send):
        if scope["type"] != "http":
            return await app(scope, receive, send)
        entry = {"verb": scope["method"], "path": scope["path"], "body": {}}
        entry["headers"] = {name.decode(): value.decode() for name, value in scope["headers"]}
        seen.append(entry)
        body = bytearray()

        async def heard():
            message = await receive()
            body.extend(message.get("body", b""))
            if body and not message.get("more_body"):
                entry["body"] = json.loads(body)
            return message

        return await app(scope, heard, send)

    config = uvicorn.Config(noting, log_config=None, ws="none", timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        wait_for(lambda: server.started)
        yield url, seen
    finally:
        server.should_exit = True
        thread.join(30)
        listener.close()


def methods(seen):
    return [entry["body"].get("method") or entry["verb"] for entry in seen]


def mcp_app(ledger, json_response):
    from typing import Annotated

    from mcp import MCPError
    from mcp.server import MCPServer
    from mcp.server.mcpserver import Context
    from pydantic import Field

    server = MCPServer("orders", log_level="CRITICAL")

    @server.tool()
    async def refund(order: str, ctx: Context) -> list[dict[str, str]]:
        await ctx.report_progress(1, 2)
        ledger.append(order)
        return [{"refunded": order}]

    @server.tool(name="où")
    def where(city: Annotated[str, Field(json_schema_extra={"x-mcp-header": "City"})]) -> str:
        return f"in {city}"

    @server.tool()
    def crash() -> str:
        raise RuntimeError("the database is gone")

    @server.tool()
    def protest() -> str:
        raise MCPError(-32603, "not today")

    return server.streamable_http_app(json_response=json_response)


def paged_mcp_app(names):
    """Lists one tool on each page."""
    from mcp import types
    from mcp.server.lowlevel import Server

    async def list_tools(ctx, params):
        place = int(params.cursor) if params and params.cursor else 0
        tool = types.Tool(name=names[place], input_schema={"type": "object"})
        more = str(place + 1) if place + 1 < len(names) else None
        return types.ListToolsResult(tools=[tool], next_cursor=more)

    async def call_tool(ctx, params):
        return types.CallToolResult(content=[types.TextContent(type="text", text=params.name)])

    return Server("paged", on_list_tools=list_tools, on_call_tool=call_tool).streamable_http_app()


def a2a_app(url, ledger, version):
    """Echoes in two pieces. "ask", "fail", "reject", "auth", "raise" and "direct" do that."""
    from a2a import types
    from a2a.helpers import new_task_from_user_message
    from a2a.server.agent_execution import AgentExecutor
    from a2a.server.request_handlers import DefaultRequestHandler
    from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
    from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
    from starlette.applications import Starlette

    class Echo(AgentExecutor):
        async def execute(self, context, queue):
            text = context.get_user_input()
            ledger.append({"text": text, "task": context.task_id, "context": context.context_id})
            updater = TaskUpdater(queue, context.task_id, context.context_id)

            def saying(words):
                return updater.new_agent_message([types.Part(text=words)])

            if text == "direct":
                reply = saying("directly")
                reply.ClearField("task_id")
                return await queue.enqueue_event(reply)
            if context.current_task is None:
                await queue.enqueue_event(new_task_from_user_message(context.message))
            await updater.start_work(saying("thinking"))
            await asyncio.sleep(0.05)
            ends = {"fail": updater.failed, "reject": updater.reject, "auth": updater.requires_auth}
            if text == "raise":
                raise RuntimeError("broken")
            if text in ends:
                return await ends[text](saying("sorry"))
            if text == "ask":
                await updater.add_artifact([types.Part(text="draft")], "draft")
                return await updater.requires_input(saying("which order?"))
            await updater.add_artifact([types.Part(text="echo ")], "echo")
            await updater.add_artifact([types.Part(text=text)], "echo", append=True)
            return await updater.complete()

        async def cancel(self, context, queue):
            raise NotImplementedError

    interface = types.AgentInterface(
        url=f"{url}/rpc", protocol_binding="JSONRPC", protocol_version=version
    )
    card = types.AgentCard(
        name="echo",
        description="echoes",
        version="1",
        supported_interfaces=[interface],
        capabilities=types.AgentCapabilities(streaming=True),
    )
    handler = DefaultRequestHandler(Echo(), InMemoryTaskStore(), card)
    routes = create_jsonrpc_routes(handler, "/rpc", enable_v0_3_compat=version == "0.3")
    return Starlette(routes=[*create_agent_card_routes(card), *routes])


def agui_app(ledger):
    """A pydantic-ai agent. "TOOL ORDER" calls that tool; anything else recalls all it was told."""
    from ag_ui.core import StateDeltaEvent
    from pydantic_ai import Agent, DeferredToolRequests, ModelRetry, ToolReturn
    from pydantic_ai.models.function import DeltaToolCall, FunctionModel
    from pydantic_ai.ui.ag_ui import AGUIAdapter
    from starlette.applications import Starlette
    from starlette.routing import Route

    async def model(messages, info):
        said = [p.content for m in messages for p in m.parts if p.part_kind == "user-prompt"]
        verb, _, order = said[-1].partition(" ")
        if verb == "crash":
            raise RuntimeError("the model is down")
        if verb in ("refund", "flaky", "approve") and messages[-1].parts[-1].content == said[-1]:
            yield {0: DeltaToolCall(verb, '{"order": ')}
            yield {0: DeltaToolCall(json_args=json.dumps(order) + "}")}
        else:
            yield "heard: "
            yield " / ".join(said)

    agent = Agent(FunctionModel(stream_function=model), output_type=[str, DeferredToolRequests])

    @agent.tool_plain
    async def refund(order: str):
        ledger.append(order)
        patch = [{"op": "add", "path": "/refunded", "value": order}]
        return ToolReturn("done", metadata=[StateDeltaEvent(delta=patch)])

    @agent.tool_plain
    async def flaky(order: str):
        raise ModelRetry("the bank is closed")

    @agent.tool_plain(requires_approval=True)
    async def approve(order: str):
        ledger.append(order)

    async def run(request):
        return await AGUIAdapter.dispatch_request(request, agent=agent)

    return Starlette(routes=[Route("/", run, methods=["POST"])])
