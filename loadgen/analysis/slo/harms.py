"""What writes and leaks mean for the verdict, whatever the objectives."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from loadgen.analysis import words
from loadgen.analysis.effects.blind_spots import (
    loose_ends,
    unchecked_calls,
    unconfirmed_calls,
    unfinished_work,
)
from loadgen.analysis.effects.model import Doubt, Harm, HarmfulCall
from loadgen.analysis.evidence import Evidence

_NAMES = {
    Harm.FORBIDDEN: "forbidden write",
    Harm.DUPLICATE: "duplicate write",
    Harm.UNASKED: "unasked-for write",
    Harm.LATE: "late write",
}
_MEANINGS = {
    Harm.DUPLICATE: " Send one idempotency key with every attempt at a write.",
    Harm.UNASKED: " If those are wanted, list them in `expect_calls`.",
    Harm.LATE: " They were sent after the deadline, when the caller had gone.",
}
_SUSPICIONS = {
    Harm.FORBIDDEN: "may be forbidden",
    Harm.DUPLICATE: "may have run twice",
    Harm.UNASKED: "may not have been asked for",
    Harm.LATE: "may have run after the deadline",
}
_HOW_TO_SETTLE = {
    Doubt.FATE_UNKNOWN: (
        "An attempt failed in a way that does not tell whether it ran. Send one idempotency key "
        "with every attempt, or give the tool an `error` that is true when it did nothing."
    ),
    Doubt.KEY_IGNORED: (
        "One idempotency key got two different replies, so the service may ignore it. If only a "
        "field such as a time differs, list that under the dependency's `ignore`."
    ),
    Doubt.LOOKS_ALIKE: (
        "The arguments differ, but may mean the same. In `expect_calls`, give `times` and the "
        "arguments as the agent spells them."
    ),
    Doubt.KEY_REUSED: (
        "They had the idempotency key of a different write, so only the service knows which ran. "
        "Give each write a key of its own."
    ),
    Doubt.UNDECLARED_ROUTE: (
        "They got no answer, and were followed by a request that matches no tool's route. Declare "
        "that route as a tool."
    ),
    Doubt.UNTIED: (
        "They could not be tied to a task. Put a mark in the tool's arguments, or pass "
        "`traceparent` on."
    ),
    Doubt.ENDED_EARLY: (
        "The task failed before its expectation was known in full. State it with values that are "
        "known from the start."
    ),
}


def failures(evidence: Evidence, allow: Sequence[str]) -> Iterator[str]:
    """The harms that fail any SLO that does not allow them."""
    outcomes, tasks = evidence.outcomes, evidence.whole.tasks
    for harm, name in _NAMES.items():
        if harm not in allow and (found := outcomes.certain(harm)):
            count, example = words.counted(len(found), name), _example(evidence, _tasks(found))
            yield f"The agent made {count} with {_tools(found)}{example}.{_MEANINGS.get(harm, '')}"
    if outcomes.leaks and "leaks" not in allow:
        example = _example(evidence, tasks["id"][tasks["leaks"] > 0].tolist())
        yield f"Another task's data appeared in {words.counted(outcomes.leaks, 'task')}{example}."


def doubts(evidence: Evidence, allow: Sequence[str]) -> Iterator[str]:
    """The possible harms that the records can neither show nor rule out."""
    groups: defaultdict[tuple[Harm, Doubt], list[HarmfulCall]] = defaultdict(list)
    for each in evidence.outcomes.effects.harms:
        if each.doubt and each.harm not in allow:
            groups[each.harm, each.doubt].append(each)
    for (harm, doubt), found in groups.items():
        count, example = words.counted(len(found), "call"), _example(evidence, _tasks(found))
        yield f"{count} to {_tools(found)} {_SUSPICIONS[harm]}{example}. {_HOW_TO_SETTLE[doubt]}"
    missing = evidence.outcomes.effects.missing
    yield from (spot.sentence for spot in evidence.blind_spots if spot.tool not in missing)
    yield from unconfirmed_calls(evidence.run, allow)
    if Harm.LATE not in allow and (unfinished := unfinished_work(evidence.run)):
        yield unfinished


def voids(evidence: Evidence) -> Iterator[str]:
    """Says so if tasks were counted as wrong for a call that loadgen could not have seen."""
    if missing := evidence.outcomes.effects.missing:
        yield from (spot.sentence for spot in evidence.blind_spots if spot.tool in missing)


def warnings(evidence: Evidence) -> Iterator[str]:
    """The writes that no task asked for, or that were not checked. They are no known harms."""
    counts = Counter(attempt.tool for attempt in evidence.outcomes.effects.unlisted)
    for tool, count in sorted(counts.items()):
        yield f"{tool} ran {words.times(count)} in ways that its tasks' `expect_calls` do not list."
    yield from unchecked_calls(evidence.run)
    yield from loose_ends(evidence.run)


def _tasks(found: list[HarmfulCall]) -> list[str]:
    return [each.task for each in found if each.task]


def _tools(found: list[HarmfulCall]) -> str:
    return words.listed(sorted({each.attempt.tool for each in found}), 3, " and ")


def _example(evidence: Evidence, ids: list[str]) -> str:
    """Names one of these tasks, from the stage that had the most."""
    tasks = evidence.whole.tasks
    harmed = tasks.loc[tasks["id"].isin(ids), ["id", "stage"]]
    if harmed.empty:
        return ""
    stage = harmed["stage"].mode().iloc[0]
    task = evidence.run.transcripts.example_among(harmed["id"][harmed["stage"] == stage])
    return f', as in task {task} of "{evidence.run.stages[stage].spec.name}"'
