"""Turns a good reply's body into a faulty one. Each gives None where it has nothing to act on."""

from collections.abc import Callable
from functools import partial
from random import Random
from typing import Any

import msgspec

from loadgen.faults import completions, results
from loadgen.faults.completions import Completion
from loadgen.recording.digests import said
from loadgen.wire.core import sse
from loadgen.wire.core.readers import END_OF_STREAM, NOT_JSON, parse_json
from loadgen.wire.core.reply import finish_of
from loadgen.wire.llm.apis import APIS
from loadgen.wire.mcp import server as mcp_server


def edited(
    body: bytes, content_type: str, edit: Callable[[Any], Any], random: Random
) -> bytes | None:
    """Apply `edit` to what the reply says, and keep the reply valid for its protocol."""
    if completion := completions.read(body, content_type):
        return _edited_completion(completion, edit, random)
    if result := mcp_server.result_in(body, content_type):
        altered = results.edited(result, edit, partial(_edited_text, edit=edit))
        return None if altered is None else mcp_server.with_result(body, content_type, altered)
    events = sse.events_in(body, content_type)
    if events is None:
        # An edit made for prose would break the markup.
        return None if "xml" in content_type.lower() else _edited_data(body, edit)
    for place in random.sample(range(len(events)), len(events)):
        data = sse.decoded(events[place])[1]
        if data.strip() != END_OF_STREAM and (changed := _edited_data(data, edit)) is not None:
            events[place] = sse.with_data(events[place], changed)
            return b"".join(events)
    return None


def first_part(body: bytes, content_type: str) -> bytes | None:
    """Return about half of the body. A stream is cut between events, before any that ends it."""
    events = sse.events_in(body, content_type)
    if events is None:
        return body[: len(body) // 2] if body else None
    last = next((n for n, event in enumerate(events) if _ends(event)), len(events) - 1)
    return b"".join(events[: (last + 1) // 2]) if events else None


def ended_early(body: bytes, content_type: str) -> bytes | None:
    """Return half of the body. A model's unstreamed reply stays valid, and ends for "length"."""
    whole = completions.read(body, content_type)
    if whole is None or whole.streamed:
        return first_part(body, content_type)
    text, calls = whole.reply.text, whole.reply.tool_calls
    if calls and (arguments := calls[-1].arguments):
        return whole.rewritten(whole.with_arguments(-1, arguments[: len(arguments) // 2]), "length")
    return whole.rewritten(whole.with_text(text[: len(text) // 2]), "length") if text else None


def malformed(body: bytes, content_type: str) -> bytes | None:
    """Return the first part of the body, followed by bytes that no parser accepts."""
    part = first_part(body, content_type)
    if part is None:
        return None
    if sse.events_in(body, content_type) is not None:
        # Under the name of the next event that a client would read, lest it be skipped.
        rest = sse.events_in(body[len(part) :], "text/event-stream") or ()
        due = next((event for event in rest if sse.decoded(event)[0] not in ("", "ping")), b"")
        return part + sse.with_data(due, b'{"choices": [{"delta": <html>')
    if parse_json(body) is NOT_JSON:
        return part + b"\xff\xfe"  # text has no grammar to break but its encoding
    # The line break is invalid inside a string, and the rest is invalid outside one.
    return part.decode(errors="ignore").encode() + b"\n<html>"


def stale(body: bytes, content_type: str, earlier: bytes, earlier_type: str) -> bytes | None:
    """Return the body with the content of an earlier reply, in this reply's own framing."""
    now, then = completions.read(body, content_type), completions.read(earlier, earlier_type)
    if now and then and now.api is then.api:
        if said(now.reply) == said(then.reply):
            return None
        return now.rewritten(then.reply, finish_of(then.reply.tool_calls))
    if result := mcp_server.result_in(body, content_type):
        before = mcp_server.result_in(earlier, earlier_type)
        altered = results.stale(result, before) if before else None
        return None if altered is None else mcp_server.with_result(body, content_type, altered)
    if now or then or content_type != earlier_type:
        return None
    value = parse_json(body)
    return None if value is not NOT_JSON and value == parse_json(earlier) else earlier


def _edited_completion(
    completion: Completion, edit: Callable[[Any], Any], random: Random
) -> bytes | None:
    calls = completion.reply.tool_calls
    for place in random.sample(range(len(calls)), len(calls)):
        if changed := _edited_data(calls[place].arguments.encode(), edit):
            return completion.rewritten(completion.with_arguments(place, changed.decode()))
    text = _edited_text(completion.reply.text, edit)
    return (
        None if text == completion.reply.text else completion.rewritten(completion.with_text(text))
    )


def _edited_text(text: str, edit: Callable[[Any], Any]) -> str:
    changed = _edited_data(text.encode(), edit, in_prose=True)
    return text if changed is None else changed.decode()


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
    value = sse.object_of(event)
    if mcp_server.ends(value) or any(api.server.ends(value) for api in APIS.values()):
        return True
    return sse.decoded(event)[1].strip() == END_OF_STREAM
