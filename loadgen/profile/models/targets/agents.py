"""The `target` for an A2A, AG-UI or Python agent."""

from typing import Any, Literal, Self

from pydantic import model_validator

from loadgen.profile.models.targets.base import BaseTarget, Endpoint, refuse_fields
from loadgen.profile.models.turns import PythonName
from loadgen.profile.models.values import (
    Name,
    Span,
    added_key,
)


class A2ATarget(Endpoint):
    """An A2A agent. `url` is its base or its card, and no request goes to another origin."""

    kind: Literal["a2a"]
    mode: Literal["auto", "stream", "wait", "poll"] = "auto"
    """auto streams if the card allows it, and otherwise waits for the whole reply."""
    poll: Span = 0.5
    """The pause between polls."""


class AgUiTarget(Endpoint):
    """An AG-UI agent."""

    discovers_tools = True

    kind: Literal["ag-ui"]
    body: dict[str, Any] = {}
    """More fields for each run, such as `state` or `forwardedProps`."""
    writes: list[Name] = []
    """Tools that change something, so that running one twice is a duplicate write."""

    @property
    def revealed_writes(self) -> list[str]:
        return self.writes

    @model_validator(mode="after")
    def _leaves_loadgen_its_fields(self) -> Self:
        refuse_fields(self.body, "threadId", "runId", "messages")
        return self


class PythonTarget(BaseTarget):
    """A function, or a framework's agent, in the generator's own process."""

    discovers_tools = True

    kind: Literal["python"]
    function: PythonName
    """`file.py:name` or `package.module:name`."""
    writes: list[Name] = added_key([])
    """The agent's tools that change something, so that running one twice is a duplicate write."""

    @property
    def revealed_writes(self) -> list[str]:
        return self.writes
