"""Reads the stream of one run of a LangGraph Agent Server.

Each stream mode is read for one thing. `messages-tuple` has the tokens and the usage of every
model call, `updates` has the tool calls and interrupts, and `checkpoints` has the graph's state and
whether any step is left. Only that state says which message is the answer.
"""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import msgspec

from loadgen.failures import FailureKind
from loadgen.wire.core import sse
from loadgen.wire.core.paths import pick
from loadgen.wire.core.readers import (
    JSON_ERRORS,
    Json,
    as_text,
    object_in,
    objects_in,
    parse_json,
    server_message,
    token_count,
)
from loadgen.wire.core.reply import Usage
from loadgen.wire.served.run import AgentCall, Approval, RunReader, total_of, word

STREAM_MODES = ["messages-tuple", "updates", "checkpoints"]

_MIDDLEWARE = "HumanInTheLoopMiddleware."
_BREAKPOINT = "breakpoint"
_TOOL_RAISED = "Please fix your mistakes."  # how ToolNode ends its report of an exception
_ASSISTANT = ("ai", "assistant", "AIMessageChunk")


class _Token(msgspec.Struct, gc=False):
    """A chunk with nothing but text, as nearly all are."""

    type: Literal["AIMessageChunk"]
    id: str
    content: str
    usage_metadata: None = None


class _Ignored(msgspec.Struct, gc=False):
    pass


_decode_token = msgspec.json.Decoder(tuple[_Token, _Ignored]).decode


