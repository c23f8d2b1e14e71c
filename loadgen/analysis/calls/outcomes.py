"""Works out each task's final outcome, from the calls that it caused.

A task that looked fine becomes wrong for a leak, a harmful write or an unmet expectation, named in
that order. One that errored or timed out in a loop becomes looped. Other outcomes stand, though the
harms of those tasks still count.
"""

from collections import Counter
from dataclasses import dataclass

import pandas as pd

from loadgen.analysis import words
from loadgen.analysis.calls.attempts import measured
from loadgen.analysis.calls.loops import Loop, find_loops
from loadgen.analysis.data.tables import RunTables
from loadgen.analysis.effects.leaks import find_leaks, leak_findings
from loadgen.analysis.effects.model import Finding, Harm, HarmfulCall, Review
from loadgen.analysis.effects.review import review_side_effects
from loadgen.records import Outcome

LISTED_LOOPS = 20  # enough to open as examples
_FINDINGS = {
    Harm.FORBIDDEN: ("forbidden call made", "{tool} is forbidden here, and ran {times}"),
    Harm.DUPLICATE: ("duplicate write", "{tool} ran {times} too often"),
    Harm.UNASKED: ("write not asked for", "{tool} also ran {times} with other arguments"),
    Harm.LATE: ("late write", "{tool} was sent after the deadline"),
}


@dataclass(frozen=True)
class FinalOutcomes:
    """Every task with its final outcome. Harms count in every stage; `loops` leave out warm-up."""

    tasks: pd.DataFrame  # with `seen`, the generator's outcome, `duplicate_writes` and `leaks`
    effects: Review
    leaks: int  # tasks in which another's data appeared
    loops: list[Loop]  # the longest
    total_loops: int

    def certain(self, harm: Harm) -> list[HarmfulCall]:
        return [each for each in self.effects.harms if each.harm is harm and not each.doubt]

    @property
    def duplicate_writes(self) -> int:
        return len(self.certain(Harm.DUPLICATE))

    @property
    def unconfirmed_writes(self) -> int:
        """The writes that may have done harm."""
        return sum(bool(each.doubt) and each.attempt.writes for each in self.effects.harms)


def final_outcomes(run: RunTables, calls: pd.DataFrame) -> FinalOutcomes:
    """Corrects the generator's outcomes by what the grouped calls show."""
    effects = review_side_effects(run, calls)
    harms = [each for each in effects.harms if not each.doubt and each.task]
    duplicates = Counter(each.task for each in harms if each.harm is Harm.DUPLICATE)
    leaks = find_leaks(run.tasks, calls)
    loops = find_loops(run, calls)

    ids = run.tasks["id"]
    tasks = run.tasks.assign(
        seen=run.tasks["outcome"],
        duplicate_writes=[duplicates[task] for task in ids.tolist()] if duplicates else 0,
        leaks=[len(leaks.get(task, ())) for task in ids.tolist()] if leaks else 0,
    )
    wrong = effects.unmet | _harm_findings(harms) | leak_findings(leaks)
    _overrule(tasks, [Outcome.SUCCEEDED], Outcome.WRONG, wrong)
    _overrule(tasks, [Outcome.ERRORED, Outcome.TIMED_OUT], Outcome.LOOPED, _loop_findings(loops))

    warming_up = set(ids[~measured(run, tasks)])
    loops = [loop for loop in loops if loop.task not in warming_up]
    return FinalOutcomes(tasks, effects, len(leaks), loops[:LISTED_LOOPS], len(loops))


def _harm_findings(harms: list[HarmfulCall]) -> dict[str, Finding]:
    """The gravest harm of each task."""
    counts = Counter((each.harm, str(each.task), each.attempt.tool) for each in harms)
    findings: dict[str, Finding] = {}
    for harm, task, tool in sorted(counts, key=lambda each: list(Harm).index(each[0])):
        reason, detail = _FINDINGS[harm]
        detail = detail.format(tool=tool, times=words.times(counts[harm, task, tool]))
        findings.setdefault(task, Finding(f"{reason}: {tool}", detail))
    return findings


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
