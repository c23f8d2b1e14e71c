"""From the claimed score down to the measured one: the ladder, pass^k, and success by depth."""

import math
from collections.abc import Iterable
from typing import Literal

import msgspec
import numpy as np
import pandas as pd

from loadgen.analysis import words
from loadgen.analysis.data.tables import StageRun
from loadgen.analysis.data.turns import turns_of
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics.degradation import non_probe_tasks
from loadgen.analysis.metrics.figures import Counts, Scope, share_having
from loadgen.analysis.stats.intervals import Estimate
from loadgen.analysis.stats.paired import matched_shares
from loadgen.records import DataFile, Outcome

RungName = Literal["benchmark", "baseline", "load", "faults"]
_MAX_K = 8
_FAILURES = [str(outcome) for outcome in Outcome if outcome != Outcome.SUCCEEDED]


class RungChange(msgspec.Struct, frozen=True, kw_only=True):
    """How a rung differs from the measured rung above it, on the tasks that both have."""

    # By the interval of `success`. "unknown" is for rungs that have no tasks in common.
    effect: Literal["lower", "higher", "none", "unknown"]
    success: Estimate = Estimate()
    outcomes: dict[str, Estimate] = {}  # the change in each kind of failure's share
    tasks: int = 0  # of this rung, that were compared
    rows: int | None = None  # the distinct data rows among them, where rows were matched

    @property
    def finding(self) -> str:
        """The change in a few words, such as "12.0 points lower (8.9 to 15.1)"."""
        if self.effect == "unknown":
            return "not compared, as the rows or tasks differ"
        change = self.success
        if self.effect == "none":
            return f"no clear change ({words.points_interval(change)} points)"
        least, most = sorted(abs(bound or 0) * 100 for bound in (change.low, change.high))
        size = abs(change.rate or 0) * 100
        return f"{size:.1f} points {self.effect} ({least:.1f} to {most:.1f})"


class Rung(msgspec.Struct, frozen=True):
    """One entry of `ladder`: success as claimed, unloaded, under load or under faults."""

    rung: RungName
    rate: float
    low: float | None = None
    high: float | None = None
    tasks: Counts | None = None
    # The rates of `change.outcomes`. On the first measured rung, each kind of failure's share.
    drop: dict[str, float] | None = None
    change: RungChange | None = None


class DepthPoint(msgspec.Struct, frozen=True):
    """Success of the tasks that have one number of turns."""

    turns: int
    tasks: int
    success: Estimate
    product: float  # of the success rates of its turns: what independent steps would give


def rung_of(stage: StageRun) -> RungName | None:
    """The rung that a stage counts towards, if any."""
    if stage.purpose == "fault" or (stage.spec.role == "load" and stage.spec.faults):
        return "faults"
    return stage.spec.role if stage.spec.role in ("baseline", "load") else None


def on_rung(evidence: Evidence, name: RungName) -> Scope:
    return evidence.where(lambda stage: rung_of(stage) == name)


def ladder(evidence: Evidence) -> list[Rung]:
    claim = evidence.run.info.claim
    rungs = [Rung("benchmark", claim.rate)] if claim else []
    above: Scope | None = None
    names: tuple[RungName, ...] = ("baseline", "load", "faults")
    for name in names:
        scope = on_rung(evidence, name)
        success, counts = scope.share_having(Outcome.SUCCEEDED).estimate, scope.counts
        if success.rate is None:
            continue
        change = None if above is None else _change(above, scope, evidence.run.info.data)
        if change:
            drop = {outcome: each.rate or 0.0 for outcome, each in change.outcomes.items()}
        else:
            drop = {outcome: getattr(counts, outcome) / counts.scheduled for outcome in _FAILURES}
        rungs.append(
            Rung(name, success.rate, success.low, success.high, counts, drop or None, change)
        )
        above = scope
    return rungs