class LangGraphReader(RunReader):
    """`known` is `seen` of the run before, and `answered` are the interrupts that this one resumes.

    `answer` and `input_interrupt` are the target's keys.
    """

    protocol = "LangGraph"

    def __init__(
        self,
        resumed: Iterable[AgentCall] = (),
        known: frozenset[str] = frozenset(),
        answer: str | None = None,
        answered: Sequence[Approval] = (),
        input_interrupt: str | None = None,
        counts_tokens: bool = False,
    ) -> None:
        super().__init__(resumed)
        self.run_id = ""
        self.seen = set(known)  # messages, which a subgraph's update repeats
        self._known, self._answer, self._resumes = known, answer, bool(answered)
        self._acted = self._resumes
        self.counts_tokens = counts_tokens  # so a run that shows no model call has made none
        self.awaits_message = False  # the run ended at `input_interrupt`
        self._input_interrupt = input_interrupt
        # Until the node that was interrupted has ended. A breakpoint stops before its node.
        self._restarted = [each for each in answered if each.id != _BREAKPOINT]
        self._checkpoint = b""
        self._first_text_s: dict[str, float] = {}  # by message
        self._streamed: dict[str, bool] = {}  # each message of a model, and whether it held tokens
        self._counted: set[str] = set()
        self._chunk_usages: list[Usage] = []
        # Each call that a model made and the pieces of its arguments, by message and place.
        self._proposed: dict[tuple[str, int | str], tuple[AgentCall, list[Any]]] = {}
        self._subgraphs: dict[str, str] = {}  # where each call in the state was made
        self._latest_calls = list(self.open_calls)  # those of the last message that made any

    def _read_events(self, events: list[sse.Event], at_s: float) -> None:
        for name, data in events:
            if name == "error":
                self.over = True
                kind, message = word(object_in(parse_json(data)), "error"), server_message(data)
                self._fail_run(f"{kind}: {message}" if kind and kind != message else message)
            else:
                self._read_event(name, data, at_s)
            if self.progress:
                break

    def _read_event(self, name: str, data: bytes, at_s: float) -> None:
        mode, _, subgraph = name.partition("|")
        if mode == "messages":
            try:
                token = _decode_token(data)[0]
            except JSON_ERRORS:
                token = None
            if token and token.content:
                self._note_token(token.id, token.content, at_s)
            elif pair := self._parse(data, list):
                self._read_streamed(object_in(pair[0]), at_s)
        elif mode == "updates":
            self._read_update(self._parse(data, dict) or {}, subgraph, at_s)
        elif mode == "checkpoints" and not subgraph:
            self._checkpoint = data
        elif mode == "metadata":
            self._read_metadata(self._parse(data, dict) or {}, at_s)
        elif mode == "message" and data.strip():  # LangGraph names all its events
            self._fail_event(data)

    def _read_metadata(self, metadata: Json, at_s: float) -> None:
        self.run_id = word(metadata, "run_id") or self.run_id
        if (token_count(metadata.get("attempt")) or 1) > 1:  # the server does the step again
            running = (call for call in self.open_calls.values() if not call.denied)
            self.ended_calls += [call._replace(ended_s=at_s) for call in running]

    def _note_token(self, message_id: str, text: str | None, at_s: float) -> None:
        self._streamed[message_id] = True
        if text and message_id not in self._first_text_s:
            self._first_text_s[message_id] = at_s
        self._count_delta(text, at_s)

    def _read_streamed(self, message: Json, at_s: float) -> None:
        """Read a chunk, or the whole message of a model that does not stream."""
        message_id = word(message, "id")
        if _role(message) not in _ASSISTANT or message_id in self._known:
            return
        is_chunk = message.get("type") == "AIMessageChunk"
        if not is_chunk and message_id in self._counted:
            return
        thoughts = object_in(message.get("additional_kwargs")).get("reasoning_content")
        calls = message.get("tool_call_chunks") or message.get("tool_calls")
        had_tokens = self._streamed.setdefault(message_id, False)
        if message.get("content") or calls or thoughts:
            self._note_token(message_id, _text(message), at_s)
            if not is_chunk and not _is_from_a_model(message):
                self._streamed[message_id] = had_tokens
            elif calls:
                self._note_proposed(message_id, objects_in(calls), at_s)
        self._note_usage(message)

    def _note_proposed(self, message_id: str, pieces: list[Json], at_s: float) -> None:
        """Collect a model's calls, since a node may run them and keep them out of the state."""
        for piece in pieces:
            place = piece.get("index")
            key = message_id, place if isinstance(place, int) else word(piece, "id")
            if key not in self._proposed:
                call = AgentCall(word(piece, "id"), word(piece, "name"), {}, at_s)
                self._proposed[key] = call, []
            self._proposed[key][1].append(piece.get("args") or "")

    def _note_unreported(self) -> None:
        found: dict[str, AgentCall] = {}  # a whole message may repeat its chunks
        for call, pieces in self._proposed.values():
            if call.id not in self._subgraphs:
                args = parse_json("".join(map(as_text, pieces)).encode() or b"{}")
                if isinstance(args, dict):  # or the model was cut short
                    found[call.id] = call._replace(args=args)
        self.unreported_calls = list(found.values())

    def _note_usage(self, message: Json) -> None:
        if usage := object_in(message.get("usage_metadata")):
            self._counted.add(word(message, "id"))
            counts = (token_count(usage.get(key)) for key in ("input_tokens", "output_tokens"))
            details = object_in(usage.get("input_token_details"))
            cache = (token_count(details.get(key)) for key in ("cache_read", "cache_creation"))
            used = Usage(*counts, *cache)
            if message.get("type") == "AIMessageChunk":
                self._chunk_usages.append(used)
            elif used in self._chunk_usages or used == total_of(self._chunk_usages):
                return  # a node has copied the counts into a message of its own
            self._usages.append(used)
            self._end_model_call(used.output)
            thoughts = object_in(usage.get("output_token_details")).get("reasoning")
            self._reasoning_tokens = token_count(thoughts) or 0

    def _read_update(self, update: Json, subgraph: str, at_s: float) -> None:
        for node, written in update.items():
            if node == "__interrupt__":
                # A breakpoint, unlike a call to `interrupt`, lists nothing.
                for interrupt in objects_in(written) or [{}]:
                    self._read_interrupt(interrupt)
                continue
            ended = len(self.ended_calls)
            for writes in objects_in(written) or [object_in(written)]:
                for message in _messages_written(writes):
                    self._read_written(message, subgraph, at_s)
            if node.startswith(_MIDDLEWARE):  # it answers in place of a tool that it will not run
                del self.ended_calls[ended:]
            if self._restarted and not object_in(update.get("__metadata__")).get("cached"):
                self._note_reruns(len(_messages_written(object_in(written))), ended)

    def _note_reruns(self, results: int, ended: int) -> None:
        """A node starts again after its interrupt, and so repeats the tools that did not ask."""
        asked = [call_id for each in self._restarted for call_id in each.calls]
        if results > 1:
            calls = self.ended_calls[ended:]
            self.rerun_calls = [call for call in calls if [call.id] != asked and not call.denied]
        self._restarted = []

    def _is_refusal(self, error: Any) -> bool:
        return not error.endswith(_TOOL_RAISED)

    def _read_written(self, message: Json, subgraph: str, at_s: float) -> None:
        message_id = word(message, "id")
        is_new = message_id not in self.seen
        if message_id:
            self.seen.add(message_id)
        if call_id := word(message, "tool_call_id"):
            if is_new:
                self._end_call(call_id, _text(message), message.get("status") == "error", at_s)
            return
        if _role(message) not in _ASSISTANT:
            return
        if is_new and message_id and message_id not in self._streamed:  # as with the tag `nostream`
            self._streamed[message_id] = _is_from_a_model(message)
            self._note_usage(message)
        started: list[str] = []
        for call in objects_in(message.get("tool_calls")):
            call_id, named = word(call, "id"), object_in(call.get("function")) or call
            # A message with no id is known by its calls, also once the state has given it one.
            if call_id in self.open_calls or (is_new and call_id not in self.seen):
                elsewhere = self._subgraphs.get(call_id, subgraph) != subgraph
                if is_new and call_id not in self.seen and (elsewhere or call_id in started):
                    self._free_id(call_id)
                self._subgraphs[call_id] = subgraph
                args = named.get("args", named.get("arguments"))
                self._start_call(call_id, word(named, "name"), args, at_s)
                started.append(call_id)
                if not message_id:
                    self.seen.add(call_id)
        self._latest_calls = started or self._latest_calls

    def _read_interrupt(self, interrupt: Json) -> None:
        """An interrupt names no call. It is about the only one that is open, or those it names."""
        value = interrupt.get("value")
        question = as_text(value).lower()
        if self._input_interrupt and self._input_interrupt.lower() in question:
            self.awaits_message = True
            return
        calls = [self.open_calls[each] for each in self._latest_calls if each in self.open_calls]
        calls = [call for call in calls if not call.denied]
        if requests := objects_in(object_in(value).get("action_requests")):
            calls = _requested(calls, requests)
        elif len(calls) > 1:
            calls = [call for call in calls if call.tool.lower() in question]
        identity = word(interrupt, "id") or (as_text(value) if interrupt else _BREAKPOINT)
        self.approvals[identity] = Approval(identity, [call.id for call in calls], value)

    def _end_run(self) -> None:
        checkpoint = object_in(parse_json(self._checkpoint))
        ended = checkpoint.get("next") == [] or bool(self.approvals) or self.awaits_message
        if any(held and each not in self._counted for each, held in self._streamed.items()):
            self._usages.append(Usage())
        elif not self._usages and self.counts_tokens and ended:
            self._usages.append(Usage(0, 0))
        self.counts_tokens |= bool(self._counted)
        if not self.approvals:
            self._note_unreported()
        state = self._reply.data = checkpoint.get("values")
        messages = _messages_in(object_in(state))
        self.seen.update(word(message, "id") for message in messages if word(message, "id"))
        last = messages[-1] if messages else {}
        self._reply.first_answer_s = self._first_text_s.get(word(last, "id"))
        is_new = self._resumes or word(last, "id") not in self._known
        said = _text(last) if _role(last) in _ASSISTANT and is_new else None
        if self.approvals:
            questions = [each.value for each in self.approvals.values()]
            self._reply.text = "\n".join(q for q in questions if isinstance(q, str)) or said or ""
        elif not ended:
            self._fail(FailureKind.ENDED_EARLY, "the stream ended before the graph did")
        elif self._answer:
            self._pick_answer(self._answer, state)
        elif calls := objects_in(last.get("tool_calls")):
            self._fail_for_open_calls(word(call, "id") for call in calls)
        elif said is not None:
            self._reply.text = said
            about = object_in(last.get("response_metadata"))
            self._fail_for_filter(word(about, "finish_reason") or word(about, "stop_reason"))
            self._acted |= bool(object_in(state).get("structured_response"))
        elif not (self._resumes or (is_new and _role(last) == "tool")):
            keys = ", ".join(object_in(state)) or "nothing"
            detail = f"its state holds {keys}. If the answer is elsewhere in it, set `answer`"
            self._fail(FailureKind.NO_ANSWER, "the graph added no message of its own", detail)

    def _pick_answer(self, path: str, state: Any) -> None:
        found = pick(path, state)
        if found is None:
            summary = f'"{path}" finds nothing in the graph\'s state'
            self._fail(FailureKind.NO_ANSWER, summary, as_text(state))
        else:
            self._reply.text = as_text(found)


