"""Reads a chat completion out of a body, and puts other words into it, streamed or not."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec

from loadgen.wire import sse
from loadgen.wire.base import parse_json
from loadgen.wire.openai import ChatReader
from loadgen.wire.reply import Reply

_EVENT = re.compile(rb".*?(?:\r\n\r\n|\n\r?\n|\r\r)|.+", re.DOTALL)


def read(body: bytes, content_type: str) -> Reply | None:
    """None where the body is not a whole chat completion."""
    reader = ChatReader()
    reader.start(200, content_type)
    reader.feed(body, 0.0)
    reply = reader.finish()
    return reply if reply.error is None else None


def events_in(body: bytes, content_type: str) -> list[bytes] | None:
    """A stream's events as they were sent, which join to give it back; None for other bodies."""
    streamed = "event-stream" in content_type.lower() or body.startswith((b"data:", b"event:"))
    return _EVENT.findall(body) if streamed else None


def decoded(event: bytes) -> sse.Event:
    """The name and the data; both are empty for a comment."""
    return next(iter(sse.Decoder().feed(event + b"\n\n")), ("", b""))


def first_choice(chunk: Any) -> dict[str, Any]:
    choices = chunk.get("choices") if isinstance(chunk, dict) else None
    found = choices if isinstance(choices, list) else ()
    return next((each for each in found if isinstance(each, dict) and not each.get("index")), {})


def calls_of(reply: Reply) -> list[dict[str, Any]]:
    return list((reply.message or {}).get("tool_calls", ()))


def with_arguments(call: dict[str, Any], arguments: str) -> dict[str, Any]:
    return {**call, "function": {**call["function"], "arguments": arguments}}


def saying(
    body: bytes,
    content_type: str,
    text: str,
    calls: Sequence[dict[str, Any]],
    finish_reason: str | None = None,
) -> bytes:
    """The same completion with other text and tool calls. Ids, usage and the rest are kept."""
    events = events_in(body, content_type)
    if events is None or isinstance(parse_json(body), dict):
        whole = parse_json(body)
        choice = whole["choices"][0]
        choice["message"].pop("tool_calls", None)
        choice["message"] |= _words(text, calls)
        choice["finish_reason"] = finish_reason or choice.get("finish_reason")
        return msgspec.json.encode(whole)
    words = _words(text, [{"index": index, **call} for index, call in enumerate(calls)])
    for place, event in enumerate(events):
        chunk = parse_json(decoded(event)[1])
        if choice := first_choice(chunk):
            delta = choice.get("delta") or {}
            kept = {k: v for k, v in delta.items() if k not in ("content", "refusal", "tool_calls")}
            choice["delta"], words = kept | words, {}
            if choice.get("finish_reason") and finish_reason:
                choice["finish_reason"] = finish_reason
            events[place] = sse.encode(msgspec.json.encode(chunk))
    return b"".join(events)


def _words(text: str, calls: Sequence[dict[str, Any]]) -> dict[str, Any]:
    return {"content": text or None, "tool_calls": list(calls)} if calls else {"content": text}
