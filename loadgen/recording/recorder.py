"""The one place where a CallRecord is made.

The targets and the gateway each fill in an `Observed` with what they saw. What that means, such as
whether the attempt failed or a write took effect, is decided here.
"""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from loadgen.failures import Failure, FailureKind
from loadgen.profile.secrets import Secrets
from loadgen.recording.commits import committed
from loadgen.recording.digests import reply_digest
from loadgen.recording.usage import ModelExchange, note_usage
from loadgen.records import CallRecord, Uncounted
from loadgen.wire.core.headers import retry_after_s
from loadgen.wire.core.readers import as_text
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
    # What the upstream did.
    forwarded: bool = False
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
    failure: Failure | None = None
    reply: Reply | bytes | None = None


class Recorder:
    """`is_declared` says whether the user named a tool; any other name is a target's own text."""

    def __init__(
        self, marks: Marks, secrets: Secrets, is_declared: Callable[[str], bool], process: int = 0
    ) -> None:
        self._marks = marks
        self._secrets = secrets
        self._is_declared = is_declared
        self._process = process

    def record(self, seen: Observed) -> CallRecord:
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
        )
        if failure := _failure_of(seen):
            # In the kind's own words, since a server's may hold anything.
            record.failure, record.error = failure.kind, failure.kind.sentence(failure.code)
            record.retry_after_s = retry_after_s(seen.headers, time.time())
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
            record.committed = _committed(seen)
        return record

    def _label(self, tool: str | None) -> str | None:
        if tool is None or self._is_declared(tool):
            return tool
        return self._secrets.excerpt(tool, _MAX_NAME_CHARS)


def _failure_of(seen: Observed) -> Failure | None:
    """A reply that a fault has damaged is a failure, whether or not its reader could tell."""
    broke_off = seen.failure and seen.failure.kind in (FailureKind.TIMEOUT, FailureKind.CONNECTION)
    if seen.fault_damage and not broke_off:
        return Failure(seen.fault_damage)
    return seen.failure


def _committed(seen: Observed) -> bool | None:
    if seen.revealed:  # the agent may have been told of a failure though the write went through
        return True if seen.failure is None else None
    if not seen.forwarded:
        return False
    return committed(seen.upstream_status, seen.upstream_reply)