def _requested(calls: list[AgentCall], requests: list[Json]) -> list[AgentCall]:
    """The calls that the human-in-the-loop middleware asks about, in its order."""
    found: list[AgentCall] = []
    for request in requests:
        action = request.get("name"), request.get("args", request.get("arguments"))
        found += [c for c in calls if (c.tool, c.args) == action and c not in found][:1]
    return found


def _messages_in(state: Json) -> list[Json]:
    """A node may write one message or many, and each as an object or as a role and a text."""
    given = state.get("messages")
    if isinstance(given, dict):
        given = given.get("__overwrite__", [given])
    if not isinstance(given, list):
        return []
    messages = []
    for each in given:
        if isinstance(each, list) and len(each) == 2:
            each = {"role": each[0], "content": each[1]}
        messages.append(object_in(each))
    return messages


def _messages_written(writes: Json) -> list[Json]:
    """Those of `messages`, and the models' and tools' own in any other list of the state."""
    messages = _messages_in(writes)
    for key, value in writes.items():
        if key != "messages":
            messages += [m for m in objects_in(value) if "tool_call_id" in m or _is_from_a_model(m)]
    return messages


def _role(message: Json) -> str:
    return word(message, "role") or word(message, "type")


def _text(message: Json) -> str:
    """A message's text, without the blocks that hold reasoning, images or tool calls."""
    content = message.get("content")
    if not isinstance(content, list):
        return word(message, "content")
    texts = []
    for block in content:
        if isinstance(block, str):
            texts.append(block)
        elif object_in(block).get("type") in ("text", "text_delta", "output_text"):
            texts.append(word(block, "text"))
    return "".join(texts)


def _is_from_a_model(message: Json) -> bool:
    """Whether a whole message cost tokens, unlike one that a node wrote by itself."""
    return "model_name" in object_in(message.get("response_metadata"))
