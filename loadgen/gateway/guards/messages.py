"""What the process that serves an attempt says to the enforcer of guards, and what it is told.

    Arrival -> GuardDecision,  CallerDone,  Release

All are plain data, as they may pass between the gateway's processes.
"""

from typing import NamedTuple, Protocol

from loadgen.profile.models.guards import Guards
from loadgen.records import GuardAction
from loadgen.workload.marks import Owner

AttemptId = tuple[int, int]  # a process id, and a number that this process gives once


class WriteIdentity(NamedTuple):
    """What tells one write from another."""

    tool: str
    intent: str  # a digest that leaves out spelling, request ids, timestamps and a `reason`
    idempotency: str | None  # a digest of its idempotency key
    caller: str  # a digest of its headers, which keeps callers apart where there are no tasks
    has_mark: bool  # it holds a mark that is new in each round of its task


class Arrival(NamedTuple):
    """An attempt that asks to be let through."""

    id: AttemptId
    dependency: str
    owner: Owner | None
    key: str  # a digest of the request
    route: str  # a digest of where it goes and, for a tool, of the marks that it holds
    sdk_retry: int | None
    write: WriteIdentity | None


class StoredReply(NamedTuple):
    """The upstream's reply to a write that committed."""

    status: int
    headers: list[tuple[str, str]]
    body: bytes | None  # for MCP, the result alone. None if it was cut off or too large


class GuardDecision(NamedTuple):
    """The answer to an `Arrival`."""

    guards: Guards | None = None  # those in force
    action: GuardAction | None = None  # None lets it through
    reply: StoredReply | None = None  # with DEDUPED
    waited: bool = False  # a guard held it


class CallerDone(NamedTuple):
    """The caller has its answer, or has left. The upstream may still be at work."""

    id: AttemptId
    failed: bool
    transient: bool  # the failure is of a kind that callers retry


class Release(NamedTuple):
    """The attempt is over, at the upstream too."""

    id: AttemptId
    reply: StoredReply | None  # only for a write that committed


class EnforcerLink(Protocol):
    """How a gateway process reaches the enforcer, which the first process keeps."""

    async def ask(self, arrival: Arrival, /) -> GuardDecision | None:
        """Wait for the decision. Returns None if the first process has gone."""

    def tell(self, news: CallerDone | Release, /) -> None: ...
