"""Runs the tools of the built-in loop: over HTTP, as stubs, or on MCP servers."""

import time
from collections.abc import Mapping
from functools import cached_property, partial
from random import Random
from typing import Any

from loadgen.failures import Failure, FailureKind
from loadgen.faults import stubs
from loadgen.profile.models.dependencies import Stub
from loadgen.profile.models.targets.base import TOOLS
from loadgen.profile.models.targets.model import Tool
from loadgen.profile.templates import render
from loadgen.targets.core.attempt import Call, ToolUse, deliver, wait
from loadgen.targets.core.caller import Caller
from loadgen.targets.core.requests import Request, Response, tool_request
from loadgen.targets.tools.mcp_toolbox import NOT_AN_OBJECT, McpToolbox
from loadgen.wire.core.body_reader import BodyReader
from loadgen.wire.core.reply import Reader, Reply, ToolSpec


class Tools:
    def __init__(self, tools: dict[str, Tool], caller: Caller) -> None:
        self._tools = tools
        self._caller = caller
        self._mcp = McpToolbox(caller)

    def offered(self, values: Mapping[str, Any]) -> list[ToolSpec]:
        own = [ToolSpec(name, t.description, t.parameters) for name, t in self._tools.items()]
        offered = own + self._mcp.offered(values)
        if lent := self._caller.job.lent:
            return [*(spec for spec in offered if spec.name != lent.spec.name), lent.spec]
        return offered

    def polls(self, name: str) -> bool:
        return self._tools[name].polls if name in self._tools else self._mcp.polls(name)

    def close(self) -> None:
        self._mcp.close()

    @cached_property
    def _random(self) -> Random:
        return self._caller.random("stubs")

    def call(self, name: str, args: Any, values: Mapping[str, Any]) -> Reply:
        if (lent := self._caller.job.lent) and name == lent.spec.name:
            return lent.answer(values["turn"])
        tool = self._tools.get(name)
        if tool is None:
            reply = self._mcp.call(name, args, values)
            return reply or self._refuse(None, Failure(FailureKind.UNKNOWN_TOOL, detail=name))
        if not isinstance(args, dict):
            return self._refuse(name, NOT_AN_OBJECT)
        headers = {key: render(value, values) for key, value in tool.headers.items()}
        try:
            # A stub's request is never sent, but it is searched for other tasks' marks.
            request = tool_request(tool.http or "POST http://stub/", headers, args)
        except KeyError as missing:
            return self._refuse(name, NOT_AN_OBJECT._replace(detail=f"{missing} is missing"))
        stub = partial(self._stub, tool.stub, args) if tool.stub else None
        place = tool.http.split()[1] if tool.http else f"the stub of {name}"
        use = ToolUse(args, tool.writes, tool.idempotent, tool.error)
        call = Call(TOOLS, request, BodyReader, place, name, use, stub, tool.polls)
        return self._caller.call(call).reply

    def _refuse(self, name: str | None, failure: Failure) -> Reply:
        self._caller.record_invalid(name, failure)
        return Reply(failure=failure)

    def _stub(
        self,
        stub: Stub,
        args: dict[str, Any],
        request: Request,
        reader: Reader,
        timeout_s: float,
    ) -> Response:
        reply = stubs.answer(stub, args, self._random)
        wait(reply.delay_s, time.monotonic() + timeout_s)
        headers = {"content-type": reply.content_type}
        return deliver(reader, reply.status, headers, reply.body)
