"""What the readers of an agent server's run share: tool calls, approvals and token sums."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple

from loadgen.failures import FailureKind
from loadgen.wire.core.readers import (
    END_OF_STREAM,
    NOT_JSON,
    Json,
    StreamReader,
    as_text,
    object_in,
    parse_json,
    server_message,
    shown,
)
from loadgen.wire.core.reply import Usage
from loadgen.wire.core.token_timing import Deltas, agent_token_ms, has_pause, model_token_ms

_FILTERED = ("content_filter", "content_filtered", "refusal", "safety")
_EARLIER = " (earlier)"  # marks an open call whose id another has taken


class AgentCall(NamedTuple):
    """A tool call that the agent made by itself. Until it ends, its fate is unknown."""

    id: str
    tool: str
    args: Json
    started_s: float
    ended_s: float | None = None
    result: str | None = None
    failure: FailureKind | None = FailureKind.ENDED_EARLY
    denied: bool = False
    edited: bool = False  # the user replaced its arguments, which the history may not show


class Approval(NamedTuple):
    """A question that a run stopped at."""

    id: str
    calls: list[str]  # the ids of the tool calls that wait for it, where that is known
    value: Any = None  # what the server shows the user


class RunReader(StreamReader):
    """Reads one run. What it has seen of tool calls stands even if the run is cut short.

    `resumed` are the calls that were waiting when the run before this one stopped to ask.
    The reply's `text` is the final message. At an approval it is the agent's last words, and
    the reply's `data` is `{"approvals": [...]}`.
    """

    protocol: str  # its name, for messages

    def __init__(self, resumed: Iterable[AgentCall] = ()) -> None:
        super().__init__()
        self.open_calls = {call.id: call for call in resumed}
        self.ended_calls: list[AgentCall] = []
        self.approvals: dict[str, Approval] = {}
        self.rerun_calls: list[AgentCall] = []  # resumed ones that may have run before, too
        self.unreported_calls: list[AgentCall] = []  # a model made them, and no more was heard
        self.over = False  # the server has said that the run has ended
        self._acted = bool(self.open_calls)  # the run did something besides writing text
        self._usages: list[Usage] = []  # one for each model call

    @property
    def refused(self) -> bool:
        """Whether the server turned the request away, so that no run began."""
        return self._status >= 300 and self._status not in (502, 504)

    def asked(self) -> list[Json]:
        """The approvals, as a profile's checks see them."""
        listed = []
        for approval in self.approvals.values():
            calls = [self.open_calls[i] for i in approval.calls if i in self.open_calls]
            about = {"tool": calls[0].tool, "args": calls[0].args} if calls else {}
            listed.append(about | {"value": approval.value})
        return listed

    @abstractmethod
    def _end_run(self) -> None:
        """Set the reply's text, or fail it if the stream holds no proof of a clean end."""

    def _read_whole(self, body: bytes, value: Any) -> None:
        summary = f"the reply is not a stream of {self.protocol} events"
        self._fail(FailureKind.MALFORMED, summary, shown(body))

    def _end_stream(self, unfinished: bytes | None) -> None:
        self._reply.text = ""
        if unfinished not in (None, END_OF_STREAM):
            self._fail(FailureKind.ENDED_EARLY, "the stream ended in the middle of an event")
        self._end_run()
        self._reply.usage = total_of(self._usages)
        if self.approvals:
            self._reply.data = {"approvals": self.asked()}
        elif not (self._reply.text.strip() or self._acted):
            self._fail(FailureKind.NO_ANSWER, "the reply is empty", "it has no answer or tool call")

    def _token_ms(self, deltas: Deltas, tokens: int) -> float | None:
        """Only the final message is timed, and only by a count that is its own."""
        if "".join(deltas.pieces).strip() != self._reply.text.strip():
            return None
        if not self._model_calls:  # the count is for the whole run
            return None if self._acted else agent_token_ms(deltas, tokens)
        return None if has_pause(deltas) else model_token_ms(deltas, tokens, self._reasoning_tokens)

    def _parse(self, data: bytes, shape: type) -> Any:
        """An event's JSON value. If it has another shape, the reply fails and this is None."""
        value = parse_json(data)
        if isinstance(value, shape):
            return value
        if data.strip():
            self._fail_event(data)
        return None

    def _fail_event(self, data: bytes) -> None:
        """Fail for an event that is not of the protocol. Proxies send their errors so."""
        if object_in(parse_json(data)).get("error"):
            self._fail(FailureKind.REPORTED, "error in the stream", server_message(data))
        else:
            summary = f"the stream holds something that is no {self.protocol} event"
            self._fail(FailureKind.MALFORMED, summary, shown(data))

    def _fail_run(self, message: str) -> None:
        self._fail(FailureKind.REPORTED, "the run failed", message)

    def _fail_for_filter(self, reason: str) -> None:
        """Fail if the model's reason for ending the answer says that a filter cut it."""
        if reason.lower().replace("-", "_") in _FILTERED:
            self._fail(FailureKind.NO_ANSWER, f'the reply ended with "{reason}"')

    def _fail_for_open_calls(self, ids: Iterable[str]) -> None:
        calls = [self.open_calls[each] for each in ids if each in self.open_calls]
        if tools := [call.tool for call in calls if not call.denied]:
            summary = "the run left tool calls for its client to answer"
            self._fail(FailureKind.REPORTED, summary, ", ".join(tools))

    def _start_call(self, call_id: str, tool: str, args: Any, at_s: float) -> None:
        """Note a call, or new arguments for one that is open."""
        self._acted = True
        if isinstance(args, str) and (parsed := parse_json(args.encode())) is not NOT_JSON:
            args = parsed
        if not isinstance(args, dict):
            args = {} if args in (None, "") else {"arguments": args}
        call = self.open_calls.get(call_id) or AgentCall(call_id, tool, args, at_s)
        if not call.edited:
            self.open_calls[call_id] = call._replace(tool=tool, args=args)

    def _free_id(self, call_id: str) -> None:
        """Make way for another call with an open one's id, as models that number them give."""
        if call := self.open_calls.pop(call_id, None):
            self._free_id(earlier := call_id + _EARLIER)
            self.open_calls[earlier] = call._replace(id=earlier)

    def _pop_call(self, call_id: str) -> AgentCall | None:
        call = self.open_calls.pop(call_id, None)
        if call and (earlier := self._pop_call(call_id + _EARLIER)):
            self.open_calls[call_id] = earlier._replace(id=call_id)
        return call

    def _is_refusal(self, error: Any) -> bool:
        """Whether a denied call's error confirms the denial, and is not the tool's own failure."""
        return True

    def _end_call(self, call_id: str, result: Any, failed: bool, at_s: float) -> None:
        call = self._pop_call(call_id)
        if call is None or (call.denied and failed and self._is_refusal(result)):
            return
        failure = FailureKind.TOOL_ERROR if failed else None
        self.ended_calls.append(
            call._replace(ended_s=at_s, result=as_text(result), failure=failure)
        )


def word(event: Json, key: str) -> str:
    """The text under a key, or "" if there is none."""
    value = event.get(key)
    return value if isinstance(value, str) else ""


def total_of(usages: list[Usage]) -> Usage:
    """Add up the model calls. A total is unknown if any part of it is."""

    def add(counts: list[int | None]) -> int | None:
        return None if not counts or None in counts else sum(filter(None, counts))

    return Usage(
        add([each.input for each in usages]),
        add([each.output for each in usages]),
        sum(each.cached or 0 for each in usages) or None,
        sum(each.cache_write or 0 for each in usages) or None,
    )