def _change(above: Scope, below: Scope, files: dict[str, DataFile]) -> RungChange:
    """Compares tasks of the same name and data row, so that harder rows are no effect."""
    columns = ["name", "row", "outcome"]
    above, below = above.judged, below.judged
    both = pd.concat([above.tasks[columns], below.tasks[columns]], ignore_index=True)
    both["below"] = both.index >= len(above.tasks)
    both["row"] = both["row"].mask(both["name"].isin(_sampled_apart(both, files)))
    both = both[_on_both_rungs(both)]
    if both.empty:
        return RungChange(effect="unknown")
    groups = np.asarray(both.groupby(["name", "row"], dropna=False).ngroup(), dtype=np.intp)
    lower = both["below"].to_numpy()

    def change_in(outcome: str) -> Estimate:
        hits = (both["outcome"] == outcome).to_numpy()
        return matched_shares(hits[~lower], groups[~lower], hits[lower], groups[lower])

    success = change_in(Outcome.SUCCEEDED)
    effect: Literal["lower", "higher", "none"] = "none"
    if (success.high or 0) < 0:
        effect = "lower"
    elif (success.low or 0) > 0:
        effect = "higher"
    return RungChange(
        effect=effect,
        success=success,
        outcomes={outcome: change_in(outcome) for outcome in _FAILURES},
        tasks=int(lower.sum()),
        rows=len(both[["name", "row"]].dropna().drop_duplicates()) or None,
    )


def _on_both_rungs(tasks: pd.DataFrame) -> "pd.Series[bool]":
    return tasks.groupby(["name", "row"], dropna=False)["below"].transform("nunique") == 2


def _sampled_apart(tasks: pd.DataFrame, files: dict[str, DataFile]) -> list[str]:
    """The tasks whose rows are drawn at random, from so many that the rungs have few in common.

    Each rung is then a fair sample of the same file, so they are compared whole.
    """
    names = []
    for name, data in files.items():
        own = tasks[tasks["name"] == name]
        if data.order == "random" and _on_both_rungs(own).groupby(own["below"]).mean().max() < 0.5:
            names.append(name)
    return names


def pass_k(results: Iterable[tuple[int, int]]) -> dict[str, float]:
    """pass^k for each k: the chance that k trials of one task all succeed.

    From each task's (successes, trials), it is the mean of C(successes, k) / C(trials, k).
    """
    results = list(results)
    most = min(min((trials for _, trials in results), default=0), _MAX_K)
    return {
        str(k): sum(math.comb(won, k) / math.comb(n, k) for won, n in results) / len(results)
        for k in range(1, most + 1)
    }


def own_pass_k(scope: Scope, trials: int) -> dict[str, float] | None:
    """pass^k of a stage that ran each task `trials` times."""
    if trials < 2:
        return None
    # Trials of `once` data each have another row, so they are no repeats unless rows are alike.
    scope = scope.judged
    same = [scope.tasks["index"] // trials, scope.tasks["row"].fillna(-1)]
    cases = scope.having(Outcome.SUCCEEDED).groupby(same)
    results = zip(cases.sum().tolist(), cases.size().tolist(), strict=True)
    return pass_k((won, n) for won, n in results if n == trials) or None


def by_depth(scope: Scope) -> list[DepthPoint]:
    # A Python workflow's depth is known only if it ran to its end, which would flatter the deep.
    columns = ["depth", "name", "row", "outcome", "failure", "turns", "first_turn"]
    tasks = non_probe_tasks(scope.judged)[columns]
    return [
        DepthPoint(
            int(str(turns)),
            len(group),
            share_having(group, Outcome.SUCCEEDED).estimate,
            _product(turns_of(group, scope.run_turns[["passed"]])),
        )
        for turns, group in tasks.groupby("depth")
    ]


def _product(turns: pd.DataFrame) -> float:
    return math.prod(turns.groupby("place")["passed"].mean(), start=1.0)
