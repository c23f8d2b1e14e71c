"""A deployed agent behind HTTP: one request a turn, and polls where it starts a job."""

from contextlib import suppress
from functools import partial

from jinja2 import UndefinedError

from loadgen.failures import FailureKind
from loadgen.profile.models.requests import RequestSpec
from loadgen.profile.models.targets.base import AGENT
from loadgen.profile.models.targets.http import HttpTarget, Poll
from loadgen.targets.core.attempt import Call
from loadgen.targets.core.caller import Caller
from loadgen.targets.core.context import Ended
from loadgen.targets.core.described_agent import DescribedAgent, Values, names_in, without_unsaved
from loadgen.targets.core.request_specs import body_paths, render_request, saved_headers
from loadgen.targets.core.requests import Request
from loadgen.targets.tools.toolbox import Tools
from loadgen.wire.agents.http import AgentReader, AgentReply, ReceiptReader
from loadgen.wire.core.readers import shown
from loadgen.wire.core.reply import Reply


class DeployedAgent(DescribedAgent[HttpTarget]):
    """Sends each turn as the request that the profile describes."""

    def __init__(self, settings: HttpTarget, caller: Caller, tools: Tools) -> None:
        super().__init__(settings, caller, tools)
        self.checks = settings.expect
        self._last_data = b""  # of the last reply that came
        self._saved_this_turn: set[str] = set()

    def take_turn(self, message: str, values: Values) -> Reply:
        target = spec = self.settings
        values, unsaved = self._begin_turn(message, values)
        self._saved_this_turn.clear()
        if unsaved:
            spec = target.model_copy(update=without_unsaved(target.templates(), unsaved))
        answer_reader = partial(self._reader, AgentReader, target.done)
        reader = self._receipt_reader if target.poll else answer_reader
        with self._exchange():
            request = render_request(spec, values, self.caller.shared.loaded.source.uploads)
            reply = self._ask(Call(AGENT, request, reader, target.url, on_reader=self._note))
            if target.poll:
                reply = self._poll(target.poll, reply)
        return self._end_turn(reply)

    def _ask(self, call: Call) -> Reply:
        result = self.caller.call(call)
        if self.settings.save:
            self._keep(saved_headers(self.settings.save, result.response))
        return self.caller.answer_in(result)

    def _keep(self, saved: Values) -> None:
        super()._keep(saved)
        self._saved_this_turn.update(saved)

    def _note(self, reader: AgentReader) -> None:
        self._keep_from(reader)
        self._last_data = reader.last_data or self._last_data

    def _receipt_reader(self) -> ReceiptReader:
        return ReceiptReader(error=self.settings.error, save=body_paths(self.settings.save))

    def _poll(self, poll: Poll, first: Reply) -> Reply:
        """Ask until the job has ended, and return the last reply."""
        caller, reader = self.caller, partial(self._reader, AgentReader, poll.until, polled=True)
        request = self._poll_request(poll, first)
        try:
            while True:
                caller.pause(poll.every)
                fresh = Request(request.method, request.address, dict(request.headers))
                call = Call(AGENT, fresh, reader, poll.url, polls=True, on_reader=self._note)
                reply = self._ask(call)
                if not (isinstance(reply, AgentReply) and reply.pending):
                    break
        except Ended as ended:
            caller.abandoned |= ended.kind is not FailureKind.REPORTED  # the job may well go on
            if ended.kind is not FailureKind.DEADLINE:
                raise
            detail = f'"{poll.until}" never came true; the last reply was {shown(self._last_data)}'
            raise Ended(ended.kind, "the deadline passed while polling", detail) from None
        caller.agent_usage.count_for_job(reply.usage)
        return reply

    def _poll_request(self, poll: Poll, first: Reply) -> Request:
        spec = RequestSpec.model_construct(method="GET", url=poll.url, headers=poll.headers)
        # A null is left out, or the URL would hold "None".
        known = first.data
        if isinstance(known, dict):
            known = {name: value for name, value in known.items() if value is not None}
        if not self._names_an_earlier_job(poll):
            with suppress(UndefinedError):
                return self._side_request(spec, self._values() | {"reply": known})
        detail = f"{poll.url} cannot be filled in from {shown(self._last_data)}"
        raise Ended(FailureKind.MALFORMED, "the reply names no job to poll", detail)

    def _names_an_earlier_job(self, poll: Poll) -> bool:
        """Whether only an earlier turn gave the job's id, so that its answer would be read again.

        A saved value that the turn's own request sends is the conversation's, and not a job's.
        """
        needed = names_in(poll.url)
        stale = needed & (self.settings.save.keys() - self._saved_this_turn)
        if not stale or "reply" in needed or needed & self._saved_this_turn:
            return False
        return not stale <= names_in(self.settings.templates())
