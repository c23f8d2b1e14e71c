"""The `dependencies` of a profile: what the gateway stands before, and stubs in their place."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from loadgen.profile.models.guards import Guards
from loadgen.profile.models.values import (
    BY_SHAPE,
    MAPPING,
    VALUE,
    Count,
    Delay,
    Duration,
    JmesPath,
    Model,
    Name,
    Positive,
    Share,
    Url,
    Whole,
    wrong,
)

Status = Annotated[Whole, Field(ge=200, le=599)]
Length = Annotated[Whole, Field(ge=0)]

_NO_MCP_STUB = "loadgen cannot stand in for an MCP server; name a real one as `upstream`"


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]") or "127.0.0.1", int(port)


def is_address(text: str) -> bool:
    shaped = re.fullmatch(r"((\[[\da-fA-F:]+\]|[\w.-]*):)?\d{1,5}", text)
    return bool(shaped) and 0 < split_address(text)[1] < 65536


def _address(value: str) -> str:
    if not is_address(value):
        raise wrong("not an address to listen on; write it like 127.0.0.1:9101, or a port alone")
    return value


def _route(value: str) -> str:
    if not re.fullmatch(r"[A-Z]+ /\S*", value):
        raise wrong('not a route; write it like "GET /orders/{order}"')
    return value


class Stub(Model):
    """A made-up reply in place of a real service."""

    reply: Any = "ok"
    """Text or JSON. Templates in it see the call's arguments by name and as `args`."""
    status: Status = 200
    """The reply's HTTP status."""
    latency: Delay = 0
    """How long the reply takes."""
    error_rate: Share = 0
    """The share of attempts answered with 503."""


class ServedStub(Stub):
    capacity: Count | None = None
    """Requests served at once; the rest wait their turn."""
    queue: Length | None = None
    """Requests that may wait; more get 503. No limit when left out."""


class SimulatedModel(Model):
    """A model made of slots, a queue and a clock."""

    slots: Count = 16
    """Requests served at once."""
    queue: Length | None = None
    """Requests that may wait for a slot; more get 429. No limit when left out."""
    overhead: Delay = 0.02
    """Time in a slot before anything is read."""
    prefill: Duration = 0.00005
    """Time for each token read."""
    per_token: Duration = 0.005
    """Time for each token written."""
    context: Count = 128_000
    """Tokens that fit; a longer request gets 400."""
    error_rate: Share = 0
    """The share of requests answered with 500."""
    slip_rate: Share = 0
    """The share of replies in which it miscopies a value."""
    cancels: bool = False
    """Whether it drops a request whose caller has gone, or serves it all the same."""


class RecordedService(Model):
    """The replies that `loadgen record` kept, in place of a real service."""

    recording: Name
    """The folder that `loadgen record` wrote. Its path starts from the profile's folder."""
    on_miss: Literal["fail", "upstream"] = "fail"
    """For a request that was not recorded: refuse it, or send it to `upstream` and pay for it."""
    capacity: Count | None = None
    """Requests served at once; the rest wait their turn."""
    queue: Length | None = None
    """Requests that may wait; more get 503. No limit when left out."""


class Route(Model):
    """Names some of a dependency's requests as a tool, or says more of a tool of an MCP server."""

    route: Annotated[str, AfterValidator(_route)] | None = None
    """For kind: http. An MCP call names its own tool."""
    writes: bool = False
    """It changes something, so running it twice is a duplicate write."""
    polls: bool = False
    """Repeating it is normal, and no loop."""
    error: JmesPath | None = None
    """True of a reply that failed though its status is good. The default knows `"ok": false`."""
    stub: ServedStub | None = None
    """A made-up reply for this tool alone."""


