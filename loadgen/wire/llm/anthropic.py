"""The caller's side of the Anthropic Messages API: requests, and replies streamed or whole."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from loadgen.failures import FailureKind
from loadgen.wire.core.readers import (
    END_OF_STREAM,
    JSON_ERRORS,
    Json,
    StreamReader,
    as_text,
    object_in,
    objects_in,
    parse_json,
    server_message,
    shown,
    token_count,
)
from loadgen.wire.core.reply import Progress, ToolCall, ToolResult, ToolSpec, Usage

PATH = "/v1/messages"
CONVERSATION = "messages"
MAX_TOKENS = 4096  # the API insists on a limit, and every model allows this one
_VERSION = "2026-10-21"
# Each kind of delta, and its field that holds the next piece.
_PIECES = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


def headers(api_key: str | None) -> dict[str, str]:
    """Return the request headers.

    The key is sent twice: the SDK sends a bearer token, but older versions and many proxies use
    x-api-key.
    """
    key = {"x-api-key": api_key, "authorization": f"Bearer {api_key}"} if api_key else {}
    return {"anthropic-version": _VERSION, **key}


def request(system: str | None, turns: list[Any], tools: Sequence[ToolSpec], stream: bool) -> Json:
    offered = [
        {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
        for tool in tools
    ]
    return {
        "max_tokens": MAX_TOKENS,
        "system": system,
        "messages": turns,
        "tools": offered or None,
        "stream": stream or None,
    }


def sent_back(message: Json) -> list[Json]:
    """Return the turns that a reply adds to the conversation.

    Empty texts and turns are left out: the API refuses them, though it may write one itself.
    """
    blocks = [b for b in message["content"] if b.get("type") != "text" or b.get("text")]
    return [message | {"content": blocks}] if blocks else []


def results(results: Sequence[ToolResult]) -> list[Json]:
    blocks = [
        {"type": "tool_result", "tool_use_id": r.id, "content": r.text, "is_error": r.failed}
        for r in results
    ]
    return [{"role": "user", "content": blocks}]


class _Event(msgspec.Struct, gc=False):
    type: str = ""
    index: int | None = None
    delta: Json | None = None
    content_block: Json | None = None
    message: Any = None
    usage: Json | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Event).decode


@dataclass
class _Block:
    fields: Json
    pieces: dict[str, list[str]] = field(default_factory=dict)


class MessagesReader(StreamReader):
    """Reads a Messages reply. A refusal, or a reply cut at the token limit, is still an answer."""

    _ends_plainly = True

    def __init__(self) -> None:
        super().__init__()
        self._blocks: list[_Block] = []
        self._by_index: dict[int | None, _Block] = {}
        self._counts: dict[str, int] = {}
        self._begun = False

    def _read_whole(self, body: bytes, value: Any) -> None:
        message = object_in(value)
        self._read_usage(message.get("usage"))
        if message.get("error") or message.get("type") == "error":
            self._fail(FailureKind.REPORTED, "error in the reply", server_message(body))
        elif message.get("type") != "message" or not isinstance(message.get("content"), list):
            self._fail(
                FailureKind.MALFORMED, "the reply is not a message of the Messages API", shown(body)
            )
        else:
            self._blocks = [_Block(block) for block in objects_in(message["content"])]
            self._write_message()

    def _read_event(self, name: str, data: bytes, at_s: float) -> None:
        try:
            event = _decode(data)
        except JSON_ERRORS:
            known = name.startswith(("message", "content_block"))
            if known and data.strip() not in (b"", END_OF_STREAM):
                # Skipping it could lose part of the answer without a trace.
                self._fail(
                    FailureKind.MALFORMED, "an event is not one of the Messages API", shown(data)
                )
            return
        kind = event.type or name
        if kind == "error" or event.error:
            self._fail(FailureKind.REPORTED, "error in the stream", server_message(data))
        elif kind == "content_block_delta":
            self._read_delta(event.index, event.delta or {}, at_s)
        elif kind == "content_block_start":
            self._begin_block(event.index, event.content_block or {}, at_s)
        elif kind == "message_start":
            if self._begun:  # a proxy began again, and the two halves make no one answer
                self._fail(
                    FailureKind.REPORTED,
                    "error in the stream",
                    "a second message began inside the first",
                )
            self._begun = True
            # The output so far is a token or two, which must not pass for the whole.
            usage = object_in(object_in(event.message).get("usage"))
            self._read_usage(usage | {"output_tokens": None})
        elif kind == "message_delta":
            self._read_usage(event.usage)
            if (event.delta or {}).get("stop_reason"):
                self.progress = Progress.FINISHED
        elif kind == "message_stop":
            self.progress = Progress.DONE

    def _begin_block(self, index: int | None, fields: Json, at_s: float) -> None:
        self._by_index[index] = block = _Block(fields)
        self._blocks.append(block)
        text = as_text(fields.get("text") or "")
        if text or fields.get("name") or fields.get("thinking"):
            self._count_delta(text, at_s)

    def _read_delta(self, index: int | None, delta: Json, at_s: float) -> None:
        block, key = self._by_index.get(index), _PIECES.get(as_text(delta.get("type")))
        if block is None:
            self._fail(FailureKind.MALFORMED, "a delta came before its block began", as_text(delta))
        elif key and (piece := as_text(delta.get(key) or "")):
            block.pieces.setdefault(key, []).append(piece)
            if key != "signature":
                self._count_delta(piece if key == "text" else None, at_s)

    def _read_usage(self, usage: Any) -> None:
        """Update the token counts. They are running totals, and one that is left out is kept."""
        counts = self._counts
        for name, value in object_in(usage).items():
            if (tokens := token_count(value)) is not None:
                counts[name] = tokens
        read, cached = counts.get("input_tokens"), counts.get("cache_read_input_tokens")
        if read is not None:  # which leaves out what was read from the cache, or written to it
            read += (cached or 0) + counts.get("cache_creation_input_tokens", 0)
        self._reply.usage = Usage(read, counts.get("output_tokens"), cached)

    def _end_stream(self, unfinished: bytes | None) -> None:
        if self.progress is Progress.OPEN:
            self._fail(
                FailureKind.ENDED_EARLY,
                "the stream ended with neither a stop reason nor message_stop",
            )
        elif not self._begun:
            self._fail(
                FailureKind.MALFORMED,
                "the stream is not one of the Messages API",
                "it has no message_start",
            )
        if self._reply.failure is None:
            self._write_message()

    def _write_message(self) -> None:
        reply, content = self._reply, []
        for block in self._blocks:
            joined = {key: "".join(pieces) for key, pieces in block.pieces.items()}
            arguments = joined.pop("partial_json", None)
            fields = block.fields | {
                key: as_text(block.fields.get(key) or "") + text for key, text in joined.items()
            }
            if arguments is not None:
                fields["input"] = input_of(arguments)
            if fields.get("type") == "tool_use":
                # A result must name its call, so one that came without an id is given one.
                fields["id"] = as_text(fields.get("id") or f"call_{len(reply.tool_calls)}")
                arguments = arguments or as_text(fields.get("input") or {})
                name = as_text(fields.get("name") or "")
                reply.tool_calls.append(ToolCall(fields["id"], name, arguments))
            content.append(fields)
        texts = (block.get("text") or "" for block in content if block.get("type") == "text")
        reply.text = "".join(map(as_text, texts))
        reply.message = {"role": "assistant", "content": content}


def input_of(arguments: str) -> Json:
    """Return a call's arguments as an object, or an empty one if they were cut short."""
    return object_in(parse_json(arguments.encode()))
