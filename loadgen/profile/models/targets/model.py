"""The `target` for a model, and the tools that loadgen runs for it."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, model_validator

from loadgen.profile.models.dependencies import Stub
from loadgen.profile.models.targets.base import (
    AGENT,
    MODEL,
    TOOLS,
    Endpoint,
    refuse_fields,
)
from loadgen.profile.models.targets.mcp import McpServer
from loadgen.profile.models.values import (
    Count,
    Headers,
    JmesPath,
    Model,
    Name,
    Text,
    wrong,
)


def _request_line(value: str) -> str:
    if not re.fullmatch(r"[A-Z]+ https?://[^\s/{}]+(/\S*)?", value):
        raise wrong('not a request; write it like "GET http://127.0.0.1:8002/orders/{order}"')
    return value


class Tool(Model):
    """A tool that the model may call and loadgen runs."""

    description: Text = ""
    """What the model is told that the tool does."""
    parameters: dict[str, Any] = {"type": "object", "properties": {}}
    """JSON Schema of its arguments, as the model is told."""
    http: Annotated[str, AfterValidator(_request_line)] | None = None
    """Method and URL. Arguments fill each {name}; the rest go in the query or a JSON body."""
    headers: Headers = {}
    """Sent with the `http` request."""
    stub: Stub | None = None
    """A made-up reply, in place of `http`."""
    writes: bool = False
    """It changes something, so running it twice is a duplicate write."""
    idempotent: bool = False
    """Send an Idempotency-Key that stays the same when the call is retried."""
    polls: bool = False
    """Repeating it is normal, and no loop."""
    error: JmesPath | None = None
    """True of a reply that failed though its status is good. The default knows `"ok": false`."""

    @model_validator(mode="after")
    def _is_real_or_stubbed(self) -> Self:
        self.one_of("http", "stub")
        return self


class ModelTarget(Endpoint):
    """Chat Completions, Responses or Anthropic Messages. With tools, loadgen is the agent."""

    records_as = MODEL

    kind: Literal["openai", "responses", "anthropic"]
    model: Name
    """The model's name."""
    api_key: Text | None = None
    """The provider's key. It is masked in all output."""
    system: Text | None = None
    """The system prompt."""
    stream: bool = True
    """Ask for streamed replies. Without them there is no TTFT."""
    body: dict[str, Any] = {}
    """More fields for each request, such as max_tokens."""
    tools: dict[str, Tool] = {}
    """Tools that the model may call, by name. loadgen runs them."""
    mcp: dict[str, McpServer] = {}
    """Servers whose tools are offered too. Their calls are recorded under these names."""
    max_steps: Count = 20
    """Model calls in one turn; a task that needs more has looped."""
    token_budget: Count | None = None
    """Tokens read and written in one task; a task that needs more has looped."""

    @model_validator(mode="after")
    def _leaves_loadgen_its_fields(self) -> Self:
        refuse_fields(self.body, "model", "messages", "input", "tools", "stream")
        if self.api_key and not (self.api_key.isascii() and self.api_key.isprintable()):
            raise wrong("a key is one line of ASCII; look for a stray line break", "api_key")
        for name in self.mcp.keys() & {AGENT, MODEL, TOOLS}:
            raise wrong(f'loadgen records other calls as "{name}"; rename the server', "mcp", name)
        return self
