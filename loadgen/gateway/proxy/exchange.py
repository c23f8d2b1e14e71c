"""One attempt through the gateway: forward it, apply its fault, relay the reply, record it."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress

import anyio
from aiohttp import web

from loadgen.errors import CallError
from loadgen.failures import Failure, FailureKind
from loadgen.faults.effect import Effect
from loadgen.faults.schedule import Attempt
from loadgen.gateway.guards.guarded_call import LONGEST_HOLD_S, GuardedCall
from loadgen.gateway.pool.fault_selection import Observation
from loadgen.gateway.proxy import downstream
from loadgen.gateway.proxy.request import ProxiedRequest
from loadgen.gateway.proxy.response_tap import ResponseTap
from loadgen.gateway.proxy.run_state import RunState
from loadgen.gateway.proxy.sources import Responder, refusal, whole
from loadgen.gateway.proxy.upstream import StreamedResponse
from loadgen.recording.recorder import Observed
from loadgen.recording.usage import came_whole, tokens_used, was_refused
from loadgen.records import GuardAction
from loadgen.wire.core.body_reader import BodyReader
from loadgen.wire.core.reply import Progress, Reply

COMMIT_WAIT_S = 30.0  # how long a write whose caller has gone is followed
MAX_ALTERED_BYTES = 16 * 2**20  # a longer reply passes untouched
OUT_OF_CONNECTIONS = (
    "the gateway ran out of file descriptors or local ports; raise `ulimit -n` or lower the load"
)


class Exchange:
    """One request and its reply. A write or a guarded call may outlive its caller."""

    def __init__(
        self,
        request: web.BaseRequest,
        call: ProxiedRequest,
        run: RunState | None,
        guarded: GuardedCall | None = None,
    ) -> None:
        self.response = web.StreamResponse()
        self.done = anyio.Event()
        self._request = request
        self._call = call
        self._guarded = guarded
        self._run = run if call.counts else None
        self._report = run.problem if run else None
        self._scope = anyio.CancelScope()
        self._received: ResponseTap | None = None  # what the upstream gave
        self._sent: ResponseTap | None = None  # what the caller got
        self._ended = False  # how it ended for the caller is known
        self._caller_gone = False
        self._following = False  # it is to be read to its result, with or without the caller
        # Stamped now, as `_begin` may wait its turn. Between runs it is never recorded.
        self._seen = Observed(call.name, "", run.now_s() if run else 0)
        self._attempt: Attempt | None = None
        self._effect: Effect | None = None
        self._wants_body = False
        self._count = run.faults.count_only(call.name) if run else None
        if self._count and not (call.declared.writes or guarded):
            # The request need not wait to be attributed and digested.
            asyncio.get_running_loop().call_soon(self._begin_quietly)
        else:
            self._begin()

    def _begin(self) -> None:
        if self._run and self._attempt is None:
            self._attempt = self._run.begin(self._call, self._seen)
            self._run.unanswered[self._write_record] = self._seen
            if self._count:
                self._count(self._attempt)

    def _begin_quietly(self) -> None:
        with suppress(Exception):  # it is begun again before it is answered, and fails there
            self._begin()

    async def run(self, source: Responder) -> None:
        """Answer the request from `source`, through any fault, and record the attempt."""
        try:
            with self._scope:
                await self._serve(source)
        except ConnectionError:
            self.hang_up()
        except anyio.get_cancelled_exc_class():
            self.hang_up()
            raise
        finally:
            self.done.set()
            if self._guarded:
                self._guarded.release()
            self._write_record()

    def hang_up(self) -> None:
        """The caller has gone. So does the upstream request, unless its result is needed."""
        self._caller_gone = True
        self._end_short(FailureKind.TIMEOUT)
        guarded = self._guarded
        if guarded and guarded.waiting:
            return  # the guards decide
        if self._following:
            wait_s = LONGEST_HOLD_S if guarded and guarded.follows else COMMIT_WAIT_S
            delay_s = self._effect.delay_s if self._effect else 0.0
            self._scope.deadline = anyio.current_time() + delay_s + wait_s
            return
        self._scope.cancel()
        if guarded and self._seen.failure == Failure(FailureKind.TIMEOUT):
            guarded.note_hang_up(self._seen.forwarded)

    @property
    def _needs_result(self) -> bool:
        return self._call.declared.writes or bool(self._guarded and self._guarded.follows)

    async def _passes(self, guarded: GuardedCall) -> bool:
        """Wait for the guards, and answer in the upstream's place if one stops the attempt."""
        await guarded.admit(self._attempt.owner if self._attempt else None)
        if answer := guarded.answer():
            response, failure = answer
            if failure:
                self._end(failure)
            await self._relay(response)
        elif self._caller_gone and guarded.action is None:  # no `cancel`, so it is still sent
            self._following = self._needs_result
            self.hang_up()
        return guarded.action is None

    async def _serve(self, source: Responder) -> None:
        if self._guarded and not await self._passes(self._guarded):
            return
        if self._run and self._attempt and not self._count:
            self._attempt, hit, self._wants_body = await self._run.faults.choose(self._attempt)
            self._effect = hit.effect_for(self._call.error_body) if hit else None
            if not (self._ended or self._guarded):
                self._seen.started_s = self._attempt.started_s
        effect = self._effect
        if effect and not effect.needs_reply:
            self._fire(effect)
        if effect and effect.delay_s:
            # A slow write is on its way, and arrives whether or not its caller waits.
            self._following = effect.forward and (self._following or self._call.declared.writes)
            await anyio.sleep(effect.delay_s)
        if effect and effect.reply:
            await self._relay(whole(*effect.reply))
        elif effect is None or effect.forward:
            await self._forward(source)
        if effect and self._seen.fault and effect.ending != "complete":
            if effect.ending == "hang" and self._run and not self._caller_gone:
                with anyio.move_on_after(effect.hang_s):
                    await self._run.over.wait()
            self._end(Failure(FailureKind.CONNECTION))
            self.break_connection()

    async def _forward(self, source: Responder) -> None:
        if self._caller_gone and not self._following:
            return
        if self._run and self._call.name in self._run.cut_off:
            await self._relay(refusal(self._call, 402, "loadgen: the run's spend cap is reached"))
            return
        self._following, self._seen.forwarded = self._needs_result, True
        try:
            async with source(self._call) as response:
                if self._following:
                    if not self._call.invocation:  # this stands if the body never comes
                        self._seen.upstream_status = response.status
                    await self._follow(response.with_chunks(self._watched(response)))
                else:
                    self._note_upstream(response.status)
                    await self._pass_on(response)
        except CallError as error:
            if self._disconnected():
                self.hang_up()  # it went first
            if error.kind is FailureKind.CONNECTION:  # as the caller would have had it directly
                self._end_short(error.kind)
                self.break_connection()
                return
            self._following = self._seen.forwarded = False
            if error.kind is FailureKind.GENERATOR and self._report:
                self._report(OUT_OF_CONNECTIONS)
            self._end(error.failure)
            await self._relay(refusal(self._call, 502, f"loadgen: {self._call.name}: {error}"))

    async def _pass_on(self, response: StreamedResponse) -> None:
        if self._caller_gone:
            return
        if self._effect and self._effect.needs_reply and 200 <= response.status < 300:
            await self._alter(response, self._effect)
        else:
            self._received = self._tap(response)
            await self._relay(response, self._received)

    async def _follow(self, response: StreamedResponse) -> None:
        """Read a reply to its result, with or without the caller."""
        try:
            await self._pass_on(response)
        except ConnectionError:
            if not self._disconnected():
                raise
            self.hang_up()
        while self._following:
            await anext(response.chunks, None)

    async def _watched(self, response: StreamedResponse) -> AsyncIterator[bytes]:
        """Pass a reply on, and note its result, which HTTP 200 does not tell."""
        reader = self._call.reader() or BodyReader()
        reader.start(response.status, response.headers.get("content-type", ""))

        def conclude(is_whole: bool = False) -> None:
            if not self._following:
                return
            reply = reader.finish()
            self._note_upstream(response.status, reply)
            if self._guarded and self._call.declared.writes:
                self._guarded.note_result(response, reply, reader.received() if is_whole else None)

        try:
            async for chunk in response.chunks:
                reader.feed(chunk, 0.0)
                if reader.progress is Progress.DONE:
                    conclude()
                yield chunk
            conclude(is_whole=True)
        finally:
            conclude()

    def _disconnected(self) -> bool:
        return self._request.transport is None or self._request.transport.is_closing()

    async def _alter(self, response: StreamedResponse, effect: Effect) -> None:
        held, failure = bytearray(), None
        try:
            async for chunk in response.chunks:
                held += chunk
                if len(held) > MAX_ALTERED_BYTES:
                    break
        except Exception as error:
            failure = error  # raised again once the caller has had what came before it
        self._received = received = self._tap(response)
        body, altered = bytes(held), None
        if failure is None and len(body) <= MAX_ALTERED_BYTES:
            received.feed(body)
            if received.failure is None:
                altered = effect.body_for(body, received.content_type)
        if altered is None:
            self._received = self._tap(response)
            chunks = _replayed(body, failure, response.chunks)
            await self._relay(response.with_chunks(chunks), self._received)
            return
        self._fire(effect)
        self._observe(received)
        if effect.ending == "complete":
            if "content-length" in response.headers:
                response.headers["content-length"] = str(len(altered))
            await self._relay(response.with_chunks(_replayed(altered, None, response.chunks)))
        elif not effect.silent:
            # The head still promises the whole body, which is how the caller can tell.
            sent = await self._send_head(response, self._tap(response))
            sent.feed(altered)
            await self.response.write(altered)

    async def _relay(self, response: StreamedResponse, received: ResponseTap | None = None) -> None:
        sent = await self._send_head(response, received or self._tap(response))
        bodiless = self._call.method == "HEAD" or response.status in (204, 304)
        transport = self._request.transport
        if response.splice and transport and "transfer-encoding" in self.response.headers:
            await response.splice(downstream.sink_to(transport, sent))
        async for chunk in response.chunks:
            if not bodiless:
                sent.feed(chunk)
                await self.response.write(chunk)
        ending_s = time.monotonic()
        await self.response.write_eof()
        had_all = "content-length" in response.headers or sent.told_all
        self._end_whole(sent, sent.fed_s if had_all else ending_s)

    async def _send_head(self, response: StreamedResponse, tap: ResponseTap) -> ResponseTap:
        self._begin()
        self.response = web.StreamResponse(status=response.status, headers=response.headers)
        await self.response.prepare(self._request)
        self._sent, self._seen.status, self._seen.headers = tap, response.status, response.headers
        return tap

    def break_connection(self) -> None:
        transport = self._request.transport
        if transport is None:
            return
        if self._sent:
            transport.close()  # a reset could overtake the part that was sent
        else:
            downstream.reset(transport)

    def _tap(self, response: StreamedResponse) -> ResponseTap:
        return ResponseTap(
            response.status, response.headers.get("content-type", ""), self._call.reader()
        )

    def _fire(self, effect: Effect) -> None:
        seen = self._seen
        seen.fault, seen.fault_at, seen.fault_damage = effect.kind, effect.at, effect.damage

    def _note_upstream(self, status: int, reply: Reply | None = None) -> None:
        self._following = False
        self._seen.upstream_status, self._seen.upstream_reply = status, reply
        if self._run:
            self._seen.landed_s = self._run.now_s()

    def _observe(self, received: ResponseTap) -> None:
        """Tell the faults of a whole, good reply, if they have a use for it."""
        attempt = self._attempt
        if not (self._run and attempt and (attempt.charges or self._wants_body)):
            return
        if received.status < 300 and received.failure is None:
            reply, body = received.completion, received.body if self._wants_body else None
            tokens = tokens_used(self._call.content, reply) if reply and self._call.api else None
            self._run.faults.observe(Observation(attempt, tokens, body, received.content_type))
        elif (reply := received.completion) and came_whole(reply):
            tokens = tokens_used(self._call.content, reply)
            self._run.faults.observe(Observation(attempt, tokens, None, ""))
        elif was_refused(received.status):
            self._release_quota()

    def _release_quota(self) -> None:
        if self._run and self._attempt and self._attempt.charges and self._seen.model:
            self._run.faults.observe(Observation(self._attempt, 0, None, ""))

    def _end_whole(self, sent: ResponseTap, at_s: float) -> None:
        """End an attempt whose reply was whole, at a time from before its last write.

        After that write, the caller may have begun its next call in another process, and an
        identical call that begins before this one has ended is taken for a retry.
        """
        if not self._ended and (self._run or self._guarded):
            self._end(None if sent.resumable else sent.failure, at_s)
            if sent is self._received:
                self._observe(sent)

    def _end_short(self, kind: FailureKind) -> None:
        """End an attempt whose body did not end. SDKs hang up once they have read [DONE]."""
        sent = self._sent
        if sent and sent.told_all:
            self._end_whole(sent, sent.fed_s)
        self._end(Failure(kind))

    def _end(self, failure: Failure | None, at_s: float | None = None) -> None:
        self._begin()
        if self._ended:
            return
        self._ended, self._seen.failure = True, failure
        if self._run:
            self._seen.ended_s = self._run.run_time_s(at_s or time.monotonic())
        if self._guarded:
            damage = Failure(self._seen.fault_damage) if self._seen.fault_damage else None
            self._guarded.caller_done(failure or damage, self._sent)

    def _write_record(self) -> None:
        if self._run and self._write_record in self._run.unanswered:
            del self._run.unanswered[self._write_record]
            self._end_short(FailureKind.STOPPED)
            if not self._seen.forwarded:
                self._release_quota()
            if guarded := self._guarded:
                self._seen.guard, self._seen.guard_wait_s = guarded.action, guarded.wait_s
                if guarded.waiting:  # it is recorded as never sent, so it must never be
                    self._seen.guard = GuardAction.DROPPED
                    self._scope.cancel()
                    self.break_connection()
            self._run.end(self._seen, self._call, self._received, self._sent)
            self._run = None  # if still in flight, it goes on as it would between runs


async def _replayed(
    start: bytes, failure: Exception | None, rest: AsyncIterator[bytes]
) -> AsyncIterator[bytes]:
    yield start
    if failure:
        raise failure
    async for chunk in rest:
        yield chunk
