"""Reads the stream of one AG-UI run."""

from typing import Any

from loadgen.failures import FailureKind
from loadgen.wire.agents.agui_state import patched
from loadgen.wire.agents.agui_thread import Thread, ThreadMessage
from loadgen.wire.core.readers import StreamReader, as_text, parse_json, shown, token_count
from loadgen.wire.core.reply import Progress, Usage

_SPEECH = ("START", "CONTENT", "CHUNK")


class AgUiReader(StreamReader):
    """Reads the events of one run into `thread` and `state`, even if the run is cut short.

    The reply's `text` is all that the assistant said; its `data` is the run's result or state.
    """

    def __init__(self, messages: list[ThreadMessage], state: Any) -> None:
        super().__init__()
        self.thread = Thread(messages)
        self.state = self._sent_state = state
        self._message_id = self._call_id = ""  # a chunk without an id continues the last
        self._finished = False

    def _read_whole(self, body: bytes, value: Any) -> None:
        self._fail(FailureKind.MALFORMED, "the reply is not a stream of events", shown(body))

    def _read_event(self, name: str, data: bytes, at_s: float) -> None:
        if not data.strip():
            return
        event = parse_json(data)
        kind = event.get("type") if isinstance(event, dict) else None
        if not isinstance(kind, str):
            self._fail(
                FailureKind.MALFORMED,
                "the stream holds something that is no AG-UI event",
                shown(data),
            )
            return
        family, _, step = kind.rpartition("_")
        if family == "TEXT_MESSAGE" and step in _SPEECH:
            self._read_speech(event, _word(event, "role") or "assistant", at_s)
        elif family == "REASONING_MESSAGE" and step in _SPEECH:
            self._read_speech(event, "reasoning", at_s)
        elif family == "TOOL_CALL":
            self._read_call(event, step, at_s)
        elif kind == "THINKING_TEXT_MESSAGE_CONTENT" and _word(event, "delta"):
            self._count_delta(None, at_s)
        elif kind == "REASONING_ENCRYPTED_VALUE":
            of_call = event.get("subtype") == "tool-call"
            self.thread.set_encrypted_value(
                _word(event, "entityId"), _word(event, "encryptedValue"), of_call, at_s
            )
        elif kind == "MESSAGES_SNAPSHOT":
            self.thread.replace(event.get("messages"), at_s)
        elif kind == "STATE_SNAPSHOT":
            self.state = event.get("snapshot")
        elif kind == "STATE_DELTA":
            is_ours = self.state is not self._sent_state  # the caller's own must not be altered
            self.state = patched(self.state, event.get("delta"), in_place=is_ours)
        elif kind == "RUN_ERROR":
            self._reply.usage = _usage(event.get("usage"))
            self._fail(
                FailureKind.REPORTED, "the run failed", _word(event, "message") or shown(data)
            )
        elif kind == "RUN_FINISHED":
            self._read_end(event)

    def _end_stream(self, unfinished: bytes | None) -> None:
        # A snapshot may leave out what the user has already been shown.
        self._reply.text = self.thread.answer or self._reply.text
        if not self._finished:
            self._fail(FailureKind.ENDED_EARLY, "the stream ended before RUN_FINISHED")

    def _read_speech(self, event: dict[str, Any], role: str, at_s: float) -> None:
        self._message_id = _word(event, "messageId") or self._message_id
        # Some servers give a message's reasoning the id of the message itself.
        message = self.thread.message(self._message_id, role)
        if (message.get("role") == "reasoning") != (role == "reasoning"):
            message = self.thread.message(f"{self._message_id}-{role}", role)
        if delta := _word(event, "delta"):
            message["content"] = _word(message, "content") + delta
            if message.get("role") in ("assistant", "reasoning"):
                self._count_delta(delta if message["role"] == "assistant" else None, at_s)

    def _read_call(self, event: dict[str, Any], step: str, at_s: float) -> None:
        thread, name = self.thread, _word(event, "toolCallName")
        call_id = self._call_id = _word(event, "toolCallId") or self._call_id
        if step == "START" or (step == "CHUNK" and name and not thread.is_open(call_id)):
            thread.start_call(call_id, name, _word(event, "parentMessageId"), at_s)
            self._count_delta(None, at_s)
        if step == "RESULT":
            identity = _word(event, "messageId") or call_id
            thread.add_result(identity, call_id, event.get("content"), at_s)
        elif delta := _word(event, "delta"):
            thread.add_arguments(call_id, delta, at_s)
            self._count_delta(None, at_s)

    def _read_end(self, event: dict[str, Any]) -> None:
        self._finished, self.progress = True, Progress.DONE
        self._reply.usage = _usage(event.get("usage"))
        self._reply.data = self.state if event.get("result") is None else event["result"]
        outcome = event.get("outcome") or {}
        outcome = outcome if isinstance(outcome, dict) else {"type": outcome}
        kind = as_text(outcome.get("type", "success"))
        unanswered = [call.function["name"] for call in self.thread.calls if call.result is None]
        if kind != "success":
            self._fail(FailureKind.REPORTED, f"the run's outcome is {kind}", as_text(outcome))
        elif pending := unanswered or outcome.get("pendingToolCallIds"):
            self._fail(
                FailureKind.REPORTED,
                "the run left tool calls for its client to answer",
                as_text(pending),
            )


def _word(event: dict[str, Any], key: str) -> str:
    value = event.get(key)
    return value if isinstance(value, str) else ""


def _usage(given: Any) -> Usage:
    """Add up the usage of each model. A total is unknown if any part of it is."""
    entries = [each for each in (given if isinstance(given, list) else [given]) if each]

    def total(key: str) -> int | None:
        counts = [
            token_count(each.get(key)) if isinstance(each, dict) else None for each in entries
        ]
        return None if not counts or None in counts else sum(filter(None, counts))

    return Usage(total("inputTokens"), total("outputTokens"), total("cachedInputTokens"))
