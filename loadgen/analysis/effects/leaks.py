"""Finds the tasks in which another task's marks appeared."""

from collections import defaultdict

import pandas as pd

from loadgen.analysis import words
from loadgen.analysis.effects.model import Finding

LEAKED = "another task's data appeared"
LISTED_OWNERS = 3  # keeps a detail to one line


def find_leaks(every_task: pd.DataFrame, calls: pd.DataFrame) -> dict[str, dict[str, str]]:
    """For each task with a leak: whose marks appeared, and where each first did."""
    tasks, calls = (rows[rows["leaked"].to_numpy().astype(bool)] for rows in (every_task, calls))
    known = set(every_task["id"].tolist()) if len(tasks) or len(calls) else set()
    leaks: defaultdict[str, dict[str, str]] = defaultdict(dict)
    seen = [(task, owners, "a reply") for task, owners in tasks[["id", "leaked"]].to_numpy()]
    for task, owners, dependency in calls[["task", "leaked", "dependency"]].to_numpy():
        seen.append((task, owners, f"a request to {dependency}"))
    for task, owners, place in seen:
        for owner in owners:
            if owner != task and owner in known and task in known:
                leaks[task].setdefault(owner, place)
    return leaks


def leak_findings(leaks: dict[str, dict[str, str]]) -> dict[str, Finding]:
    findings = {}
    for task, owners in leaks.items():
        places = [f"the mark of task {owner} was in {place}" for owner, place in owners.items()]
        findings[task] = Finding(LEAKED, words.listed(places, LISTED_OWNERS, "; "))
    return findings
