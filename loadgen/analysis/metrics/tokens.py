"""Token totals with their estimates, and how far those may be off."""

from typing import Literal

import numpy as np
import pandas as pd

from loadgen.analysis.data.token_estimates import ESTIMATE_COLUMNS
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.stats.intervals import Estimate, ratio_of
from loadgen.profile.models.targets.base import AGENT

# Only what servers counted; that and the best guess at the rest; that and the most it may be.
Basis = Literal["reported", "likely", "most"]
BASES: tuple[Basis, ...] = ("reported", "likely", "most")
TOKEN_COLUMNS = ["input_tokens", "output_tokens", *ESTIMATE_COLUMNS]


def tokens_of(
    rows: pd.DataFrame, kind: Literal["input", "output"], basis: Basis
) -> "pd.Series[float]":
    """The input or output tokens of each of these calls or tasks."""
    reported = rows[f"{kind}_tokens"].fillna(0)
    return reported if basis == "reported" else reported + rows[f"{basis}_{kind}"]


def all_tokens(rows: pd.DataFrame, basis: Basis = "likely") -> "pd.Series[float]":
    return tokens_of(rows, "input", basis) + tokens_of(rows, "output", basis)


def widened(reported: Estimate, likely: Estimate, most: Estimate) -> Estimate:
    """The likely figure, in an interval that runs from the reported one to the highest.

    So an objective fails only on what was reported, and passes only if the worst case does.
    """
    if likely.rate is None or reported.low is None or most.high is None:
        return Estimate(likely.rate)
    return Estimate(likely.rate, reported.low, most.high)


def model_steps(scope: Scope) -> pd.DataFrame:
    """The attempts at a model whose tokens were counted or estimated.

    It is empty where the agent counts its tokens and the model does not, as counts beat estimates.
    """
    steps = scope.of_calls("input_tokens").notna()
    if steps.any() or scope.tasks["input_tokens"].isna().all():
        steps |= scope.of_calls("estimated") > 0
    return scope.calls_with("task_code", "tied", *TOKEN_COLUMNS, where=steps)


def total_tokens(scope: Scope) -> float:
    """All tokens, from the model calls where they were seen, or else from the agent."""
    steps = model_steps(scope)
    return float(all_tokens(steps if len(steps) else scope.tasks).sum())


def tokens_per_step(scope: Scope) -> Estimate:
    """Mean tokens a step: a call to a model or, where only the agent counts tokens, a turn."""
    rows = model_steps(scope)
    if len(rows):
        owners = np.where(rows["tied"], rows["task_code"], -1 - np.arange(len(rows)))
        steps = np.ones(len(rows))
    else:
        tasks = scope.tasks[["turns", *TOKEN_COLUMNS]]
        counted = tasks["input_tokens"].notna() | tasks["output_tokens"].notna()
        rows = tasks[counted | (tasks["estimated"] > 0)]
        owners, steps = np.arange(len(rows)), rows["turns"].to_numpy()
    places = pd.factorize(owners)[0]

    def mean(basis: Basis) -> Estimate:
        return ratio_of(np.bincount(places, all_tokens(rows, basis)), np.bincount(places, steps))

    return widened(*map(mean, BASES)) if rows["estimated"].any() else mean("reported")


def estimated_attempts(scope: Scope) -> dict[str, int]:
    """For each dependency, how many attempts have tokens that are estimated."""
    names = scope.calls_with("dependency", where=scope.of_calls("estimated") > 0)["dependency"]
    counts = {str(name): int(count) for name, count in names.value_counts().items() if count}
    if requests := int(scope.tasks["estimated"].sum()):
        counts[AGENT] = requests
    return counts


def never_counted(scope: Scope) -> list[str]:
    """The models whose estimates rest on sizes alone, as no reply in the run had both counts."""
    calls = scope.run_calls
    counted = calls["input_tokens"].notna() & calls["output_tokens"].notna()
    checked = {AGENT, *calls["dependency"][counted].unique()}
    return [name for name in estimated_attempts(scope) if name not in checked]


def step_doubt(scope: Scope) -> str | None:
    """Why `tokens_per_step` may be above even the top of its interval, if it may."""
    if len(model_steps(scope)):
        lacking = bool(never_counted(scope))
    else:
        answered = scope.tasks.loc[scope.answered, ["input_tokens", "output_tokens"]]
        lacking = bool(answered.isna().all().any()) and len(answered) > 0
    return "The replies gave no token counts." if lacking else None
