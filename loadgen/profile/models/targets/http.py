"""The `target` for an agent whose requests and replies the profile describes."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from loadgen.profile.models.targets.base import Endpoint
from loadgen.profile.models.values import (
    JmesPath,
    Text,
    valid_jmespath,
)


def _done(value: str) -> str:
    return value if value.startswith("event:") else valid_jmespath(value)


class HttpTarget(Endpoint):
    """A deployed agent that answers with JSON, text or server-sent events."""

    kind: Literal["http"]
    method: Literal["POST", "PUT", "PATCH", "GET"] = "POST"
    """GET sends no body."""
    body: Any = {"conversation": "{{ task_id }}", "message": "{{ message }}"}
    """What each turn sends. Its templates can also use `message` and `history`."""
    answer: JmesPath | None = None
    """Picks the answer from the reply, or each piece of it from the events of a stream."""
    error: JmesPath | None = None
    """Finds a failure inside HTTP 200. The default is a top-level `error`."""
    done: Annotated[Text, AfterValidator(_done)] | None = None
    """True of a stream's last event, or `event:NAME`. A stream that ends without it errored."""
    input_tokens: JmesPath | None = None
    """Picks the agent's own count of tokens read."""
    output_tokens: JmesPath | None = None
    """Picks the agent's own count of tokens written."""
