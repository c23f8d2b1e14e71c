"""Makes one task's calls: retries as the profile says, and records every attempt."""

import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from random import Random
from typing import Any, TypeVar

from tenacity import Retrying

from loadgen.errors import CallError
from loadgen.failures import Failure, FailureKind
from loadgen.faults.schedule import Attempt
from loadgen.profile.models.targets.base import AGENT, MODEL, TOOLS
from loadgen.recording.digests import tool_key
from loadgen.recording.recorder import Observed
from loadgen.records import LooseEnd
from loadgen.targets.core.attempt import AttemptResult, Call, make_attempt
from loadgen.targets.core.context import Ended, Job, MessageSocket, Network, Once, Shared, timed_out
from loadgen.targets.core.cookies import CookieJar
from loadgen.targets.core.requests import Request, Response, encode_json
from loadgen.targets.core.retry import Retryable, RetryBudget, policy
from loadgen.targets.core.usage import AgentUsage, model_exchange, quota_tokens
from loadgen.wire.core.body_reader import BodyReader
from loadgen.wire.core.headers import retry_after_s
from loadgen.wire.core.jsonrpc import RpcReply
from loadgen.wire.core.reply import Reader, Reply

T = TypeVar("T")
CLOSE_S = 2.0  # how long a target may take to tidy up after a task


