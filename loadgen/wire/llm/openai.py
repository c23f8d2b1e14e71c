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
    object_in,
    parse_json,
    server_message,
    shaped,
    shown,
)
from loadgen.wire.core.reply import Progress, ToolResult, ToolSpec
from loadgen.wire.core.sse import Decoder, Event
from loadgen.wire.llm import endings
from loadgen.wire.llm.reasoning import Reasoning
from loadgen.wire.llm.token_counts import chat_usage, reasoning_tokens
from loadgen.wire.llm.token_runs import leading_tokens
from loadgen.wire.llm.tool_calls import ToolCalls

PATH = "/chat/completions"
CONVERSATION = "messages"
_CLOSING_EVENTS = 3  # the finish reason, the usage and [DONE]
_RUN_BYTES = 1500  # a shorter read holds too few tokens to gain from `leading_tokens`
_THOUGHTS = ("reasoning", "reasoning_content", "reasoning_details", "thinking_blocks")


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
    reasoning_details: Any = None  # OpenRouter
    thinking_blocks: Any = None  # LiteLLM
    extra_content: Any = None  # Gemini's thought signature
    tool_calls: list[dict[str, Any]] | None = None
    function_call: Any = None  # what came before tool calls
    audio: dict[str, Any] | None = None
    images: Any = None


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
    reasoning_details: tuple[()] | None = None
    thinking_blocks: None = None
    extra_content: None = None
    tool_calls: None = None
    function_call: None = None
    audio: None = None
    images: None = None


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


def _text_of_token(data: bytes) -> str:
    text: str = _decode_token(data).choices[0].delta.content
    return text


