"""The one place where a CallRecord is made.

The targets and the gateway each fill in an `Observed` with what they saw. What that means, such as
whether the attempt failed or a write took effect, is decided here.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from loadgen.failures import Failure, FailureKind
from loadgen.profile.secrets import Secrets
from loadgen.recording import write_digests
from loadgen.recording.commits import committed, data_or_text, error_in
from loadgen.recording.digests import reply_digest
from loadgen.recording.usage import ModelExchange, note_usage
from loadgen.records import CallRecord, GuardAction, Uncounted
from loadgen.wire.core.headers import retry_after_s
from loadgen.wire.core.readers import NOT_JSON, as_text, parse_json
from loadgen.wire.core.reply import Reply
from loadgen.workload.marks import Marks

_MAX_NAME_CHARS = 100


@dataclass(slots=True)
class Observed:
    """What was seen of one attempt. Times are seconds from the start of the run."""

    dependency: str
    key: str
    started_s: float
    task: str | None = None
    call: int | None = None
    model: bool = False
    revealed: bool = False
    # The request.
    tool: str | None = None
    args: dict[str, Any] = field(default_factory=dict)
    writes: bool = False
    polls: bool = False
    idempotency_key: Any = None
    sdk_retry: int | None = None
    leaked: list[str] = field(default_factory=list)
    place: str | None = None  # its method and path, or its tool; None if `call` says it all
    method: str | None = None  # only where no tool's route matched
    other_body: Any = None  # a write's body, where that is not in `args`
    ignore: Sequence[str] = ()  # the profile's `ignore`
    error_path: str | None = None  # the tool's `error`
    # What the guards did.
    guard: GuardAction | None = None
    guard_wait_s: float | None = None
    # How long the gateway itself held it.
    request_delay_s: float | None = None
    reply_delay_s: float | None = None
    end_delay_s: float | None = None
    # What the upstream did.
    forwarded: bool = False
    stubbed: bool = False  # it is loadgen's own stub, which does nothing when it fails
    landed_s: float | None = None
    upstream_status: int | None = None
    upstream_reply: Reply | None = None
    billable: ModelExchange | None = None
    # The injected fault that fired, if one did.
    fault: str | None = None
    fault_at: tuple[int, int] | None = None
    fault_damage: FailureKind | None = None  # what it did to a reply that was delivered
    # What the caller got.
    ended_s: float = 0.0
    status: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    headers_epoch_s: float | None = None  # when they came, where the record is made later
    failure: Failure | None = None
    reply: Reply | bytes | None = None


class Recorder:
    """Makes the records of one process, with digests in place of anything that may be secret.

    `is_declared` says whether the user named a tool. Any other name is masked.
    """

    def __init__(
        self, marks: Marks, secrets: Secrets, is_declared: Callable[[str], bool], process: int = 0
    ) -> None:
        self._marks = marks
        self._secrets = secrets
        self._is_declared = is_declared
        self._process = process

    def record(self, seen: Observed) -> CallRecord:
        """Return the record of one attempt. The caller writes it to the run folder."""
        marks = self._marks
        record = CallRecord(
            dependency=seen.dependency,
            key=seen.key,
            started_s=round(seen.started_s, 6),
            ended_s=round(max(seen.ended_s, seen.started_s), 6),
            task=seen.task,
            tool=self._label(seen.tool),
            model=seen.model,
            call=seen.call,
            sdk_retry=seen.sdk_retry,
            status=seen.status,
            fault=seen.fault,
            fault_at=seen.fault_at,
            writes=seen.writes,
            revealed=seen.revealed,
            polls=seen.polls,
            leaked=seen.leaked,
            process=self._process,
            route=self._route(seen),
            method=seen.method,
            guard=seen.guard,
            request_delay_ms=_in_ms(seen.request_delay_s),
            reply_delay_ms=_in_ms(seen.reply_delay_s),
            end_delay_ms=_in_ms(seen.end_delay_s),
        )
        if seen.guard_wait_s is not None:  # it may have waited on after its caller left
            record.guard_wait_s = round(
                min(seen.guard_wait_s, record.ended_s - record.started_s), 6
            )
        if failure := _failure_of(seen):
            # In the kind's own words, since a server's may hold anything.
            record.failure, record.error = failure.kind, failure.kind.sentence(failure.code)
            record.retry_after_s = retry_after_s(seen.headers, seen.headers_epoch_s or time.time())
        elif seen.reply is not None:
            record.reply = reply_digest(marks, seen.reply)
        if not (seen.forwarded or seen.revealed):
            record.uncounted = Uncounted.UNSENT
        elif seen.model:
            note_usage(record, seen.billable)
        if seen.args:
            record.args = marks.digest_args(seen.args, self._secrets)
        if seen.idempotency_key not in (None, ""):
            key = as_text(seen.idempotency_key).encode(errors="replace")
            record.idempotency = marks.digest(key)
        if seen.writes:
            self._describe_write(seen, record)
        return record

    def _route(self, seen: Observed) -> str | None:
        if seen.place is None:
            return None
        return write_digests.route_digest(self._marks, seen.place, seen.args)

    def _describe_write(self, seen: Observed, record: CallRecord) -> None:
        marks, reply = self._marks, seen.upstream_reply
        payload = [seen.args, seen.other_body]
        record.committed = _committed(seen)
        record.landed_s = seen.landed_s
        record.intent = write_digests.intent_digest(marks, [seen.place, payload], seen.ignore)
        record.subject = write_digests.subject_digest(marks, payload, seen.ignore)
        record.marks = [marks.digest(m.encode()) for m in write_digests.marks_in(str(payload))]
        # So that a forbidden value is found also where the agent has nested it.
        nested = {".".join(p): v for p, v in write_digests.leaves(seen.args) if len(p) > 1}
        record.args = marks.digest_args(nested, self._secrets) | record.args
        record.folded = marks.digest_args(write_digests.respelt(nested | seen.args), self._secrets)
        if record.committed and reply and reply.failure is None:
            record.result = write_digests.result_digest(marks, data_or_text(reply), seen.ignore)

    def _label(self, tool: str | None) -> str | None:
        if tool is None or self._is_declared(tool):
            return tool
        return self._secrets.name(tool, _MAX_NAME_CHARS)


def _in_ms(time_s: float | None) -> float | None:
    return None if time_s is None else round(time_s * 1000, 2)


def _failure_of(seen: Observed) -> Failure | None:
    """The attempt's failure, also one that its reader could not tell."""
    broke_off = seen.failure and seen.failure.kind in (FailureKind.TIMEOUT, FailureKind.CONNECTION)
    if seen.fault_damage and not broke_off:
        return Failure(seen.fault_damage)
    if (
        seen.failure is None
        and seen.tool
        and error_in(_body(seen), seen.writes, seen.error_path, seen.args)
    ):
        return Failure(FailureKind.REPORTED)
    return seen.failure


def _body(seen: Observed) -> Any:
    """The JSON value that the caller got, if any."""
    value = parse_json(seen.reply) if isinstance(seen.reply, bytes) else seen.reply
    if isinstance(value, Reply):
        return value.data
    return None if value is NOT_JSON else value


def _committed(seen: Observed) -> bool | None:
    if seen.revealed:  # the agent may have been told of a failure though the write went through
        return None if seen.failure else committed(200, Reply(data=_body(seen)), sent=seen.args)
    if not seen.forwarded or (seen.stubbed and (seen.upstream_status or 0) >= 500):
        return False
    return committed(seen.upstream_status, seen.upstream_reply, seen.error_path, seen.args)
