"""One attempt through the gateway: forward it, apply its fault, relay the reply, record it."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import suppress

import anyio

from loadgen.errors import CallError
from loadgen.failures import Failure, FailureKind
from loadgen.faults.effect import Effect
from loadgen.faults.schedule import Attempt
from loadgen.gateway.guards.guarded_call import LONGEST_HOLD_S, GuardedCall
from loadgen.gateway.pool.fault_selection import Observation
from loadgen.gateway.proxy.downstream import CallerConnection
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
        caller: CallerConnection,
        call: ProxiedRequest,
        run: RunState | None,
        guarded: GuardedCall | None = None,
    ) -> None:
        self._caller = caller
        self._call = call
        self._guarded = guarded
        self._run = run if call.counts else None
        self._report = run.problem if run else None
        self._task: asyncio.Task[None] | None = None  # while it runs
        self._deadline: asyncio.TimerHandle | None = None
        self._received: ResponseTap | None = None  # what the upstream gave
        self._sent: ResponseTap | None = None  # what the caller got
        self._ended = False  # how it ended for the caller is known
        self._whole_s: float | None = None  # when its reply ended, if it is to be judged later
        self._waited_s = 0.0  # for guards and injected delays
        self._caller_gone = False
        self._following = False  # it is to be read to its result, with or without the caller
        # Stamped now, as `_begin` may wait its turn. Between runs it is never recorded.
        now_s = run.now_s() if run else 0
        self._seen = Observed(call.name, "", now_s, model=call.dependency.is_model)
        self._attempt: Attempt | None = None
        self._effect: Effect | None = None
        self._wants_body = False
        self._count = run.faults.count_only(call.name) if run else None
        if not (self._run and self._count) or guarded or call.declared.writes:
            self._begin()
        elif self._seen.model:  # the request need not wait to be attributed and digested
            self._run.backlog.add(call.name, self._begin, len(call.body))
        else:  # sooner, as the gateway's health counts a tool's call only if it is a task's
            asyncio.get_running_loop().call_soon(self._begin_quietly)
        if self._run:
            self._run.unanswered[self._finish] = self._seen

    def _begin(self) -> None:
        if self._run and self._attempt is None:
            self._attempt = self._run.begin(self._call, self._seen)
            if self._count:
                self._count(self._attempt)

    def _begin_quietly(self) -> None:
        with suppress(Exception):  # it is begun again for its record, and fails there
            self._begin()

    async def run(self, source: Responder) -> None:
        """Answer the request from `source`, through any fault, and record the attempt."""
        self._task, self._caller.on_hang_up = asyncio.current_task(), self.hang_up
        try:
            await self._serve(source)
        except ConnectionError:
            self.hang_up()
        except asyncio.CancelledError:
            pass  # by `hang_up` or at exit, and the task ends here anyway
        except Exception:
            self._break_connection()
            raise
        finally:
            self._task = None
            if self._deadline:
                self._deadline.cancel()
            if self._guarded:
                self._guarded.release()
            self._finish()

    def _cancel(self) -> None:
        if self._task:
            self._task.cancel()

    def hang_up(self) -> None:
        """The caller has gone. So does the upstream request, unless its result is needed."""
        self._caller_gone = True
        if self._whole_s is None:
            self._end_short(FailureKind.TIMEOUT)
        guarded = self._guarded
        if guarded and guarded.waiting:
            return  # the guards decide
        if self._following:
            wait_s = LONGEST_HOLD_S if guarded and guarded.follows else COMMIT_WAIT_S
            delay_s = self._effect.delay_s if self._effect else 0.0
            later = asyncio.get_running_loop().call_later
            self._deadline = self._deadline or later(delay_s + wait_s, self._cancel)
            return
        self._cancel()
        if guarded and self._seen.failure == Failure(FailureKind.TIMEOUT):
            guarded.note_hang_up(self._seen.forwarded)

    @property
    def _needs_result(self) -> bool:
        return self._call.declared.writes or bool(self._guarded and self._guarded.follows)

    async def _wait_for(self, wait: Awaitable[None]) -> None:
        """Wait for something that the profile asks for, and so is not the gateway's own delay."""
        began_s = time.monotonic()
        await wait
        self._waited_s += time.monotonic() - began_s

    async def _passes(self, guarded: GuardedCall) -> bool:
        """Wait for the guards, and answer in the upstream's place if one stops the attempt."""
        await self._wait_for(guarded.admit(self._attempt.owner if self._attempt else None))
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
        self._following |= self._call.declared.writes  # it arrives whether or not its caller waits
        if self._run and self._attempt and not self._count:
            self._attempt, hit, self._wants_body = await self._run.faults.choose(self._attempt)
            self._effect = hit.effect_for(self._call.error_body) if hit else None
            if not (self._ended or self._guarded):
                self._seen.started_s = self._attempt.started_s
        effect = self._effect
        self._following &= effect is None or effect.forward
        if effect and not effect.needs_reply:
            self._fire(effect)
        if effect and effect.delay_s:
            await self._wait_for(asyncio.sleep(effect.delay_s))
        if effect and effect.reply:
            await self._relay(whole(*effect.reply))
        elif effect is None or effect.forward:
            await self._forward(source)
        if effect and self._seen.fault and effect.ending != "complete":
            if effect.ending == "hang" and self._run and not self._caller_gone:
                with anyio.move_on_after(effect.hang_s):
                    await self._run.over.wait()
            self._end(Failure(FailureKind.CONNECTION))
            self._break_connection()

    async def _forward(self, source: Responder) -> None:
        if self._caller_gone and not self._following:
            return
        if self._run and self._call.name in self._run.cut_off:
            await self._relay(refusal(self._call, 402, "loadgen: the run's spend cap is reached"))
            return
        self._following, self._seen.forwarded = self._needs_result, True
        if (arrived_s := self._call.arrived_s) is not None:
            self._seen.request_delay_s = time.monotonic() - arrived_s - self._waited_s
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
            if self._caller.closed:
                self.hang_up()  # it went first
            if error.kind is FailureKind.CONNECTION:  # as the caller would have had it directly
                self._end_short(error.kind)
                self._break_connection()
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
            if not self._caller.closed:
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

    async def _alter(self, response: StreamedResponse, effect: Effect) -> None:
        body, unaltered = await response.read_ahead(MAX_ALTERED_BYTES)
        self._received = received = self._tap(response)
        altered = None
        if body is not None:
            received.feed(body)
            if received.failure is None:
                altered = effect.body_for(body, received.content_type)
        if altered is None:
            self._received = self._tap(response)
            await self._relay(unaltered, self._received)
            return
        self._fire(effect)
        self._observe(received)
        if effect.ending == "complete":
            if "content-length" in response.headers:
                response.headers["content-length"] = str(len(altered))
            await self._relay(response.preceded_by(altered))
        elif not effect.silent:
            # The head still promises the whole body, which is how the caller can tell.
            sent = self._start_reply(response, self._tap(response))
            sent.feed(altered)
            await self._caller.write(altered)

    async def _relay(self, response: StreamedResponse, received: ResponseTap | None = None) -> None:
        caller, last = self._caller, None
        sent = self._start_reply(response, received or self._tap(response))
        if response.splice and caller.has_body:
            last = await response.splice(caller.sink(sent.feed))
        if last is None:
            await caller.write(b"")  # the head does not wait for the body
            async for chunk in response.chunks:
                if caller.has_body:
                    sent.feed(chunk)
                    await caller.write(chunk)
        elif last:
            sent.feed(last)
        ending_s = sent.fed_s if "content-length" in response.headers else time.monotonic()
        await caller.end(last or b"")
        if self._guarded or self._effect or self._tells_faults:
            self._end_whole(sent, ending_s)
        else:  # nothing waits for it to be decoded
            self._whole_s = ending_s

    def _start_reply(self, response: StreamedResponse, tap: ResponseTap) -> ResponseTap:
        self._caller.start(response.status, response.headers)
        self._sent, self._seen.status, self._seen.headers = tap, response.status, response.headers
        self._seen.headers_epoch_s = time.time()
        return tap

    def _break_connection(self) -> None:
        if self._sent:
            self._caller.close()  # a reset could overtake the part that was sent
        else:
            self._caller.reset()

    def _tap(self, response: StreamedResponse) -> ResponseTap:
        return ResponseTap(
            response.status, response.headers.get("content-type", ""), self._call.reader
        )

    def _fire(self, effect: Effect) -> None:
        seen = self._seen
        seen.fault, seen.fault_at, seen.fault_damage = effect.kind, effect.at, effect.damage

    def _note_upstream(self, status: int, reply: Reply | None = None) -> None:
        self._following = False
        self._seen.upstream_status, self._seen.upstream_reply = status, reply
        if self._run:
            self._seen.landed_s = self._run.now_s()

    @property
    def _tells_faults(self) -> bool:
        return bool(self._attempt and (self._attempt.charges or self._wants_body))

    def _observe(self, received: ResponseTap) -> None:
        """Tell the faults of a whole, good reply, if they have a use for it."""
        attempt = self._attempt
        if not (self._run and attempt and self._tells_faults):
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
            at_s = sent.fed_s if sent.told_all else at_s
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

    def _finish(self) -> None:
        """End the attempt as it stands, and queue its record."""
        if not (self._run and self._run.unanswered.pop(self._finish, None)):
            return
        if self._whole_s is None:
            self._end_short(FailureKind.STOPPED)
        if not self._seen.forwarded:
            self._release_quota()
        if guarded := self._guarded:
            self._seen.guard, self._seen.guard_wait_s = guarded.action, guarded.wait_s
            if guarded.waiting:  # it is recorded as never sent, so it must never be
                self._seen.guard = GuardAction.DROPPED
                self._cancel()
                self._break_connection()
        is_held = self._effect and self._effect.needs_reply  # for the fault to alter
        if (delays := self._call.reply_delays) and not (is_held or self._caller.was_slow):
            self._seen.reply_delay_s, self._seen.end_delay_s = delays.first_s, delays.end_s
        tap = self._received or self._sent
        held_bytes = len(self._call.body) + (tap.held_bytes if tap else 0)
        self._run.backlog.add(self._call.name, self._record, held_bytes)

    def _record(self) -> None:
        if self._sent and self._whole_s is not None:
            self._end_whole(self._sent, self._whole_s)
        if self._run:
            self._run.end(self._seen, self._call, self._received, self._sent)
        self._run = None  # if still in flight, it goes on as it would between runs
