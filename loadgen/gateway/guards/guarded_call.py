"""One attempt's dealings with the guards, in the process that serves it."""

import asyncio
import itertools
import os
import re
import time
from collections.abc import Iterable

import msgspec

from loadgen.failures import Failure, FailureKind
from loadgen.faults.stubs import JSON
from loadgen.gateway.guards.asked import REMARKS
from loadgen.gateway.guards.messages import (
    Arrival,
    AttemptId,
    CallerDone,
    EnforcerLink,
    GuardDecision,
    Release,
    StoredReply,
    WriteIdentity,
)
from loadgen.gateway.proxy.request import ProxiedRequest
from loadgen.gateway.proxy.response_tap import ResponseTap
from loadgen.gateway.proxy.sources import whole
from loadgen.gateway.proxy.upstream import StreamedResponse
from loadgen.profile.models.guards import REFUSAL_STATUS
from loadgen.recording import write_digests
from loadgen.recording.commits import committed, error_in
from loadgen.records import GuardAction
from loadgen.wire.core.readers import as_text, parse_json
from loadgen.wire.core.reply import Reply
from loadgen.wire.mcp.reader import McpReply
from loadgen.wire.mcp.server import asks_for_input
from loadgen.workload.marks import Marks, Owner

MAX_REPLY_BYTES = 2**20  # a larger reply to a write is not stored
LONGEST_HOLD_S = 600.0  # how long work whose caller has gone is followed; the SDKs' own timeout
_DIGESTS = Marks("guards")  # these are never stored, and must agree between processes
_NUMBERS = itertools.count()
# Headers that may change between attempts. Any other may say whose write it is.
_PER_ATTEMPT_HEADER = re.compile(
    r"trace|span|baggage|^x-b3-|^x-datadog-|request-?id|correlation|retry|attempt|nonce|timestamp"
    r"|timeout|^date$|^content-length$",
    re.IGNORECASE,
)
_NOT_REPLAYED = ("content-length", "mcp-session-id")
_RETRIED_4XX = (408, 409, 425, 429)
_LASTING = (FailureKind.TOOL_ERROR, FailureKind.REPORTED, FailureKind.REDIRECT)
# The status, the words, and whether an SDK is asked not to try again.
_REFUSALS = {
    GuardAction.QUEUE_FULL: (REFUSAL_STATUS, "the guard's queue is full", False),
    GuardAction.OVER_BUDGET: (REFUSAL_STATUS, "the retry budget is spent", True),
    GuardAction.DEDUPED: (409, "this write was already made, and its reply was not kept", True),
}


