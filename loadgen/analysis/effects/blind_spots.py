"""What the profile asked about, and loadgen was in no position to see."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from loadgen.analysis import words
from loadgen.analysis.data.tables import RunTables, lookup_by_task
from loadgen.analysis.effects.model import Harm
from loadgen.analysis.effects.review import SAFE_METHODS, may_write_undeclared
from loadgen.analysis.effects.task_review import LATE_GRACE
from loadgen.analysis.reason import Reason
from loadgen.failures import ABANDONING, FailureKind
from loadgen.faults.kinds import may_end_by_itself
from loadgen.profile.models.targets.base import AGENT
from loadgen.profile.models.targets.kinds import TARGET_MODELS
from loadgen.records import LooseEnd
from loadgen.wire.served.adk import AGENT_TOOL_ARGS

_LOOSE_ENDS = {
    LooseEnd.RUN: "loadgen left the run of {tasks}, and the server did not confirm that it "
    "stopped. Such a run may go on, and add to the load.",
}
# By the harm that may have happened: the tasks' column that lists such tools, and what to say.
_UNCONFIRMED = {
    Harm.FORBIDDEN: (
        "denied_tools",
        "{tool} may have run after it was denied, in {tasks}. The server does not say.",
        "Have the agent answer a denied call with an error (in LangGraph, a ToolMessage with "
        'status="error"), or check the end state with `verify`, or put {tool} behind the gateway.',
    ),
    Harm.DUPLICATE: (
        "rerun_tools",
        "{tool} may have run twice, in {tasks}. Its node was interrupted, and LangGraph starts "
        "such a node again with all its tools.",
        "Ask in a node before the tools, or put {tool} behind the gateway.",
    ),
}


class BlindSpot(NamedTuple):
    tool: str
    finding: str
    remedy: str


def unseen_tools(run: RunTables) -> Iterator[BlindSpot]:
    """The writes and expectations that no call could have matched."""
    expected = list(chain.from_iterable(run.tasks["expected"].to_numpy()))
    named = {call.tool for call in expected}
    dependencies: dict[str, Any] = run.info.profile.get("dependencies", {})
    calls = run.calls
    seen = set(calls["tool"].unique())
    declared = {tool for each in dependencies.values() for tool in each.get("tools", {})}
    for name, dependency in dependencies.items():
        tools = dependency.get("tools", {})
        asked = {tool for tool in tools if tool in named or tools[tool].get("writes")}
        if dependency.get("kind") == "mcp":  # whose tools need not be declared
            asked |= named - declared
        own = calls.loc[calls["dependency"] == name, ["tool", "method"]]
        unrouted = set(own["method"][own["tool"].isna()].unique())
        for tool in sorted(asked - seen):
            route = tools.get(tool, {}).get("route") or ""
            if own.empty:
                yield BlindSpot(
                    tool,
                    f"No call to {name} came through the gateway, so loadgen could not see {tool}.",
                    f"Point the agent at {name}'s `listen` address. If it is, it never called it.",
                )
            elif unrouted & {route.partition(" ")[0], None} or _may_write(unrouted, tools, tool):
                yield BlindSpot(
                    tool,
                    f"No call to {name} matched {tool}'s route, and some matched no route at all.",
                    f"Correct {tool}'s route, or declare the other requests as tools too.",
                )
    yield from _inside_agent_tools(run, named, seen)
    wanted = {(call.tool, name) for call in expected if call.times != 0 for name in call.args}
    for tool in sorted({tool for tool, _ in wanted} & seen):
        given = set[str]().union(*calls["args"][calls["tool"] == tool].to_numpy())
        for name in sorted({name for own, name in wanted if own == tool} - given):
            yield BlindSpot(
                tool,
                f'No call to {tool} had the argument "{name}" that `expect_calls` names. '
                f"It had: {words.listed(sorted(given), 10) or 'none'}.",
                f"In `expect_calls`, name the arguments of {tool} as the agent does.",
            )


def _inside_agent_tools(run: RunTables, named: set[str], seen: set[str]) -> Iterator[BlindSpot]:
    """The tools that never showed, and that an ADK agent called as a tool may have used."""
    target = run.info.profile.get("target", {})
    if target.get("kind") != "adk":
        return
    unseen = {*named, *target.get("writes", ())} - seen - _seen_by_gateway(run)
    calls = run.calls[["tool", "args"]].to_numpy()
    agent = next((tool for tool, args in calls if args.keys() == AGENT_TOOL_ARGS), None)
    if agent is None:
        return
    for tool in sorted(unseen):
        yield BlindSpot(
            tool,
            f"loadgen saw no call to {tool}, but {agent} looks like an AgentTool, whose own calls "
            "ADK does not stream.",
            f"Put {tool} behind the gateway, under `dependencies`.",
        )


def _may_write(methods: set[str | None], tools: dict[str, Any], tool: str) -> bool:
    return bool(tools.get(tool, {}).get("writes") and methods - SAFE_METHODS)


def unchecked_calls(run: RunTables) -> Iterator[str]:
    """Warnings of calls that may be writes, and were not treated as such."""
    calls = run.calls
    writers = set(calls["dependency"][calls["writes"]].unique())
    for name, count in calls["dependency"][may_write_undeclared(calls)].value_counts().items():
        if count and name in writers:
            yield (
                f"{words.counted(count, 'request')} to {name} matched no tool's route, and may "
                "have changed something. Declare the route, so that it is checked."
            )
    if run.info.sees_writes:
        return
    counted = {c.tool for c in chain.from_iterable(run.tasks["expected"].to_numpy()) if c.times}
    if counted:
        lost = calls["failure"].isin(ABANDONING) & calls["forwarded"]
        unanswered = set(calls["tool"][lost].unique())
        for tool in sorted(counted & unanswered):
            yield (
                f"Some calls to {tool} got no reply, and count as not made. If it changes "
                "something, declare that it writes, or a duplicate cannot be seen."
            )


def uncounted_writes(run: RunTables, allow: Sequence[str]) -> Iterator[Reason]:
    """Says so if a task gave `times` for a write, and its service got requests that may be one."""
    undeclared = run.calls["dependency"][may_write_undeclared(run.calls)].value_counts()
    if not undeclared.any():
        return
    counted = {
        call.tool
        for call in chain.from_iterable(run.tasks["expected"].to_numpy())
        if call.times is not None
        and (Harm.DUPLICATE if call.times else Harm.FORBIDDEN) not in allow
    }
    writes = run.calls[run.calls["writes"]]  # a tool with no call at all is in `unseen_tools`
    for name, count in undeclared.items():
        tools = sorted(counted.intersection(writes["tool"][writes["dependency"] == name].unique()))
        if count and tools:
            yield Reason(
                "doubt",
                f"{words.counted(count, 'request')} to {name} matched no tool's route, so "
                f"{words.joined(tools)} may have run more often than `times` allows.",
                f"Declare each route that the agent calls at {name} as a tool.",
                "failure-modes",
            )


def loose_ends(run: RunTables) -> Iterator[str]:
    """Warnings of what an agent's server did not confirm."""
    counts = Counter(chain.from_iterable(run.tasks["loose_ends"].to_numpy()))
    for kind, sentence in _LOOSE_ENDS.items():
        if counts[kind]:
            yield sentence.format(tasks=words.counted(counts[kind], "task"))


