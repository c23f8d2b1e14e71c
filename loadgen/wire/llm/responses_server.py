"""The server's side of the Responses API, for stand-ins for a model and for faults."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import msgspec

from loadgen.wire.core import sse
from loadgen.wire.core.readers import Json, object_in, objects_in, text_in_parts
from loadgen.wire.core.reply import Finish, Reply, Stream, ToolCall, Usage
from loadgen.wire.llm import openai_server
from loadgen.wire.llm.prompt import Prompt
from loadgen.wire.llm.responses import ENDINGS, is_call, is_commentary

error = openai_server.error


def read_request(body: bytes) -> Prompt:
    asked = msgspec.json.decode(body, type=Json)
    if asked.get("previous_response_id") or asked.get("conversation"):
        raise msgspec.ValidationError("nothing is stored here, so send every turn in `input`")
    given = asked.get("input")
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given
    messages = [turn for item in msgspec.convert(items, list[Json]) if (turn := _turn(item))]
    if messages and asked.get("instructions"):
        messages.insert(0, {"role": "system", "content": asked["instructions"]})
    tools = [tool for tool in objects_in(asked.get("tools")) if tool.get("type") == "function"]
    choice = asked.get("tool_choice")
    if isinstance(choice, dict):
        choice = {"function": choice} if "name" in choice else choice.get("mode")
    request = {
        "messages": messages,
        "tools": [{"function": tool} for tool in tools],
        "tool_choice": choice,
        "stream": asked.get("stream"),
        "max_tokens": asked.get("max_output_tokens"),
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
    return msgspec.json.encode(_response(model, text, tool_calls, usage, finish, fingerprint))


def stream(
    model: str,
    pieces: Sequence[str],
    tool_calls: Sequence[ToolCall],
    usage: Usage | None,
    finish: Finish | None = None,
    fingerprint: str | None = None,
) -> Stream:
    response = _response(model, "".join(pieces), tool_calls, usage or Usage(), finish, fingerprint)
    return _streamed(response, pieces)


def ends(event: Json) -> bool:
    return event.get("type") in ENDINGS


def reword(whole: Json, said: Reply, finish: Finish | None) -> Json:
    items, calls, worded = [], iter(said.tool_calls), False
    for item in objects_in(object_in(said.message).get("output")):
        if is_call(item):
            items.append(item | {"arguments": next(calls).arguments})
        elif item.get("type") != "message" or is_commentary(item):
            items.append(item)
        elif not worded:
            items.append(item | {"content": [_part(said.text)]})
            worded = True
    return whole | {"output": items} | (_status(finish) if finish else {})


def reword_stream(events: list[bytes], said: Reply, finish: Finish | None) -> bytes:
    last = next((event for event in map(sse.object_of, events) if ends(event)), {})
    response = reword(object_in(last.get("response")), said, finish)
    return _streamed(response, [said.text]).joined()


def _turn(item: Json) -> Json | None:
    """Convert an item to a message of Chat Completions, or None for reasoning and the like."""
    if is_call(item):
        return {"role": "assistant", "tool_calls": [{"id": item.get("call_id"), "function": item}]}
    if item.get("type") == "function_call_output":
        return {"role": "tool", "content": item.get("output")}
    return item if "role" in item else None


def _response(
    model: str,
    text: str,
    tool_calls: Sequence[ToolCall],
    usage: Usage,
    finish: Finish | None,
    fingerprint: str | None,
) -> Json:
    output: list[Json] = []
    if text or not tool_calls:
        # Frameworks drop an item whose id they have seen; each turn reads more than the last.
        message = {"type": "message", "id": f"msg_{usage.input or 0}", "role": "assistant"}
        output.append(message | {"content": [_part(text)]})
    for call in tool_calls:
        named = {"type": "function_call", "id": f"fc_{call.id}", "call_id": call.id}
        output.append(named | {"name": call.name, "arguments": call.arguments})
    return {
        "id": "resp_loadgen",
        "object": "response",
        "created_at": 1,
        "model": model,
        "metadata": {"system_fingerprint": fingerprint} if fingerprint else {},
        "output": [item | {"status": "completed"} for item in output],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": _usage(usage),
        **_status(finish),
    }


def _status(finish: Finish | None) -> Json:
    if finish == "length":
        return {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    return {"status": "completed", "incomplete_details": None}


def _part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}


def _usage(usage: Usage) -> Json | None:
    """Return the `usage` object, or None unless both counts are known, as the API needs both."""
    if usage.input is None or usage.output is None:
        return None
    return {
        "input_tokens": usage.input,
        "input_tokens_details": {"cached_tokens": usage.cached or 0, "cache_write_tokens": 0},
        "output_tokens": usage.output,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage.input + usage.output,
    }


def _streamed(response: Json, pieces: Sequence[str]) -> Stream:
    """Turn a response into events. `pieces` make up the text of its one message."""
    numbers = count()
    tokens: list[bytes] = []
    waiting: list[bytes] = []  # events that go out with the next token

    def send(kind: str, *, token: bool = False, **fields: Any) -> None:
        event = {"type": f"response.{kind}", "sequence_number": next(numbers), **fields}
        waiting.append(sse.encode_typed(event))
        if token:
            tokens.append(b"".join(waiting))
            waiting.clear()

    begun = response | {"status": "in_progress", "output": []}
    send("created", response=begun | dict.fromkeys(("usage", "incomplete_details")))
    opening = waiting.pop()
    for index, item in enumerate(response["output"]):
        at = {"output_index": index, "item_id": item.get("id")}
        if is_call(item):
            send("output_item.added", output_index=index, item=item | {"arguments": ""})
            send("function_call_arguments.delta", token=True, delta=item["arguments"], **at)
            send("function_call_arguments.done", arguments=item["arguments"], **at)
        elif item.get("type") == "message":
            text, at = text_in_parts(item["content"]), at | {"content_index": 0}
            send("output_item.added", output_index=index, item=item | {"content": []})
            send("content_part.added", part=_part(""), **at)
            for piece in [text] if is_commentary(item) else pieces:
                send("output_text.delta", token=True, delta=piece, logprobs=[], **at)
            send("output_text.done", text=text, logprobs=[], **at)
            send("content_part.done", part=_part(text), **at)
        else:
            send("output_item.added", output_index=index, item=item)
        send("output_item.done", output_index=index, item=item)
    send("incomplete" if response.get("status") == "incomplete" else "completed", response=response)
    return Stream(opening, tokens, b"".join(waiting))
