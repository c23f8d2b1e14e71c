"""The caller's side of the OpenAI Chat Completions API: requests, and replies streamed or whole."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal

import msgspec

from loadgen.failures import FailureKind
from loadgen.wire.core.readers import (
    END_OF_STREAM,
    JSON_ERRORS,
    NOT_JSON,
    Json,
    StreamReader,
    message_in,
    server_message,
    shown,
    token_count,
)
from loadgen.wire.core.reply import Progress, ToolResult, ToolSpec, Usage
from loadgen.wire.core.sse import Event
from loadgen.wire.llm.tool_calls import ToolCalls

PATH = "/chat/completions"
CONVERSATION = "messages"


def headers(api_key: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {api_key}"} if api_key else {}


def request(system: str | None, turns: list[Any], tools: Sequence[ToolSpec], stream: bool) -> Json:
    return {
        "messages": [{"role": "system", "content": system}, *turns] if system else turns,
        "stream": stream or None,
        "stream_options": {"include_usage": True} if stream else None,
        "tools": [{"type": "function", "function": tool} for tool in tools] or None,
    }


def sent_back(message: Json) -> list[Json]:
    return [message]


def results(results: Sequence[ToolResult]) -> list[Json]:
    return [{"role": "tool", "tool_call_id": r.id, "content": r.text} for r in results]


class _Message(msgspec.Struct, gc=False):
    """A whole message or a delta of one: they have the same fields."""

    content: str | list[dict[str, Any]] | None = None
    refusal: str | None = None
    reasoning: Any = None
    reasoning_content: Any = None
    tool_calls: list[dict[str, Any]] | None = None


class _Choice(msgspec.Struct, gc=False):
    index: int | None = None
    delta: _Message | None = None
    message: _Message | None = None
    finish_reason: str | None = None
    error: Any = None


class _Completion(msgspec.Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: dict[str, Any] | None = None
    error: Any = None
    object: Any = None


class _Text(msgspec.Struct, gc=False):
    content: Annotated[str, msgspec.Meta(min_length=1)]
    refusal: None = None
    reasoning: None = None
    reasoning_content: None = None
    tool_calls: None = None


class _TextChoice(msgspec.Struct, gc=False):
    delta: _Text
    index: Literal[0] = 0
    message: None = None
    finish_reason: None = None
    error: None = None


class _Token(msgspec.Struct, gc=False):
    """A `_Completion` that holds a piece of the answer and nothing else, as nearly all do."""

    choices: tuple[_TextChoice]
    usage: None = None
    error: None = None
    object: Literal["chat.completion.chunk"] = "chat.completion.chunk"


_decode = msgspec.json.Decoder(_Completion).decode
_decode_token = msgspec.json.Decoder(_Token).decode


class ChatReader(StreamReader):
    """Reads the first choice. A refusal counts as the answer, for the checks to judge."""

    _ends_plainly = True

    def __init__(self) -> None:
        super().__init__()
        self._tool_calls = ToolCalls()
        self._reasoning: dict[str, list[str]] = {}
        self._had_delta = False
        self._last_other = b""

    def _read_whole(self, body: bytes, value: Any) -> None:
        try:
            completion = msgspec.convert(None if value is NOT_JSON else value, _Completion)
        except msgspec.ValidationError:
            completion = _Completion()
        self._read_usage(completion.usage or {})
        choice = completion.choices[0] if completion.choices else _Choice()
        if completion.error or completion.object == "error" or _failed(choice):
            self._fail(
                FailureKind.REPORTED,
                "error in the reply",
                message_in(choice.error) or server_message(body),
            )
        elif choice.message is None:
            self._fail(FailureKind.MALFORMED, "the reply is not a chat completion", shown(body))
        else:
            self._reply.text = _answer_in(choice.message)
            self._keep_reasoning(choice.message)
            for position, call in enumerate(choice.message.tool_calls or ()):
                self._tool_calls.add(call, position)
            self._write_message()

    def _read_events(self, events: list[Event], at_s: float) -> None:
        """Read a batch of events. Plain tokens are decoded together, with no Python call each."""
        tokens: list[_Token] = []
        if self._pieces and len(events) > 1:
            names, payloads = zip(*events, strict=True)
            if names.count("message") == len(names):
                with suppress(*JSON_ERRORS):  # which keeps those before the first other event
                    tokens.extend(map(_decode_token, payloads))
        if tokens:
            self._pieces += [token.choices[0].delta.content for token in tokens]
            self._reply.deltas += len(tokens)
            self._reply.last_token_s = self._reply.ended_s = at_s
        super()._read_events(events[len(tokens) :], at_s)

    def _read_event(self, name: str, data: bytes, at_s: float) -> None:
        try:
            chunk = _decode(data)
        except JSON_ERRORS:
            self._read_other(name, data)
            return
        if chunk.usage:
            self._read_usage(chunk.usage)
        if chunk.error or chunk.object == "error":
            self._fail(FailureKind.REPORTED, "error in the stream", server_message(data))
        elif not chunk.choices:
            self._last_other = data
        else:
            for choice in chunk.choices:
                if not choice.index:
                    self._read_choice(choice, data, at_s)

    def _read_other(self, name: str, data: bytes) -> None:
        if data.strip() == END_OF_STREAM:
            self.progress = Progress.DONE
        elif name == "message" and data.strip():
            # Skipping it could lose part of the answer without a trace.
            self._fail(
                FailureKind.MALFORMED, "an event is not a chat completion chunk", shown(data)
            )

    def _read_choice(self, choice: _Choice, data: bytes, at_s: float) -> None:
        if (delta := choice.delta) is None:
            self._last_other = data
        else:
            self._had_delta = True
            text = delta.content if type(delta.content) is str else None
            text = text or _answer_in(delta)
            other = False
            if delta.reasoning or delta.reasoning_content:
                self._keep_reasoning(delta)
                other = True
            if delta.tool_calls:
                other |= sum(map(self._tool_calls.add, delta.tool_calls)) > 0
            # Content with no text in it is a list of thinking parts.
            if text or other or delta.content:
                self._count_delta(text, at_s)
        if choice.finish_reason or choice.error:
            if _failed(choice):
                self._fail(
                    FailureKind.REPORTED,
                    "error in the stream",
                    message_in(choice.error) or shown(data),
                )
            else:
                self.progress = Progress.FINISHED

    def _end_stream(self, unfinished: bytes | None) -> None:
        if self.progress is Progress.OPEN and (unfinished or b"").strip() != END_OF_STREAM:
            self._fail(
                FailureKind.ENDED_EARLY, "the stream ended with neither a finish reason nor [DONE]"
            )
        elif not self._had_delta:
            self._fail(
                FailureKind.MALFORMED,
                "the stream is not a chat completion",
                shown(self._last_other),
            )
        if self._reply.failure is None:
            self._write_message()

    def _read_usage(self, usage: dict[str, Any]) -> None:
        details = usage.get("prompt_tokens_details")
        read = token_count(usage.get("prompt_tokens"))
        written = token_count(usage.get("completion_tokens"))
        cached = token_count(details.get("cached_tokens")) if isinstance(details, dict) else None
        before = self._reply.usage
        self._reply.usage = Usage(
            before.input if read is None else read,
            before.output if written is None else written,
            before.cached if cached is None else cached,
        )

    def _keep_reasoning(self, message: _Message) -> None:
        for key in ("reasoning", "reasoning_content"):
            if (piece := getattr(message, key)) and isinstance(piece, str):
                self._reasoning.setdefault(key, []).append(piece)

    def _write_message(self) -> None:
        reply = self._reply
        reply.tool_calls, sent_back = self._tool_calls.finish()
        reply.message = {"role": "assistant", "content": reply.text}
        if sent_back:
            reply.message |= {"content": reply.text or None, "tool_calls": sent_back}
            # Thinking models need their reasoning back until the turn's tool calls are over.
            reply.message |= {key: "".join(pieces) for key, pieces in self._reasoning.items()}


def _failed(choice: _Choice) -> bool:
    return bool(choice.error) or choice.finish_reason == "error"


def _answer_in(message: _Message) -> str:
    content = message.content
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if isinstance(part.get("text"), str))
    return content or message.refusal or ""
