"""What the profile asked about, and loadgen was in no position to see."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

from loadgen.analysis import words
from loadgen.analysis.data.tables import RunTables, lookup_by_task
from loadgen.analysis.effects.review import SAFE_METHODS, may_write_undeclared
from loadgen.analysis.effects.task_review import LATE_GRACE
from loadgen.failures import ABANDONING, FailureKind
from loadgen.faults.kinds import may_end_by_itself
from loadgen.profile.models.targets.base import AGENT
from loadgen.profile.models.targets.kinds import TARGET_MODELS
from loadgen.records import LooseEnd

_LOOSE_ENDS = {
    LooseEnd.RUN: "loadgen left the run of {tasks}, and the server did not confirm that it "
    "stopped. Such a run may go on, and add to the load.",
    LooseEnd.DENIAL: "A denied write counts as not made in {tasks}, but the server did not "
    "confirm that. Check the end state with `verify`, or put the tool behind the gateway.",
}


class BlindSpot(NamedTuple):
    tool: str
    sentence: str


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
                    f"No call to {name} came through the gateway, so loadgen could not see {tool}. "
                    f"Point the agent at {name}'s `listen` address. If it is, it never called it.",
                )
            elif unrouted & {route.partition(" ")[0], None} or _may_write(unrouted, tools, tool):
                yield BlindSpot(
                    tool,
                    f"No call to {name} matched {tool}'s route, and some matched no route at all. "
                    "Correct the route, or declare the other requests as tools too.",
                )
    wanted = {(call.tool, name) for call in expected if call.times != 0 for name in call.args}
    for tool in sorted({tool for tool, _ in wanted} & seen):
        given = set[str]().union(*calls["args"][calls["tool"] == tool].to_numpy())
        for name in sorted({name for own, name in wanted if own == tool} - given):
            yield BlindSpot(
                tool,
                f'No call to {tool} had the argument "{name}" that `expect_calls` names. '
                f"It had: {', '.join(sorted(given)[:10]) or 'none'}.",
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
    counted = {c.tool for c in chain.from_iterable(run.tasks["expected"].to_numpy()) if c.times}
    if counted and not run.info.sees_writes:
        unanswered = set(calls["tool"][calls["failure"].isin(ABANDONING)].unique())
        for tool in sorted(counted & unanswered):
            yield (
                f"Some calls to {tool} got no reply, and count as not made. If it changes "
                "something, declare that it writes, or a duplicate cannot be seen."
            )


def loose_ends(run: RunTables) -> Iterator[str]:
    """Warnings of what an agent's server did not confirm."""
    counts = Counter(chain.from_iterable(run.tasks["loose_ends"].to_numpy()))
    for kind, sentence in _LOOSE_ENDS.items():
        if counts[kind]:
            yield sentence.format(tasks=words.counted(counts[kind], "task"))


def unfinished_work(run: RunTables) -> str | None:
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
        return (
            f"loadgen hung up on {words.counted(unwatched, 'task')}, and cannot see what the "
            "agent wrote afterwards. Put its tools behind the gateway, under `dependencies`."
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
    return (
        f"When the run ended, the agent may still have been at work on "
        f"{words.counted(len(busy), 'task')} that its caller had left, such as {min(busy)}. "
        "Make it stop when its caller leaves, or end the profile with a long, light stage."
    )
