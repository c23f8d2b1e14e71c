"""From the claimed score down to the measured one: the ladder, pass^k, and success by depth."""

import math
from collections.abc import Iterable
from typing import Literal

import msgspec
import pandas as pd

from loadgen.analysis.data.tables import StageRun
from loadgen.analysis.data.turns import turns_of
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics.degradation import non_probe_tasks
from loadgen.analysis.metrics.figures import Counts, Scope, share_having
from loadgen.analysis.stats.intervals import Estimate
from loadgen.records import Outcome

RungName = Literal["benchmark", "baseline", "load", "faults"]
_MAX_K = 8


class Rung(msgspec.Struct, frozen=True):
    """One entry of `ladder`: success as claimed, unloaded, under load or under faults."""

    rung: RungName
    rate: float
    low: float | None = None
    high: float | None = None
    tasks: Counts | None = None
    # The change in each kind of failure's share since the measured rung above, or since none.
    drop: dict[str, float] | None = None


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
    above: dict[str, float] = {}
    names: tuple[RungName, ...] = ("baseline", "load", "faults")
    for name in names:
        scope = on_rung(evidence, name)
        success, counts = scope.share_having(Outcome.SUCCEEDED).estimate, scope.counts
        if success.rate is None:
            continue
        shares = {
            str(outcome): getattr(counts, outcome) / counts.scheduled
            for outcome in Outcome
            if outcome != Outcome.SUCCEEDED
        }
        drop = {outcome: share - above.get(outcome, 0) for outcome, share in shares.items()}
        rungs.append(Rung(name, success.rate, success.low, success.high, counts, drop))
        above = shares
    return rungs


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
    cases = scope.having(Outcome.SUCCEEDED).groupby(scope.tasks["index"] // trials)
    results = zip(cases.sum().tolist(), cases.size().tolist(), strict=True)
    return pass_k((won, n) for won, n in results if n == trials) or None


def by_depth(scope: Scope) -> list[DepthPoint]:
    # A Python workflow's depth is known only if it ran to its end, which would flatter the deep.
    tasks = non_probe_tasks(scope)[["depth", "name", "row", "outcome", "turns", "first_turn"]]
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
