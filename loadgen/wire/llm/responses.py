"""The caller's side of the OpenAI Responses API: requests, and replies streamed or whole."""

from collections.abc import Sequence
from typing import Any

import msgspec

from loadgen.failures import FailureKind
from loadgen.wire.core.readers import (
    END_OF_STREAM,
    JSON_ERRORS,
    NOT_JSON,
    Json,
    StreamReader,
    as_text,
    object_in,
    objects_in,
    parse_json,
    server_message,
    shaped,
    shown,
    text_in_parts,
)
from loadgen.wire.core.reply import Progress, ToolCall, ToolResult, ToolSpec
from loadgen.wire.core.token_timing import Deltas
from loadgen.wire.llm import endings, openai
from loadgen.wire.llm.token_counts import reasoning_tokens, responses_usage

PATH = "/responses"
CONVERSATION = "input"
ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_ANSWER_DELTAS = ("response.output_text.delta", "response.refusal.delta")
# The provider runs these by itself, on its way to an answer.
_RESEARCH = ("web_search_call", "file_search_call", "code_interpreter_call")
_WRITTEN = ("message", "reasoning", "function_call", "custom_tool_call")  # by the model alone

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
    item_id: Any = None
    item: Json | None = None
    response: Json | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Event).decode


class ResponsesReader(StreamReader):
    """Reads a Responses reply. The model's own refusal is an answer, and its commentary is not."""

    _ends_plainly = True

    def __init__(self) -> None:
        super().__init__()
        self._items: list[Json] = []
        self._calls_begun = 0
        self._commentary: list[Any] = []  # the ids of such messages that are still open
        self._ended = False
        self._cut_by = ""  # the reason why it is incomplete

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
            if (odd := self._read_odd(name, data)) is None:
                return
            event = odd
        kind = event.type or name
        if kind in ("error", "response.error") or event.error:
            self._fail(FailureKind.REPORTED, "error in the stream", server_message(data))
        elif kind in _ANSWER_DELTAS:
            if type(event.delta) is not str:
                self._refuse(data)
            elif event.delta:
                aside = self._commentary and event.item_id in (None, *self._commentary)
                self._count_delta(None if aside else event.delta, at_s)
        elif kind.endswith(".delta"):
            if event.delta:
                self._count_delta(None, at_s)
        elif kind == "response.output_item.added":
            self._begin_item(event.item or {}, at_s)
        elif kind == "response.output_item.done" and event.item:
            self._items.append(event.item)
            self._commentary = [each for each in self._commentary if each != event.item.get("id")]
        elif kind in ENDINGS:
            self._ended, self.progress = True, Progress.DONE
            self._read_response(event.response or {}, kind.partition(".")[2], "the stream")
        elif kind in ("message", "response.output_item.done"):  # it has no type, or no item
            self._refuse(data)

    def _read_odd(self, name: str, data: bytes) -> _Event | None:
        """Read an event that the decoder has refused, and return it if it can be used."""
        if data.strip() == END_OF_STREAM:
            self.progress = Progress.DONE
        elif data.strip():
            value = parse_json(data)
            if event := shaped(value, _Event):
                return event
            if value is NOT_JSON or name == "message" or name.startswith("response."):
                self._refuse(data)
        return None

    def _refuse(self, data: bytes) -> None:
        """Fail on an event. Skipping it could lose part of the answer without a trace."""
        self._fail(FailureKind.MALFORMED, "an event is not one of the Responses API", shown(data))

    def _token_ms(self, deltas: Deltas, tokens: int) -> float | None:
        """A tool that the provider ran is a pause in the stream, and no part of its pace."""
        if any(item.get("type") not in _WRITTEN for item in self._items):
            return None
        return super()._token_ms(deltas, tokens)

    def _begin_item(self, item: Json, at_s: float) -> None:
        if is_call(item):
            self._calls_begun += 1
            self._count_delta(None, at_s)
        elif is_commentary(item):
            self._commentary.append(item.get("id"))

    def _read_response(self, response: Json, status: str, place: str) -> None:
        usage = object_in(response.get("usage"))
        self._reply.usage = responses_usage(usage)
        self._reasoning_tokens = reasoning_tokens(usage, self._reply.usage)
        output = response.get("output") or []
        # Some servers leave the output out of the last event, having sent each item before.
        self._items = objects_in(output) or self._items
        if status == "completed":
            status = response.get("status") or status
        if error := response.get("error"):
            self._fail(
                FailureKind.REPORTED,
                f"error in {place}",
                server_message(msgspec.json.encode(error)),
            )
        elif objects_in(output) != output:
            self._fail(FailureKind.MALFORMED, "the output is not a list of items", as_text(output))
        elif status == "incomplete":
            reason = object_in(response.get("incomplete_details")).get("reason")
            self._cut_by = as_text(reason or status)
        elif status != "completed":
            self._fail(FailureKind.REPORTED, f"error in {place}", f"its status is {status}")
        elif any(is_call(item) and item.get("status") == "incomplete" for item in self._items):
            self._cut_by = "incomplete"
        if self._calls_begun > sum(map(is_call, self._items)):
            kind = FailureKind.NO_ANSWER if self._cut_by else FailureKind.ENDED_EARLY
            self._fail(kind, "the stream ended in the middle of a tool call", self._cut_by or None)

    def _end_stream(self, unfinished: bytes | None) -> None:
        if not self._ended:
            self._fail(FailureKind.ENDED_EARLY, "the stream ended before response.completed")
        if self._reply.failure is None:
            self._write_message()

    def _write_message(self) -> None:
        reply, items = self._reply, self._items
        messages = [item for item in items if item.get("type") == "message"]
        answers = [message for message in messages if not is_commentary(message)]
        if reply.text and not messages:
            items.append({"type": "message", "role": "assistant", "content": reply.text})
        # A message's phase may be known only at its end, when its text has been taken.
        if not reply.text or len(answers) < len(messages):
            reply.text = "".join(text_in_parts(answer.get("content")) for answer in answers)
        for place, item in enumerate(filter(is_call, items)):
            # A result must name its call, so one that came without an id is given one.
            item["call_id"] = as_text(item.get("call_id") or f"call_{place}")
            name, arguments = (as_text(item.get(key) or "") for key in ("name", "arguments"))
            reply.tool_calls.append(ToolCall(item["call_id"], name, arguments))
        reply.message = {"output": items}
        other = any(map(_stands_for_an_answer, items))
        if failure := endings.judge_ending(reply, endings.RESPONSES, self._cut_by, None, other):
            self._fail_with(failure)


def _stands_for_an_answer(item: Json) -> bool:
    """Whether a reply may end on this item: an action, an image, or a request for approval."""
    kind = as_text(item.get("type"))
    return kind.endswith(("_call", "_request")) and kind not in _RESEARCH


def is_commentary(item: Json) -> bool:
    return item.get("phase") == "commentary"


def is_call(item: Json) -> bool:
    return item.get("type") == "function_call"
