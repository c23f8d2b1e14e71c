"""The server's side of MCP, as far as a proxy needs it: tool calls, errors and altered results."""

from typing import Any, NamedTuple

import msgspec

from loadgen.wire.core import sse
from loadgen.wire.core.readers import Json, object_in, objects_in, parse_json
from loadgen.wire.core.reply import Reply
from loadgen.wire.mcp.reader import McpReply

_INTERNAL_ERROR = -32603


class Invocation(NamedTuple):
    """One `tools/call`, which is the same in every revision."""

    id: Any
    name: str
    arguments: Json
    traceparent: str

    def error(self, message: str) -> bytes:
        error = {"code": _INTERNAL_ERROR, "message": message}
        return msgspec.json.encode({"jsonrpc": "2.0", "id": self.id, "error": error})


def invocation_in(message: Any) -> Invocation | None:
    message = object_in(message)
    params = object_in(message.get("params"))
    if message.get("method") != "tools/call" or "id" not in message:
        return None
    if not isinstance(name := params.get("name"), str):
        return None
    trace = object_in(params.get("_meta")).get("traceparent")
    arguments = object_in(params.get("arguments"))
    return Invocation(message["id"], name, arguments, trace if isinstance(trace, str) else "")


def batches_calls(message: Any) -> bool:
    """Return whether a message is a batch with tool calls, as only revision 2025-03-26 allowed."""
    return any(map(invocation_in, objects_in(message)))


def asks_for_input(reply: Reply | None) -> bool:
    """Return whether the server asks for input. If so, the tool has not run yet."""
    result = reply.result if isinstance(reply, McpReply) else None
    return object_in(result).get("resultType") == "input_required"


def ends(message: Json) -> bool:
    """Return whether a message is the reply, and not a notification or the server's request."""
    return "jsonrpc" in message and ("result" in message or "error" in message)


def result_in(body: bytes, content_type: str) -> Json | None:
    """Return the tool result in a body, or None if it holds none."""
    events = sse.events_in(body, content_type)
    messages = [object_in(parse_json(body))] if events is None else map(sse.object_of, events)
    result = object_in(next(filter(ends, messages), {}).get("result"))
    return result if isinstance(result.get("content"), list) else None


def with_result(body: bytes, content_type: str, result: Json) -> bytes:
    """Return the reply with another result, under the same id and after the same notifications."""
    events = sse.events_in(body, content_type)
    if events is None:
        return msgspec.json.encode(parse_json(body) | {"result": result})
    for place, event in enumerate(events):
        if ends(message := sse.object_of(event)):
            events[place] = sse.with_data(event, msgspec.json.encode(message | {"result": result}))
    return b"".join(events)
