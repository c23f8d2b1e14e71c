"""Checks that every name used in one part of a profile is declared in another."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from jinja2 import TemplateError

from loadgen.profile.files.traces import Trace
from loadgen.profile.models.calls import calls_in, tools_in
from loadgen.profile.models.dependencies import Stub, split_address
from loadgen.profile.models.profile import Profile
from loadgen.profile.models.requests import RequestSpec
from loadgen.profile.models.stages import Fault, Replay, Stage
from loadgen.profile.models.state import ACCOUNT, PHASES, FunctionStep
from loadgen.profile.models.targets.http import DescribedTarget, HttpTarget
from loadgen.profile.models.targets.model import ModelTarget
from loadgen.profile.models.targets.served import DECISIONS, LangGraphTarget
from loadgen.profile.models.tasks import Task
from loadgen.profile.models.turns import REQUEST_NAMES, TASK_NAMES, Draw
from loadgen.profile.models.values import Path, nearest
from loadgen.profile.templates import compile_template, templates_in, variables_in

Mistakes = Iterator[tuple[Path, str]]


class TemplateUse(NamedTuple):
    """One template, and the variables that it reads."""

    path: Path
    text: str
    names: set[str]
    known: frozenset[str]  # those declared by then
    flaw: str | None = None

    @property
    def undeclared(self) -> set[str]:
        return self.names - self.known


def mistakes(profile: Profile) -> Mistakes:
    yield from _repeats("tasks", [task.name for task in profile.tasks])
    yield from _repeats("stages", [stage.name for stage in profile.stages])
    for place, task in enumerate(profile.tasks):
        yield from _templates(profile, place)
        yield from _task(profile, task, ("tasks", place))
    yield from _accounts(profile)
    target = profile.target
    gets = isinstance(target, HttpTarget) and target.method == "GET"
    if gets and "body" in target.model_fields_set:
        yield ("target", "body"), "GET sends no body; put {{ message }} in the url"
    yield from _dependencies(profile)
    for place, stage in enumerate(profile.stages):
        yield from _stage(profile, stage, ("stages", place))
    if profile.signoff:
        yield from fault_mistakes(profile, profile.signoff.faults or [], ("signoff", "faults"))
    if profile.cost:
        for name in profile.cost.prices:
            path = ("cost", "prices", name)
            yield from _declared(path, "dependency", name, profile.all_dependencies)
    if profile.slo:
        scopes = [profile.slo, *profile.slo.tasks.values(), profile.slo.faults]
        if not any(s and s.model_fields_set - {"tasks", "faults", "allow"} for s in scopes):
            yield ("slo",), "slo: has no objective; add one like success: 0.95"
        if any(s and s.cost_per_task for s in scopes) and not (
            profile.cost and profile.cost.prices
        ):
            yield ("slo", "cost_per_task"), "cost_per_task needs `cost: {prices: ...}`"
        if not profile.signoff:
            for key in profile.slo.given("headroom", "faults"):
                yield ("slo", key), f"only a sign-off measures `{key}`; add a `signoff` block"


def fault_mistakes(profile: Profile, faults: Iterable[Fault], path: Path) -> Mistakes:
    known = profile.all_dependencies
    for place, fault in enumerate(faults):
        yield from _declared((*path, place, "dependency"), "dependency", fault.dependency, known)
        if fault.dependency == profile.target.records_as and not profile.target.takes_faults:
            cause = f"a target of kind {profile.target.kind} takes no faults"
            yield (*path, place, "dependency"), f"{cause}; break one of its `dependencies`"
        if fault.tool and fault.dependency in known.keys() - profile.discovering:
            yield from _declared(
                (*path, place, "tool"), "tool", fault.tool, known[fault.dependency]
            )


def trace_mistakes(profile: Profile, traces: Mapping[Replay, Trace]) -> Mistakes:
    if not traces:
        return
    for place in range(len(profile.tasks)):
        for use in uses(profile, place):
            if "trace" not in use.names:
                continue
            asked = re.findall(r"""\btrace(?:\.|\[["'])(\w+)""", use.text)
            for name in asked:
                for replay, trace in traces.items():
                    if name not in trace.fields:
                        mend = nearest(name, trace.fields) if trace.fields else "add input_tokens"
                        yield use.path, f'{replay.trace} gives no "trace.{name}"; {mend}'


def _declared(path: Path, what: str, name: str, known: Iterable[str]) -> Mistakes:
    if name not in known:
        yield path, f'unknown {what} "{name}"; {nearest(name, known)}'


def _repeats(section: str, names: list[str]) -> Mistakes:
    for place, name in enumerate(names):
        if name in names[:place]:
            yield (section, place, "name"), f'two {section} are named "{name}"; rename one'


def uses(profile: Profile, place: int) -> list[TemplateUse]:
    """Every template that is filled in for a task, the target's included."""
    task, path = profile.tasks[place], ("tasks", place)
    known = {*TASK_NAMES, *task.marks}
    if any(stage.replay for stage in profile.stages):
        known.add("trace")
    found: list[TemplateUse] = []

    def add(value: Any, at: Path, also: Iterable[str] = ()) -> None:
        found.extend(_uses_in(value, at, frozenset({*known, *also})))

    def declare(variables: dict[str, Any], at: Path) -> None:
        for name, value in variables.items():
            if not isinstance(value, Draw):
                add(value, (*at, "vars", name))
            known.add(name)

    def add_steps(phase: str) -> None:
        for number, step in enumerate(getattr(task, phase)):
            found.extend(_step_uses(step, (*path, phase, number), frozenset(known)))
            known.update(step.save)

    def choose_account() -> None:
        add(task.account, (*path, "account"))
        if profile.accounts:
            known.add(ACCOUNT)

    if not (drawn := variables_of_account(task)):
        choose_account()
    declare(task.vars, path)
    if drawn:
        choose_account()
    add_steps("setup")
    add(task.tools, (*path, "tools"))
    if task.probe:
        found += _target_uses(profile, known)
    for number, turn in enumerate(task.turns):
        here = (*path, "turns", number)
        declare(turn.vars, here)
        if number == 0:
            found += _target_uses(profile, known)
        add(turn.resume, (*here, "resume"))
        add(turn.model_dump(include={"say", "args", "expect", "save"}, exclude_none=True), here)
        known |= set(turn.save)
        if isinstance(profile.target, DescribedTarget) and turn.say is not None:
            known |= profile.target.saved_names
        add(turn.model_dump(include={"next"}, exclude_none=True), here)
    for number, expected in enumerate(task.expect_calls):
        add(expected.args, (*path, "expect_calls", number, "args"))
    add_steps("verify")
    add_steps("cleanup")
    return found


def _target_uses(profile: Profile, of_task: set[str]) -> Iterator[TemplateUse]:
    """The target's templates, in the order in which a conversation fills them in."""
    target, known = profile.target, frozenset(of_task | REQUEST_NAMES)
    if isinstance(target, DescribedTarget):
        for number, spec in enumerate(target.open):
            yield from _request_uses(spec, ("target", "open", number), known)
            known = known.union(spec.save)
        known = known.union(target.save)
        for number, spec in enumerate(target.close):
            yield from _request_uses(spec, ("target", "close", number), known)
            known = known.union(spec.save)
        known = frozenset(of_task | REQUEST_NAMES | target.saved_names)
    keys = {"url", "headers", "body", "form", "expect", "system", "mcp", "assistant", "app", "user"}
    request = target.model_dump(include=keys)
    request["tools"] = {n: {"headers": t.headers} for n, t in profile.own_tools.items()}
    yield from _uses_in(request, ("target",), known)
    if isinstance(target, HttpTarget) and target.poll:
        poll = target.poll.model_dump(include={"url", "headers"})
        yield from _uses_in(poll, ("target", "poll"), known | {"reply"})


def _request_uses(spec: RequestSpec, path: Path, known: frozenset[str]) -> Iterator[TemplateUse]:
    yield from _uses_in(spec.templates(), path, known)
    yield from _uses_in(spec.model_dump(include={"expect"}), path, known.union(spec.save))


def variables_of_account(task: Task) -> set[str]:
    """Those of the task's `vars` that choose its account, which is then chosen after them."""
    used = _uses_in(task.account, (), frozenset())
    return {name for use in used for name in use.names if name in task.vars}


def login_uses(profile: Profile) -> list[TemplateUse]:
    if not (profile.accounts and profile.accounts.login):
        return []
    return list(_step_uses(profile.accounts.login, ("accounts", "login"), frozenset({ACCOUNT})))


def _step_uses(
    step: RequestSpec | FunctionStep, path: Path, known: frozenset[str]
) -> Iterator[TemplateUse]:
    if isinstance(step, RequestSpec):
        yield from _request_uses(step, path, known)


def _accounts(profile: Profile) -> Mistakes:
    for use in login_uses(profile):
        if use.flaw:
            yield use.path, use.flaw
        for name in sorted(use.undeclared):
            yield use.path, f'unknown variable "{name}"; a column of the file is account.{name}'
    for place, task in enumerate(profile.tasks):
        if task.account and not profile.accounts:
            yield ("tasks", place, "account"), "account: the profile has no `accounts`; add them"
        parts = [*task.turns, *(step for phase in PHASES for step in getattr(task, phase))]
        names = [*task.marks, *task.vars, *(name for part in parts for name in part.save)]
        names += [name for turn in task.turns for name in turn.vars]
        if profile.accounts and ACCOUNT in names:
            yield ("tasks", place), 'with `accounts`, loadgen sets "account"; rename the variable'


def _uses_in(value: Any, path: Path, known: frozenset[str]) -> Iterator[TemplateUse]:
    for place, text in templates_in(value, path):
        try:
            compile_template(text)
            yield TemplateUse(place, text, variables_in(text), known)
        except (TemplateError, RecursionError, SyntaxError, ValueError) as error:
            cause = getattr(error, "message", "too long or nested too deep")
            flaw = f"not a valid template ({cause}); check its {{{{ }}}}"
            yield TemplateUse(place, text, set(), known, flaw)


def _templates(profile: Profile, place: int) -> Mistakes:
    """Bad templates and unknown variables. With data, those are columns, checked on reading."""
    task = profile.tasks[place]
    for use in uses(profile, place):
        whose = f'for the task "{task.name}": ' if use.path[0] == "target" else ""
        if use.flaw:
            yield use.path, whose + use.flaw
        if task.data is not None:
            continue
        for name in sorted(use.undeclared):
            yield use.path, f'{whose}unknown variable "{name}"; {nearest(name, sorted(use.known))}'


def _for_a_model(
    profile: Profile, value: Any, path: Path, read: Callable[[Any], object]
) -> Mistakes:
    if value is None:
        return
    if not isinstance(profile.target, ModelTarget):
        yield path, f"`{path[-1]}` needs a model as the target; for an agent use `expect_calls`"
    elif not any(templates_in(value)):
        try:
            read(value)
        except ValueError as error:
            yield path, f"{path[-1]}: {error}"


def _task(profile: Profile, task: Task, path: Path) -> Mistakes:
    yield from _for_a_model(profile, task.tools, (*path, "tools"), tools_in)
    if task.probe and not profile.target.takes_messages:
        yield (*path, "probe"), "an MCP server cannot be spoken to, so it cannot be probed"
    for key in ("tools", "expect_calls"):
        if task.probe and getattr(task, key):
            yield (*path, key), f"a probe has checks of its own; `{key}` goes with `turns`"
    for place, turn in enumerate(task.turns):
        here = (*path, "turns", place)
        if turn.say is not None and not profile.target.takes_messages:
            yield (*here, "say"), "an MCP server cannot be spoken to; use `call` and `args`"
        if turn.resume is not None and (flaw := _resume_flaw(profile, turn.resume, place)):
            yield (*here, "resume"), flaw
        if turn.call and not profile.mcp_servers:
            yield from _declared((*here, "call"), "tool", turn.call, profile.own_tools)
        for number, check in enumerate(turn.expect):
            at = (*here, "expect", number, "calls")
            yield from _for_a_model(profile, check.calls, at, calls_in)
            if check.calls is not None and (task.tools is None or turn.call):
                yield at, "`calls` checks what the model does with the task's `tools`; add them"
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


def _resume_flaw(profile: Profile, value: Any, place: int) -> str | None:
    if not profile.target.takes_resume:
        return "`resume` needs a target of kind langgraph, adk or ai-sdk"
    if place == 0:
        return "nothing waits for an answer yet; put a `say` turn before `resume`"
    is_free = isinstance(profile.target, LangGraphTarget) or any(templates_in(value))
    return None if is_free or value in DECISIONS else "resume: expected approve or deny"


def _stage(profile: Profile, stage: Stage, path: Path) -> Mistakes:
    yield from fault_mistakes(profile, stage.faults, (*path, "faults"))
    if stage.replay and stage.rate:
        yield (*path, "rate"), "a trace sets its own rate; remove `rate`, and use `speed`"
    data_ends = any(task.data and task.data.order != "random" for task in profile.tasks)
    if not (stage.duration or stage.tasks or stage.replay or data_ends):
        yield path, "stages: never ends; give it a `duration` or a number of `tasks`"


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
        # Its names come from a request, so only the syntax can be checked.
        for use in _uses_in(stub.reply if stub else None, (*place, "stub", "reply"), frozenset()):
            if use.flaw:
                yield use.path, use.flaw
