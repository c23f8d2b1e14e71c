"""The profile as a whole."""

from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from loadgen.profile.models.dependencies import Dependency, split_address
from loadgen.profile.models.guards import Guards
from loadgen.profile.models.objectives import Benchmark, Cost, Slo
from loadgen.profile.models.stages import Signoff, Stage
from loadgen.profile.models.state import Accounts
from loadgen.profile.models.targets.base import AGENT, TOOLS, Endpoint
from loadgen.profile.models.targets.kinds import AnyTarget
from loadgen.profile.models.targets.mcp import McpServer, McpTarget
from loadgen.profile.models.targets.model import ModelTarget, Tool
from loadgen.profile.models.tasks import Task
from loadgen.profile.models.values import Count, Model, Name, Span, Whole, nearest, wrong

MAX_STAGES = 512  # a mark has nine bits for its stage
MAX_GATEWAY_PROCESSES = 64
_LOOPBACK = {"localhost", "127.0.0.1", "::1", "0.0.0.0", "::"}


class Generator(Model):
    max_in_flight: Count = 10_000
    """Tasks at once in each worker; a task that would be one more is dropped."""
    max_lag: Span | None = None
    """The lag that voids a stage, in place of the rule based on its median latency."""
    gateway_processes: Annotated[Count, Field(le=MAX_GATEWAY_PROCESSES)] = 1
    """How many processes share the gateway's connections; each can use one core."""


