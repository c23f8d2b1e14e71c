"""Works out each task's final outcome, from the calls that it caused.

A task that looked fine becomes wrong for a leak, a duplicate write or an unmet expectation, named
in that order. One that errored or timed out in a loop becomes looped. Other outcomes stand, though
the duplicates and leaks of those tasks still count.
"""

from collections import defaultdict
from dataclasses import dataclass

import pandas as pd

from loadgen.analysis.calls.attempts import measured
from loadgen.analysis.calls.loops import Loop, find_loops
from loadgen.analysis.calls.side_effects import Finding, review_side_effects
from loadgen.analysis.data.tables import RunTables, lookup_by_task
from loadgen.records import Outcome

LEAKED = "another task's data appeared"
LISTED_LOOPS = 20  # enough to open as examples
LISTED_OWNERS = 3  # keeps a detail to one line


@dataclass(frozen=True)
class FinalOutcomes:
    """Every task with its final outcome. The totals and `loops` leave out warm-up."""

    tasks: pd.DataFrame  # with `seen`, the generator's outcome, `duplicate_writes` and `leaks`
    duplicate_writes: int  # also those tied to no task
    unconfirmed_writes: int  # repeats that are duplicates if an unseen commit took place
    leaks: int  # tasks in which another's data appeared
    loops: list[Loop]  # the longest
    total_loops: int
    unexplained_calls: int  # beyond what `expect_calls` allows, and tied to no task


def final_outcomes(run: RunTables, calls: pd.DataFrame) -> FinalOutcomes:
    """Corrects the generator's outcomes by what the grouped calls show."""
    effects = review_side_effects(run.tasks, calls)
    duplicates = calls.loc[sorted(effects.duplicates)]
    leaks = _leaks(run.tasks, calls)
    loops = find_loops(run, calls)

    tasks = run.tasks.assign(
        seen=run.tasks["outcome"],
        duplicate_writes=lookup_by_task(duplicates["task_code"].value_counts(), run.tasks, 0),
        leaks=[len(leaks.get(task, ())) for task in run.tasks["id"].tolist()] if leaks else 0,
    )
    wrong = effects.unmet | _duplicate_findings(duplicates) | _leak_findings(leaks)
    _overrule(tasks, [Outcome.SUCCEEDED], Outcome.WRONG, wrong)
    _overrule(tasks, [Outcome.ERRORED, Outcome.TIMED_OUT], Outcome.LOOPED, _loop_findings(loops))

    counted = measured(run, tasks)
    warming_up = set(tasks["id"][~counted])
    loops = [loop for loop in loops if loop.task not in warming_up]
    return FinalOutcomes(
        tasks,
        int(measured(run, duplicates).sum()),
        int(measured(run, calls.loc[effects.unconfirmed]).sum()),
        int((tasks.loc[counted, "leaks"] > 0).sum()),
        loops[:LISTED_LOOPS],
        len(loops),
        effects.unexplained,
    )


def _leaks(every_task: pd.DataFrame, calls: pd.DataFrame) -> dict[str, dict[str, str]]:
    """For each task with a leak: whose marks appeared, and where each first did."""
    tasks, calls = (rows[rows["leaked"].to_numpy().astype(bool)] for rows in (every_task, calls))
    known = set(every_task["id"].tolist()) if len(tasks) or len(calls) else set()
    leaks: defaultdict[str, dict[str, str]] = defaultdict(dict)
    seen = [(task, owners, "an answer") for task, owners in tasks[["id", "leaked"]].to_numpy()]
    for task, owners, dependency in calls[["task", "leaked", "dependency"]].to_numpy():
        seen.append((task, owners, f"a request to {dependency}"))
    for task, owners, place in seen:
        for owner in owners:
            if owner != task and owner in known and task in known:
                leaks[task].setdefault(owner, place)
    return leaks


def _leak_findings(leaks: dict[str, dict[str, str]]) -> dict[str, Finding]:
    return {
        task: Finding(
            LEAKED,
            "; ".join(
                f"the mark of task {owner} was in {place}"
                for owner, place in list(owners.items())[:LISTED_OWNERS]
            ),
        )
        for task, owners in leaks.items()
    }


def _duplicate_findings(duplicates: pd.DataFrame) -> dict[str, Finding]:
    names: defaultdict[str, list[str]] = defaultdict(list)
    for task, tool, dependency in duplicates[["task", "tool", "dependency"]].to_numpy():
        if task is not None:
            names[task].append(tool or dependency)
    return {
        task: Finding(
            f"duplicate write: {own[0]}",
            f"{own[0]} was committed {own.count(own[0])} more time(s) than it should have been",
        )
        for task, own in names.items()
    }


def _loop_findings(loops: list[Loop]) -> dict[str, Finding]:
    return {
        loop.task: Finding(
            f"repeated one call to no effect: {loop.tool or loop.dependency}",
            f"the same request went to {loop.dependency} {loop.repeats} times with the same result",
        )
        for loop in loops
    }


def _overrule(
    tasks: pd.DataFrame, seen: list[Outcome], outcome: Outcome, findings: dict[str, Finding]
) -> None:
    if not findings:
        return
    chosen = tasks["seen"].isin(seen) & tasks["id"].isin(findings)
    own = [findings[task] for task in tasks.loc[chosen, "id"]]
    tasks.loc[chosen, "outcome"] = outcome.value
    tasks.loc[chosen, "reason"] = [finding.reason for finding in own]
    tasks.loc[chosen, "detail"] = [finding.detail for finding in own]
