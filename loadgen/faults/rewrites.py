"""Turns a good reply's body into a faulty one. Each gives None where it has nothing to act on."""

from collections.abc import Callable
from random import Random
from typing import Any

import msgspec

from loadgen.faults import completions
from loadgen.faults.digests import said
from loadgen.wire import sse
from loadgen.wire.base import END_OF_STREAM, NOT_JSON, parse_json
from loadgen.wire.reply import Reply


def edited(
    body: bytes, content_type: str, edit: Callable[[Any], Any], random: Random
) -> bytes | None:
    """Apply `edit` to what the reply says, and keep the reply valid for its protocol."""
    if reply := completions.read(body, content_type):
        return _edited_completion(body, content_type, reply, edit, random)
    events = completions.events_in(body, content_type)
    if events is None:
        # An edit made for prose would break the markup.
        return None if "xml" in content_type.lower() else _edited_data(body, edit)
    for place in random.sample(range(len(events)), len(events)):
        name, data = completions.decoded(events[place])
        if data.strip() != END_OF_STREAM and (changed := _edited_data(data, edit)) is not None:
            events[place] = sse.encode(changed, None if name == "message" else name)
            return b"".join(events)
    return None


def first_part(body: bytes, content_type: str) -> bytes | None:
    """About half of the body. A stream is cut between events, before any that ends it."""
    events = completions.events_in(body, content_type)
    if events is None:
        return body[: len(body) // 2] if body else None
    last = next((n for n, event in enumerate(events) if _ends(event)), len(events) - 1)
    return b"".join(events[: (last + 1) // 2]) if events else None


def ended_early(body: bytes, content_type: str) -> bytes | None:
    reply = completions.read(body, content_type)
    if reply is None or reply.data is None:
        return first_part(body, content_type)
    text, calls = reply.text, completions.calls_of(reply)
    if calls and (arguments := reply.tool_calls[-1].arguments):
        calls[-1] = completions.with_arguments(calls[-1], arguments[: len(arguments) // 2])
    elif text:
        text = text[: len(text) // 2]
    else:
        return None
    return completions.saying(body, content_type, text, calls, "length")


def malformed(body: bytes, content_type: str) -> bytes | None:
    part = first_part(body, content_type)
    if part is None:
        return None
    if completions.events_in(body, content_type) is not None:
        return part + sse.encode(b'{"choices": [{"delta": <html>')
    if parse_json(body) is NOT_JSON:
        return part + b"\xff\xfe"  # text has no grammar to break but its encoding
    # The line break is invalid inside a string, and the rest is invalid outside one.
    return part.decode(errors="ignore").encode() + b"\n<html>"


def stale(body: bytes, content_type: str, earlier: bytes, earlier_type: str) -> bytes | None:
    now, then = completions.read(body, content_type), completions.read(earlier, earlier_type)
    if now and then:
        if said(now) == said(then):
            return None
        reason = "tool_calls" if then.tool_calls else "stop"
        return completions.saying(body, content_type, then.text, completions.calls_of(then), reason)
    if now or then or content_type != earlier_type:
        return None
    value = parse_json(body)
    return None if value is not NOT_JSON and value == parse_json(earlier) else earlier


def _edited_completion(
    body: bytes, content_type: str, reply: Reply, edit: Callable[[Any], Any], random: Random
) -> bytes | None:
    calls = completions.calls_of(reply)
    for place in random.sample(range(len(calls)), len(calls)):
        if changed := _edited_data(reply.tool_calls[place].arguments.encode(), edit):
            calls[place] = completions.with_arguments(calls[place], changed.decode())
            return completions.saying(body, content_type, reply.text, calls)
    text = _edited_data(reply.text.encode(), edit, in_prose=True)
    return None if text is None else completions.saying(body, content_type, text.decode(), calls)


def _edited_data(data: bytes, edit: Callable[[Any], Any], in_prose: bool = False) -> bytes | None:
    value = parse_json(data)
    if value is not NOT_JSON and (isinstance(value, dict | list) or not in_prose):
        changed = msgspec.json.encode(edit(value))
        return None if changed == msgspec.json.encode(value) else changed
    try:
        changed = edit(data.decode()).encode() if data else data
    except UnicodeDecodeError:
        return None
    return None if changed == data else changed


def _ends(event: bytes) -> bool:
    data = completions.decoded(event)[1]
    finish_reason = completions.first_choice(parse_json(data)).get("finish_reason")
    return bool(finish_reason) or data.strip() == END_OF_STREAM
