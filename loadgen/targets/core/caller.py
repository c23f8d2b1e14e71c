"""Makes one task's calls: retries as the profile says, and records every attempt."""

import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from random import Random
from typing import Any, TypeVar

from tenacity import Retrying

from loadgen.errors import CallError
from loadgen.faults.digests import reply_digest, request_key
from loadgen.faults.schedule import Attempt
from loadgen.profile.models.targets import AGENT, MODEL, TOOLS
from loadgen.records import UNREACHABLE, CallRecord, Outcome
from loadgen.targets.core.attempt import AttemptResult, Call, ToolUse, make_attempt
from loadgen.targets.core.context import Ended, Job, Network, Once, Shared, timed_out
from loadgen.targets.core.cookies import CookieJar
from loadgen.targets.core.requests import Request, Response, encode_json
from loadgen.targets.core.retry import Retryable, RetryBudget, policy
from loadgen.wire.core.body_reader import BodyReader
from loadgen.wire.core.headers import retry_after_s
from loadgen.wire.core.jsonrpc import RpcReply
from loadgen.wire.core.reply import Reply
from loadgen.workload.marks import Marks

T = TypeVar("T")
CLOSE_S = 2.0  # how long a target may take to tidy up after a task


class Caller:
    def __init__(self, shared: Shared, job: Job, network: Network) -> None:
        self.shared = shared
        self.job = job
        self.sent_s: float | None = None  # of the turn's first request, on the monotonic clock
        self.first_token_s: float | None = None
        self.agent_tokens: tuple[int | None, int | None] = (None, None)
        self._network = network
        self._target = shared.loaded.profile.target
        self.traceparent = shared.marks.traceparent(job.owner.stage, job.owner.place)
        self._cookies: CookieJar | None = None
        self._calls = self._ids = 0
        self._in_parallel = False

    @property
    def left_s(self) -> float:
        return self.job.left_s(self.shared.now_s())

    def gather(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        self._in_parallel = len(jobs) > 1
        try:
            return self._network.gather(jobs)
        finally:
            self._in_parallel = False

    def learn(self, what: str, fetch: Callable[[], T]) -> T:
        """Fetch something once for all the tasks of this worker."""
        known: Once[T] = self.shared.learned.setdefault(what, Once())
        return known.get(fetch, self.left_s, what)

    def answer(self, call: Call) -> Reply:
        """Call the target itself. If that fails for good, so does the task."""
        reply = self.call(call).reply
        if reply.error:
            raise Ended(Outcome.ERRORED, reason_in(reply.error), reply.error)
        self.first_token_s = self.first_token_s or reply.first_token_s
        return reply

    def call(self, call: Call) -> AttemptResult:
        """The last attempt, whose `reply.error` says if it failed."""
        self._calls += 1
        self._dress(call.request)
        if call.use and call.use.idempotent:
            call.request.headers["idempotency-key"] = f"{self.job.owner.id}-{self._calls}"
        result = self._persist(call, self._calls)
        if result.reply.error is None and not self._in_parallel:  # or others used the time
            self.job.paused_s += result.lingered_s
        return result

    def tidy(self, request: Request, until_s: float) -> None:
        """Send something after the task has ended, whatever its deadline. Nothing is recorded."""
        with suppress(CallError):
            self._network.send(self._dress(request), BodyReader(), until_s - time.monotonic())

    def _dress(self, request: Request) -> Request:
        request.headers.setdefault("traceparent", self.traceparent)
        if self._cookies:
            self._cookies.add_to(request)
        return request

    def _persist(self, call: Call, number: int) -> AttemptResult:
        retry = self._target.retry
        if retry is None:
            return self._attempt(call, number)
        budget = None
        if retry.budget is not None:
            budget = self.shared.budgets.setdefault(call.dependency, RetryBudget(retry.budget))
            budget.deposit()
        results: list[AttemptResult] = []

        def attempt() -> None:
            request = self._dress(call.renew()) if results and call.renew else call.request
            results[:] = [result := self._attempt(call._replace(request=request), number)]
            if isinstance(result.reply, RpcReply) and result.reply.refused:
                return
            status = result.response.status if result.response else 0
            if result.reply.error and (status < 300 or status in retry.statuses):
                raise Retryable(result.reply.error, _retry_after_s(result))

        with suppress(Retryable):
            Retrying(sleep=self.pause, **policy(retry, budget, self.random(number)))(attempt)
        return results[0]

    def record_refused(self, tool: str | None, error: str, dependency: str = TOOLS) -> None:
        """A tool call that could not even be made is a failed call too."""
        self._calls += 1
        now_s, key = round(self.shared.now_s(), 6), self.shared.marks.digest(encode_json(error))
        task, reason = self.job.owner.id, self.shared.loaded.secrets.excerpt(reason_in(error))
        tool = tool and self.shared.tool_label(tool)
        self.shared.calls.append(
            CallRecord(dependency, key, now_s, now_s, task, tool, call=self._calls, error=reason)
        )

    def reveal(
        self,
        tool: str,
        args: dict[str, Any],
        started_s: float,
        ended_s: float,
        error: str | None,
        result: str | None,
        writes: bool,
    ) -> None:
        """Record a tool call that the agent made by itself. The times are monotonic."""
        shared, marks, secrets = self.shared, self.shared.marks, self.shared.loaded.secrets
        self._calls += 1
        record = CallRecord(
            dependency=TOOLS,
            key=tool_key(marks, tool, args),
            started_s=round(started_s - shared.origin_s, 6),
            ended_s=round(ended_s - shared.origin_s, 6),
            task=self.job.owner.id,
            tool=shared.tool_label(tool),
            call=self._calls,
            error=secrets.excerpt(reason_in(error)) if error else None,
            revealed=True,
            writes=writes,
            # The agent may have been told of a failure though the write went through.
            committed=True if writes and not error else None,
            args=marks.digest_args(args, shared.loaded.secrets),
            leaked=self._others_in(encode_json(args)),
        )
        if result is not None and not error:
            record.reply = reply_digest(marks, result.encode(errors="replace"))
        shared.calls.append(record)

    def random(self, purpose: object) -> Random:
        """Apart from the task's own, so that a retry does not change what the task says next."""
        return Random(f"{self.job.seed}/{purpose}")

    def new_id(self) -> str:
        """Unique to this task and run. A UUID, as some servers take nothing else."""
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
        own = not call.errand and shared.is_own(call.dependency, call.tool)
        key = call.key or shared.marks.digest(request.address.path + request.content)
        attempt = Attempt(
            call.dependency, call.tool, self.job.owner, key, started_s, len(request.content)
        )
        effect = shared.injector.choose(attempt) if own and shared.has_faults else None
        keep_body = shared.injector.wants_bodies(call.dependency, call.tool)
        result = AttemptResult(Reply(error="the run was stopped"))
        if not call.errand:
            self.sent_s = self.sent_s or time.monotonic()
        try:
            make_attempt(
                call, call.stub or self._network.send, effect, keep_body, timeout_s, result
            )
        except CallError as failure:
            result.failure = failure
            result.reply = Reply(error=_in_words(failure, call))
        finally:
            if own:
                self._record(call, number, attempt, result)
        self._heed(request, result.response)
        if call.dependency == AGENT:
            usage = (result.upstream or result.reply).usage  # a failure has its cost too
            read, written = self.agent_tokens
            self.agent_tokens = (_sum(read, usage.input), _sum(written, usage.output))
        kind = result.failure.kind if result.failure else None
        if kind == "generator":
            raise Ended(Outcome.DROPPED, str(result.failure))
        if kind == "timeout" and timeout_s == left_s:
            raise timed_out(f"while waiting for {call.place}")
        return result

    def _others_in(self, data: bytes) -> list[str]:
        return [owner.id for owner in self.shared.marks.owners(data) if owner != self.job.owner]

    def _heed(self, request: Request, response: Response | None) -> None:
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
        good = result.upstream if result.upstream and not result.upstream.error else None
        usage = (good or reply).usage
        if good and shared.has_faults:
            tokens = _sum(usage.input, usage.output)
            shared.injector.observe(
                attempt, now_s, tokens, result.upstream_body, result.upstream_type
            )
        # An agent's own requests are its turns; they are calls only if they can be retried or hit.
        if call.dependency == AGENT and not (self._target.retry or shared.faults_agent):
            return
        record = CallRecord(
            dependency=call.dependency,
            key=attempt.key,
            started_s=round(attempt.started_s, 6),
            ended_s=round(now_s - result.lingered_s, 6),
            task=self.job.owner.id,
            tool=call.tool and shared.tool_label(call.tool),
            model=call.dependency == MODEL,
            call=number,
            status=result.response.status if result.response else None,
            error=shared.loaded.secrets.excerpt(reason_in(reply.error)) if reply.error else None,
            retry_after_s=_retry_after_s(result),
            fault=fault.kind if fault else None,
            fault_at=fault.at if fault else None,
            polls=call.polls,
        )
        if call.dependency == MODEL:
            record.input_tokens, record.output_tokens = usage.input, usage.output
            record.cached_tokens = usage.cached
        if use:
            record.args, record.writes = (
                shared.marks.digest_args(use.args, shared.loaded.secrets),
                use.writes,
            )
            record.committed = _committed(use, result) if use.writes else None
            if key := call.request.headers.get("idempotency-key"):
                record.idempotency = shared.marks.digest(key.encode())
            record.leaked = self._others_in(call.request.address.path + call.request.content)
            if reply.error is None:
                record.reply = reply_digest(shared.marks, reply.text.encode(errors="replace"))
        shared.calls.append(record)


def tool_key(marks: Marks, tool: str, args: dict[str, Any]) -> str:
    """Equal for calls of one tool with the same arguments, in whatever order."""
    return request_key(marks, tool, "", encode_json(args))


def reason_in(error: str) -> str:
    """The part of an error that is the same for every failure of its kind."""
    return error.partition(": ")[0]


def _in_words(failure: CallError, call: Call) -> str:
    if failure.kind == "unreachable":
        return f"{call.place} {UNREACHABLE}: {failure}"
    if failure.kind == "timeout":
        return f"no reply within the timeout: from {call.place}"
    return str(failure)


def _retry_after_s(result: AttemptResult) -> float | None:
    if result.response is None or result.reply.error is None:
        return None
    return retry_after_s(result.response.headers, time.time())


def _committed(use: ToolUse, result: AttemptResult) -> bool | None:
    if not result.forwarded or (result.failure and result.failure.kind == "unreachable"):
        return False
    status = result.upstream_status
    return None if status is None else use.committed(status, result.upstream)


def _sum(one: int | None, other: int | None) -> int | None:
    return None if one is None and other is None else (one or 0) + (other or 0)
