"""Checks that every name used in one part of a profile is declared in another."""

from collections.abc import Iterable, Iterator
from typing import Any

from jinja2 import TemplateSyntaxError

from loadgen.profile.dependencies import Stub, split_address
from loadgen.profile.model import Profile
from loadgen.profile.stages import Fault
from loadgen.profile.targets import HttpTarget, McpTarget, ModelTarget
from loadgen.profile.tasks import REQUEST_NAMES, TASK_NAMES, Draw, Task
from loadgen.profile.templates import templates_in, variables_in
from loadgen.profile.values import Path, nearest

Mistakes = Iterator[tuple[Path, str]]


def mistakes(profile: Profile) -> Mistakes:
    if not profile.stages and not profile.signoff:
        yield (), 'missing key "stages"; add one like {name: peak, rate: 10, duration: 1m}'
    yield from _repeats("tasks", [task.name for task in profile.tasks])
    yield from _repeats("stages", [stage.name for stage in profile.stages])
    for place, task in enumerate(profile.tasks):
        yield from _task(profile, task, ("tasks", place))
    yield from _dependencies(profile)
    for place, stage in enumerate(profile.stages):
        yield from fault_mistakes(profile, stage.faults, ("stages", place, "faults"))
    if profile.signoff:
        yield from fault_mistakes(profile, profile.signoff.faults or [], ("signoff", "faults"))
    for name in profile.cost.prices if profile.cost else ():
        yield from _declared(("cost", "prices", name), "dependency", name, profile.all_dependencies)
    if profile.slo:
        scopes = [profile.slo, *profile.slo.tasks.values(), profile.slo.faults]
        if any(s and s.cost_per_task for s in scopes) and not (
            profile.cost and profile.cost.prices
        ):
            yield ("slo", "cost_per_task"), "cost_per_task needs `cost: {prices: ...}`"
        for key in profile.slo.given("headroom", "faults") if not profile.signoff else ():
            yield ("slo", key), f"only a sign-off measures `{key}`; add a `signoff` block"


def fault_mistakes(profile: Profile, faults: Iterable[Fault], path: Path) -> Mistakes:
    known = profile.all_dependencies
    for place, fault in enumerate(faults):
        yield from _declared((*path, place, "dependency"), "dependency", fault.dependency, known)
        if fault.tool and fault.dependency in known.keys() - profile.discovering:
            yield from _declared(
                (*path, place, "tool"), "tool", fault.tool, known[fault.dependency]
            )


def _declared(path: Path, what: str, name: str, known: Iterable[str]) -> Mistakes:
    if name not in known:
        yield path, f'unknown {what} "{name}"; {nearest(name, known)}'


def _repeats(section: str, names: list[str]) -> Mistakes:
    for place, name in enumerate(names):
        if name in names[:place]:
            yield (section, place, "name"), f'two {section} are named "{name}"; rename one'


def _templates(value: Any, path: Path, known: set[str] | None) -> Mistakes:
    """`known` is None where the names come from a request, and only the syntax can be checked."""
    for place, text in templates_in(value, path):
        try:
            used = variables_in(text)
        except TemplateSyntaxError as error:
            yield place, f"not a valid template ({error.message}); check its {{{{ }}}}"
            continue
        for name in sorted(used) if known is not None else ():
            yield from _declared(place, "variable", name, sorted(known or ()))


def _variables(variables: dict[str, Any], path: Path, known: set[str]) -> Mistakes:
    for name, value in variables.items():
        if not isinstance(value, Draw):
            yield from _templates(value, (*path, "vars", name), known)
        known.add(name)


def _task(profile: Profile, task: Task, path: Path) -> Mistakes:
    known = {*TASK_NAMES, *task.marks}
    yield from _variables(task.vars, path, known)
    for place, turn in enumerate(task.turns):
        here = (*path, "turns", place)
        yield from _variables(turn.vars, here, known)
        if place == 0:
            yield from _request(profile, task, known | REQUEST_NAMES)
        if turn.say is not None and isinstance(profile.target, McpTarget):
            yield (*here, "say"), "an MCP server cannot be spoken to; use `call` and `args`"
        if turn.call and not _has_mcp(profile):
            yield from _declared((*here, "call"), "tool", turn.call, profile.own_tools)
        parts = turn.model_dump(include={"say", "args", "expect", "save"}, exclude_none=True)
        yield from _templates(parts, here, known)
        known |= set(turn.save)
    tools = [tool for tools in profile.all_dependencies.values() for tool in tools]
    for place, expected in enumerate(task.expect_calls):
        here = (*path, "expect_calls", place)
        if not tools and not profile.discovering:
            yield (
                here,
                "loadgen cannot see this agent's calls; declare its `dependencies` and tools",
            )
        if not profile.discovering:
            yield from _declared((*here, "tool"), "tool", expected.tool, tools)
        yield from _templates(expected.args, (*here, "args"), known)


def _has_mcp(profile: Profile) -> bool:
    target = profile.target
    return isinstance(target, McpTarget) or (isinstance(target, ModelTarget) and bool(target.mcp))


def _request(profile: Profile, task: Task, known: set[str]) -> Mistakes:
    target = profile.target
    parts = target.model_dump(include={"url", "headers", "body", "system", "mcp"})
    parts["tools"] = {name: {"headers": tool.headers} for name, tool in profile.own_tools.items()}
    for path, message in _templates(parts, ("target",), known):
        yield path, f'for the task "{task.name}": {message}'
    gets = isinstance(target, HttpTarget) and target.method == "GET"
    if gets and "body" in target.model_fields_set:
        yield ("target", "body"), "GET sends no body; put {{ message | urlencode }} in the url"


def _dependencies(profile: Profile) -> Mistakes:
    stubs: dict[Path, Stub | None] = {
        ("target", "tools", name): tool.stub for name, tool in profile.own_tools.items()
    }
    addresses: list[tuple[str, int]] = []
    tools = [tool for tools in profile.own_dependencies.values() for tool in tools]
    for name, dependency in profile.dependencies.items():
        path = ("dependencies", name)
        if name in profile.own_dependencies:
            yield path, f'loadgen records its own calls as "{name}"; choose another name'
        if split_address(dependency.listen) in addresses:
            yield (*path, "listen"), "another dependency listens here; choose another port"
        addresses.append(split_address(dependency.listen))
        if dependency.upstream and profile.gateway_for(dependency.upstream):
            yield (*path, "upstream"), "this is the gateway itself; name the real service"
        stubs[path] = dependency.stub
        for tool, route in dependency.tools.items():
            if tool in tools:
                yield (*path, "tools", tool), f'two tools are named "{tool}"; rename one'
            tools.append(tool)
            stubs[*path, "tools", tool] = route.stub
    for place, stub in stubs.items():
        yield from _templates(stub.reply if stub else None, (*place, "stub", "reply"), None)
