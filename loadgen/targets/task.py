"""One task in progress: its turns, checks and clock, ending in a TaskRecord."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from loadgen.failures import ABANDONING, UNSPOKEN, FailureKind
from loadgen.profile.models.state import ACCOUNT
from loadgen.profile.models.targets.model import ModelTarget
from loadgen.profile.models.tasks import Task
from loadgen.profile.secrets import Secrets
from loadgen.profile.templates import render
from loadgen.recording.write_digests import respelt
from loadgen.records import ExpectedCall, Outcome, ProbeRecord, TaskRecord, TurnRecord
from loadgen.targets import transcript
from loadgen.targets.core.caller import Caller
from loadgen.targets.core.context import Ended, Job, Network, Shared, timed_out
from loadgen.targets.core.requests import encode_json
from loadgen.targets.kinds.table import target_class
from loadgen.targets.state.end_state import EndState
from loadgen.targets.state.signing import SignedIn
from loadgen.targets.tools.toolbox import Tools
from loadgen.wire.core.reply import Reply
from loadgen.wire.mcp.reader import McpReply
from loadgen.workload.checks import Answer, describe, passes, text_of
from loadgen.workload.marks import SLOTS
from loadgen.workload.tokens import TOKEN_CHARS

# A stream of this many deltas that came within this time was held back by something on the way.
_BURST_DELTAS, _BURST_S = 20, 0.002
_QUOTED_CHARS = 80
# After an abort: the time for a request that makes something, and for all the tidying up.
MAKING_S, TIDYING_S = 5.0, 20.0


class _Structured(Answer):
    """An MCP result, whose structuredContent stands even where its text is JSON too."""

    @property
    def data(self) -> Any:
        return self.body


class TaskRun:
    """What a task can do. The profile's turns and Python workflows both go through this."""

    def __init__(self, shared: Shared, job: Job, network: Network) -> None:
        profile = shared.loaded.profile
        self.shared = shared
        self.job = job
        self.values: dict[str, Any] = {"task_id": job.owner.id, "turn": 1}
        self.depth = job.depth or 0  # turns planned, where that is known
        self.rounds_s: list[float] = []
        self.probe: ProbeRecord | None = None
        self.fixed: bool | None = None
        self._secrets = Secrets({}, shared.loaded.secrets)  # those it learns are let go with it
        self._signed_in: SignedIn | None = None
        if shared.accounts:
            network = self._signed_in = SignedIn(network, shared.accounts, self._secrets)
        self._network = network
        self._caller = Caller(shared, job, network)
        if self._signed_in:
            self._signed_in.discount = self._caller.discount
            self.sign_in(None)
        self._state: EndState | None = None
        self._setup_s: float | None = None
        self._tools = Tools(profile.own_tools, self._caller)
        self._target = target_class(profile.target.kind)(profile.target, self._caller, self._tools)
        self._opened = False
        self._started_s = shared.now_s()
        self._marks_made = 0
        self._turns: list[TurnRecord] = []
        self._holding = shared.checking or profile.transcripts > 0
        self._held: list[transcript.Held] = []
        self._chars = 0
        self._order: list[str] = []
        self._expected: list[ExpectedCall] = []
        self._last_answer = ""
        self._wrong: Ended | None = None

    def mark(self) -> str:
        """A fresh mark of this task. They come round again after 255."""
        slot = self._marks_made % (SLOTS - 1) + 1
        self._marks_made += 1
        return self.shared.marks.mark(self.job.owner.stage, self.job.owner.place, slot)

    def sign_in(self, owner: str | None) -> None:
        """Run as the account that this template names or, with none, as the next in turn."""
        pool = self.shared.accounts
        assert pool
        assert self._signed_in
        place = self.job.owner.place % len(pool.accounts)
        if owner is not None:
            name = render(owner, self.values).strip()
            if name not in pool.file.places:
                raise Ended(FailureKind.SETUP, "setup failed: unknown account", name)
            place = pool.file.places[name]
        self._signed_in.use(pool.accounts[place])
        self.values[ACCOUNT] = pool.accounts[place].values

    def set_up(self, task: Task) -> None:
        """Run the task's `setup` for the present values, off the clock. Raises Ended."""
        if not (task.setup or task.verify or task.cleanup):
            return
        shared, job = self.shared, self.job
        if self._state is None:
            self._state = EndState(task, shared, job, self._network, self._secrets)
            if shared.accounts and self._signed_in and self._signed_in.account:
                self._state.account = shared.accounts.file.label(self._signed_in.account.place)
        began_s, job.off_clock = shared.now_s(), True
        try:
            with self._shielded():
                self._state.set_up(self.values)
        finally:
            took_s, job.off_clock = shared.now_s() - began_s, False
            if self._setup_s is None:  # the task comes to the agent this much later
                self._setup_s = _rounded_s(took_s)
                job.scheduled_s += took_s
                self._started_s += took_s
            else:
                job.paused_s += took_s

    def note_values(self) -> None:
        """Tell the run folder of any value that a turn has saved and `cleanup` needs."""
        if self._state:
            self._state.note_values()

    @contextmanager
    def _shielded(self) -> Iterator[None]:
        """Hold an abort back, so that what the server makes meanwhile is known and removed."""
        self.job.patience_s = MAKING_S
        try:
            yield
        finally:
            self.job.patience_s = 0.0
        if self.shared.aborted:
            raise Ended(FailureKind.STOPPED)

    def think(self, duration_s: float) -> None:
        # Only what was asked for is left out of latency: oversleeping is lag, and counts.
        self.job.paused_s += duration_s
        time.sleep(duration_s)

    def say(self, message: str) -> Answer:
        """Send one message to the target as a timed turn, and return its answer."""
        target, values = self._target, {**self.values, "message": message}
        if not self._opened:
            self._opened = True
            with self._shielded():
                target.open(values)
        try:
            answer = self._turn(message, partial(target.take_turn, message, values))
        finally:
            self.values |= target.saved
        for check in target.checks:
            known = values | target.saved
            passed = passes(check, answer, known, self.shared.loaded.functions)
            self.check(passed, describe(check), partial(describe, check, known))
        return answer

    def resume(self, value: Any) -> Answer:
        """Answer the agent's request for approval as a timed turn, and return its answer."""
        if not self.shared.loaded.profile.target.takes_resume:
            raise ValueError("`resume` needs a target of kind langgraph, adk or ai-sdk")
        values = {**self.values, "message": text_of(value)}
        return self._turn(f"resume: {text_of(value)}", lambda: self._target.resume(value, values))

    def call(self, tool: str, args: dict[str, Any]) -> Answer:
        def run() -> Reply:
            reply = self._tools.call(tool, args, self.values)
            if reply.failure:
                raise Ended.by(reply.failure, f"{tool}: ")
            return reply

        return self._turn(f"{tool}({text_of(args)})", run)

    def check(self, passed: bool, name: str, filled_in: Callable[[], str] | None = None) -> None:
        """Note a check's result. A wrong task goes on, as its user would not know."""
        if passed:  # put into words only if the transcript is kept
            if self._held:
                self._held[-1].checks.append((filled_in or name, True))
            return
        words = filled_in() if filled_in else name
        if self._turns:
            self._turns[-1].passed = False
        if self._held:
            self._held[-1].checks.append((words, False))
        if self._wrong is None:
            detail = f'turn {len(self._turns)}: expected {words}; it said "{self._last_answer}"'
            self._wrong = Ended(FailureKind.CHECK, f"check failed: {name}", detail)

    def expect_call(
        self, tool: str, args: dict[str, Any], times: int | None, partial: bool = False
    ) -> None:
        listed = ", ".join(f"{name}={text_of(value)}" for name, value in args.items())
        text = self._secrets.excerpt(f"{tool}({listed})")
        self.shared.named_tools.add(tool)
        digests = self.shared.marks.digest_args(args, self._secrets)
        folded = self.shared.marks.digest_args(respelt(args), self._secrets)
        self._expected.append(ExpectedCall(tool, text, digests, times, partial, folded))

    def expect_order(self, tools: list[str]) -> None:
        self.shared.named_tools.update(tools)
        self._order = tools

    def add_turn(self, turn: TurnRecord) -> None:
        """Note a turn that the task took with a client of its own."""
        self._turns.append(turn)

    def went(self, name: str) -> None:
        """The last answer chose the branch to this turn."""
        self._turns[-1].went = self._secrets.name(name)

    def _turn(self, said: str, exchange: Callable[[], Reply]) -> Answer:
        shared, job, caller = self.shared, self.job, self._caller
        started_s, paused_s = shared.now_s(), job.paused_s
        turn = TurnRecord(ms=0.0, passed=False, at_s=_rounded_s(started_s))
        held = transcript.Held(said)
        if self._holding:
            self._held.append(held)
        self._chars += len(said)
        self._turns.append(turn)
        caller.sent_s = caller.first_token_s = None
        caller.ttft_tls_delay_s = 0.0
        try:
            reply = exchange()
        except Ended as ended:
            caller.note_leaks((ended.detail or "").encode(errors="replace"))
            raise
        finally:
            turn.ms = _ms(shared.now_s() - started_s - (job.paused_s - paused_s))
            turn.stamped = caller.stamped
            if caller.tls_delay_s:
                turn.tls_delay_ms, caller.tls_delay_s = _ms(caller.tls_delay_s), 0.0
            if caller.sent_s and caller.first_token_s:
                turn.ttft_ms = _ms(caller.first_token_s - caller.sent_s)
                turn.ttft_tls_delay_ms = _ms(caller.ttft_tls_delay_s) or None
        if caller.sent_s and reply.first_answer_s and reply.first_answer_s != caller.first_token_s:
            turn.first_answer_ms = _ms(reply.first_answer_s - caller.sent_s)
        if not isinstance(shared.loaded.profile.target, ModelTarget):  # whose calls have their own
            turn.token_ms, turn.timed_tokens = reply.token_ms, reply.timed_tokens
            if not reply.token_ms and reply.first_token_s and reply.last_token_s:
                turn.stream_ms = _ms(reply.last_token_s - reply.first_token_s) or None
        if reply.deltas >= _BURST_DELTAS and reply.first_token_s and reply.last_token_s:
            turn.burst = reply.last_token_s - reply.first_token_s < _BURST_S
        held.answer = self._last_answer = _shown(reply)
        self._chars += len(held.answer)
        self._read(reply)
        turn.passed = True
        self.values["turn"] = len(self._turns) + 1
        structured = isinstance(reply, McpReply) and reply.data is not None
        calls = [(call.name, call.arguments) for call in reply.tool_calls]
        return (_Structured if structured else Answer)(reply.text, reply.data, calls)

    def _read(self, reply: Reply) -> None:
        said = reply.text.encode(errors="replace") + b" " + encode_json(reply.data)
        self._caller.note_leaks(said)
        admits = self.shared.loaded.profile.target.admits
        if admits and re.search(admits, reply.text):
            raise Ended(FailureKind.ADMITTED, detail=reply.text)

    def record(self, ended: Ended | None) -> TaskRecord:
        """End the task and return its record. Its clock stops first, before any tidying up."""
        job, now_s = self.job, self.shared.now_s()
        if ended is None and job.left_s(now_s) < 0:
            ended = timed_out("the last answer came too late")
        ended = ended or self._target.unanswered() or self._wrong
        record = record_of(self.shared, job, None)
        job.off_clock, job.patience_s = True, TIDYING_S
        self.values |= self._target.saved
        verified = False
        if self._state and ended is None:
            ended = self._verified(self._state)
            verified = ended is None and self._state.verifies
        no_login = self._signed_in.failure if self._signed_in else None
        if no_login and ended and ended.kind is FailureKind.GENERATOR:
            ended = Ended(FailureKind.SETUP, "a login failed", no_login)
        if ended:
            _end(record, ended, self._secrets, self.shared)
        record.setup_s = self._setup_s
        record.started_s = _rounded_s(self._started_s)
        record.depth = self.depth
        record.rounds_s = self.rounds_s
        record.probe = self.probe
        record.turns = self._turns
        record.expected = self._expected
        record.leaked = list(self._caller.leaked)
        record.context = self._chars // TOKEN_CHARS if self._turns else None
        record.abandoned |= self._caller.abandoned
        record.order = self._order
        record.fixed = self.fixed
        self._keep_transcript(record)
        # A stop that comes while tidying up must not cost a finished task its record.
        with suppress(BaseException):
            if self._opened:
                self._target.close()
            self._tools.close()
        usage = self._caller.agent_usage  # a socket's last counts may come as it closes
        record.input_tokens, record.output_tokens = usage.input, usage.output
        record.cached_tokens, record.cache_write_tokens = usage.cached, usage.cache_write
        record.uncounted_requests = usage.uncounted_requests
        record.loose_ends = sorted(self._caller.loose_ends)
        record.rerun_tools = sorted(self._caller.rerun_tools)
        if not verified:
            record.denied_tools = sorted(self._caller.denied_tools)
        if record.abandoned:
            record.agent_stopped_s = self._caller.agent_stopped_s
        if self._caller.unclosed:
            record.unclosed = self._secrets.excerpt(self._caller.unclosed)
        if self._state:
            with suppress(BaseException):
                self._state.clean_up()
            record.teardown_s = _rounded_s(self.shared.now_s() - record.ended_s)
        return record

    def _verified(self, state: EndState) -> Ended | None:
        """Run `verify`. Returns how the task ended, unless the end state is right."""

        def on_check(name: str, passed: bool) -> None:
            if self._held:
                self._held[-1].checks.append((name, passed))

        with suppress(BaseException):
            if (ended := state.verify(on_check)) and ended.kind is FailureKind.CHECK:
                said = self._secrets.excerpt(self._last_answer, _QUOTED_CHARS)
                ended.detail = f'the agent said "{said}"; verify: {ended.detail}'
            return ended
        return Ended(FailureKind.STOPPED)

    def _keep_transcript(self, record: TaskRecord) -> None:
        shared, profile = self.shared, self.shared.loaded.profile
        held, self._held = self._held, []  # an idle user keeps its last task
        if not held:
            return
        if shared.checking:
            transcript.write(self._turns, held, self._secrets, whole=True)
            return
        sampled = transcript.admit(shared.transcripts_kept, profile.transcripts, record)
        if sampled:
            transcript.write(self._turns, held, self._secrets, whole=False)
        open_to_review = record.expected or self._state or shared.reviews_calls
        plain = not (record.reason or record.leaked or open_to_review)
        if sampled or shared.spool.wants(record.stage, plain):
            shared.spool.add(record, held, self._secrets)


