"""From the claimed score down to the measured one: the ladder, pass^k, and success by depth."""

import math
from collections.abc import Iterable
from itertools import zip_longest
from typing import Literal

import msgspec
import pandas as pd

from loadgen.analysis.curve import ordinary
from loadgen.analysis.figures import Counts, Scope
from loadgen.analysis.intervals import Rate, rate_of
from loadgen.analysis.run import Run, StageRun
from loadgen.records import Outcome

RungName = Literal["benchmark", "baseline", "load", "faults"]
_MAX_K = 8


class Rung(msgspec.Struct, frozen=True):
    rung: RungName
    rate: float
    low: float | None = None
    high: float | None = None
    tasks: Counts | None = None
    # The change in each kind of failure's share since the measured rung above, or since none.
    drop: dict[str, float] | None = None


class DepthPoint(msgspec.Struct, frozen=True):
    turns: int
    tasks: int
    success: Rate
    product: float  # of the success rates of its turns: what independent steps would give


def rung_of(stage: StageRun) -> RungName | None:
    if stage.purpose == "fault" or (stage.spec.role == "load" and stage.spec.faults):
        return "faults"
    return stage.spec.role if stage.spec.role in ("baseline", "load") else None


def ladder(run: Run, whole: Scope) -> list[Rung]:
    rungs = [Rung("benchmark", run.info.claim.rate)] if run.info.claim else []
    above: dict[str, float] = {}
    names: tuple[RungName, ...] = ("baseline", "load", "faults")
    for name in names:
        scope = whole.in_stages([stage.index for stage in run.stages if rung_of(stage) == name])
        success, counts = rate_of(scope.having(Outcome.SUCCEEDED)), scope.counts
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
    """From each task's (successes, trials): the mean of C(successes, k) / C(trials, k)."""
    results = list(results)
    most = min(min((trials for _, trials in results), default=0), _MAX_K)
    return {
        str(k): sum(math.comb(won, k) / math.comb(n, k) for won, n in results) / len(results)
        for k in range(1, most + 1)
    }


def own_pass_k(scope: Scope, trials: int) -> dict[str, float] | None:
    if trials < 2:
        return None
    cases = scope.having(Outcome.SUCCEEDED).groupby(scope.tasks["index"] // trials)
    tallies = zip(cases.sum().tolist(), cases.size().tolist(), strict=True)
    return pass_k((won, n) for won, n in tallies if n == trials) or None


def by_depth(scope: Scope) -> list[DepthPoint]:
    # A Python workflow's depth is known only if it ran to its end, which would flatter the deep.
    tasks = ordinary(scope)
    return [
        DepthPoint(
            int(str(turns)),
            len(group),
            rate_of(group["outcome"] == Outcome.SUCCEEDED),
            _product(group),
        )
        for turns, group in tasks.groupby("depth")
    ]


def _product(tasks: pd.DataFrame) -> float:
    product = 1.0
    for step in zip_longest(*tasks["turns"]):
        taken = [turn.passed for turn in step if turn is not None]
        product *= sum(taken) / len(taken)
    return product
