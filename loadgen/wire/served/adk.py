"""Reads the stream of one run of Google ADK's API server."""

from collections.abc import Iterable

import msgspec

from loadgen.failures import FailureKind
from loadgen.wire.core.readers import (
    JSON_ERRORS,
    Json,
    as_text,
    message_in,
    object_in,
    objects_in,
    shown,
    token_count,
)
from loadgen.wire.core.reply import Usage
from loadgen.wire.served.run import AgentCall, Approval, RunReader, word

CONFIRMATION = "adk_request_confirmation"
# What an agent that is called as a tool takes by default. ADK streams nothing that it does.
AGENT_TOOL_ARGS = {"request"}


class _Part(msgspec.Struct, gc=False):
    text: str
    thought: bool = False


class _Content(msgspec.Struct, gc=False):
    parts: tuple[_Part]


class _Token(msgspec.Struct, gc=False, rename="camel"):
    """An event with one piece of text, as nearly all are."""

    partial: bool
    content: _Content
    error_code: None = None


_decode_token = msgspec.json.Decoder(_Token).decode


class AdkReader(RunReader):
    """No event closes the stream. So it must end after a final event, and as a whole HTTP reply.

    For that, `progress` stays open, and the client raises an error if the connection breaks.
    """

    protocol = "ADK"

    def __init__(self, resumed: Iterable[AgentCall] = ()) -> None:
        super().__init__(resumed)
        self._final = False  # the last event with content may be a run's last
        self._answer = self._remark = self._answerer = ""
        self._answer_s: float | None = None
        self._streaming = False  # partial events have come since the last whole one
        self._text_s: float | None = None  # the first text among them
        self._errors: dict[str, str] = {}  # by agent, until it goes on
        self._callers: dict[str, str] = {}  # the agent that made each call
        self._uncalled: tuple[str, int | None] | None = None  # see _note_usage

    def _read_event(self, name: str, data: bytes, at_s: float) -> None:
        try:
            token = _decode_token(data)
        except JSON_ERRORS:
            token = None
        if token and token.partial and (part := token.content.parts[0]).text:
            self._note_token(None if part.thought else part.text, at_s)
            return
        event = self._parse(data, dict)
        if event is None:
            return
        parts = objects_in(object_in(event.get("content")).get("parts"))
        if event.get("error"):
            self.over = True
            self._fail_run(message_in(event) or shown(data))
        elif not event.get("partial"):
            self._read_whole_event(event, parts, at_s)
        elif any(part.get("text") or part.get("functionCall") for part in parts):
            self._note_token(_text(parts), at_s)
        if code := word(event, "errorCode"):
            message = word(event, "errorMessage")
            self._errors[word(event, "author")] = f"{code}: {message}" if message else code

    def _note_token(self, text: str | None, at_s: float) -> None:
        self._final, self._streaming = False, True
        if text and self._text_s is None:
            self._text_s = at_s
        self._count_delta(text, at_s)

    def _read_whole_event(self, event: Json, parts: list[Json], at_s: float) -> None:
        author, actions, text = word(event, "author"), object_in(event.get("actions")), _text(parts)
        calls = [object_in(part["functionCall"]) for part in parts if "functionCall" in part]
        results = [object_in(p["functionResponse"]) for p in parts if "functionResponse" in p]
        self._note_usage(event, bool(calls))
        if event.get("output") is not None and not parts:
            self._read_output(event, author, at_s)
        if not parts:  # a change of state; or a model that had nothing to say, which is an end
            self._final |= event.get("finishReason") == "STOP"
            return
        self._errors.pop(author, None)
        if not self._streaming and not results:
            self._note_token(text, at_s)
        for call in calls:
            self._read_call(call, author, at_s)
        asking = object_in(actions.get("requestedToolConfirmations"))
        for result in results:
            call_id, response = word(result, "id"), result.get("response")
            if call_id not in asking and not self._awaits_approval(call_id):
                self._end_call(call_id, response, _is_error(response), at_s)
        self._remark = text or self._remark
        if calls or results or "codeExecutionResult" in parts[-1]:
            self._final = bool(actions.get("skipSummarization") or event.get("longRunningToolIds"))
            if author == self._answerer:
                self._answer, self._answer_s = "", None
        else:
            self._final = bool(text) or event.get("finishReason") == "STOP" or _has_file(parts)
            self._acted |= _has_file(parts)
            if text:
                self._answer, self._answerer, self._answer_s = text, author, self._text_s
        self._streaming, self._text_s = False, None

    def _read_output(self, event: Json, author: str, at_s: float) -> None:
        """Read what a node of a workflow returned. The whole workflow's output is the answer."""
        self._errors.pop(author, None)  # the node was retried
        nodes = object_in(event.get("nodeInfo")).get("outputFor")
        if isinstance(nodes, list) and any("/" not in str(path) for path in nodes):
            self._answer, self._answerer, self._answer_s = as_text(event["output"]), author, at_s
            if not self._reply.deltas:
                self._count_delta(self._answer, at_s)
            self._final = True

    def _awaits_approval(self, call_id: str) -> bool:
        return any(call_id in approval.calls for approval in self.approvals.values())

    def _read_call(self, call: Json, author: str, at_s: float) -> None:
        call_id, args = word(call, "id"), call.get("args")
        if call.get("name") != CONFIRMATION:
            if self._callers.get(call_id, author) != author:
                self._free_id(call_id)
            self._callers[call_id] = author
            self._start_call(call_id, word(call, "name"), args, at_s)
            return
        original = object_in(object_in(args).get("originalFunctionCall"))
        hint = object_in(object_in(args).get("toolConfirmation")).get("hint")
        self._start_call(word(original, "id"), word(original, "name"), original.get("args"), at_s)
        self.approvals[call_id] = Approval(call_id, [word(original, "id")], hint)

    def _note_usage(self, event: Json, has_calls: bool) -> None:
        given = object_in(event.get("usageMetadata"))
        uncalled, self._uncalled = self._uncalled, None
        if not given:
            # A model that breaks off is followed by an error, or by a callback's own words.
            parts = objects_in(object_in(event.get("content")).get("parts"))
            broke_off = self._streaming and (event.get("errorCode") or _text(parts))
            if broke_off or (event.get("finishReason") and uncalled is None):
                self._usages.append(Usage())
            return
        usage = _usage(given)
        model_call = word(event, "author"), usage.input
        # One model call's text and its tool calls may be two events, each with the usage so far.
        if has_calls and model_call == uncalled and not self._streaming:
            self._usages.pop()
        self._usages.append(usage)
        self._end_model_call(usage.output)
        self._reasoning_tokens = token_count(given.get("thoughtsTokenCount")) or 0
        if not has_calls:
            self._uncalled = model_call

    def _end_run(self) -> None:
        self._reply.first_answer_s = self._answer_s
        if any(call.args.keys() == AGENT_TOOL_ARGS for call in self.ended_calls):
            self._usages.append(Usage())
        if self._errors:
            self.over = True
            self._fail_run(next(iter(self._errors.values())))
        elif self.approvals and not self._streaming:
            self._reply.text = self._remark
        elif not self._final:
            self._fail(FailureKind.ENDED_EARLY, "the stream ended before a final event")
        else:
            self.over = True
            self._fail_for_open_calls(self.open_calls)
            self._reply.text = self._answer


def _text(parts: list[Json]) -> str:
    return "".join(word(part, "text") for part in parts if not part.get("thought"))


def _has_file(parts: list[Json]) -> bool:
    return any("inlineData" in part or "fileData" in part for part in parts)


def _is_error(response: object) -> bool:
    """ADK reports a failed call as an `error` alone, and an MCP tool's with `isError`."""
    return object_in(response).keys() == {"error"} or object_in(response).get("isError") is True


def _usage(given: Json) -> Usage:
    """Gemini counts thoughts beside the candidates, and LiteLLM among them."""
    prompt, tool_use, cached, output, thoughts, total = (
        token_count(given.get(f"{name}TokenCount"))
        for name in ("prompt", "toolUsePrompt", "cachedContent", "candidates", "thoughts", "total")
    )
    if prompt is None:
        return Usage(None, output)
    prompt, output = prompt + (tool_use or 0), output or 0  # Gemini leaves out a count of 0
    if total != prompt + output:
        output += thoughts or 0
    return Usage(prompt, output, cached)