def record_of(shared: Shared, job: Job, ended: Ended | None) -> TaskRecord:
    """The record of a job that ends now, whether or not it ever started."""
    record = TaskRecord(
        id=job.owner.id,
        stage=job.owner.stage,
        index=job.owner.place,
        name=shared.loaded.secrets.name(job.name),
        outcome=Outcome.SUCCEEDED,
        scheduled_s=_rounded_s(job.scheduled_s),
        ended_s=_rounded_s(shared.now_s()),
        deadline_s=job.deadline_s,
        paused_s=_rounded_s(job.paused_s),
        worker=shared.worker,
        row=job.row,
    )
    if ended:
        _end(record, ended, shared.loaded.secrets, shared)
    return record


def _end(record: TaskRecord, ended: Ended, secrets: Secrets, shared: Shared) -> None:
    may_quote = shared.checking or shared.loaded.profile.transcripts > 0 or ended.kind in UNSPOKEN
    record.outcome, record.failure = ended.outcome, ended.kind
    record.reason = secrets.excerpt(ended.reason)
    record.detail = secrets.excerpt(ended.detail) if ended.detail and may_quote else None
    record.abandoned = ended.kind in ABANDONING


def _shown(reply: Reply) -> str:
    calls = [f"{call.name}({call.arguments})" for call in reply.tool_calls]
    return " ".join([reply.text, *calls]).strip() if calls else reply.text


def _ms(duration_s: float) -> float:
    return round(duration_s * 1e6) / 1000


def _rounded_s(time_s: float) -> float:
    """As `round(time_s, 6)`, which goes through decimal text and takes several times as long."""
    return round(time_s * 1e6) / 1e6
