"""Writes Chat Completions replies, for the servers that stand in for a model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from loadgen.wire import sse
from loadgen.wire.base import END_OF_STREAM
from loadgen.wire.reply import ToolCall, Usage

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class Stream(NamedTuple):
    """Events ready to send, apart so that a server can pace them."""

    opening: bytes  # the role, which is not a token
    tokens: list[bytes]  # one for each piece of text, then one for each tool call
    closing: bytes  # the finish reason, the usage if any, and [DONE]


def completion(model: str, text: str, tool_calls: Sequence[ToolCall], usage: Usage) -> bytes:
    message: dict[str, Any] = {"role": "assistant", "content": text}
    if tool_calls:
        message |= {"content": text or None, "tool_calls": [_call(call) for call in tool_calls]}
    choice = {"index": 0, "message": message, "finish_reason": _finish_reason(tool_calls)}
    return _body("chat.completion", model, choices=[choice], usage=_usage(usage))


def stream(
    model: str, pieces: Sequence[str], tool_calls: Sequence[ToolCall], usage: Usage | None
) -> Stream:
    def chunk(delta: dict[str, Any], finish_reason: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return sse.encode(_body("chat.completion.chunk", model, choices=[choice]))

    tokens = [chunk({"content": piece}) for piece in pieces]
    for index, call in enumerate(tool_calls):
        tokens.append(chunk({"tool_calls": [{"index": index, **_call(call)}]}))
    closing = chunk({}, _finish_reason(tool_calls))
    if usage is not None and (counts := _usage(usage)):
        closing += sse.encode(_body("chat.completion.chunk", model, choices=[], usage=counts))
    opening = chunk({"role": "assistant", "content": ""})
    return Stream(opening, tokens, closing + sse.encode(END_OF_STREAM))


def error(status: int, message: str) -> bytes:
    kind = _ERROR_TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    return msgspec.json.encode(
        {"error": {"message": message, "type": kind, "param": None, "code": None}}
    )


def _body(kind: str, model: str, **fields: Any) -> bytes:
    # The id and the date are fixed so that the same reply is always the same bytes.
    return msgspec.json.encode(
        {"id": "chatcmpl-loadgen", "object": kind, "created": 1, "model": model, **fields}
    )


def _call(call: ToolCall) -> dict[str, Any]:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function}


def _finish_reason(tool_calls: Sequence[ToolCall]) -> str:
    return "tool_calls" if tool_calls else "stop"


def _usage(usage: Usage) -> dict[str, Any] | None:
    """An unknown count is left out, never written as 0."""
    counts: dict[str, Any] = {}
    if usage.input is not None:
        counts["prompt_tokens"] = usage.input
    if usage.output is not None:
        counts["completion_tokens"] = usage.output
    if usage.input is not None and usage.output is not None:
        counts["total_tokens"] = usage.input + usage.output
    if usage.cached is not None:
        counts["prompt_tokens_details"] = {"cached_tokens": usage.cached}
    return counts or None