def unconfirmed_calls(run: RunTables, allow: Sequence[str]) -> Iterator[Reason]:
    """The tools that may have run at an approval, unseen, where the profile cares if they did."""
    writes = run.info.profile.get("target", {}).get("writes", ())
    for harm, (column, finding, remedy) in _UNCONFIRMED.items():
        tasks = run.tasks[run.tasks[column].map(len) > 0]
        if harm in allow or tasks.empty:
            continue
        watched = _seen_by_gateway(run)
        owners: defaultdict[str, list[str]] = defaultdict(list)
        for task, tools, expected in tasks[["id", column, "expected"]].to_numpy():
            counted = {call.tool for call in expected if call.times is not None}
            for tool in set(tools) & {*writes, *counted} - watched:
                owners[tool].append(task)
        for tool, ids in sorted(owners.items()):
            such = f"{words.counted(len(ids), 'task')}, such as {ids[0]}"
            texts = finding.format(tool=tool, tasks=such), remedy.format(tool=tool)
            yield Reason("doubt", *texts, "failure-modes", ids[0])


def _seen_by_gateway(run: RunTables) -> set[str]:
    """The tools of each dependency that the agent did reach through the gateway."""
    tools: set[str] = set()
    for name, dependency in run.info.profile.get("dependencies", {}).items():
        called = run.calls["tool"][run.calls["dependency"] == name]
        if len(called):
            tools.update(dependency.get("tools", {}), called.dropna().unique())
    return tools


def unfinished_work(run: RunTables) -> Reason | None:
    """Says so if the agent may have gone on to write where or when nobody was watching."""
    profile = run.info.profile
    tasks = run.tasks[run.tasks["abandoned"]]
    target = profile.get("target", {})
    model = TARGET_MODELS.get(target.get("kind"))
    if model and model.records_as != AGENT:  # loadgen makes every call itself
        return None
    waited_s = tasks["ended_s"] - tasks["scheduled_s"] - tasks["paused_s"]
    # A run that was cancelled this soon cannot have begun a write that counts as late.
    unwatched = (~(tasks["agent_stopped_s"] <= tasks["ended_s"] + LATE_GRACE * waited_s)).sum()
    gated = {
        name
        for each in profile.get("dependencies", {}).values()
        for name, tool in each.get("tools", {}).items()
        if tool.get("writes")
    }
    # A graph in loadgen's own process is cancelled with its task.
    only_revealed = target.get("kind") != "python" and set(target.get("writes", ())) - gated
    if unwatched and only_revealed:
        return Reason(
            "doubt",
            f"loadgen hung up on {words.counted(unwatched, 'task')}, and cannot see what the "
            "agent wrote afterwards.",
            "Put the agent's tools behind the gateway, under `dependencies`.",
            "failure-modes",
        )
    if not gated:
        return None
    calls = run.calls[run.calls["tied"]]
    last_call_s = lookup_by_task(calls.groupby("task_code")["ended_s"].max(), tasks, 0.0)
    quiet_s = run.end_s - tasks["ended_s"].clip(lower=last_call_s)
    busy = set(tasks["id"][quiet_s < waited_s])
    stopped = calls[calls["failure"] == FailureKind.STOPPED]
    busy |= {
        task for task, fault in stopped[["task", "fault"]].to_numpy() if may_end_by_itself(fault)
    }
    if not busy:
        return None
    return Reason(
        "doubt",
        f"When the run ended, the agent may still have been at work on "
        f"{words.counted(len(busy), 'task')} that its caller had left, such as {min(busy)}.",
        "Make the agent stop when its caller leaves, or end the profile with a long, light stage.",
        "failure-modes",
        min(busy),
    )
