"""What LangGraph, ADK and AI SDK targets share: runs, approvals, tool calls and tidying up."""

import time
from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

from loadgen.failures import FailureKind
from loadgen.profile.models.targets.base import AGENT
from loadgen.profile.models.targets.served import DECISIONS, ServedTarget
from loadgen.profile.templates import render, render_json, render_url
from loadgen.records import LooseEnd
from loadgen.targets.core.attempt import Call
from loadgen.targets.core.caller import CLOSE_S, Caller
from loadgen.targets.core.context import Ended
from loadgen.targets.core.requests import Request, build_request
from loadgen.targets.core.target import Target
from loadgen.targets.tools.toolbox import Tools
from loadgen.wire.core.body_reader import BodyReader
from loadgen.wire.core.readers import Json, as_text
from loadgen.wire.core.reply import Reply
from loadgen.wire.served.run import AgentCall, RunReader

Settings = TypeVar("Settings", bound=ServedTarget)
Run = TypeVar("Run", bound=RunReader)

_NEVER_SENT = (FailureKind.UNREACHABLE, FailureKind.GENERATOR)


class ServedAgent(Target[Settings], Generic[Settings, Run]):
    """One session with an agent server. Each turn is one run, and is never started twice."""

    def __init__(self, settings: Settings, caller: Caller, tools: Tools) -> None:
        super().__init__(settings, caller, tools)
        self.values: Mapping[str, Any] = {}  # of the latest turn
        self.last: Run | None = None  # the latest run that the server began
        self._running = False  # the server may be at work on a run
        self._waiting: list[AgentCall] = []  # calls that an approval has held up, or denied
        self.session_path: str | None = None  # set while the server may hold a session

    @abstractmethod
    def say(self, message: str) -> Reply:
        """Start a run with the user's message."""

    @abstractmethod
    def decide(self, paused: Run, value: Any, calls: list[AgentCall]) -> Reply:
        """Start a run that answers the approvals of `paused`, and goes on with `calls`."""

    def denies(self, value: Any) -> bool:
        if value not in DECISIONS:  # a template or a Python workflow can give anything
            raise ValueError(f"`resume` must be approve or deny, and is {as_text(value)}")
        return bool(value == "deny")

    def confirm_end(self, run: Run) -> None:
        """Raise `Ended` unless a run whose stream looked whole did end well."""

    def cancel(self) -> bool:
        """Stop the run that loadgen has left. Returns whether the server confirmed that."""
        return False

    def take_turn(self, message: str, values: Mapping[str, Any]) -> Reply:
        if unanswered := self.unanswered():
            raise unanswered
        self.values = values
        return self.say(message)

    def resume(self, value: Any, values: Mapping[str, Any]) -> Reply:
        denied, paused = self.denies(value), self.last
        if paused is None or not paused.approvals:
            return super().resume(value, values)
        self.values = values
        # If no approval names its calls, it may be about any of them.
        asked = _asked_about(paused) or {call.id for call in self._waiting}
        calls = [
            call._replace(denied=True) if denied and call.id in asked else call
            for call in self.held_calls()
        ]
        return self.decide(paused, value, calls)

    def held_calls(self) -> list[AgentCall]:
        """The calls that the last run left open, as they go on from now."""
        now_s = time.monotonic()
        return [call._replace(started_s=now_s) for call in self._waiting]

    def unanswered(self) -> Ended | None:
        if self.last is None or not self.last.approvals:
            return None
        detail = f"it asked about {as_text(self.last.asked())}; answer with a `resume` turn"
        return Ended(FailureKind.REPORTED, "the agent is waiting for an approval", detail)

    def close(self) -> None:
        caller = self.caller
        asked = _asked_about(self.last) if self.last else set()
        for call in self._waiting:
            if (
                call.id not in asked and not call.denied
            ):  # it may have run beside the call that waits
                self._reveal(call)
        if self._running:  # noted first, as a second Ctrl-C may end this at any point
            caller.loose_ends.add(LooseEnd.RUN)
        problem: str | None = "the run was stopped first"
        try:
            if not self._running or self.cancel():
                caller.loose_ends.discard(LooseEnd.RUN)
                caller.agent_stopped_s = caller.shared.now_s()
            problem = self._delete_session()
        finally:
            if problem and self.session_path:
                caller.note_unclosed(f"DELETE {self.session_path}: {problem}")

    def _delete_session(self) -> str | None:
        """Returns what went wrong, if anything did."""
        if self.session_path is None:
            return None
        failure = self.fetch("DELETE", self.session_path, time.monotonic() + CLOSE_S).failure
        return None if failure is None or failure.code == 404 else str(failure)

    def body(self) -> Json:
        """The profile's extra fields."""
        fields: Json = render_json(self.settings.body, self.values)
        return fields

    def request(self, method: str, path: str, body: Any = None) -> Request:
        """A request to `path` below the target's URL, whose own query is kept."""
        url = render_url(self.settings.url, self.values)
        if path:
            base, _, query = url.partition("?")
            url = base.rstrip("/") + path
            if query:
                url += f"{'&' if '?' in path else '?'}{query}"
        headers = {name: render(text, self.values) for name, text in self.settings.headers.items()}
        return build_request(method, url, headers, body)

    def fetch(self, method: str, path: str, until_s: float) -> Reply:
        """Send a request that is no part of the task's time or records."""
        return self.caller.send_unrecorded(self.request(method, path), until_s)

    def open_session(self, path: str, body: Json, session_path: str) -> Reply:
        """Create the session. One that exists was made by an attempt whose reply was lost."""
        self.session_path = session_path
        request = self.request("POST", path, body)
        result = self.caller.call(
            Call(AGENT, request, BodyReader, self.settings.url, preparatory=True)
        )
        failure = result.reply.failure
        if failure is None or failure.code == 409:
            return result.reply
        if not failure.abandons:
            self.session_path = None
        raise Ended.by(failure, "no session, ")

    def run(self, path: str, body: Json, reader: Callable[[], Run]) -> Reply:
        """Start a run and read it to its end. Its tool calls are recorded however it ends."""
        sent: list[Run] = []
        request = self.request("POST", path, body)
        call = Call(AGENT, request, reader, self.settings.url, on_reader=sent.append, once=True)
        ending: FailureKind | None = FailureKind.STOPPED
        try:
            reply = self.caller.answer(call)
            if sent:
                self.confirm_end(sent[-1])
            ending = None
            return reply
        except Ended as ended:
            ending = ended.kind
            raise
        finally:
            if sent and not sent[-1].refused and ending not in _NEVER_SENT:
                self._note_run(sent[-1], ending)

    def _note_run(self, run: Run, ending: FailureKind | None) -> None:
        self.last, self._waiting = run, []
        self._running = ending is not None and not run.over
        self.caller.abandoned |= self._running and ending is not FailureKind.STOPPED
        self.caller.rerun_tools.update(call.tool for call in run.rerun_calls)
        for call in run.ended_calls:
            self._reveal(call)
        for call in run.unreported_calls:
            if call.tool in self.settings.writes:  # any other may be a router's structured output
                self._reveal(call)
        for call in run.open_calls.values():
            # A denied call with no result after a clean end has not run, but a later run may try.
            if run.approvals or (call.denied and ending is None):
                self._waiting.append(call)
            else:
                self._reveal(call)

    def _reveal(self, call: AgentCall) -> None:
        """Record a call. A denied one is only a doubt, as its result may be the refusal."""
        if call.denied:
            self.caller.denied_tools.add(call.tool)
            return
        ended_s = time.monotonic() if call.ended_s is None else call.ended_s
        writes = call.tool in self.settings.writes
        self.caller.reveal(
            call.tool, call.args, call.started_s, ended_s, call.failure, call.result, writes
        )


def _asked_about(run: RunReader) -> set[str]:
    return {call_id for approval in run.approvals.values() for call_id in approval.calls}