class ChatReader(StreamReader):
    """Reads the first choice. The model's own refusal is an answer, for the checks to judge."""

    _ends_plainly = True

    def __init__(self) -> None:
        super().__init__()
        self._tool_calls = ToolCalls()
        self._reasoning = Reasoning()
        self._finish_reason = ""
        self._had_delta = self._other_output = False
        self._last_other = b""

    def _read_whole(self, body: bytes, value: Any) -> None:
        completion = shaped(value, _Completion) or _Completion()
        self._reply.usage = chat_usage(completion.usage or {}, self._reply.usage)
        choice = completion.choices[0] if completion.choices else _Choice()
        if completion.error or completion.object == "error" or choice.error:
            self._fail(
                FailureKind.REPORTED,
                "error in the reply",
                message_in(choice.error) or server_message(body),
            )
        elif choice.message is None:
            self._fail(FailureKind.MALFORMED, "the reply is not a chat completion", shown(body))
        else:
            self._reply.text = _answer_in(choice.message)
            self._keep_the_rest(choice.message, streamed=False)
            for position, call in enumerate(choice.message.tool_calls or ()):
                self._tool_calls.add(call, position)
            self._finish_reason = choice.finish_reason or ""
            self._write_message()

    def _take(self, data: bytes, at_s: float) -> None:
        decoder = self._decoder
        is_long = len(data) >= _RUN_BYTES and self._pieces
        if is_long and isinstance(decoder, Decoder) and decoder.between_events:
            texts, data = leading_tokens(data, _text_of_token)
            self._add_tokens(texts, at_s)
        super()._take(data, at_s)

    def _add_tokens(self, texts: list[str], at_s: float) -> None:
        if texts:
            self._count_delta(texts[0], at_s)
            self._pieces += texts[1:]
            self._reply.deltas += len(texts) - 1
            self._reply.ended_s = at_s

    def _read_events(self, events: list[Event], at_s: float) -> None:
        """Read a batch of events. Plain tokens are decoded together, with no Python call each."""
        tokens: list[_Token] = []
        if self._pieces and len(events) > _CLOSING_EVENTS:
            names, payloads = zip(*events, strict=True)
            if names.count("message") == len(names):
                with suppress(*JSON_ERRORS):  # which keeps those before the first other event
                    tokens.extend(map(_decode_token, payloads))
        if tokens:
            self._add_tokens([token.choices[0].delta.content for token in tokens], at_s)
        super()._read_events(events[len(tokens) :], at_s)

    def _read_event(self, name: str, data: bytes, at_s: float) -> None:
        try:
            chunk = _decode(data)
        except JSON_ERRORS:
            if (odd := self._read_odd(name, data)) is None:
                return
            chunk = odd
        if chunk.usage:
            self._reply.usage = chat_usage(chunk.usage, self._reply.usage)
            self._reasoning_tokens = reasoning_tokens(chunk.usage, self._reply.usage)
        if chunk.error or chunk.object == "error":
            self._fail(FailureKind.REPORTED, "error in the stream", server_message(data))
        elif chunk.choices:
            for choice in chunk.choices:
                if not choice.index:
                    self._read_choice(choice, data, at_s)
        elif chunk.choices is None and _is_bare_error(object_in(parse_json(data))):
            self._fail(FailureKind.REPORTED, "error in the stream", server_message(data))
        else:
            self._last_other = data

    def _read_odd(self, name: str, data: bytes) -> _Completion | None:
        """Read an event that the decoder has refused. Return its chunk, if it has one."""
        if data.strip() == END_OF_STREAM:
            self.progress = Progress.DONE
        elif data.strip():
            value = parse_json(data)
            if chunk := shaped(value, _Completion):
                return chunk
            # Skipping it could lose part of the answer without a trace.
            if name == "message" or value is NOT_JSON or isinstance(value, dict):
                self._fail(
                    FailureKind.MALFORMED, "an event is not a chat completion chunk", shown(data)
                )
        return None

    def _read_choice(self, choice: _Choice, data: bytes, at_s: float) -> None:
        if (delta := choice.delta) is None:
            self._last_other = data
        elif type(delta.content) is str and delta == _Message(delta.content):
            self._had_delta = True
            if delta.content:
                self._count_delta(delta.content, at_s)
        else:
            self._had_delta = True
            text, other = _answer_in(delta), self._keep_the_rest(delta, streamed=True)
            if delta.tool_calls:
                other |= sum(map(self._tool_calls.add, delta.tool_calls)) > 0
            if text or other:
                self._count_delta(text, at_s)
        if choice.error:
            self._fail(
                FailureKind.REPORTED, "error in the stream", message_in(choice.error) or shown(data)
            )
        elif choice.finish_reason:
            self._note_finish(choice.finish_reason)
            self.progress = Progress.FINISHED

    def _note_finish(self, reason: str) -> None:
        """Keep the reason until the usage has come too. Routers add a "stop" after any other."""
        before = endings.CHAT.get(self._finish_reason.lower())
        if before is endings.Ending.STOP or (before and reason.lower() not in endings.CHAT):
            self._finish_reason = reason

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

    def _keep_the_rest(self, message: _Message, *, streamed: bool) -> bool:
        """Keep what is neither answer nor tool call, and say whether the model wrote any."""
        wrote = False
        for key in _THOUGHTS:
            if (value := getattr(message, key)) is not None:
                self._reasoning.add(key, value, streamed=streamed)
                wrote |= bool(value)
        if message.extra_content:
            self._reasoning.add("extra_content", message.extra_content, streamed=streamed)
        if isinstance(message.content, list):
            parts = [part for part in message.content if not isinstance(part.get("text"), str)]
            self._reasoning.add("content", parts, streamed=streamed)
            wrote |= bool(parts)
        if message.function_call or message.audio or message.images:
            self._other_output = wrote = True
        return wrote

    def _write_message(self) -> None:
        reply, kept = self._reply, self._reasoning.fields()
        reply.tool_calls, sent_back = self._tool_calls.finish()
        if reply.text and "content" in kept:
            kept["content"].append({"type": "text", "text": reply.text})
        reply.message = {"role": "assistant", "content": reply.text}
        if sent_back:
            reply.message |= {"content": reply.text or None, "tool_calls": sent_back}
        # Beside a tool call, some providers need even their empty reasoning back.
        reply.message |= {key: value for key, value in kept.items() if value or sent_back}
        if failure := endings.judge_ending(
            reply, endings.CHAT, self._finish_reason, other_output=self._other_output
        ):
            self._fail_with(failure)


def _is_bare_error(event: Json) -> bool:
    """Whether an event is an error that is not under `error`, as web frameworks write them."""
    has_code = "code" in event or "status" in event or "statusCode" in event
    return event.get("type") == "error" or bool(
        event.get("detail") or (has_code and event.get("message"))
    )


def _answer_in(message: _Message) -> str:
    content = message.content
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if isinstance(part.get("text"), str))
    if message.audio and isinstance(spoken := message.audio.get("transcript"), str):
        content = content or spoken
    return content or message.refusal or ""