class Caller:
    """One task's way to the network."""

    def __init__(self, shared: Shared, job: Job, network: Network) -> None:
        self.shared = shared
        self.job = job
        self.sent_s: float | None = None  # of the turn's first request, on the monotonic clock
        self.first_token_s: float | None = None
        self.stamped = False  # the last call's end was dated by the kernel's stamp
        self.tls_delay_s = self.ttft_tls_delay_s = 0.0  # as in TurnRecord, for the turn in progress
        self.agent_usage = AgentUsage()
        self.leaked: dict[str, None] = {}  # the other tasks whose marks the target has sent
        self.abandoned = False  # a request to the agent ended while it may have been at work
        self.agent_stopped_s: float | None = None
        self.loose_ends: set[LooseEnd] = set()
        self.denied_tools: set[str] = set()  # these two as in TaskRecord
        self.rerun_tools: set[str] = set()
        self.unclosed: str | None = None
        self._network = network
        self._target = shared.loaded.profile.target
        self.traceparent = shared.marks.traceparent(job.owner.stage, job.owner.place)
        self._cookies: CookieJar | None = None
        self._calls = self._ids = 0
        self._in_parallel = False
        self._discounted_s = 0.0
        self._unread_s = 0.0  # how late a deferred read saw the end of the last attempt

    @property
    def left_s(self) -> float:
        return self.job.left_s(self.shared.now_s())

    def gather(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        self._in_parallel = len(jobs) > 1
        try:
            return self._network.gather(jobs)
        finally:
            self._in_parallel = False

    def discount(self, duration_s: float) -> None:
        """Leave out of every figure the time just spent on a refused request and a new login."""
        self._discounted_s += duration_s
        if not self.job.off_clock:
            self.job.paused_s += duration_s
        if self.sent_s and not self.first_token_s:
            self.sent_s += duration_s

    def fetch_once(self, what: str, fetch: Callable[[], T]) -> T:
        """Fetch something once for all the tasks of this worker."""
        known: Once[T] = self.shared.learned.setdefault(what, Once())
        return known.get(fetch, self.left_s, what)

    def answer(self, call: Call) -> Reply:
        """Call the target itself. If that fails for good, so does the task."""
        return self.answer_in(self.call(call))

    def answer_in(self, result: AttemptResult) -> Reply:
        """The reply to a call to the target. If the call failed, so does the task."""
        reply = result.reply
        if reply.failure:
            raise Ended.by(reply.failure)
        self.first_token_s = self.first_token_s or reply.first_token_s
        return reply

    def call(self, call: Call) -> AttemptResult:
        """Make a call, with its retries. Returns the last attempt, which may have failed."""
        self._calls += 1
        self.stamped = False
        self._add_headers(call.request)
        if call.use and call.use.idempotent:
            call.request.headers["idempotency-key"] = f"{self.job.owner.id}-{self._calls}"
        result = self._with_retries(call, self._calls)
        failure = result.reply.failure
        server_ended_it = failure is None or failure.kind is FailureKind.REPORTED
        if server_ended_it and not self._in_parallel:  # or others used the time
            self.job.paused_s += result.since_read_s
            self.stamped = bool(result.since_read_s and result.response and result.response.stamped)
        return result

    def send_unrecorded(self, request: Request, until_s: float) -> Reply:
        """Send something that is no part of the task, whatever its deadline, and with no record."""
        return self.attempt_unrecorded(request, until_s).reply

    def attempt_unrecorded(self, request: Request, until_s: float) -> AttemptResult:
        """Like `send_unrecorded`, but it gives the head of the reply too."""
        reader, timeout_s = BodyReader(), until_s - time.monotonic()
        try:
            response = self._network.send(self._add_headers(request), reader, timeout_s)
        except CallError as error:
            return AttemptResult(Reply(failure=error.failure))
        return AttemptResult(reader.finish(), response)

    def note_unclosed(self, cause: str) -> None:
        """Note that the task has left something open at the target. The report tells of it."""
        self.unclosed = self.unclosed or cause

    def websocket(self, on_unasked: Callable[[bytes], None]) -> MessageSocket:
        return self._network.websocket(on_unasked)

    def send_aside(self, request: Request, reader: Reader, timeout_s: float) -> Callable[[], None]:
        """Send something while the task goes on, unrecorded. Returns a function that stops it."""

        def send() -> None:
            with suppress(CallError):
                self._network.send(self._add_headers(request), reader, timeout_s)

        return self._network.spawn(send)

    def _add_headers(self, request: Request) -> Request:
        request.headers.setdefault("traceparent", self.traceparent)
        if self._cookies:
            self._cookies.add_to(request)
        return request

    def _with_retries(self, call: Call, number: int) -> AttemptResult:
        retry = self._target.retry
        if retry is None:
            return self._attempt(call, number)
        budget = None
        if retry.budget is not None:
            budget = self.shared.budgets.setdefault(call.dependency, RetryBudget(retry.budget))
            budget.deposit()
        results: list[AttemptResult] = []

        def attempt() -> None:
            request = self._add_headers(call.renew()) if results and call.renew else call.request
            results[:] = [result := self._attempt(call._replace(request=request), number)]
            if isinstance(result.reply, RpcReply) and result.reply.refused:
                return
            if call.once and result.may_have_run:
                return
            status = result.response.status if result.response else 0
            headers = result.response.headers if result.response else {}
            if result.reply.failure and (status < 300 or _retries(status, headers, retry.statuses)):
                raise Retryable(str(result.reply.failure), retry_after_s(headers, time.time()))

        def back_off(wait_s: float) -> None:
            """Wait from the failure, and not from when its stream was given up."""
            self.pause(wait_s - results[0].since_read_s)

        with suppress(Retryable):
            Retrying(sleep=back_off, **policy(retry, budget, self.random(number)))(attempt)
        return results[0]

    def record_invalid(self, tool: str | None, failure: Failure, dependency: str = TOOLS) -> None:
        """Record a tool call that could not even be made, as that is a failed call too."""
        now_s, key = self.shared.now_s(), self.shared.marks.digest(encode_json(str(failure)))
        self._calls += 1
        seen = Observed(dependency, key, now_s, self.job.owner.id, self._calls, tool=tool)
        seen.failure = failure
        self.shared.calls.append(self.shared.recorder.record(seen))

    def reveal(
        self,
        tool: str,
        args: dict[str, Any],
        started_s: float,
        ended_s: float,
        failure: FailureKind | None,
        result: str | None,
        writes: bool,
    ) -> None:
        """Record a tool call that the agent made by itself. The times are monotonic."""
        shared = self.shared
        self._calls += 1
        seen = Observed(
            dependency=TOOLS,
            key=tool_key(shared.marks, tool, args),
            started_s=started_s - shared.origin_s,
            ended_s=ended_s - shared.origin_s,
            task=self.job.owner.id,
            call=self._calls,
            revealed=True,
            place=tool,
            tool=tool,
            args=args,
            writes=writes,
            leaked=self._others_in(encode_json(args)),
            failure=None if failure is None else Failure(failure),
            reply=None if result is None else result.encode(errors="replace"),
        )
        shared.calls.append(shared.recorder.record(seen))

    def random(self, purpose: object) -> Random:
        """A generator apart from the task's own, so that a retry does not change its words."""
        return Random(f"{self.job.seed}/{purpose}")

    def new_id(self) -> str:
        """An id unique to this task and run. It is a UUID, as some servers take nothing else."""
        self._ids += 1
        return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{self.job.owner.id}/{self._ids}"))

    def pause(self, duration_s: float, where: str = "while waiting to retry") -> None:
        left_s = self.left_s
        time.sleep(max(0.0, min(duration_s, left_s)))
        if duration_s >= left_s:
            raise timed_out(where)

    def _attempt(self, call: Call, number: int) -> AttemptResult:
        shared, request = self.shared, call.request
        started_s = shared.now_s()
        left_s = self.job.left_s(started_s)
        if left_s <= 0:
            raise timed_out(f"before it could call {call.place}")
        timeout_s = min(left_s, self._target.timeout or left_s)
        own = not call.preparatory and shared.is_own(call.dependency, call.tool)
        if call.tool and call.use:  # the model chose the order of these arguments
            key = tool_key(shared.marks, call.tool, call.use.args)
        else:
            key = shared.marks.digest(request.address.path + request.content)
        attempt = Attempt(
            call.dependency, call.tool, self.job.owner, key, started_s, len(request.content)
        )
        if shared.has_faults and call.dependency == MODEL:
            attempt.size_for_model(request.content)
        effect = shared.injector.choose(attempt) if own and shared.has_faults else None
        keep_body = shared.injector.wants_bodies(call.dependency, call.tool)
        result = AttemptResult(Reply(failure=Failure(FailureKind.STOPPED)))
        self._skip_unread_time()
        if not call.preparatory:
            self.sent_s = self.sent_s or time.monotonic()
        discounted_s = self._discounted_s
        try:
            make_attempt(
                call, call.stub or self._network.send, effect, keep_body, timeout_s, result
            )
        except CallError as error:
            result.reply = Reply(failure=_failure_of(error, call))
        finally:
            # A tool may well list others' orders. A model's whole reply is searched as its answer.
            searched = call.dependency == AGENT or (call.tool is None and result.reply.failure)
            if result.reader and searched:
                self.note_leaks(result.reader.received())
            attempt.started_s += self._discounted_s - discounted_s
            if own:
                self._record(call, number, attempt, result)
            if call.dependency == AGENT:
                self.agent_usage.add(call, result)
        self._note_headers(request, result.response)
        self._unread_s = result.unread_s
        if not self._in_parallel:
            self.job.paused_s += result.unread_s
            self._note_tls_delay(call, result.response)
        failure = result.reply.failure
        if failure and failure.abandons and call.dependency == AGENT and not result.upstream_body:
            self.abandoned |= result.forwarded
        if failure and failure.kind is FailureKind.GENERATOR:
            raise Ended(failure.kind, str(failure))
        if failure and failure.kind is FailureKind.TIMEOUT and timeout_s == left_s:
            raise timed_out(f"while waiting for {call.place}")
        return result

    def _note_tls_delay(self, call: Call, response: Response | None) -> None:
        if response is None or self.job.off_clock:
            return
        self.tls_delay_s += response.tls_delay_s
        if not call.preparatory and not self.first_token_s:
            self.ttft_tls_delay_s += response.tls_delay_s

    def _skip_unread_time(self) -> None:
        """Keep one attempt's deferred read out of the wait for a later one's first token."""
        if self._unread_s and self.sent_s:
            self.sent_s += self._unread_s
            if self.first_token_s:
                self.first_token_s += self._unread_s
        self._unread_s = 0.0

    def note_leaks(self, received: bytes) -> None:
        self.leaked |= dict.fromkeys(self._others_in(received))

    def _others_in(self, data: bytes) -> list[str]:
        return [owner.id for owner in self.shared.marks.owners(data) if owner != self.job.owner]

    def _note_headers(self, request: Request, response: Response | None) -> None:
        if response is None:
            return
        if "x-loadgen-simulated" in response.headers:
            self.shared.simulated = True
        if response.cookies:
            self._cookies = self._cookies or CookieJar()
            self._cookies.take_from(request, response)

    def _record(self, call: Call, number: int, attempt: Attempt, result: AttemptResult) -> None:
        shared, reply, use, fault = self.shared, result.reply, call.use, result.fault
        now_s = shared.now_s()
        if shared.has_faults:
            tokens = quota_tokens(call, result, call.dependency == MODEL)
            shared.injector.observe(
                attempt, now_s, tokens, result.upstream_body, result.upstream_type
            )
        if reply.paused and call.tool:
            return  # the attempt is the round in which the tool runs
        # An agent's own requests are its turns; they are calls only if they can be retried or hit.
        if call.dependency == AGENT and not (self._target.retry or shared.faults_agent):
            return
        seen = Observed(
            dependency=call.dependency,
            key=attempt.key,
            started_s=attempt.started_s,
            ended_s=now_s - result.lingered_s,
            task=self.job.owner.id,
            call=number,
            model=call.dependency == MODEL,
            tool=call.tool,
            polls=call.polls,
            forwarded=result.forwarded,
            upstream_status=result.upstream_status,
            upstream_reply=result.upstream,
            failure=reply.failure,
        )
        if seen.model:
            seen.billable = model_exchange(call, result)
        if result.response:
            seen.status, seen.headers = result.response.status, result.response.headers
        if fault:
            seen.fault, seen.fault_at, seen.fault_damage = fault.kind, fault.at, fault.damage
        if use:
            request = call.request
            seen.args, seen.writes, seen.error_path = use.args, use.writes, use.error_path
            seen.place = f"{request.method} {request.address.path.partition(b'?')[0]!r} {call.tool}"
            seen.stubbed = call.stub is not None
            seen.idempotency_key = request.headers.get("idempotency-key")
            seen.leaked = self._others_in(request.address.path + request.content)
            seen.reply = reply.text.encode(errors="replace")
        shared.calls.append(shared.recorder.record(seen))


def _retries(status: int, headers: dict[str, str], statuses: list[int]) -> bool:
    """Whether to retry a failing status. The server's word comes first, as in the vendors' SDKs."""
    advice = headers.get("x-should-retry")
    return advice == "true" if advice in ("true", "false") else status in statuses


def _failure_of(error: CallError, call: Call) -> Failure:
    """The error, with the place that was called where that helps the reader."""
    if error.kind is FailureKind.UNREACHABLE:
        return Failure(error.kind, f"{call.place} is unreachable", str(error))
    if error.kind is FailureKind.TIMEOUT:
        return Failure(error.kind, "no reply within the timeout", f"from {call.place}")
    return error.failure
