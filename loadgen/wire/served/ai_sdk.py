"""Reads one reply in the Vercel AI SDK's UI message stream, versions 5 to 7."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Literal

import msgspec

from loadgen.failures import FailureKind
from loadgen.wire.core.readers import (
    END_OF_STREAM,
    JSON_ERRORS,
    Json,
    object_in,
    shown,
    token_count,
)
from loadgen.wire.core.reply import Progress, Usage
from loadgen.wire.served.run import AgentCall, Approval, RunReader, word

# Events that the client keeps as they are, as parts of the message.
_KEPT = ("file", "reasoning-file", "source-url", "source-document", "custom", "steering-message")
_APPROVAL_FIELDS = {
    "approvalId": "id",
    "approvalDescriptor": "descriptor",
    "reason": "requestReason",
    "inputSchemaInput": "inputSchemaInput",
    "isAutomatic": "isAutomatic",
    "signature": "signature",
}


class _Token(msgspec.Struct, gc=False, rename="camel"):
    """A piece of text and no more, as nearly all events are."""

    type: Literal["text-delta", "reasoning-delta"]
    id: str
    delta: str
    provider_metadata: None = None


_decode_token = msgspec.json.Decoder(_Token).decode


class AiSdkReader(RunReader):
    """Builds the assistant's `message` as `useChat` does, since later turns must send it back.

    `message` is a new one, or the one that this run continues after an approval.
    """

    protocol = "AI SDK"

    def __init__(self, message: Json, resumed: Iterable[AgentCall] = ()) -> None:
        super().__init__(resumed)
        self.message = deepcopy(message)
        self._parts: list[Json] = self.message["parts"]
        self._inherited = len(self._parts)
        self._speaking: dict[tuple[str, str], Json] = {}  # open parts, by delta type and id
        self._first_text_s: dict[int, float] = {}  # by the part's id()
        self._error: str | None = None
        self._in_step = self._finished = self._done = False
        self._totals: list[Usage] = []
        self._finish_reason = ""
        self._step_calls = False  # the latest step has called a tool
        self._interleaved = False  # the app merges streams that run at the same time
        self._last_steps = 0  # those with no tool call, each of which ends one `streamText`

    def _read_event(self, name: str, data: bytes, at_s: float) -> None:
        try:
            token = _decode_token(data)
        except JSON_ERRORS:
            pass
        else:
            self._note_token(token.type, token.id, token.delta, at_s)
            return
        if data.strip() == END_OF_STREAM:
            self.over = self._done = True
            self.progress = Progress.DONE
        elif (event := self._parse(data, dict)) is not None:
            self._read_object(event, data, at_s)

    def _read_object(self, event: Json, data: bytes, at_s: float) -> None:
        kind = word(event, "type")
        family, _, step = kind.partition("-")
        if not kind or (step == "delta" and not isinstance(event.get("delta"), str)):
            self._fail_event(data)
        elif kind in ("error", "abort"):  # tools may yet report their results, so read on
            said = word(event, "errorText") or word(event, "reason") or shown(data)
            self._error = self._error or (f"it was aborted: {said}" if kind == "abort" else said)
        elif kind in _KEPT or family == "data":
            self._keep(event)
        elif family in ("text", "reasoning"):
            self._read_speech(event, family, step, at_s)
        elif family == "tool":
            self._read_tool(event, step, at_s)
        elif kind == "start-step":
            self._interleaved |= self._in_step
            self._in_step, self._finished, self._step_calls = True, False, False
            self._parts.append({"type": "step-start"})
        elif kind == "finish-step":
            self._in_step = False
            if not self._step_calls:
                self._last_steps += 1
            self._speaking.clear()
        elif kind == "reset-step":
            self._reset_step(at_s)
        elif kind in ("start", "finish", "message-metadata"):
            self._read_about_message(event, kind)

    def _note_token(self, kind: str, part_id: str, delta: str, at_s: float) -> None:
        part = self._speaking.get((kind, part_id)) or self._start_part(kind, part_id)
        if delta:
            if not part["text"]:
                self._first_text_s[id(part)] = at_s
            part["text"] += delta
            self._count_delta(delta if kind == "text-delta" else None, at_s)

    def _start_part(self, kind: str, part_id: str) -> Json:
        part = {"type": kind.removesuffix("-delta"), "text": "", "state": "streaming"}
        if kind == "reasoning-delta":
            part["id"] = part_id
        self._speaking[kind, part_id] = part
        self._parts.append(part)
        self._finished = False
        return part

    def _read_speech(self, event: Json, family: str, step: str, at_s: float) -> None:
        key = f"{family}-delta", word(event, "id")
        if step == "start":
            self._start_part(*key)
        elif step == "delta":
            self._note_token(*key, word(event, "delta"), at_s)
        if part := self._speaking.get(key):
            part |= _fields(event, "providerMetadata")
            if step == "end":
                self._speaking.pop(key)["state"] = "done"

    def _keep(self, event: Json) -> None:
        if event.get("transient"):
            return
        self._acted = True
        for part in self._parts:
            if part["type"] == event["type"] and "id" in event and part.get("id") == event["id"]:
                part |= event
                return
        self._parts.append(event)

    def _read_tool(self, event: Json, step: str, at_s: float) -> None:
        call_id = word(event, "toolCallId")
        if step in ("input-start", "input-delta"):
            self._count_delta(None, at_s)
        elif step in ("input-available", "input-error"):
            self._read_input(event, call_id, step == "input-error", at_s)
        elif step == "approval-response":  # the server's own policy has answered
            self._read_verdict(event)
        elif part := self._tool_part(call_id):
            self._read_outcome(event, step, part, at_s)

    def _read_input(self, event: Json, call_id: str, invalid: bool, at_s: float) -> None:
        tool, args = word(event, "toolName"), event.get("input")
        self._step_calls = True
        part = self._tool_part(call_id) if call_id in self.open_calls else None
        if part is None:
            part = {"type": f"tool-{tool}", "toolCallId": call_id}
            if event.get("dynamic"):
                part |= {"type": "dynamic-tool", "toolName": tool}
            self._parts.append(part)
        part |= _fields(event, "providerExecuted", "title", "toolMetadata")
        if event.get("providerMetadata"):
            part["callProviderMetadata"] = event["providerMetadata"]
        if invalid:  # so the tool is never called
            key = "input" if part["type"] == "dynamic-tool" else "rawInput"
            part |= {"state": "output-error", key: args, "errorText": word(event, "errorText")}
        else:
            part |= {"state": "input-available", "input": args}
            if self._interleaved:
                self._free_id(call_id)
            self._start_call(call_id, tool, args, at_s)
        if not self._reply.deltas:
            self._count_delta(None, at_s)

    def _read_outcome(self, event: Json, step: str, part: Json, at_s: float) -> None:
        call_id = part["toolCallId"]
        if step == "approval-request":
            fields = {own: event[key] for key, own in _APPROVAL_FIELDS.items() if key in event}
            part |= {"state": "approval-requested", "approval": fields}
            identity = word(event, "approvalId")
            self.approvals[identity] = Approval(identity, [call_id], event.get("reason"))
            return
        if step not in ("output-available", "output-error", "output-denied"):
            return
        part.pop("preliminary", None)
        part |= {"state": step} | _fields(event, "errorText", "preliminary", "providerExecuted")
        if event.get("providerMetadata"):
            part["resultProviderMetadata"] = event["providerMetadata"]
        if step == "output-available":
            part["output"] = event.get("output")
        self.approvals.pop(word(object_in(part.get("approval")), "id"), None)
        if step == "output-denied":
            self.open_calls.pop(call_id, None)
        elif call_id in self.open_calls and not event.get("preliminary"):
            # A denial has an event of its own, so this call ran even if it was denied.
            self.open_calls[call_id] = self.open_calls[call_id]._replace(denied=False)
            failed = step == "output-error"
            self._end_call(call_id, event.get("errorText" if failed else "output"), failed, at_s)

    def _read_verdict(self, event: Json) -> None:
        approval = self.approvals.pop(word(event, "approvalId"), None)
        if approval and (part := self._tool_part(approval.calls[0])):
            part["state"] = "approval-responded"
            part["approval"] = object_in(part.get("approval"))
            part["approval"] |= _fields(event, "approved", "reason")
            if not event.get("approved"):
                self.open_calls.pop(approval.calls[0], None)

    def _tool_part(self, call_id: str) -> Json | None:
        return next((p for p in reversed(self._parts) if p.get("toolCallId") == call_id), None)

    def _reset_step(self, at_s: float) -> None:
        """Withdraw the step's parts. A tool that it had started may have run all the same."""
        self._speaking.clear()
        while len(self._parts) > self._inherited and self._parts[-1]["type"] != "step-start":
            part = self._parts.pop()
            call = self.open_calls.pop(word(part, "toolCallId"), None)
            waited = self.approvals.pop(word(object_in(part.get("approval")), "id"), None)
            if call and not waited:
                self.ended_calls.append(call._replace(ended_s=at_s))

    def _read_about_message(self, event: Json, kind: str) -> None:
        if kind == "start" and word(event, "messageId"):
            self.message["id"] = event["messageId"]
        if kind == "finish":
            self._finished, self._finish_reason = True, word(event, "finishReason")
            if self._finish_reason == "error":
                self._error = self._error or 'its finish reason is "error"'
        metadata = object_in(event.get("messageMetadata"))
        if not metadata:
            return
        self.message["metadata"] = object_in(self.message.get("metadata")) | metadata
        total = _usage(metadata.get("totalUsage"))
        usage = total or _usage(metadata.get("usage")) or _usage(metadata)
        if usage and kind == "finish":
            self._totals.append(usage)
        elif usage and kind == "message-metadata":  # one step's, unless it is named a total
            self._usages = [usage] if total else [*self._usages, usage]
            if not total:
                self._end_model_call(usage.output)
                self._reasoning_tokens = _reasoning_in(metadata.get("usage") or metadata)

    def _end_run(self) -> None:
        self._usages = self._totals or self._usages
        if 0 < len(self._totals) < self._last_steps and not self._interleaved:
            self._usages = [Usage()]  # a stream with `sendFinish: false` has given no total
        self.over |= self._finished
        unfinished = self._in_step or self._speaking or not self._done
        if self._error is not None:
            self._fail_run(self._error)
        elif unfinished and not self._finished:
            self._fail(FailureKind.ENDED_EARLY, "the stream ended before `finish`")
        elif not self.approvals:
            self._fail_for_open_calls(self.open_calls)
            self._fail_for_filter(self._finish_reason)
        texts = self._final_texts()
        self._reply.text = "".join(part["text"] for part in texts)
        self._reply.first_answer_s = self._first_text_s.get(id(texts[0])) if texts else None
        self._reply.data = self.message

    def _final_texts(self) -> list[Json]:
        """The text of the last step that has any, if no tool call follows it."""
        texts: list[Json] = []
        for part in reversed(self._parts[self._inherited :]):
            is_call = "toolCallId" in part and not self.approvals
            if is_call or (texts and part["type"] == "step-start"):
                break
            if part["type"] == "text" and part["text"]:
                texts.insert(0, part)
        return texts


def _fields(event: Json, *keys: str) -> Json:
    return {key: event[key] for key in keys if event.get(key) is not None}


def _reasoning_in(given: object) -> int:
    counts = object_in(given)
    details = object_in(counts.get("outputTokenDetails"))
    return token_count(details.get("reasoningTokens", counts.get("reasoningTokens"))) or 0


def _usage(given: object) -> Usage | None:
    counts = object_in(given)
    details = object_in(counts.get("inputTokenDetails"))
    usage = Usage(
        token_count(counts.get("inputTokens", counts.get("promptTokens"))),
        token_count(counts.get("outputTokens", counts.get("completionTokens"))),
        token_count(details.get("cacheReadTokens", counts.get("cachedInputTokens"))),
        token_count(details.get("cacheWriteTokens")),
    )
    return None if usage == Usage() else usage
