"""A model as the target. With tools this is the agent loop: call, run tools, feed back, repeat."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

import msgspec

from loadgen.failures import FailureKind
from loadgen.profile.models.targets.base import MODEL
from loadgen.profile.models.targets.model import ModelTarget
from loadgen.profile.templates import render, render_json, render_url
from loadgen.targets.core.attempt import Call
from loadgen.targets.core.caller import Caller
from loadgen.targets.core.context import Ended
from loadgen.targets.core.requests import build_request, encode_json
from loadgen.targets.core.target import Target
from loadgen.targets.tools.toolbox import Tools
from loadgen.wire.core.readers import parse_json
from loadgen.wire.core.reply import Reply, ToolCall, ToolResult, ToolSpec
from loadgen.wire.llm.apis import APIS
from loadgen.workload.tokens import TOKEN_CHARS

_Repeats = defaultdict[tuple[str, str, str], int]  # of each tool, arguments and result


class ModelLoop(Target[ModelTarget]):
    def __init__(self, settings: ModelTarget, caller: Caller, tools: Tools) -> None:
        super().__init__(settings, caller, tools)
        self._api = APIS[settings.kind]
        self._max_repeats = caller.shared.loaded.profile.max_repeats
        # Encoded once each, so that a long conversation costs no more than the bytes it sends.
        self._messages: list[msgspec.Raw] = []
        self._system: str | None = None
        self._tokens = 0

    def open(self, values: Mapping[str, Any]) -> None:
        if self.settings.system:
            self._system = render(self.settings.system, values)

    def take_turn(self, message: str, values: Mapping[str, Any]) -> Reply:
        target = self.settings
        self._add([{"role": "user", "content": message}])
        repeats: _Repeats = defaultdict(int)
        for step in range(1, target.max_steps + 1):
            reply = self._ask(values)
            if reply.paused:
                continue
            # A task's own tools are there to be called, and for a check to look at the calls.
            runs_tools = target.tools or target.mcp or self.caller.job.lent
            if not reply.tool_calls or not runs_tools or "task_tools" in values:
                return reply
            if step < target.max_steps:
                self._run_tools(reply.tool_calls, values, repeats)
        if reply.paused:
            detail = "it was still pausing its turn"
        else:
            last = reply.tool_calls[-1]
            detail = f"it was still calling {last.name}({last.arguments})"
        raise Ended(FailureKind.LOOP, f"no answer within max_steps ({target.max_steps})", detail)

    def _add(self, messages: list[Any]) -> None:
        self._messages += [msgspec.Raw(encode_json(message)) for message in messages]

    def _ask(self, values: Mapping[str, Any]) -> Reply:
        target, client = self.settings, self._api.client
        offered = self.tools.offered(values) + [ToolSpec(**t) for t in values.get("task_tools", ())]
        body = client.request(self._system, self._messages, offered, target.stream)
        body = {"model": target.model, **body}
        # A null takes a field out, for servers that refuse stream_options.
        body = {k: v for k, v in (body | render_json(target.body, values)).items() if v is not None}
        headers = client.headers(target.api_key)
        headers |= {name: render(value, values) for name, value in target.headers.items()}
        request = build_request(
            "POST", self._api.url(render_url(target.url, values)), headers, body
        )
        reply = self.caller.answer(Call(MODEL, request, self._api.reader, target.url))
        self._add(client.sent_back(reply.message or {}))
        self._spend(reply, len(request.content))
        return reply

    def _spend(self, reply: Reply, sent_bytes: int) -> None:
        """Where a server reports no usage it is estimated, for the budget alone."""
        budget, usage = self.settings.token_budget, reply.usage
        self._tokens += sent_bytes // TOKEN_CHARS if usage.input is None else usage.input
        self._tokens += len(reply.text) // TOKEN_CHARS if usage.output is None else usage.output
        if budget and self._tokens > budget:
            reason = f"passed its token_budget ({budget})"
            raise Ended(FailureKind.LOOP, reason, f"it had used {self._tokens} tokens")

    def _run_tools(
        self,
        calls: list[ToolCall],
        values: Mapping[str, Any],
        repeats: _Repeats,
    ) -> None:
        results = self.caller.gather([partial(self._run, call, values) for call in calls])
        self._add(self._api.client.results(results))
        for call, result in zip(calls, (each.text for each in results), strict=True):
            if self.tools.polls(call.name):
                continue
            repeats[call.name, call.arguments, result] += 1
            if repeats[call.name, call.arguments, result] > self._max_repeats:
                detail = f"{call.name}({call.arguments}) gave {result}"
                raise Ended(FailureKind.LOOP, detail=detail)

    def _run(self, call: ToolCall, values: Mapping[str, Any]) -> ToolResult:
        """What the model is told. A failure is a result too: it may yet recover."""
        reply = self.tools.call(call.name, parse_json(call.arguments.encode() or b"{}"), values)
        text = encode_json({"error": reply.error}).decode() if reply.error else reply.text
        return ToolResult(call.id, text, failed=reply.error is not None)
