"""One attempt through the gateway: forward it, apply its fault, relay the reply, record it."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress

import anyio
import msgspec
from aiohttp import web

from loadgen.errors import CallError
from loadgen.faults.effect import Effect
from loadgen.faults.schedule import Attempt
from loadgen.gateway.pool.fault_selection import Observation
from loadgen.gateway.proxy import downstream
from loadgen.gateway.proxy.request import ProxiedRequest
from loadgen.gateway.proxy.response_tap import ResponseTap
from loadgen.gateway.proxy.run_state import RunState
from loadgen.gateway.proxy.sources import Responder, refusal, whole
from loadgen.gateway.proxy.upstream import StreamedResponse
from loadgen.records import CallRecord
from loadgen.wire.core.headers import committed, retry_after_s
from loadgen.wire.core.reply import Progress
from loadgen.wire.mcp import reader as mcp
from loadgen.wire.mcp.reader import McpReader

COMMIT_WAIT_S = 30.0  # how long a write whose caller has gone is followed
MAX_ALTERED_BYTES = 16 * 2**20  # a longer reply passes untouched
OUT_OF_CONNECTIONS = (
    "the gateway ran out of file descriptors or local ports; raise `ulimit -n` or lower the load"
)


class Exchange:
    """A write runs as a task of its own, since it may outlive the caller's connection."""

    def __init__(
        self, request: web.BaseRequest, call: ProxiedRequest, ledger: RunState | None
    ) -> None:
        self.response = web.StreamResponse()
        self.done = anyio.Event()
        self._request = request
        self._call = call
        self._ledger = ledger if call.counts else None
        self._report = ledger.problem if ledger else None
        self._scope = anyio.CancelScope()
        self._received: ResponseTap | None = None  # what the upstream gave
        self._sent: ResponseTap | None = None  # what the caller got
        self._settled = False  # how it ended for the caller is known
        self._caller_gone = False
        self._awaiting_commit = False
        self._record = CallRecord(call.name, "", 0, 0)  # between runs it is never written
        self._attempt: Attempt | None = None
        self._effect: Effect | None = None
        self._wants_body = False
        self._count = ledger.faults.count_only(call.name) if ledger else None
        if self._count and not call.declared.writes:
            # The request need not wait to be attributed and digested.
            asyncio.get_running_loop().call_soon(self._begin_quietly)
        else:
            self._begin()

    def _begin(self) -> None:
        if self._ledger and self._attempt is None:
            self._record, self._attempt = self._ledger.begin(self._call)
            self._ledger.unanswered.add(self._write_record)
            if self._count:
                self._count(self._attempt)

    def _begin_quietly(self) -> None:
        with suppress(Exception):  # it is begun again before it is answered, and fails there
            self._begin()

    async def run(self, source: Responder) -> None:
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
            self._write_record()

    def hang_up(self) -> None:
        """The caller has gone. So does the upstream request, unless a write's fate is unknown."""
        self._caller_gone = True
        self._settle_short("caller gave up")
        if self._awaiting_commit:
            self._scope.deadline = anyio.current_time() + COMMIT_WAIT_S
        else:
            self._scope.cancel()

    async def _serve(self, source: Responder) -> None:
        if self._ledger and self._attempt and not self._count:
            self._attempt, hit, self._wants_body = await self._ledger.faults.choose(self._attempt)
            self._effect = hit.effect_for(self._call.error_body) if hit else None
            if not self._settled:
                self._record.started_s = self._attempt.started_s
        effect = self._effect
        if effect and not effect.needs_reply:
            self._fire(effect)
        if effect and effect.delay_s:
            await anyio.sleep(effect.delay_s)
        if effect and effect.reply:
            await self._relay(whole(*effect.reply))
        elif effect is None or effect.forward:
            await self._forward(source)
        if effect and self._record.fault and effect.ending != "complete":
            if effect.ending == "hang" and self._ledger:
                with anyio.move_on_after(effect.hang_s):
                    await self._ledger.over.wait()
            self._settle(effect.error)
            self.break_connection()

    async def _forward(self, source: Responder) -> None:
        if self._caller_gone:
            return
        self._awaiting_commit, self._record.committed = self._call.declared.writes, None
        try:
            async with source(self._call) as answer:
                if self._awaiting_commit and self._call.invocation and answer.status < 300:
                    await self._follow(answer.with_chunks(self._watched(answer)))
                else:
                    self._learn_commit(committed(answer.status))
                    await self._pass_on(answer)
        except CallError as error:
            if self._disconnected():
                self.hang_up()  # it went first
            if error.kind == "connection":  # the caller gets what it would have got directly
                self._settle_short(str(error))
                self.break_connection()
                return
            self._learn_commit(False)
            if error.kind == "generator" and self._report:
                self._report(OUT_OF_CONNECTIONS)
            self._settle(str(error))
            await self._relay(refusal(self._call, 502, f"loadgen: {self._call.name}: {error}"))

    async def _pass_on(self, answer: StreamedResponse) -> None:
        if self._caller_gone:
            return
        if self._effect and self._effect.needs_reply and 200 <= answer.status < 300:
            await self._alter(answer, self._effect)
        else:
            self._received = self._tally(answer)
            await self._relay(answer, self._received)

    async def _follow(self, answer: StreamedResponse) -> None:
        """Read an MCP write to its result, with or without the caller."""
        try:
            await self._pass_on(answer)
        except ConnectionError:
            if not self._disconnected():
                raise
            self.hang_up()
        while self._awaiting_commit:
            await anext(answer.chunks, None)

    async def _watched(self, answer: StreamedResponse) -> AsyncIterator[bytes]:
        """HTTP 200 cannot say that an MCP write committed: a stream opens before the tool runs."""
        reader = McpReader(tool_call=True)
        reader.start(answer.status, answer.headers.get("content-type", ""))

        def conclude() -> None:
            if self._awaiting_commit:
                reply = reader.finish()
                self._learn_commit(mcp.committed(answer.status, reply))

        try:
            async for chunk in answer.chunks:
                reader.feed(chunk, 0.0)
                if reader.progress is Progress.DONE:
                    conclude()
                yield chunk
        finally:
            conclude()

    def _disconnected(self) -> bool:
        return self._request.transport is None or self._request.transport.is_closing()

    async def _alter(self, answer: StreamedResponse, effect: Effect) -> None:
        held, failure = bytearray(), None
        try:
            async for chunk in answer.chunks:
                held += chunk
                if len(held) > MAX_ALTERED_BYTES:
                    break
        except Exception as error:
            failure = error  # raised again once the caller has had what came before it
        self._received = received = self._tally(answer)
        body, altered = bytes(held), None
        if failure is None and len(body) <= MAX_ALTERED_BYTES:
            received.feed(body)
            if received.error is None:
                altered = effect.body_for(body, received.content_type)
        if altered is None:
            self._received = self._tally(answer)
            chunks = _replayed(body, failure, answer.chunks)
            await self._relay(answer.with_chunks(chunks), self._received)
            return
        self._fire(effect)
        self._observe(received)
        if effect.ending == "complete":
            if "content-length" in answer.headers:
                answer.headers["content-length"] = str(len(altered))
            await self._relay(answer.with_chunks(_replayed(altered, None, answer.chunks)))
        elif not effect.silent:
            # The head still promises the whole body, which is how the caller can tell.
            sent = await self._send_head(answer, self._tally(answer))
            sent.feed(altered)
            await self.response.write(altered)

    async def _relay(self, answer: StreamedResponse, received: ResponseTap | None = None) -> None:
        sent = await self._send_head(answer, received or self._tally(answer))
        bodiless = self._call.method == "HEAD" or answer.status in (204, 304)
        transport = self._request.transport
        if answer.splice and transport and "transfer-encoding" in self.response.headers:
            await answer.splice(downstream.sink_to(transport, sent))
        async for chunk in answer.chunks:
            if not bodiless:
                sent.feed(chunk)
                await self.response.write(chunk)
        ending_s = time.monotonic()
        await self.response.write_eof()
        had_all = "content-length" in answer.headers or sent.told_all
        self._settle_whole(sent, sent.fed_s if had_all else ending_s)

    async def _send_head(self, answer: StreamedResponse, tally: ResponseTap) -> ResponseTap:
        self._begin()
        self.response = web.StreamResponse(status=answer.status, headers=answer.headers)
        await self.response.prepare(self._request)
        self._sent, self._record.status = tally, answer.status
        if answer.status >= 400:
            self._record.retry_after_s = retry_after_s(answer.headers, time.time())
        return tally

    def break_connection(self) -> None:
        transport = self._request.transport
        if transport is None:
            return
        if self._sent:
            transport.close()  # a reset could overtake the part that was sent
        else:
            downstream.reset(transport)

    def _tally(self, answer: StreamedResponse) -> ResponseTap:
        return ResponseTap(
            answer.status, answer.headers.get("content-type", ""), self._call.reader()
        )

    def _fire(self, effect: Effect) -> None:
        self._record.fault, self._record.fault_at = effect.kind, effect.at

    def _learn_commit(self, committed: bool | None) -> None:
        self._awaiting_commit = False
        self._record.committed = committed if self._call.declared.writes else None

    def _observe(self, received: ResponseTap) -> None:
        """Tell the faults of a whole, good reply, if they have a use for it."""
        attempt = self._attempt
        if not (self._ledger and attempt and (attempt.charges or self._wants_body)):
            return
        if received.status < 300 and received.error is None:
            usage, body = received.usage, received.body if self._wants_body else None
            tokens = None if usage.input is None else usage.input + (usage.output or 0)
            self._ledger.faults.observe(Observation(attempt, tokens, body, received.content_type))

    def _settle_whole(self, sent: ResponseTap, at_s: float) -> None:
        """`at_s` is from before the last write.

        After it, the caller may have begun its next call in another process, and an identical
        call that begins before this one has ended is taken for a retry.
        """
        if not self._settled and self._ledger:
            injected = self._effect.error if self._effect and self._record.fault else None
            self._settle(injected or sent.error, at_s)
            if sent is self._received:
                self._observe(sent)

    def _settle_short(self, error: str) -> None:
        """The reply did not reach its end; but SDKs hang up as soon as they have read [DONE]."""
        sent = self._sent
        if sent and sent.told_all:
            self._settle_whole(sent, sent.fed_s)
        self._settle(error)

    def _settle(self, error: str | None, at_s: float | None = None) -> None:
        self._begin()
        if not self._settled and self._ledger:
            ended_s = self._ledger.run_time_s(at_s or time.monotonic())
            self._record.ended_s, self._record.error = max(ended_s, self._record.started_s), error
            self._settled = True

    def _write_record(self) -> None:
        if self._ledger and self._write_record in self._ledger.unanswered:
            self._ledger.unanswered.remove(self._write_record)
            self._settle_short("abandoned")
            self._ledger.end(self._record, self._call, self._received, self._sent)
            # Still in flight, it goes on as it would between runs, and leaves that record alone.
            self._record = msgspec.structs.replace(self._record)
            self._ledger = None


async def _replayed(
    start: bytes, failure: Exception | None, rest: AsyncIterator[bytes]
) -> AsyncIterator[bytes]:
    yield start
    if failure:
        raise failure
    async for chunk in rest:
        yield chunk
