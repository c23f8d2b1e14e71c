"""The server's side of the Anthropic Messages API, for stand-ins for a model and for faults."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from loadgen.wire.core import sse
from loadgen.wire.core.readers import Json, as_text, object_in, objects_in, text_in_parts
from loadgen.wire.core.reply import Finish, Reply, Stream, ToolCall, Usage, finish_of
from loadgen.wire.llm.anthropic import input_of
from loadgen.wire.llm.prompt import Prompt

_STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class _Turn(msgspec.Struct):
    role: str
    content: str | list[Json]


class _Request(msgspec.Struct):
    messages: list[_Turn]
    max_tokens: int
    system: str | list[Json] | None = None
    tools: list[Json] | None = None
    tool_choice: Json | None = None
    stream: bool | None = None


def read_request(body: bytes) -> Prompt:
    asked = msgspec.json.decode(body, type=_Request)
    messages = [message for turn in asked.messages for message in _messages(turn)]
    if messages and asked.system:
        messages.insert(0, {"role": "system", "content": asked.system})
    tools = [tool for tool in asked.tools or () if "input_schema" in tool]
    choice = (asked.tool_choice or {}).get("type")
    if choice in ("any", "tool"):
        choice = "required" if choice == "any" else {"function": asked.tool_choice}
    request = {
        "messages": messages,
        "tools": [{"function": tool | {"parameters": tool["input_schema"]}} for tool in tools],
        "tool_choice": choice,
        "stream": asked.stream,
        "max_tokens": asked.max_tokens,
    }
    return msgspec.convert(request, Prompt)


def streams_usage(request: Json) -> bool:
    return True


def completion(
    model: str,
    text: str,
    tool_calls: Sequence[ToolCall],
    usage: Usage,
    finish: Finish | None = None,
    fingerprint: str | None = None,
) -> bytes:
    ending = {"content": _content(text, tool_calls), **_stop(finish or finish_of(tool_calls))}
    return msgspec.json.encode(_message(model, usage, fingerprint) | ending)


def stream(
    model: str,
    pieces: Sequence[str],
    tool_calls: Sequence[ToolCall],
    usage: Usage | None,
    finish: Finish | None = None,
    fingerprint: str | None = None,
) -> Stream:
    usage = usage or Usage()
    begun = _message(model, Usage(usage.input, usage.output and 0, usage.cached), fingerprint)
    tokens, rest = _block_events(_content("".join(pieces), tool_calls), pieces, tool_calls)
    stop, written = _stop(finish or finish_of(tool_calls)), {"output_tokens": usage.output}
    closing = rest + _event("message_delta", delta=stop, usage=written) + _event("message_stop")
    return Stream(_event("message_start", message=begun), tokens, closing)


def error(status: int, message: str) -> bytes:
    kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return msgspec.json.encode({"type": "error", "error": {"type": kind, "message": message}})


def ends(event: Json) -> bool:
    stopped = object_in(event.get("delta")).get("stop_reason")
    return event.get("type") == "message_stop" or bool(stopped)


def reword(whole: Json, said: Reply, finish: Finish | None) -> Json:
    return whole | {"content": list(_reworded(said))} | (_stop(finish) if finish else {})


def reword_stream(events: list[bytes], said: Reply, finish: Finish | None) -> bytes:
    kept = []
    for event in map(sse.object_of, events):
        if event.get("type") == "message_start":
            tokens, rest = _block_events(list(_reworded(said)), [said.text], said.tool_calls)
            kept += [sse.encode_typed(event), *tokens, rest]
        elif event.get("type") in ("message_delta", "message_stop"):
            if finish and "delta" in event:
                event["delta"] = object_in(event["delta"]) | _stop(finish)
            kept.append(sse.encode_typed(event))
    return b"".join(kept)


def _messages(turn: _Turn) -> Iterator[Json]:
    """Convert a turn to messages of Chat Completions."""
    calls, had_results = [], False
    for block in objects_in(turn.content):
        if block.get("type") == "tool_use":
            function = {"name": block.get("name"), "arguments": as_text(block.get("input"))}
            calls.append({"id": block.get("id"), "function": function})
        elif block.get("type") == "tool_result":
            text, had_results = text_in_parts(block.get("content")), True
            yield {"role": "tool", "content": f"Error: {text}" if block.get("is_error") else text}
    text = text_in_parts(turn.content)
    if text or not had_results:
        yield {"role": turn.role, "content": text, "tool_calls": calls}


def _reworded(said: Reply) -> Iterator[Json]:
    calls, worded = iter(said.tool_calls), False
    for block in objects_in(object_in(said.message).get("content")):
        if block.get("type") == "tool_use":
            yield block | {"input": input_of(next(calls).arguments)}
        elif block.get("type") != "text":
            yield block
        elif not worded:
            yield block | {"text": said.text}
            worded = True


def _message(model: str, usage: Usage, fingerprint: str | None) -> Json:
    counts = {
        "input_tokens": usage.input and usage.input - (usage.cached or 0),
        "cache_read_input_tokens": usage.cached,
        "output_tokens": usage.output,
    }
    return {
        "id": f"msg_{fingerprint or 'loadgen'}",  # the API has no other field for it
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": {name: tokens for name, tokens in counts.items() if tokens is not None},
    }


def _stop(finish: Finish) -> Json:
    return {"stop_reason": _STOP_REASONS[finish], "stop_sequence": None}


def _content(text: str, tool_calls: Sequence[ToolCall]) -> list[Json]:
    calls: list[Json] = [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": input_of(call.arguments)}
        for call in tool_calls
    ]
    return [{"type": "text", "text": text}, *calls] if text or not calls else calls


def _block_events(
    blocks: list[Json], pieces: Sequence[str], tool_calls: Sequence[ToolCall]
) -> tuple[list[bytes], bytes]:
    """The events up to each token, and those after the last. `pieces` make up the one text."""
    tokens, waiting, calls = [], b"", iter(tool_calls)
    for index, block in enumerate(blocks):
        deltas: list[Json] = []
        if block.get("type") == "text":
            block = block | {"text": ""}
            deltas = [{"type": "text_delta", "text": piece} for piece in pieces]
        elif block.get("type") == "tool_use":
            block = block | {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": next(calls).arguments}]
        elif block.get("type") == "thinking":
            # Some clients take a thought and its signature from deltas alone.
            keys = [key for key in ("thinking", "signature") if key in block]
            deltas = [{"type": f"{key}_delta", key: block[key]} for key in keys]
            block = block | dict.fromkeys(keys, "")
        waiting += _event("content_block_start", index=index, content_block=block)
        for delta in deltas:
            tokens.append(waiting + _event("content_block_delta", index=index, delta=delta))
            waiting = b""
        waiting += _event("content_block_stop", index=index)
    return tokens, waiting


def _event(kind: str, **fields: Any) -> bytes:
    return sse.encode_typed({"type": kind, **fields})
