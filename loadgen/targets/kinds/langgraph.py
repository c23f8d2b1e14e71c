"""A graph on a LangGraph Agent Server: one thread for each task, and one run for each turn."""

import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from loadgen.failures import FailureKind
from loadgen.profile.models.targets.served import LangGraphTarget
from loadgen.profile.templates import render
from loadgen.targets.core.caller import CLOSE_S, Caller
from loadgen.targets.core.context import Ended
from loadgen.targets.kinds.served import ServedAgent
from loadgen.targets.tools.toolbox import Tools
from loadgen.wire.core.readers import Json, object_in, objects_in
from loadgen.wire.core.reply import Reply
from loadgen.wire.served.langgraph import STREAM_MODES, LangGraphReader
from loadgen.wire.served.run import AgentCall, Approval, word

_DEFAULTS = {"stream_subgraphs": True, "on_disconnect": "cancel", "multitask_strategy": "reject"}
_UNFINISHED = ("pending", "running")
_POLL_S = 0.1
_DENIALS = {
    "deny", "denied", "reject", "rejected", "decline", "declined", "no", "n", "ignore",
    "respond", "response",
}  # fmt: skip
_DECISION_KEYS = (
    "decisions", "decision", "type", "action", "approve", "approved", "confirm", "confirmed",
)  # fmt: skip


class LangGraphAgent(ServedAgent[LangGraphTarget, LangGraphReader]):
    def __init__(self, settings: LangGraphTarget, caller: Caller, tools: Tools) -> None:
        super().__init__(settings, caller, tools)
        self._thread_id = caller.new_id()
        self._path = f"/threads/{self._thread_id}"

    def open(self, values: Mapping[str, Any]) -> None:
        self.values = values
        body = {"thread_id": self._thread_id, "if_exists": "do_nothing"}
        self.open_session("/threads", body, self._path)

    def say(self, message: str) -> Reply:
        body, calls = self.body(), self.held_calls()
        if self.last and self.last.awaits_message:
            return self._run(body | {"input": None, "command": {"resume": message}}, calls)
        said = {"type": "human", "id": self.caller.new_id(), "content": message}
        body["input"] = object_in(body.get("input")) | {"messages": [said]}
        return self._run(body, calls)

    def decide(self, paused: LangGraphReader, value: Any, calls: list[AgentCall]) -> Reply:
        decisions: dict[str, Json] = {}  # the middleware takes one for each call, in its order
        for approval in paused.approvals.values():
            if "action_requests" in object_in(approval.value):
                given = objects_in(object_in(value).get("decisions"))
                decisions |= zip(approval.calls, given, strict=False)
        calls = [self._decided(call, decisions.get(call.id)) for call in calls]
        if len(paused.approvals) > 1:  # LangGraph then wants a value for each
            value = dict.fromkeys(paused.approvals, value)
        fields = self.body() | {"input": None, "command": {"resume": value}}
        return self._run(fields, calls, list(paused.approvals.values()))

    def _decided(self, call: AgentCall, decision: Json | None) -> AgentCall:
        """The call as LangChain's human-in-the-loop middleware leaves it."""
        if decision is None:
            return call
        if decision.get("type") == "edit":
            action = object_in(decision.get("edited_action"))
            tool, args = word(action, "name") or call.tool, object_in(action.get("args"))
            return call._replace(tool=tool, args=args, edited=True)
        return call._replace(denied=self.denies(decision))

    def unanswered(self) -> Ended | None:
        ended = super().unanswered()
        if ended and self.last and not self.last.open_calls:
            ended.detail = (
                f"{ended.detail}. If the graph waits for a message, set `input_interrupt`"
            )
        return ended

    def denies(self, value: Any) -> bool:
        """Whether a value is one of the usual ways to say no. Only the graph really knows."""
        if isinstance(value, dict):
            return any(self.denies(value[key]) for key in _DECISION_KEYS if key in value)
        if isinstance(value, list):
            return bool(value) and all(map(self.denies, value))
        return value is False or (isinstance(value, str) and value.strip().lower() in _DENIALS)

    def _run(
        self, fields: Json, calls: list[AgentCall], answered: Sequence[Approval] = ()
    ) -> Reply:
        assistant = render(self.settings.assistant, self.values)
        body = _DEFAULTS | fields | {"assistant_id": assistant, "stream_mode": STREAM_MODES}
        known = frozenset(self.last.seen if self.last else ())
        counts = bool(self.last and self.last.counts_tokens)
        answer, input_interrupt = self.settings.answer, self.settings.input_interrupt
        reader = partial(LangGraphReader, calls, known, answer, answered, input_interrupt, counts)
        try:
            return self.run(f"{self._path}/runs/stream", body, reader)
        except Ended as ended:
            said = (ended.detail or "").lower()
            unknown = "invalid assistant" in said or ("assistant" in said and "not found" in said)
            if ended.kind is FailureKind.STATUS and unknown and self.last is None:
                raise Ended(ended.kind, f'unknown assistant "{assistant}"', ended.detail) from None
            raise

    def confirm_end(self, run: LangGraphReader) -> None:
        """Ask for the run's status. The user has the answer by now, so this is off the clock."""
        if not run.run_id:
            raise Ended(FailureKind.MALFORMED, "the stream did not name its run")
        job, started_s = self.caller.job, time.monotonic()
        paused_s = job.paused_s  # a new login on the way adds to it, and must not count twice
        until_s = started_s + max(min(self.caller.left_s, self.settings.timeout or 60), CLOSE_S)
        try:
            status = self._final_status(run.run_id, until_s)
        finally:
            job.paused_s = paused_s + time.monotonic() - started_s
        run.over = status not in _UNFINISHED
        if not run.over:
            raise Ended(FailureKind.ENDED_EARLY, f"the stream ended, and the run is {status}")
        paused = run.approvals or run.awaits_message
        if status != "success" and not (status == "interrupted" and paused):
            raise Ended(FailureKind.REPORTED, f"the run's status is {status or 'missing'}")

    def _final_status(self, run_id: str, until_s: float) -> str:
        """The server may close the stream a moment before it stores the status."""
        patience_s = time.monotonic() + CLOSE_S / 2
        while True:
            reply = self.fetch("GET", f"{self._path}/runs/{run_id}", until_s)
            if reply.failure:
                raise Ended.by(reply.failure, "the run's status is unknown, ")
            status = word(object_in(reply.data), "status")
            if status not in _UNFINISHED or time.monotonic() > patience_s:
                return status
            time.sleep(_POLL_S)

    def cancel(self) -> bool:
        """A run that is still queued has sent no id, so the thread's runs are listed."""
        until_s = time.monotonic() + CLOSE_S
        while time.monotonic() < until_s:
            listed = self.fetch("GET", f"{self._path}/runs", until_s)
            if listed.failure or not isinstance(listed.data, list):
                return False
            running = [run for run in objects_in(listed.data) if run.get("status") in _UNFINISHED]
            if not running:
                return True
            path = f"{self._path}/runs/{word(running[0], 'run_id')}/cancel?wait=1"
            if self.fetch("POST", path, until_s).failure:  # the hang-up may have cancelled it
                time.sleep(_POLL_S)
        return False