class Dependency(Model):
    kind: Literal["http", "mcp", "openai", "responses", "anthropic"]
    """The protocol: `http` or `mcp` for tools, and the others for a model."""
    listen: Annotated[Name, AfterValidator(_address)]
    """Where the agent is pointed. A port alone means loopback."""
    upstream: Url | None = None
    """The real service. The request's path is added to it unchanged."""
    stub: ServedStub | None = None
    """A made-up reply, in place of `upstream`."""
    simulate: SimulatedModel | None = None
    """A simulated model, in place of `upstream`."""
    replay: (
        Annotated[Annotated[Name, VALUE] | Annotated[RecordedService, MAPPING], BY_SHAPE] | None
    ) = None
    """A folder that `loadgen record` wrote, in place of `upstream`."""
    tools: dict[str, Route] = {}
    """Its tools, by name."""
    idempotency_key: Name = "Idempotency-Key"
    """The header, or else the argument, that makes a repeated write harmless."""
    ignore: list[Name] = []
    """Fields of a request or a reply that differ between attempts at one call."""
    capacity_per_s: Positive | None = None
    """Requests a second that it can serve in production. Only an audit's prediction uses it."""
    keep_bodies: bool = False
    """Store the start of each request and reply in calls.jsonl."""
    guards: Guards | None = None
    """Limits that the gateway enforces on the agent's calls to it."""

    @property
    def is_model(self) -> bool:
        """Whether it is a model. All kinds are served alike: a request's path tells its API."""
        return self.kind not in ("http", "mcp")

    @property
    def replayed(self) -> RecordedService | None:
        """The settings of `replay`, in whichever way it was written."""
        if isinstance(self.replay, str):
            return RecordedService(recording=self.replay)
        return self.replay

    @property
    def stands_in(self) -> bool:
        """Whether loadgen answers some of its calls from a queue that one process must keep."""
        if self.replayed and self.replayed.capacity:
            return True
        return bool(self.stub or self.simulate or any(tool.stub for tool in self.tools.values()))

    def check_guards(self, guards: Guards, *path: str | int) -> None:
        """Raise an error, at `path`, for guards that could do nothing for this dependency."""
        if guards.dedupe and self.is_model:
            raise wrong("a model has no writes to dedupe; take this out", *path, "dedupe")
        if guards.dedupe and not any(tool.writes for tool in self.tools.values()):
            mend = "give a tool `writes: true` under its `tools`"
            raise wrong(f"this dependency has no write to dedupe; {mend}", *path, "dedupe")

    @model_validator(mode="after")
    def _guards_suit_it(self) -> Self:
        if self.guards:
            self.check_guards(self.guards, "guards")
        return self

    @model_validator(mode="after")
    def _tools_suit_the_kind(self) -> Self:
        if self.tools and self.is_model:
            raise wrong("tools are for kind: http or mcp", "tools")
        for name, tool in self.tools.items():
            if self.kind == "http" and not tool.route:
                raise wrong('missing key "route"; write it like "GET /orders/{id}"', "tools", name)
            if self.kind == "mcp" and tool.route:
                raise wrong("an MCP tool goes by its name; take this out", "tools", name, "route")
            if self.kind == "mcp" and tool.stub:
                raise wrong(_NO_MCP_STUB, "tools", name, "stub")
        if self.kind == "mcp" and not (self.upstream or self.replay):
            raise wrong(_NO_MCP_STUB, *self.given("stub", "simulate")[:1])
        return self

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        all_stubbed = self.tools and all(tool.stub for tool in self.tools.values())
        if replayed := self.replayed:
            self._check_replay(replayed)
        elif self.given("upstream", "stub", "simulate") or not all_stubbed:
            self.one_of("upstream", "stub", "simulate", "replay")
        if self.simulate and not self.is_model:
            raise wrong(
                "simulate is for kind: openai, responses or anthropic; use `stub`", "simulate"
            )
        return self

    def _check_replay(self, replayed: RecordedService) -> None:
        self.one_of("replay", "stub", "simulate")
        if self.upstream and replayed.on_miss != "upstream":
            raise wrong(
                "`replay` stands in place of it; take it out, or, to pay for requests that were "
                "not recorded, write replay: {recording: DIR, on_miss: upstream}",
                "upstream",
            )
        if replayed.on_miss == "upstream" and not self.upstream:
            raise wrong("there is no `upstream` to send a miss to; add one", "replay", "on_miss")
        if replayed.queue is not None and not replayed.capacity:
            raise wrong("nothing waits without a `capacity`; add one", "replay", "queue")
