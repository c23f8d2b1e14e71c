"""The standard faults of a sign-off, for the dependencies and tools of a profile."""

from collections.abc import Iterable, Iterator
from typing import Any

from loadgen.faults.kinds import signoff_faults
from loadgen.profile.models.profile import Profile
from loadgen.profile.models.stages import Fault
from loadgen.profile.models.targets.base import MODEL


def standard_faults(profile: Profile, dependencies: Iterable[str]) -> Iterator[Fault]:
    """Yield the faults for each of these dependencies. Only a write's fault names a tool."""
    for name in dependencies:
        specs = signoff_faults("all")
        if is_model(profile, name):
            specs += signoff_faults("models")
        else:
            specs += signoff_faults("services")
            for spec in signoff_faults("writes"):
                specs += [spec | {"tool": tool} for tool in _writers(profile, name)]
        yield from (Fault.model_validate({"dependency": name} | spec) for spec in specs)


def expecting_share(profile: Profile, tool: str | None) -> float | None:
    """The share of tasks whose `expect_calls` ask for this tool. None if none does."""
    weights = [
        task.weight
        for task in profile.tasks
        if any(call.tool == tool and call.times != 0 for call in task.expect_calls)
    ]
    return sum(weights) / sum(task.weight for task in profile.tasks) if weights else None


def is_model(profile: Profile, name: str) -> bool:
    declared = profile.dependencies.get(name)
    return declared.is_model if declared else name == MODEL


def _writers(profile: Profile, name: str) -> list[str]:
    if name in profile.mcp_servers and name not in profile.dependencies:
        return profile.mcp_servers[name].writes
    declared = profile.dependencies.get(name)
    tools: dict[str, Any] = declared.tools if declared else profile.own_tools
    return [tool for tool in profile.all_dependencies[name] if tools[tool].writes]