class Profile(Model):
    """A loadgen profile."""

    name: Name | None = None
    """The file's name when left out."""
    seed: Whole = 0
    """Decides the arrivals, the task mix, the variables and the faults."""
    deadline: Span = 60
    """For one whole task, less its think time."""
    accounts: Accounts | None = None
    """The users that the tasks run as, and how each logs in."""
    target: AnyTarget
    """What is tested. Its `kind` decides which keys it takes."""
    tasks: list[Task] = Field([], min_length=1)
    """What the users do. Needed unless a locustfile has the tasks."""
    dependencies: dict[str, Dependency] = {}
    """The models and tools that the agent calls through the gateway."""
    stages: list[Stage] = Field([], max_length=MAX_STAGES)
    """The load, one stage after another."""
    signoff: Signoff | None = None
    """Production load, from which a sign-off plans its own stages."""
    benchmark: Benchmark | None = None
    """A claimed score, shown beside the measured success rate."""
    slo: Slo | None = None
    """The objectives that decide the verdict."""
    cost: Cost | None = None
    """Prices, and a cap on spend."""
    max_repeats: Annotated[Count, Field(ge=2)] = 10
    """A failed task that made one call more often than this, to the same effect, has looped."""
    transcripts: Annotated[Whole, Field(ge=0)] = 20
    """The size of the sample whose words are stored, in each stage and worker; 0 stores none."""
    generator: Generator = Generator()
    """Limits of loadgen's own processes."""
    simulated: bool = False
    """Label every report as simulated. The sandbox sets this by itself."""

    @property
    def place(self) -> str:
        """Where the target is, as the profile spells it."""
        return self.target.url if isinstance(self.target, Endpoint) else self.target.function

    @property
    def own_tools(self) -> dict[str, Tool]:
        """The tools that loadgen runs itself."""
        return self.target.tools if isinstance(self.target, ModelTarget) else {}

    @property
    def mcp_servers(self) -> dict[str, McpServer | McpTarget]:
        """The MCP servers that loadgen calls, by the name that their calls are recorded under."""
        target = self.target
        if isinstance(target, ModelTarget):
            return dict(target.mcp)
        return {TOOLS: target} if isinstance(target, McpTarget) else {}

    @property
    def sees_writes(self) -> bool:
        """Whether some tool is declared to write where its calls are recorded."""
        own, target = self.own_dependencies, self.target
        return (
            any(t.writes for each in self.dependencies.values() for t in each.tools.values())
            or any(t.writes and name in own.get(TOOLS, ()) for name, t in self.own_tools.items())
            or any(server.writes for server in self.mcp_servers.values())
            or bool(target.revealed_writes)
        )

    @property
    def late_work_matters(self) -> bool:
        """Whether an agent could write, or spend money, through the gateway after its task ends."""
        tools = (tool for each in self.dependencies.values() for tool in each.tools.values())
        priced = self.cost is not None and bool(self.cost.prices.keys() & self.dependencies.keys())
        return self.target.records_as == AGENT and (priced or any(tool.writes for tool in tools))

    @model_validator(mode="after")
    def _gateway_knows_the_writes(self) -> Self:
        """Refuse a write that the gateway records but does not know to be one."""
        due = [(self.gateway_for(s.url), t) for s in self.mcp_servers.values() for t in s.writes]
        for tool in self.target.revealed_writes:
            due += [(name, tool) for name, each in self.dependencies.items() if tool in each.tools]
        for name, tool in due:
            declared = self.dependencies[name].tools if name else {}
            if name and not (tool in declared and declared[tool].writes):
                mend = "give it `writes: true` under this dependency's `tools`"
                raise wrong(f'the gateway records calls to "{tool}"; {mend}', "dependencies", name)
        return self

    @model_validator(mode="after")
    def _gateway_processes_have_work(self) -> Self:
        shared = not all(each.stands_in for each in self.dependencies.values())
        if self.generator.gateway_processes > 1 and not shared:
            cause = (
                "one process serves every dependency that has a `stub`, `simulate` or `capacity`"
            )
            cause = (
                f"{cause}, and there is no other" if self.dependencies else "there is no gateway"
            )
            raise wrong(f"{cause}; take this out", "generator", "gateway_processes")
        return self

    @model_validator(mode="after")
    def _ordered_tools_can_be_seen(self) -> Self:
        tools = [tool for tools in self.all_dependencies.values() for tool in tools]
        unseen = "loadgen cannot see this agent's calls; declare its `dependencies` and tools"
        for place, task in enumerate(self.tasks):
            for number, tool in enumerate(task.expect_order or ()):
                if tool not in tools and not self.discovering:
                    message = f'unknown tool "{tool}"; {nearest(tool, tools)}' if tools else unseen
                    raise wrong(message, "tasks", place, "expect_order", number)
        return self

    @model_validator(mode="after")
    def _stages_guard_what_the_gateway_serves(self) -> Self:
        for place, stage in enumerate(self.stages):
            for name, guards in (stage.guards or {}).items():
                path = ("stages", place, "guards", name)
                if name not in self.dependencies:
                    mend = nearest(name, self.dependencies)
                    raise wrong(f'"{name}" is not one of the `dependencies`; {mend}', *path)
                self.dependencies[name].check_guards(guards, *path)
        return self

    def guards_in_force(self, stage: Stage | None, dependency: str) -> Guards | None:
        """A dependency's guards during a stage, or outside any. None if no guard is on."""
        guards = self.dependencies[dependency].guards if dependency in self.dependencies else None
        if stage and stage.guards:
            guards = stage.guards.get(dependency, guards)
        return guards if guards and guards.active else None

    def gateway_for(self, url: str) -> str | None:
        """The dependency whose listener `url` points at. The gateway records such calls."""
        if "{" in "/".join(url.partition("?")[0].split("/")[:3]):  # its host is a template
            return None
        parts = urlsplit(url)
        for name, dependency in self.dependencies.items():
            host, port = split_address(dependency.listen)
            if parts.port == port and (
                parts.hostname == host or {parts.hostname, host} <= _LOOPBACK
            ):
                return name
        return None

    @property
    def own_dependencies(self) -> dict[str, list[str]]:
        """What loadgen calls or hears of itself, not through the gateway, and declared tools."""
        target = self.target
        own: dict[str, list[str]] = {}
        if not (isinstance(target, Endpoint) and self.gateway_for(target.url)):
            own[target.records_as] = []
        for name, tool in self.own_tools.items():
            if not (tool.http and self.gateway_for(tool.http.split()[1])):
                own.setdefault(TOOLS, []).append(name)
        for name, server in self.mcp_servers.items():
            if not self.gateway_for(server.url):
                own[name] = []
        return own

    @property
    def discovering(self) -> set[str]:
        """The dependencies whose tools are known only once the run has begun."""
        names = {name for name, each in self.dependencies.items() if each.kind == "mcp"}
        names |= self.mcp_servers.keys()
        if self.target.discovers_tools:
            names.add(TOOLS)
        return names

    @property
    def all_dependencies(self) -> dict[str, list[str]]:
        """Everything that a fault or a price may name, each with its tools."""
        return self.own_dependencies | {n: list(d.tools) for n, d in self.dependencies.items()}
