"""What every kind of `target` has: its timeout, retries and address."""

from typing import Any, ClassVar

from loadgen.profile.models.dependencies import Status
from loadgen.profile.models.targets.connections import Connection
from loadgen.profile.models.turns import Regex
from loadgen.profile.models.values import (
    Amount,
    Count,
    Duration,
    Headers,
    Model,
    Span,
    UrlTemplate,
    wrong,
)

# The names under which loadgen records the calls that it makes itself.
AGENT, MODEL, TOOLS = "agent", "model", "tools"


class Retry(Model):
    attempts: Count = 3
    """In all, the first included."""
    backoff: Duration = 0.5
    """The first wait; each later one doubles."""
    max_backoff: Duration = 8
    """The wait stops doubling here."""
    jitter: bool = True
    """Wait a random time between none and the backoff."""
    retry_after: bool = True
    """Wait at least as long as a reply's Retry-After asks."""
    budget: Amount | None = None
    """Retries allowed for each first attempt, across all tasks: 0.1 is one in ten."""
    statuses: list[Status] = [408, 409, 429, 500, 502, 503, 504, 529]
    """Retried, as are timeouts, broken connections and streams that fail."""


class BaseTarget(Model):
    # What the rest of a profile needs to know of a kind. These are not keys.
    records_as: ClassVar[str] = AGENT  # the dependency name of loadgen's requests to it
    discovers_tools: ClassVar[bool] = False  # its tools become known during the run
    takes_messages: ClassVar[bool] = True
    takes_resume: ClassVar[bool] = False
    takes_faults: ClassVar[bool] = True  # in loadgen's own requests to it

    admits: Regex | None = None
    """An answer that matches says that the agent failed: the task errored, and is not wrong."""
    timeout: Span | None = None
    """For one attempt. Without it only the task's deadline ends a wait."""
    retry: Retry | None = None
    """Without it nothing is retried."""

    @property
    def revealed_writes(self) -> list[str]:
        """The tools that write, among those whose calls the agent itself reports."""
        return []


class Endpoint(BaseTarget, Connection):
    url: UrlTemplate
    """Where the requests go. For a model, the base URL as its SDK takes it."""
    headers: Headers = {}
    """Sent with every request."""


def refuse_fields(body: dict[str, Any], *keys: str) -> None:
    """Refuse a `body` that sets a field which loadgen fills in."""
    for key in keys:
        if key in body:
            raise wrong(f'loadgen fills in "{key}"; take it out of `body`', "body", key)
