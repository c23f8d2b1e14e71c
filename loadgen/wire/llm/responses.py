"""The caller's side of the OpenAI Responses API: requests, and replies streamed or whole."""

from collections.abc import Sequence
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
    server_message,
    shown,
    text_in_parts,
    token_count,
)
from loadgen.wire.core.reply import Progress, ToolCall, ToolResult, ToolSpec, Usage
from loadgen.wire.llm import openai

PATH = "/responses"
CONVERSATION = "input"
ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_ANSWER_DELTAS = ("response.output_text.delta", "response.refusal.delta")

headers = openai.headers


def request(system: str | None, turns: list[Any], tools: Sequence[ToolSpec], stream: bool) -> Json:
    # Left to itself this API makes a schema strict, and so its optional arguments required.
    offered = [{"type": "function", **msgspec.structs.asdict(t), "strict": False} for t in tools]
    return {
        "instructions": system,
        "input": turns,
        "tools": offered or None,
        "stream": stream or None,
    }


def sent_back(message: Json) -> list[Json]:
    """Return all of a reply's items, as a tool call is refused without its reasoning."""
    return objects_in(message["output"])


def results(results: Sequence[ToolResult]) -> list[Json]:
    return [{"type": "function_call_output", "call_id": r.id, "output": r.text} for r in results]


class _Event(msgspec.Struct, gc=False):
    """One event of a stream. Indices and sequence numbers are not read: llama.cpp sends none."""

    type: str = ""
    delta: Any = None
    item: Json | None = None
    response: Json | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Event).decode


class ResponsesReader(StreamReader):
    """Reads a Responses reply. A refusal, or one cut at the token limit, is still an answer."""

    _ends_plainly = True

    def __init__(self) -> None:
        super().__init__()
        self._items: list[Json] = []
        self._calls_begun = 0
        self._ended = False

    def _read_whole(self, body: bytes, value: Any) -> None:
        response = object_in(value)
        if response.get("error") or response.get("object") == "response":
            self._read_response(response, "completed", "the reply")
        else:
            self._fail(
                FailureKind.MALFORMED,
                "the reply is not a response of the Responses API",
                shown(body),
            )
        if self._reply.failure is None:
            self._write_message()

    def _read_event(self, name: str, data: bytes, at_s: float) -> None:
        try:
            event = _decode(data)
        except JSON_ERRORS:
            if data.strip() == END_OF_STREAM:
                self.progress = Progress.DONE
            elif data.strip() and (name == "message" or name.startswith("response.")):
                # Skipping it could lose part of the answer without a trace.
                self._fail(
                    FailureKind.MALFORMED, "an event is not one of the Responses API", shown(data)
                )
            return
        kind = event.type or name
        if kind in ("error", "response.error") or event.error:
            self._fail(FailureKind.REPORTED, "error in the stream", server_message(data))
        elif kind.endswith(".delta"):
            if event.delta:
                self._count_delta(as_text(event.delta) if kind in _ANSWER_DELTAS else None, at_s)
        elif kind == "response.output_item.added" and is_call(event.item or {}):
            self._calls_begun += 1
            self._count_delta(None, at_s)
        elif kind == "response.output_item.done" and event.item:
            self._items.append(event.item)
        elif kind in ENDINGS:
            self._ended, self.progress = True, Progress.DONE
            self._read_response(event.response or {}, kind.partition(".")[2], "the stream")

    def _read_response(self, response: Json, status: str, place: str) -> None:
        usage = object_in(response.get("usage"))
        self._reply.usage = Usage(
            token_count(usage.get("input_tokens")),
            token_count(usage.get("output_tokens")),
            token_count(object_in(usage.get("input_tokens_details")).get("cached_tokens")),
        )
        # Some servers leave the output out of the last event, having sent each item before.
        self._items = objects_in(response.get("output")) or self._items
        if status == "completed":
            status = response.get("status") or status
        reason = object_in(response.get("incomplete_details")).get("reason")
        if error := response.get("error"):
            self._fail(
                FailureKind.REPORTED,
                f"error in {place}",
                server_message(msgspec.json.encode(error)),
            )
        elif status == "completed":
            if self._calls_begun > sum(map(is_call, self._items)):
                self._fail(FailureKind.ENDED_EARLY, "the stream ended in the middle of a tool call")
        elif (status, reason) != ("incomplete", "max_output_tokens"):
            why = f" ({reason})" if reason else ""
            self._fail(FailureKind.REPORTED, f"error in {place}", f"its status is {status}{why}")

    def _end_stream(self, unfinished: bytes | None) -> None:
        if not self._ended:
            self._fail(FailureKind.ENDED_EARLY, "the stream ended before response.completed")
        if self._reply.failure is None:
            self._write_message()

    def _write_message(self) -> None:
        reply, items = self._reply, self._items
        messages = [item for item in items if item.get("type") == "message"]
        if reply.text and not messages:
            items.append({"type": "message", "role": "assistant", "content": reply.text})
        reply.text = reply.text or "".join(text_in_parts(m.get("content")) for m in messages)
        for place, item in enumerate(filter(is_call, items)):
            # A result must name its call, so one that came without an id is given one.
            item["call_id"] = as_text(item.get("call_id") or f"call_{place}")
            name, arguments = (as_text(item.get(key) or "") for key in ("name", "arguments"))
            reply.tool_calls.append(ToolCall(item["call_id"], name, arguments))
        reply.message = {"output": items}


def is_call(item: Json) -> bool:
    return item.get("type") == "function_call"