class GuardedCall:
    """Call `admit`, then `caller_done`, and last `release`."""

    def __init__(self, link: EnforcerLink, call: ProxiedRequest) -> None:
        self.waiting = True  # for the decision
        self.action: GuardAction | None = None
        self._link = link
        self._call = call
        self._id = os.getpid(), next(_NUMBERS)
        self._arrived_s = time.monotonic()
        self._decided_s: float | None = None
        self._decision = GuardDecision()
        self._news: CallerDone | None = None
        self._stored: StoredReply | None = None

    async def admit(self, owner: Owner | None) -> None:
        """Wait for the guards. Afterwards `action` is None if the attempt may go on."""
        if self._news:  # the caller has left already, and the enforcer could not yet place that
            asyncio.get_running_loop().call_soon(self._link.tell, self._news)
        decision = await self._link.ask(_arrival(self._id, self._call, owner)) or GuardDecision()
        self._decision, self._decided_s = decision, time.monotonic()
        self.waiting, self.action = False, decision.action
        if self._news and decision.guards and decision.guards.cancel and not self.action:
            self.action = GuardAction.DROPPED  # it left while the decision was on its way

    @property
    def wait_s(self) -> float | None:
        """How long the guards held it, or have so far. None if none was in force."""
        if not (self.waiting or self._decision.waited):
            return 0.0 if self._decision.guards else None
        return round((self._decided_s or time.monotonic()) - self._arrived_s, 6)

    @property
    def follows(self) -> bool:
        """Whether, once sent, it must be read to its end, even if its caller has gone.

        Hanging up would not show that the upstream has stopped, and so could not free its slot.
        """
        guards = self._decision.guards
        if guards is None:
            return False
        return bool(guards.concurrency or (guards.dedupe and self._call.declared.writes))

    def note_hang_up(self, was_sent: bool) -> None:
        """The gateway is leaving the attempt, as the caller left before its answer."""
        if self.action or self._call.declared.writes or (was_sent and self.follows):
            return
        guards = self._decision.guards
        if guards and guards.cancel:
            self.action = GuardAction.CANCELLED

    def answer(self) -> tuple[StreamedResponse, Failure | None] | None:
        """What the caller gets in place of the upstream's reply, and the failure if it is one."""
        stored = self._decision.reply
        if self.action is GuardAction.DEDUPED and stored and stored.body is not None:
            return _replay(self._call, stored, stored.body), None
        if self.action not in _REFUSALS:
            return None
        status, words, is_final = _REFUSALS[self.action]
        headers = {"content-type": JSON}
        if is_final:
            headers["x-should-retry"] = "false"
        body = self._call.error_body(status, f"loadgen: {self._call.name}: {words}")
        if self._call.invocation:  # an HTTP error would end some clients' whole session
            status = 200
        return whole(status, headers, body), Failure(FailureKind.GUARD)

    def note_result(self, response: StreamedResponse, reply: Reply, body: bytes | None) -> None:
        """Keep the upstream's reply if it shows a commit. `body` is None if it was cut off."""
        call, guards = self._call, self._decision.guards
        if not (guards and guards.dedupe and call.declared.writes) or call.turned_away:
            return
        if not committed(response.status, reply, call.declared.error, call.args):
            return
        if isinstance(reply, McpReply):
            body = msgspec.json.encode(reply.result)
        if body is not None and len(body) > MAX_REPLY_BYTES:
            body = None
        self._stored = StoredReply(response.status, _replayable(response.headers.items()), body)

    def caller_done(self, failure: Failure | None, sent: ResponseTap | None) -> None:
        if sent and self._call.invocation and asks_for_input(sent.completion):
            failure = None  # the round that follows is no retry
        elif failure is None and sent and self._reports_an_error(sent):
            failure = Failure(FailureKind.REPORTED)
        transient = failure is not None and _is_transient(failure)
        self._news = CallerDone(self._id, failure is not None, transient)
        self._link.tell(self._news)

    def release(self) -> None:
        self._link.tell(Release(self._id, self._stored))

    def _reports_an_error(self, sent: ResponseTap) -> bool:
        call = self._call
        if not call.tool:
            return False
        value = sent.completion.data if sent.completion else parse_json(sent.body or b"")
        value = value if isinstance(value, dict | list) else None
        return bool(error_in(value, call.declared.writes, call.declared.error, call.args))


def _arrival(number: AttemptId, call: ProxiedRequest, owner: Owner | None) -> Arrival:
    place = f"{call.method} {call.path} {call.tool}"
    route = write_digests.route_digest(_DIGESTS, place, call.args if call.tool else {})
    write = _identity(call, call.tool, place, owner) if call.tool and call.declared.writes else None
    return Arrival(number, call.name, owner, call.key(_DIGESTS), route, call.sdk_retry, write)


def _identity(call: ProxiedRequest, tool: str, place: str, owner: Owner | None) -> WriteIdentity:
    def digest(text: str) -> str:
        return _DIGESTS.digest(text.encode(errors="backslashreplace"))

    payload, key = [call.args, call.other_body()], call.idempotency_key()
    ignore = [*call.dependency.ignore, *REMARKS]
    lasting = [(n.lower(), v) for n, v in call.headers.items() if not _PER_ATTEMPT_HEADER.search(n)]
    return WriteIdentity(
        tool,
        intent=write_digests.intent_digest(_DIGESTS, [place, payload], ignore),
        idempotency=None if key in (None, "") else digest(as_text(key)),
        caller=digest(repr(sorted(lasting))),
        has_mark=any(owner and mark != owner.id for mark in write_digests.marks_in(str(payload))),
    )


def _is_transient(failure: Failure) -> bool:
    """Whether a different request after it is a retry. After a 404, say, it is a new call."""
    if failure.kind is FailureKind.STATUS:
        return (failure.code or 0) >= 500 or failure.code in _RETRIED_4XX
    return failure.kind not in _LASTING


def _replayable(headers: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    return [(str(name), value) for name, value in headers if name.lower() not in _NOT_REPLAYED]


def _replay(call: ProxiedRequest, stored: StoredReply, body: bytes) -> StreamedResponse:
    if call.invocation:
        message = {"jsonrpc": "2.0", "id": call.invocation.id, "result": msgspec.Raw(body)}
        body = msgspec.json.encode(message)
    response = whole(stored.status, {}, body)
    response.headers.extend(stored.headers)
    if call.invocation:  # the first reply may have been a stream
        response.headers["content-type"] = JSON
    return response
