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
    shaped,
    shown,
)
from loadgen.wire.core.reply import Progress, ToolCall, ToolResult, ToolSpec
from loadgen.wire.core.token_timing import Deltas, model_token_ms
from loadgen.wire.llm import endings
from loadgen.wire.llm.token_counts import messages_usage, reasoning_tokens

PATH = "/v1/messages"
CONVERSATION = "messages"
MAX_TOKENS = 4096  # the API insists on a limit, and every model allows this one
_VERSION = "2026-10-21"
# Each kind of delta, and its field that holds the next piece.
_PIECES = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "input_json_delta": "partial_json",
}
_WHOLE_VALUES = ("signature_delta", "compaction_delta")  # they replace what the block has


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
    incomplete: Any = None


_decode = msgspec.json.Decoder(_Event).decode


@dataclass(eq=False)
class _Block:
    fields: Json
    pieces: dict[str, list[str]] = field(default_factory=dict)


class MessagesReader(StreamReader):
    """Reads a Messages reply. Its blocks are put together as the SDK does it."""

    _ends_plainly = True

    def __init__(self) -> None:
        super().__init__()
        self._blocks: list[_Block] = []
        self._by_index: dict[int | None, _Block] = {}
        self._counts: Json = {}
        self._stop_reason = ""
        self._stop_details: Any = None
        self._begun = False

    def _read_whole(self, body: bytes, value: Any) -> None:
        message = object_in(value)
        content = message.get("content")
        self._read_usage(message.get("usage"))
        if message.get("error") or message.get("type") == "error":
            self._fail(FailureKind.REPORTED, "error in the reply", server_message(body))
        elif message.get("type") != "message" or objects_in(content) != content:
            self._fail(
                FailureKind.MALFORMED, "the reply is not a message of the Messages API", shown(body)
            )
        else:
            self._blocks = [_Block(block) for block in objects_in(content)]
            self._note_stop(message)
            self._write_message()

    def _read_event(self, name: str, data: bytes, at_s: float) -> None:
        try:
            event = _decode(data)
        except JSON_ERRORS:
            if (odd := self._read_odd(name, data)) is None:
                return
            event = odd
        kind = event.type or name
        if kind == "error" or event.error:
            self._fail(FailureKind.REPORTED, "error in the stream", server_message(data))
        elif kind == "content_block_delta":
            self._read_delta(event.index, event.delta or {}, at_s)
        elif kind == "content_block_start" and event.content_block:
            self._begin_block(event.index, event.content_block, at_s)
        elif kind == "content_block_stop":
            if event.incomplete and (block := self._by_index.pop(event.index, None)):
                self._blocks.remove(block)
        elif kind == "message_start":
            self._begin_message(object_in(event.message), at_s)
        elif kind == "message_delta":
            self._read_usage(event.usage)
            if self._note_stop(event.delta or {}):
                self.progress = Progress.FINISHED
        elif kind == "message_stop":
            self.progress = Progress.DONE
        elif kind in ("message", "content_block_start"):  # it has no type, or no block
            self._refuse(shown(data))

    def _read_odd(self, name: str, data: bytes) -> _Event | None:
        """Read an event that the decoder has refused, and return it if it can be used."""
        if data.strip() in (b"", END_OF_STREAM):
            return None
        event = shaped(parse_json(data), _Event)
        # The API may add kinds of event, and tells its clients to pass over them.
        if event is None and name.startswith(("message", "content_block")):
            self._refuse(shown(data))
        return event

    def _refuse(self, event: str) -> None:
        """Fail on an event. Skipping it could lose part of the answer without a trace."""
        self._fail(FailureKind.MALFORMED, "an event is not one of the Messages API", event)

    def _begin_message(self, message: Json, at_s: float) -> None:
        if self._begun:  # a proxy began again, and the two halves make no one answer
            self._fail(
                FailureKind.REPORTED,
                "error in the stream",
                "a second message began inside the first",
            )
        self._begun = True
        # The output so far is a token or two, which must not pass for the whole.
        self._read_usage(object_in(message.get("usage")) | {"output_tokens": None})
        self._note_stop(message)
        for index, block in enumerate(objects_in(message.get("content"))):
            self._begin_block(index, block, at_s)

    def _note_stop(self, fields: Json) -> bool:
        """Keep the stop reason, and say whether there is one."""
        if reason := fields.get("stop_reason"):
            self._stop_reason, self._stop_details = as_text(reason), fields.get("stop_details")
        return bool(reason)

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
        elif key is None:
            self._read_rare_delta(block, delta)
        elif type(piece := delta.get(key)) is not str:
            self._refuse(as_text(delta))
        elif piece:
            block.pieces.setdefault(key, []).append(piece)
            self._count_delta(piece if key == "text" else None, at_s)

    def _read_rare_delta(self, block: _Block, delta: Json) -> None:
        """Add a delta to its block. The text in one of a new kind is taken for the next piece."""
        kind = delta.get("type")
        if not isinstance(kind, str):
            self._refuse(as_text(delta))
        elif kind == "citations_delta":
            earlier = objects_in(block.fields.get("citations"))
            block.fields["citations"] = [*earlier, delta.get("citation")]
        else:
            for key, value in delta.items():
                if key == "type":
                    continue
                if isinstance(value, str) and kind not in _WHOLE_VALUES:
                    block.pieces.setdefault(key, []).append(value)
                else:
                    block.fields[key] = value

    def _read_usage(self, usage: Any) -> None:
        """Update the token counts. They are running totals, and one that is left out is kept."""
        given = object_in(usage).items()
        self._counts |= {name: value for name, value in given if value is not None}
        self._reply.usage = messages_usage(self._counts)

    def _token_ms(self, deltas: Deltas, tokens: int) -> float | None:
        """Thinking may be summarised or left out, and a tool that the provider ran is a pause."""
        kinds = {as_text(block.fields.get("type")) for block in self._blocks} - {"text", "tool_use"}
        if kinds - {"thinking", "redacted_thinking"}:
            return None
        thinking = reasoning_tokens(self._counts, self._reply.usage)
        return model_token_ms(deltas, tokens, None if kinds and not thinking else thinking)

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
        reason, details = self._stop_reason, self._stop_details
        reply.paused = endings.MESSAGES.get(reason.lower()) is endings.Ending.PAUSE
        explanation = as_text(details) if details else None
        if failure := endings.judge_ending(reply, endings.MESSAGES, reason, explanation):
            self._fail_with(failure)


def input_of(arguments: str) -> Json:
    """Return a call's arguments as an object, or an empty one if they were cut short."""
    return object_in(parse_json(arguments.encode()))
