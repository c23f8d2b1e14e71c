"""The server's side of the Chat Completions API, for stand-ins for a model and for faults."""

from collections.abc import Sequence
from typing import Any

import msgspec

from loadgen.wire.core import sse
from loadgen.wire.core.readers import END_OF_STREAM, Json, object_in, objects_in
from loadgen.wire.core.reply import Finish, Reply, Stream, ToolCall, Usage, finish_of
from loadgen.wire.llm.prompt import Prompt

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def read_request(body: bytes) -> Prompt:
    return msgspec.json.decode(body, type=Prompt)


def streams_usage(request: Json) -> bool:
    return bool(object_in(request.get("stream_options")).get("include_usage"))


def completion(
    model: str,
    text: str,
    tool_calls: Sequence[ToolCall],
    usage: Usage,
    finish: Finish | None = None,
    fingerprint: str | None = None,
) -> bytes:
    message = {"role": "assistant", **_words(text, [_call(call) for call in tool_calls])}
    choice = {"index": 0, "message": message, "finish_reason": finish or finish_of(tool_calls)}
    return _body("chat.completion", model, fingerprint, choices=[choice], usage=_usage(usage))


def stream(
    model: str,
    pieces: Sequence[str],
    tool_calls: Sequence[ToolCall],
    usage: Usage | None,
    finish: Finish | None = None,
    fingerprint: str | None = None,
) -> Stream:
    def event(**fields: Any) -> bytes:
        return sse.encode(_body("chat.completion.chunk", model, fingerprint, **fields))

    def chunk(delta: Json, finish_reason: str | None = None) -> bytes:
        return event(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}])

    tokens = [chunk({"content": piece}) for piece in pieces]
    for index, call in enumerate(tool_calls):
        tokens.append(chunk({"tool_calls": [{"index": index, **_call(call)}]}))
    closing = chunk({}, finish or finish_of(tool_calls))
    if usage is not None and (counts := _usage(usage)):
        closing += event(choices=[], usage=counts)
    opening = chunk({"role": "assistant", "content": ""})
    return Stream(opening, tokens, closing + sse.encode(END_OF_STREAM))


def error(status: int, message: str) -> bytes:
    kind = _ERROR_TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    return msgspec.json.encode(
        {"error": {"message": message, "type": kind, "param": None, "code": None}}
    )


def ends(event: Json) -> bool:
    return bool(_first_choice(event).get("finish_reason"))


def reword(whole: Json, said: Reply, finish: Finish | None) -> Json:
    choice, *others = whole["choices"]
    kept = {key: value for key, value in choice["message"].items() if key != "tool_calls"}
    choice = choice | {
        "message": kept | _words(said.text, _calls_of(said)),
        "finish_reason": finish or choice.get("finish_reason"),
    }
    return whole | {"choices": [choice, *others]}


def reword_stream(events: list[bytes], said: Reply, finish: Finish | None) -> bytes:
    words = _words(said.text, [{"index": n, **call} for n, call in enumerate(_calls_of(said))])
    changed = []
    for event in events:
        chunk = sse.object_of(event)
        if choice := _first_choice(chunk):
            delta = choice.get("delta") or {}
            kept = {k: v for k, v in delta.items() if k not in ("content", "refusal", "tool_calls")}
            choice["delta"], words = kept | words, {}
            if choice.get("finish_reason") and finish:
                choice["finish_reason"] = finish
        changed.append(sse.encode(msgspec.json.encode(chunk)) if choice else event)
    return b"".join(changed)


def _first_choice(chunk: Json) -> Json:
    return next((each for each in objects_in(chunk.get("choices")) if not each.get("index")), {})


def _calls_of(said: Reply) -> list[Json]:
    """Return a reply's tool calls with the provider's own fields, which it may need back."""
    sent = objects_in(object_in(said.message).get("tool_calls"))
    return [
        fields | {"function": fields["function"] | {"arguments": call.arguments}}
        for fields, call in zip(sent, said.tool_calls, strict=True)
    ]


def _words(text: str, calls: list[Json]) -> Json:
    return {"content": text or None, "tool_calls": calls} if calls else {"content": text}


def _body(kind: str, model: str, fingerprint: str | None, **fields: Any) -> bytes:
    if fingerprint:
        fields["system_fingerprint"] = fingerprint
    # The id and the date are fixed so that the same reply is always the same bytes.
    return msgspec.json.encode(
        {"id": "chatcmpl-loadgen", "object": kind, "created": 1, "model": model, **fields}
    )


def _call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function}


def _usage(usage: Usage) -> Json | None:
    """Return the `usage` object. An unknown count is left out, never written as 0."""
    counts: Json = {}
    if usage.input is not None:
        counts["prompt_tokens"] = usage.input
    if usage.output is not None:
        counts["completion_tokens"] = usage.output
    if usage.input is not None and usage.output is not None:
        counts["total_tokens"] = usage.input + usage.output
    if usage.cached is not None:
        counts["prompt_tokens_details"] = {"cached_tokens": usage.cached}
    return counts or None
