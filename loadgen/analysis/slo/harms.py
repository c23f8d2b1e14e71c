"""What writes and leaks mean for the verdict, whatever the objectives."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from loadgen.analysis import words
from loadgen.analysis.effects.blind_spots import (
    loose_ends,
    unchecked_calls,
    unconfirmed_calls,
    uncounted_writes,
    unfinished_work,
)
from loadgen.analysis.effects.model import Doubt, Harm, HarmfulCall
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.reason import Reason

_SUSPICIONS = {
    Harm.FORBIDDEN: "may be forbidden",
    Harm.DUPLICATE: "may have run twice",
    Harm.UNASKED: "may not have been asked for",
    Harm.LATE: "may have run after the deadline",
}
# Why each doubt arises, and how to settle it.
_DOUBTS = {
    Doubt.FATE_UNKNOWN: (
        "An attempt failed in a way that does not tell whether it ran.",
        "Send one idempotency key with every attempt at {tools}, or give the tool an `error` that "
        "is true when it did nothing.",
    ),
    Doubt.KEY_IGNORED: (
        "One idempotency key got two different replies, so the service may ignore it.",
        "Check that {tools} honours its idempotency key. If only a field such as a time differs, "
        "list that under the dependency's `ignore`.",
    ),
    Doubt.LOOKS_ALIKE: (
        "The arguments differ, but may mean the same.",
        "In `expect_calls`, give `times` for {tools}, and the arguments as the agent spells them.",
    ),
    Doubt.KEY_REUSED: (
        "They had the idempotency key of a different write, so only the service knows which ran.",
        "Give each write to {tools} a key of its own.",
    ),
    Doubt.IDEMPOTENT_METHOD: (
        "A PUT or DELETE was sent again after it failed. Only the service knows if that is safe.",
        "Send one idempotency key with every attempt at {tools}. Or, if a repeat changes nothing, "
        "remove `writes` from the tool.",
    ),
    Doubt.UNDECLARED_ROUTE: (
        "They got no answer, and were followed by a request that matches no tool's route.",
        "Declare the route that the agent calls after {tools} as a tool.",
    ),
    Doubt.UNTIED: (
        "They could not be tied to a task.",
        "Put a mark in the arguments of {tools}, or pass `traceparent` on.",
    ),
    Doubt.ENDED_EARLY: (
        "The task failed before its expectation was known in full.",
        "State what is expected of {tools} with values that are known from the start.",
    ),
}
_SECTION = "failure-modes"
_LISTED_TOOLS = 3


def failures(evidence: Evidence, allow: Sequence[str]) -> Iterator[Reason]:
    """The harms that fail any SLO that does not allow them."""
    outcomes = evidence.outcomes
    for harm in Harm:
        if harm not in allow and (found := outcomes.certain(harm)):
            task, example = example_of(evidence, tasks_of(found))
            count = words.counted(len(found), harm.noun)
            finding = f"The agent made {count} with {tools_of(found)}{example}."
            if harm is Harm.LATE:
                finding += " They were sent after the deadline, when the caller had gone."
            yield Reason("harm", finding, None, _SECTION, task)
    if outcomes.leaks and "leaks" not in allow:
        task, example = example_of(evidence, leaking_tasks(evidence))
        count = words.counted(outcomes.leaks, "task")
        finding = f"Another task's data appeared in {count}{example}."
        yield Reason("harm", finding, None, _SECTION, task)


def doubts(evidence: Evidence, allow: Sequence[str]) -> Iterator[Reason]:
    """The possible harms that the records can neither show nor rule out."""
    groups: defaultdict[tuple[Harm, Doubt], list[HarmfulCall]] = defaultdict(list)
    for each in evidence.outcomes.effects.harms:
        if each.doubt and each.harm not in allow:
            groups[each.harm, each.doubt].append(each)
    for (harm, doubt), found in groups.items():
        task, example = example_of(evidence, tasks_of(found))
        count, tools = words.counted(len(found), "call"), tools_of(found)
        why, remedy = _DOUBTS[doubt]
        finding = f"{count} to {tools} {_SUSPICIONS[harm]}{example}. {why}"
        yield Reason("doubt", finding, remedy.format(tools=tools), _SECTION, task)
    yield from _merged_writes(evidence)
    for spot in evidence.blind_spots:
        if spot.tool not in evidence.outcomes.effects.missing:
            yield Reason("doubt", spot.finding, spot.remedy, _SECTION)
    yield from uncounted_writes(evidence.run, allow)
    yield from unconfirmed_calls(evidence.run, allow)
    if Harm.LATE not in allow and (unfinished := unfinished_work(evidence.run)):
        yield unfinished


def _merged_writes(evidence: Evidence) -> Iterator[Reason]:
    """Says so if `dedupe` kept back writes that may have been wanted. No `allow` accepts that."""
    by_tool: defaultdict[str, list[str]] = defaultdict(list)
    for attempt in evidence.outcomes.effects.merged:
        by_tool[words.clipped(attempt.tool)].append(attempt.task or "")
    for tool, ids in sorted(by_tool.items()):
        task, example = example_of(evidence, ids)
        yield Reason(
            "doubt",
            f"`dedupe` kept back {words.counted(len(ids), 'call')} to {tool} that the task may "
            f"have asked for{example}.",
            f"In the profile's `expect_calls`, give `times` for {tool}, with arguments that tell "
            "its writes apart. Or send one idempotency key with every attempt at a write.",
            _SECTION,
            task,
        )


def voids(evidence: Evidence) -> Iterator[Reason]:
    """Says so if tasks were counted as wrong for a call that loadgen could not have seen."""
    if missing := evidence.outcomes.effects.missing:
        for spot in evidence.blind_spots:
            if spot.tool in missing:
                yield Reason("void", spot.finding, spot.remedy, _SECTION)


def warnings(evidence: Evidence) -> Iterator[str]:
    """The writes that no task asked for, or that were not checked. They are no known harms."""
    counts = Counter(attempt.tool for attempt in evidence.outcomes.effects.unlisted)
    for tool, count in sorted(counts.items()):
        yield f"{tool} ran {words.times(count)} in ways that its tasks' `expect_calls` do not list."
    yield from unchecked_calls(evidence.run)
    yield from loose_ends(evidence.run)


def leaking_tasks(evidence: Evidence) -> list[str]:
    tasks = evidence.whole.tasks
    return list(tasks["id"][tasks["leaks"] > 0])


def tasks_of(found: list[HarmfulCall]) -> list[str]:
    """The distinct tasks of these calls."""
    return list(dict.fromkeys(each.task for each in found if each.task))


def tools_of(found: list[HarmfulCall]) -> str:
    """The tools of these calls, in words."""
    tools = sorted({each.attempt.tool for each in found})
    names = [words.clipped(tool) for tool in tools]
    return words.listed(names, _LISTED_TOOLS) if len(names) > _LISTED_TOOLS else words.joined(names)


def example_of(evidence: Evidence, ids: list[str]) -> tuple[str | None, str]:
    """One of these tasks, from the stage that had the most, and the words that name it."""
    tasks = evidence.whole.tasks
    harmed = tasks.loc[tasks["id"].isin(ids), ["id", "stage"]]
    if harmed.empty:
        return None, ""
    stage = harmed["stage"].mode().iloc[0]
    task = evidence.run.transcripts.example_among(harmed["id"][harmed["stage"] == stage])
    return task, f', as in task {task} of "{evidence.run.stages[stage].spec.name}"'
