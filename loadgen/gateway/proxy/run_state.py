"""One process's part in one run: the run's clock, a record of each attempt, and its own health."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import anyio

from loadgen import records
from loadgen.control import FLUSH_S, LagMeter
from loadgen.failures import Failure, FailureKind
from loadgen.faults.kinds import may_end_by_itself
from loadgen.faults.schedule import Attempt
from loadgen.gateway.pool.fault_selection import Faults
from loadgen.gateway.pool.ipc import Start
from loadgen.gateway.proxy.backlog import Backlog
from loadgen.gateway.proxy.excerpts import excerpt
from loadgen.gateway.proxy.request import ProxiedRequest
from loadgen.gateway.proxy.response_tap import ResponseTap
from loadgen.recording.recorder import Observed, Recorder
from loadgen.recording.usage import ModelExchange
from loadgen.records import CallRecord, Health, Note, Problem, Record, RunFolder, StageStarted
from loadgen.wire.core.reply import Reply
from loadgen.wire.llm.token_counts import embeddings_usage
from loadgen.wire.mcp.server import asks_for_input
from loadgen.workload.marks import Marks, Owner

_DRAIN_S = 2.0


class RunState:
    def __init__(
        self, start: Start, faults: Faults, report: Callable[[Problem], None], process: int = 0
    ) -> None:
        self.marks = Marks(start.key)
        self.secrets = start.secrets
        self.faults = faults
        self.over = anyio.Event()
        # Each attempt that is not yet recorded, by the function that records it as it stands.
        self.unanswered: dict[Callable[[], None], Observed] = {}
        self.backlog = Backlog(self.failed)
        self.cut_off: set[str] = set()  # dependencies that the spend cap has closed
        self.faulted_tasks: set[str | None] = set()  # only while recording
        self.recording = start.recording
        self._folder = RunFolder(Path(start.folder))
        self._origin_s = start.origin_s
        self._process = process
        self._meter = LagMeter()
        self._report = report
        self._reported: set[str] = set()
        self._last_stage = -1
        self._calls: list[Record] = []
        self._declared_tools: set[str] = set()
        self._recorder = Recorder(
            self.marks, self.secrets, self._declared_tools.__contains__, process
        )

    def now_s(self) -> float:
        return self.run_time_s(time.monotonic())

    def run_time_s(self, monotonic_s: float) -> float:
        return round(monotonic_s - self._origin_s, 6)

    def add(self, stage: StageStarted) -> None:
        self.backlog.do_all()  # its faults must find the earlier attempts counted
        self._last_stage = max(self._last_stage, stage.index)

    def owner_of(self, call: ProxiedRequest) -> Owner | None:
        return call.attribute(self.marks, self._last_stage + 1)[0]

    def count_miss(self, call: ProxiedRequest) -> None:
        """Record that a recording had no reply to a request that is otherwise not recorded."""
        owner, now_s = self.owner_of(call), self.now_s()
        seen = Observed(call.name, call.key(self.marks), now_s, owner and owner.id, ended_s=now_s)
        self.backlog.add(call.name, partial(self._add_record, seen, call), len(call.body))

    def _add_record(self, seen: Observed, call: ProxiedRequest) -> None:
        self._calls.append(self._record(seen, call))

    def _record(self, seen: Observed, call: ProxiedRequest) -> CallRecord:
        record = self._recorder.record(seen)
        record.replay = call.replay
        if call.replay == "missed":
            record.failure = FailureKind.UNRECORDED
            record.error = self.secrets.excerpt(f"not in the recording: {call.why_missed}")
        return record

    def begin(self, call: ProxiedRequest, seen: Observed) -> Attempt:
        """Fill in what the request tells. Returns the attempt as the faults see it."""
        seen.key = call.key(self.marks)
        # One more, as a stage's first call can overtake the message that announces the stage.
        owner, seen.leaked = call.attribute(self.marks, self._last_stage + 1)
        seen.task, seen.model = owner and owner.id, call.dependency.is_model
        seen.sdk_retry, seen.idempotency_key = call.sdk_retry, call.idempotency_key()
        seen.place = f"{call.method} {call.path} {call.tool}"
        if call.tool:
            self._describe_tool_call(call, call.tool, seen)
        elif not seen.model:
            seen.method = call.method
        attempt = Attempt(call.name, call.tool, owner, seen.key, seen.started_s, len(call.content))
        if seen.model and not self.faults.count_only(call.name) and call.billable:
            attempt.size_for_model(call.content)
        return attempt

    def _describe_tool_call(self, call: ProxiedRequest, tool: str, seen: Observed) -> None:
        dependency, declared = call.dependency, call.declared
        seen.tool, seen.args = tool, call.args
        seen.writes, seen.polls, seen.error_path = declared.writes, declared.polls, declared.error
        if tool in dependency.tools:
            self._declared_tools.add(tool)
        if declared.writes:
            seen.ignore = [*dependency.ignore, dependency.idempotency_key]
            seen.stubbed = bool(declared.stub or dependency.stub)
            seen.other_body = call.other_body()

    def end(
        self,
        seen: Observed,
        call: ProxiedRequest,
        received: ResponseTap | None,
        sent: ResponseTap | None,
    ) -> None:
        """Record the attempt, with the tokens that the upstream spent and the caller's reply."""
        if received and asks_for_input(received.completion):
            return  # the attempt is the round that follows, in which the tool runs
        if call.invocation and received and received.status == 202:
            self.problem(f"{call.name} answers on a separate stream; serve it over Streamable HTTP")
        if call.billable:
            status, reply = (received.status, received.completion) if received else (None, None)
            if call.path.endswith("/embeddings"):
                reply = Reply(usage=embeddings_usage(received.ends if received else b""))
            if seen.upstream_reply and seen.failure == Failure(FailureKind.TIMEOUT):
                # A guard read it to its end after the caller had left.
                status, reply = seen.upstream_status, seen.upstream_reply
            seen.billable = ModelExchange(call.content, status, reply)
        if sent and sent.resumable and seen.failure is None:
            self._note(
                f"{call.name} closed streams for its client to resume. The gateway did not see "
                "those calls' results, nor how long they took."
            )
        elif sent:
            seen.reply = sent.content
        if call.turned_away:
            seen.forwarded = False
        if self.recording and seen.fault:
            self.faulted_tasks.add(seen.task)
        record = self._record(seen, call)
        if call.dependency.keep_bodies:
            record.request_body = excerpt(call.content, call, self.secrets)
            record.reply_body = excerpt(sent.readable(), call, self.secrets) if sent else None
        self._calls.append(record)

    def problem(self, text: str) -> None:
        """Void the run; each cause is reported once."""
        if text not in self._reported:
            self._reported.add(text)
            self._report(Problem(self.now_s(), text))

    def failed(self, dependency: str, error: Exception) -> None:
        """Void the run for a call that could not be handled."""
        self.problem(f"the gateway failed on a call to {dependency} ({type(error).__name__})")

    def _note(self, text: str) -> None:
        if text not in self._reported:
            self._reported.add(text)
            self._write(self._folder.events, [Note(text)])

    async def drain(self, final: bool) -> None:
        """Put all on disk. If `final`, also the attempts that a short wait leaves unanswered."""
        if final:
            with anyio.move_on_after(_DRAIN_S):
                while self.unanswered:
                    await anyio.sleep(0.01)
            self._abandon()
        self.backlog.do_all()
        self._flush()
        self._write_health()  # or a stall in the last second would not be judged

    def close(self) -> None:
        self._abandon()
        self.backlog.do_all()
        self._flush()
        self.over.set()

    async def keep_records(self) -> None:
        """Make and write records until it is closed."""
        while not self.over.is_set():
            due_s = anyio.current_time() + FLUSH_S
            await self.backlog.do_gradually()
            self._flush()
            await anyio.sleep_until(due_s)

    async def keep_health(self) -> None:
        """Measure the loop's lag, and write it each second, until it is closed."""
        due_s = self.now_s() + 1
        while not self.over.is_set():
            if (now_s := self.now_s()) >= due_s:
                due_s = now_s + 1
                self._write_health()
            await asyncio.sleep(self._meter.tick())

    def _abandon(self) -> None:
        for record_now in list(self.unanswered):
            record_now()

    def _flush(self) -> None:
        calls, self._calls = self._calls, []
        self._write(self._folder.calls, calls)

    def _write_health(self) -> None:
        self._meter.tick()  # a stall that has just ended belongs to this second
        lag_ms, in_flight = self._meter.take(), len(self.unanswered)
        working = sum(
            bool(seen.task or seen.writes or seen.model) and may_end_by_itself(seen.fault)
            for seen in self.unanswered.values()
        )
        health = Health("gateway", self.now_s(), lag_ms, self._process, in_flight, working)
        self._write(self._folder.events, [health])

    def _write(self, path: Path, lines: list[Record]) -> None:
        try:
            if lines:
                records.append(path, records.encode_lines(lines))
        except OSError as error:
            self.problem(f"the gateway could not write {path.name} ({error.strerror})")
