"""The `target` of a profile: what is put under load, and how it is spoken to."""

import re
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from loadgen.profile.models.connections import Connection
from loadgen.profile.models.dependencies import Status, Stub
from loadgen.profile.models.turns import PythonName, Regex
from loadgen.profile.models.values import (
    Amount,
    Count,
    Duration,
    Headers,
    JmesPath,
    Model,
    Name,
    Span,
    Text,
    Url,
    valid_jmespath,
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


class BaseTarget(Model):
    # What the rest of a profile needs to know of a kind. These are not keys.
    records_as: ClassVar[str] = AGENT  # the dependency name of loadgen's requests to it
    discovers_tools: ClassVar[bool] = False  # its tools become known during the run
    takes_messages: ClassVar[bool] = True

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
    url: Url
    """Where the requests go. For a model, the base URL as its SDK takes it."""
    headers: Headers = {}
    """Sent with every request."""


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


class McpTools(Model):
    """How an MCP server's tools are used."""

    revision: Literal["auto", "handshake", "stateless"] = "auto"
    """The style of the protocol. `auto` uses the one that the server speaks."""
    writes: list[Name] = []
    """Tools that change something, so that running one twice is a duplicate write."""
    polls: list[Name] = []
    """Tools that it is normal to repeat."""


class McpServer(McpTools):
    """An MCP server whose tools the model may call."""

    url: Url
    """The server's Streamable HTTP endpoint."""
    headers: Headers = {}
    """Sent with every request to this server."""
    only: list[Name] | None = None
    """The tools to offer; all that it lists when left out."""


class McpTarget(Endpoint, McpTools):
    """An MCP server, loaded with `call` turns and no model."""

    records_as = TOOLS
    discovers_tools = True
    takes_messages = False

    kind: Literal["mcp"]


class A2ATarget(Endpoint):
    """An A2A agent. `url` is its base or its card, and no request goes to another origin."""

    kind: Literal["a2a"]
    mode: Literal["auto", "stream", "wait", "poll"] = "auto"
    """auto streams if the card allows it, and otherwise waits for the whole reply."""
    poll: Span = 0.5
    """The pause between polls."""


def _refuse_fields(body: dict[str, Any], *keys: str) -> None:
    for key in keys:
        if key in body:
            raise wrong(f'loadgen fills in "{key}"; take it out of `body`', "body", key)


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
        _refuse_fields(self.body, "threadId", "runId", "messages")
        return self


class PythonTarget(BaseTarget):
    """A function, or a framework's agent, in the generator's own process."""

    discovers_tools = True

    kind: Literal["python"]
    function: PythonName
    """`file.py:name` or `package.module:name`."""
    writes: list[Name] = []
    """The agent's tools that change something, so that running one twice is a duplicate write."""

    @property
    def revealed_writes(self) -> list[str]:
        return self.writes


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
        _refuse_fields(self.body, "model", "messages", "input", "tools", "stream")
        if self.api_key and not (self.api_key.isascii() and self.api_key.isprintable()):
            raise wrong("a key is one line of ASCII; look for a stray line break", "api_key")
        for name in self.mcp.keys() & {AGENT, MODEL, TOOLS}:
            raise wrong(f'loadgen records other calls as "{name}"; rename the server', "mcp", name)
        return self


AnyTarget = Annotated[
    HttpTarget | ModelTarget | McpTarget | A2ATarget | AgUiTarget | PythonTarget,
    Field(discriminator="kind"),
]
