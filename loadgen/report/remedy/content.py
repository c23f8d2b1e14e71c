"""What `loadgen remedy` found: the guards, what they cure and leave, their price, how to ship."""

import json
import re
from collections.abc import Iterator
from typing import Any

from loadgen.analysis import words
from loadgen.analysis.remedy.model import GuardsByDependency, Remedy, RemedySearch, RerunFigures
from loadgen.analysis.summary import Summary

TITLE = "Remedy"
CHANGES_TITLE = "Better still, change the agent (not tested here)"
FAILURE_HEADINGS = ["Failure", "Without guards", "With guards", "Result"]
_PLAIN_KEY = re.compile(r"(?!(y|n|yes|no|on|off|true|false|null)$)[a-z][\w-]*", re.I | re.A)


def confirmed_remedy(summary: Summary) -> Remedy | None:
    return next((each for each in summary.remedies or () if each.confirmed), None)


def profile_yaml(guards: GuardsByDependency) -> str:
    """The guards as they go in a profile. It is printable ASCII, whatever the names are."""
    lines = ["dependencies:"]
    for name, own in guards.items():
        lines += [f"  {_key(name)}:", f"    guards: {_flow(own)}"]
    return "\n".join(lines)


def _key(name: str) -> str:
    if _PLAIN_KEY.fullmatch(name):
        return name
    return '"' + re.sub(r"[^\w .-]", lambda c: f"\\U{ord(c[0]):08x}", name, flags=re.A) + '"'


def _flow(guards: dict[str, Any]) -> str:
    return "{" + ", ".join(f"{key}: {json.dumps(value)}" for key, value in guards.items()) + "}"


def failure_rows(remedy: Remedy) -> list[list[str]]:
    return [
        [each.failure, each.before or words.NOTHING, each.after or "not rerun", each.result]
        for each in remedy.failures
    ]


def figure_rows(remedy: Remedy) -> list[list[str]]:
    def column(figures: RerunFigures) -> list[str]:
        times = (words.latency(ms, figures.deadline_ms) for ms in (figures.p50_ms, figures.p95_ms))
        return [f"{figures.tasks:,}", words.percent(figures.success), *times]

    names = ["tasks", "success", "p50, errors left out", "p95, errors left out"]
    columns = names, column(remedy.before), column(remedy.after)
    return [list(row) for row in zip(*columns, strict=True)]


def remedy_sentences(remedy: Remedy) -> list[str]:
    """Its evidence, its price, and where it leaves the agent."""
    price = remedy.price
    refused = f"{words.counted(price.attempts_refused, 'attempt')} refused"
    if price.tasks_refused is not None:
        refused = f"{price.tasks_refused:,} of {words.counted(remedy.after.tasks, 'task')} refused"
    added = words.latency(price.latency_added_ms)
    found = [remedy.finding, f"Price: {refused}, and {added} of waiting added to the mean task."]
    if remedy.leaves:
        found.append(f"It leaves {words.joined(remedy.leaves)}.")
    if remedy.verdict != "none":
        found.append(
            f"With the guards, the verdict is {remedy.verdict.upper()}. The verdict above is that "
            "of the agent as it is."
        )
    return found


def other_rows(summary: Summary) -> list[list[str]]:
    """Each set of guards that was tried and not confirmed, and why."""
    return [
        ["; ".join(f"{name}: {_flow(own)}" for name, own in each.guards.items()), each.finding]
        for each in summary.remedies or ()
        if not each.confirmed
    ]


def search_sentences(summary: Summary, search: RemedySearch) -> list[str]:
    """Why these guards were tried, and what that took."""
    found = list(search.causes)
    if search.tasks:
        took = f"{words.counted(search.reruns, 'rerun')} and {words.counted(search.tasks, 'task')}"
        if search.spent is not None:
            took += f", for {words.number(search.spent)} {summary.cost.currency}"
        found.append(f"The search took {took}. They count in no other figure.")
    return found


def config_files(summary: Summary) -> Iterator[tuple[str, str]]:
    """The path in the run folder, and the text, of each proxy's configuration."""
    remedy = confirmed_remedy(summary)
    for place, shipping in enumerate(remedy.shipping if remedy else (), 1):
        name = shipping.dependency
        folder = name if re.fullmatch(r"[a-z][a-z0-9_-]{0,60}", name) else str(place)
        for config in shipping.configs:
            yield f"ship/{folder}/{config.file_name}", config.text


def shipping_sentences(summary: Summary, remedy: Remedy) -> list[str]:
    found = []
    if paths := [path for path, _ in config_files(summary)]:
        found.append(f"As proxy configuration, in the run folder: {words.joined(paths)}.")
    for each in remedy.shipping:
        found += each.notes
        for config in each.configs[:1]:  # each file begins with its own notes
            found += config.notes
    return list(dict.fromkeys(found))


def agent_changes(remedy: Remedy) -> list[str]:
    return [change for each in remedy.shipping for change in each.agent_changes]
