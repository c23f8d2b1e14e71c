"""One attempt at a call: sent to a server or a stub, through whatever fault it meets."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from loadgen.errors import CallError
from loadgen.failures import Failure, FailureKind
from loadgen.faults.effect import Effect
from loadgen.targets.core.requests import Request, Response
from loadgen.wire.core.reply import Progress, Reader, Reply

# Sends the request, feeds the reader within this many seconds, and gives the status and headers.
Send = Callable[[Request, Reader, float], Response]


class ToolUse(NamedTuple):
    """The arguments of a call to a tool, and what the profile says of that tool."""

    args: dict[str, Any]
    writes: bool = False
    idempotent: bool = False
    error_path: str | None = None


class Call(NamedTuple):
    """One intent, however many attempts it takes."""

    dependency: str
    request: Request
    reader: Callable[[], Reader]
    place: str  # as the profile spells it, for messages
    tool: str | None = None
    use: ToolUse | None = None
    stub: Send | None = None
    polls: bool = False
    preparatory: bool = (
        False  # it only prepares for calls, so it meets no fault and is not recorded
    )
    renew: Callable[[], Request] | None = None  # for a retry that may not repeat the bytes
    on_reader: Callable[[Any], None] | None = None  # gets each reader of a real reply, even if cut
    # Sends it by the given `Send`, where one attempt may take several requests.
    carrier: Callable[[Send, Request, Reader, float], Response] | None = None
    once: bool = False  # it is retried only if the server cannot have begun the work


@dataclass
class AttemptResult:
    """Filled in as the attempt goes, so that one cut short can still be recorded."""

    reply: Reply = field(default_factory=Reply)
    response: Response | None = None
    lingered_s: float = 0.0  # spent waiting on a stream that was left open after its last event
    unread_s: float = 0.0  # the part of that in which a deferred read had not yet seen the end
    fault: Effect | None = None  # only if it fired
    forwarded: bool = False
    upstream_status: int | None = None
    upstream: Reply | None = None  # as it was before any fault
    upstream_body: bytes | None = None  # only of a good reply
    upstream_type: str = ""
    reader: Reader | None = None  # of the upstream's reply, however little of it came

    @property
    def since_read_s(self) -> float:
        """The wait for the stream to close once its end was read. 0 if it had no end mark."""
        return self.lingered_s - self.unread_s

    @property
    def may_have_run(self) -> bool:
        """Whether the server got the request and did not turn it away."""
        status = self.upstream_status or 0
        return self.forwarded and (status < 300 or Failure.of_status(status).abandons)


class _Tee:
    """A reader that also keeps the bytes."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self.progress = reader.progress
        self.can_wait = False
        self.body = bytearray()

    def start(self, status: int, content_type: str) -> None:
        self._reader.start(status, content_type)

    def feed(self, data: bytes, at_s: float) -> None:
        self.body += data
        self._reader.feed(data, at_s)
        self.progress, self.can_wait = self._reader.progress, self._reader.can_wait

    def so_far(self) -> Reply:
        return self._reader.so_far()

    def finish(self) -> Reply:
        return self._reader.finish()

    def received(self) -> bytes:
        return self._reader.received()


def wait(duration_s: float, until_s: float) -> None:
    """Sleep as a server would make us, or until the attempt's time is up."""
    left_s = until_s - time.monotonic()
    time.sleep(max(0.0, min(duration_s, left_s)))
    if duration_s >= left_s:
        raise CallError(FailureKind.TIMEOUT, "no whole reply came in the time allowed")


def deliver(reader: Reader, status: int, headers: dict[str, str], body: bytes) -> Response:
    """Hand over a reply that no server sent as it stands."""
    response = Response(status, headers)
    reader.start(status, response.content_type)
    reader.feed(body, time.monotonic())
    return response


def make_attempt(
    call: Call,
    upstream: Send,
    effect: Effect | None,
    keep_body: bool,
    timeout_s: float,
    result: AttemptResult,
) -> None:
    """Raises CallError where no whole reply came."""
    until_s = time.monotonic() + timeout_s
    if call.carrier:
        upstream = partial(call.carrier, upstream)
    if effect and not effect.needs_reply:
        result.fault = effect
    if effect and effect.delay_s:
        if effect.forward and effect.delay_s >= timeout_s and call.use and call.use.writes:
            # A slow write still arrives. Nothing is sent after this call ends, so it goes now.
            _forward(call, upstream, False, until_s, result)
            result.response = None
        wait(effect.delay_s, until_s)
    body = None
    if effect is None or effect.forward:
        _forward(call, upstream, keep_body or bool(effect and effect.needs_reply), until_s, result)
        if not effect or not effect.needs_reply or result.upstream_body is None:
            return
        if (body := effect.body_for(result.upstream_body, result.upstream_type)) is None:
            return
        result.fault = effect
    real, result.response, result.reply = result.response, None, Reply()
    if effect.ending != "complete" and not effect.silent:
        result.response = real  # the head came, and a part of the body
    if effect.ending == "hang":
        wait(math.inf if effect.hang_s is None else effect.hang_s, until_s)
    if effect.ending != "complete":
        raise CallError(FailureKind.CONNECTION, "the connection was reset")
    reader = call.reader()
    if effect.reply:
        result.response = deliver(reader, *effect.reply)
    elif real and body is not None:
        deliver(reader, real.status, real.headers, body)
        result.response = real
    result.reply = reader.finish()


def _forward(call: Call, upstream: Send, keep: bool, until_s: float, result: AttemptResult) -> None:
    real = call.reader()
    reader = _Tee(real) if keep else real
    result.forwarded, result.reader = True, real
    try:
        response = result.response = upstream(call.request, reader, until_s - time.monotonic())
        complete_early = reader.progress is not Progress.OPEN
        reply = result.reply = result.upstream = reader.finish()
    except CallError as error:
        result.forwarded = error.kind not in (FailureKind.UNREACHABLE, FailureKind.GENERATOR)
        raise
    finally:
        if call.on_reader:
            call.on_reader(real)
    result.upstream_status = response.status
    place = response.headers.get("location")
    if place and reply.failure and reply.failure.kind is FailureKind.REDIRECT:
        reply.failure = reply.failure._replace(detail=f"it redirects to {place}; use that URL")
    if complete_early and reply.ended_s:
        result.lingered_s = time.monotonic() - reply.ended_s
    if response.unread_s is not None:
        result.unread_s = response.unread_s
        result.lingered_s = max(result.lingered_s, result.unread_s)
    if reply.failure is None and isinstance(reader, _Tee):
        result.upstream_body = bytes(reader.body)
        result.upstream_type = response.content_type
