"""Reads the stream of one AG-UI run."""

from typing import Any

from loadgen.failures import FailureKind
from loadgen.wire.agents.agui_state import patched
from loadgen.wire.agents.agui_thread import Thread, ThreadMessage, is_answer
from loadgen.wire.core.readers import (
    StreamReader,
    as_text,
    objects_in,
    parse_json,
    server_message,
    shown,
    token_count,
)
from loadgen.wire.core.reply import Progress, Usage
from loadgen.wire.core.token_timing import Deltas, agent_token_ms

_SPEECH = ("START", "CONTENT", "CHUNK")


class _OpenIds:
    """Tells which message or call a chunk without an id continues. Subagents run side by side."""

    def __init__(self, key: str) -> None:
        self._key = key
        self._by_subagent: dict[str, str] = {}
        self._last = ""

    def of(self, event: dict[str, Any]) -> str:
        subagent = _word(event, "subagentRunId")
        if given := _word(event, self._key):
            self._by_subagent[subagent] = self._last = given
        return self._by_subagent.get(subagent, self._last)

    def end(self, event: dict[str, Any]) -> None:
        self._by_subagent.pop(_word(event, "subagentRunId"), None)


class AgUiReader(StreamReader):
    """Reads the events of one run into `thread` and `state`, even if the run is cut short.

    The reply's `text` is all that the assistant said; its `data` is the run's result or state.
    """

    def __init__(self, messages: list[ThreadMessage], state: Any) -> None:
        super().__init__()
        self.thread = Thread(messages)
        self.state = self._sent_state = state
        self._messages, self._calls = _OpenIds("messageId"), _OpenIds("toolCallId")
        self._failed_subagents: set[str] = set()
        self._showed_activity = False
        self._finished = False

    def _read_whole(self, body: bytes, value: Any) -> None:
        self._fail(FailureKind.MALFORMED, "the reply is not a stream of events", shown(body))

    def _read_event(self, name: str, data: bytes, at_s: float) -> None:
        if not data.strip():
            return
        event = parse_json(data)
        kind = event.get("type") if isinstance(event, dict) else None
        if not isinstance(kind, str) or not _is_well_formed(kind, event):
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
        elif kind == "TEXT_MESSAGE_END":
            self._messages.end(event)
        elif family == "ACTIVITY":
            self._showed_activity = True
        elif kind == "SUBAGENT_ERROR":
            self._failed_subagents.add(_word(event, "subagentRunId"))
        elif kind.lower() == "error":  # as proxies and frameworks write it
            self._fail(FailureKind.REPORTED, "error in the stream", server_message(data))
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
        elif self._did_nothing():
            detail = "it has no answer, tool call, result or new state"
            self._fail(FailureKind.NO_ANSWER, "the reply is empty", detail)

    def _token_ms(self, deltas: Deltas, tokens: int) -> float | None:
        """The count is for the whole run, so only a run of one message can be timed."""
        if self.thread.calls or "".join(deltas.pieces) != self._reply.text:
            return None
        return agent_token_ms(deltas, tokens)

    def _did_nothing(self) -> bool:
        if self._reply.text.strip() or self.thread.calls or self._showed_activity:
            return False
        return bool(self._reply.data == self._sent_state)

    def _read_speech(self, event: dict[str, Any], role: str, at_s: float) -> None:
        identity, subagent = self._messages.of(event), _word(event, "subagentRunId")
        # Some servers give a message's reasoning the id of the message itself.
        message = self.thread.message(identity, role, subagent)
        if (message.get("role") == "reasoning") != (role == "reasoning"):
            message = self.thread.message(f"{identity}-{role}", role, subagent)
        if delta := _word(event, "delta"):
            message["content"] = _word(message, "content") + delta
            if message.get("role") in ("assistant", "reasoning"):
                self._count_delta(delta if is_answer(message) else None, at_s)

    def _read_call(self, event: dict[str, Any], step: str, at_s: float) -> None:
        thread, name = self.thread, _word(event, "toolCallName")
        call_id, subagent = self._calls.of(event), _word(event, "subagentRunId")
        if step == "START" or (step == "CHUNK" and name and not thread.is_open(call_id)):
            thread.start_call(call_id, name, _word(event, "parentMessageId"), at_s, subagent)
            self._count_delta(None, at_s)
        if step == "RESULT":
            identity = _word(event, "messageId") or call_id
            thread.add_result(identity, call_id, event.get("content"), at_s)
        elif delta := _word(event, "delta"):
            if not thread.has_call(call_id):
                summary = "arguments came before their tool call began"
                self._fail(FailureKind.MALFORMED, summary, delta)
            thread.add_arguments(call_id, delta, at_s)
            self._count_delta(None, at_s)

    def _read_end(self, event: dict[str, Any]) -> None:
        self._finished, self.progress = True, Progress.DONE
        self._reply.usage = _usage(event.get("usage"))
        self._reply.data = self.state if event.get("result") is None else event["result"]
        outcome = event.get("outcome") or {}
        outcome = outcome if isinstance(outcome, dict) else {"type": outcome}
        kind = as_text(outcome.get("type", "success"))
        calls = [call for call in self.thread.calls if call.subagent not in self._failed_subagents]
        unanswered = [call.function["name"] for call in calls if call.result is None]
        if kind != "success":
            self._fail(FailureKind.REPORTED, f"the run's outcome is {kind}", as_text(outcome))
        elif pending := unanswered or outcome.get("pendingToolCallIds"):
            self._fail(
                FailureKind.REPORTED,
                "the run left tool calls for its client to answer",
                as_text(pending),
            )


def _is_well_formed(kind: str, event: dict[str, Any]) -> bool:
    """Whether an event has what it is read for, so that nothing is lost without a trace."""
    if kind in ("TEXT_MESSAGE_CONTENT", "TOOL_CALL_ARGS"):
        return isinstance(event.get("delta"), str)
    if kind in ("TEXT_MESSAGE_CHUNK", "TOOL_CALL_CHUNK"):
        return isinstance(event.get("delta"), str | None)
    if kind == "TOOL_CALL_START":
        return isinstance(event.get("toolCallName"), str)
    if kind == "MESSAGES_SNAPSHOT":
        return objects_in(event.get("messages")) == event.get("messages")
    return kind != "STATE_DELTA" or isinstance(event.get("delta"), list)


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

    def part(key: str) -> int | None:  # a model that uses no cache leaves it out
        return sum(token_count(each.get(key)) or 0 for each in objects_in(entries)) or None

    cached, cache_write = part("cachedInputTokens"), part("cacheWriteInputTokens")
    return Usage(total("inputTokens"), total("outputTokens"), cached, cache_write)
