"""Chooses the tasks that the page shows in full: every task that it names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from loadgen.analysis.effects.model import Harm, HarmfulCall
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.slo.harms import example_of
from loadgen.analysis.summary import Summary
from loadgen.workload.marks import MARK_SHAPE

LISTED_HARMS, LISTED_FAULTS, LISTED_LOOPS = 20, 100, 5  # rows of the page's tables
_MOST_TASKS = 250  # more than those tables and the sentences of a page can name
# What may be a task's id in a sentence.
TASK_ID = re.compile(rf"\b{MARK_SHAPE}\b|(?<=\b[Tt]ask )\w+")


class HarmGroup(NamedTuple):
    """One kind of harm with one tool: a row of the page's table of harms."""

    name: str
    tool: str | None  # None for leaks
    times: int
    tasks: list[str]  # in the order of their schedule
    example: str | None  # None if no call could be tied to a task


def tasks_on_page(evidence: Evidence, summary: Summary) -> list[str]:
    """The ids of the tasks that the page shows, each in an element with the id `task-<id>`.

    A task that the verdict names is among them. A template need only write a task's id, as in
    "task ZQ...": `report_html` makes it a link.
    """
    tasks = evidence.whole.tasks
    named = list(dict.fromkeys(filter(None, _named(evidence, summary))))
    # An example's own cause may name another task, such as the one whose data it was given.
    details = tasks.loc[tasks["id"].isin(named), "detail"].dropna()
    named = list(dict.fromkeys([*named, *_ids_in(details)]))
    known = set(tasks["id"][tasks["id"].isin(named)])
    return [task for task in named if task in known][:_MOST_TASKS]


def _named(evidence: Evidence, summary: Summary) -> Iterator[str | None]:
    yield from _ids_in([*summary.reasons, *summary.advice])
    yield from (reason.task for reason in summary.reason_parts)
    yield from (each.task for each in summary.advice_evidence)
    yield from (each.task for each in summary.reason_parts)
    for audit in (summary.audit or {}).values():
        yield from (write.example for write in audit.writes.values())
    yield from (group.example for group in harm_groups(evidence)[:LISTED_HARMS])
    yield from (failure.example for failure in summary.failures)
    for mode in summary.failure_modes[:LISTED_FAULTS]:
        if mode.recovered != mode.tasks:
            yield mode.example
    yield from (loop.task for loop in summary.loops[:LISTED_LOOPS])
    yield from _ids_in([*summary.warnings, *summary.not_tested])
    yield from _ids_in(judgement.note or "" for judgement in summary.objectives)


def _ids_in(sentences: Iterable[str]) -> list[str]:
    return [found for sentence in sentences for found in TASK_ID.findall(sentence)]


def harm_name(call: HarmfulCall) -> str:
    """Such as "duplicate write", or "possible duplicate write" for an unconfirmed one."""
    name = call.harm.noun
    if not call.attempt.writes:
        name = name.replace("write", "call")
    return f"possible {name}" if call.doubt else name


def harm_groups(evidence: Evidence) -> list[HarmGroup]:
    """Each harm with each tool. One of every kind of harm comes first, and the gravest first."""
    tasks = evidence.whole.tasks
    found: defaultdict[tuple[str, str], list[HarmfulCall]] = defaultdict(list)
    gravity = {harm: place for place, harm in enumerate(Harm)}
    harms = evidence.outcomes.effects.harms
    for call in sorted(harms, key=lambda call: (bool(call.doubt), gravity[call.harm])):
        found[harm_name(call), call.attempt.tool].append(call)
    groups = [
        _group(evidence, name, tool, len(calls), {call.task for call in calls})
        for (name, tool), calls in found.items()
    ]
    if leaked := set(tasks["id"][tasks["leaks"] > 0]):
        groups.append(_group(evidence, "leak", None, len(leaked), leaked))
    firsts = {group.name: group.tool for group in reversed(groups)}
    return sorted(groups, key=lambda group: group.tool != firsts[group.name])


def _group(
    evidence: Evidence, name: str, tool: str | None, times: int, ids: set[str | None]
) -> HarmGroup:
    tasks = evidence.whole.tasks
    own = tasks["id"][tasks["id"].isin(ids)].tolist()
    return HarmGroup(name, tool, times, own, example_of(evidence, own)[0])
