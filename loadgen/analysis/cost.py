"""Spend, from the tokens and attempts in the records and the prices in the profile."""

import msgspec
import pandas as pd

from loadgen.analysis.figures import Scope
from loadgen.analysis.intervals import Rate, ratio_of
from loadgen.profile.objectives import Cost
from loadgen.profile.targets import AGENT
from loadgen.records import Outcome

_MILLION = 1_000_000


class CostFigures(msgspec.Struct, frozen=True, kw_only=True):
    """`spent` covers the whole run, warm-up included; the rest cover the load stages."""

    currency: str | None
    spent: float | None
    per_completed_task: Rate  # all spend, failures and retries included, over successes
    retry_share: float | None  # of the spend
    tokens_per_step: float | None
    successes_per_million_tokens: float | None
    tasks_per_day: int | None
    failures_per_day: Rate
    spend_per_day: float | None


def spend_by_call(calls: pd.DataFrame, cost: Cost) -> "pd.Series[float]":
    spend = pd.Series(0.0, index=calls.index)
    read, written, cached = (
        calls[f"{kind}_tokens"].fillna(0) for kind in ("input", "output", "cached")
    )
    for name, price in cost.prices.items():
        saving = 0 if price.cached is None else price.input - price.cached
        tokens = (read * price.input - cached * saving + written * price.output) / _MILLION
        fee = 0 if name == AGENT else price.call  # an agent's requests are priced by the turn
        spend += (tokens + fee).where(calls["dependency"] == name, 0)
    return spend


def spend_by_task(scope: Scope, cost: Cost) -> "pd.Series[float]":
    """It sums to the scope's whole spend: calls of no known task are spread over all."""
    tasks, by_call = scope.tasks, spend_by_call(scope.calls, cost)
    spend = tasks["id"].map(by_call.groupby(scope.calls["task"]).sum()).astype(float).fillna(0)
    spend += (by_call.sum() - spend.sum()) / max(len(tasks), 1)
    return spend + _reported_spend(tasks, cost)


def total_spend(scope: Scope, cost: Cost) -> float:
    return float(spend_by_call(scope.calls, cost).sum() + _reported_spend(scope.tasks, cost).sum())


def _reported_spend(tasks: pd.DataFrame, cost: Cost) -> "pd.Series[float]":
    price = cost.prices.get(AGENT)
    if price is None:
        return pd.Series(0.0, index=tasks.index)
    read, written = tasks["input_tokens"].fillna(0), tasks["output_tokens"].fillna(0)
    turns = tasks["turns"].map(len).astype(float)
    return (read * price.input + written * price.output) / _MILLION + turns * price.call


def gaps(scope: Scope, cost: Cost) -> list[str]:
    """Why the spend is less than the truth, if it is."""
    called = set(scope.calls["dependency"])
    found = [
        f'no call to "{name}" was seen'
        for name, price in cost.prices.items()
        if name != AGENT and name not in called and (price.input or price.output)
    ]
    models = scope.calls[scope.calls["model"] & scope.calls["error"].isna()]
    for name, calls in models.groupby("dependency"):
        price = cost.prices.get(str(name))
        unknown = int((calls["input_tokens"].isna() | calls["output_tokens"].isna()).sum())
        if price is None and AGENT not in cost.prices:
            found.append(f'"{name}" has no price')
        elif price and unknown and (price.input or price.output):
            found.append(f'{unknown:,} replies from "{name}" gave no token counts')
    price, answered = (
        cost.prices.get(AGENT),
        scope.tasks[scope.tasks["outcome"] == Outcome.SUCCEEDED],
    )
    for kind in ("input", "output"):
        if price and getattr(price, kind) and answered[f"{kind}_tokens"].isna().any():
            found.append(f"the agent reported no {kind} tokens (set target.{kind}_tokens)")
    return found


def cost_per_success(scope: Scope, cost: Cost) -> Rate:
    return ratio_of(spend_by_task(scope, cost), scope.having(Outcome.SUCCEEDED))


def cost_figures(whole: Scope, load: Scope, success: Rate, cost: Cost | None) -> CostFigures:
    priced = cost if cost and cost.prices else None
    if priced and gaps(whole, priced) and not total_spend(whole, priced):
        priced = None  # nothing could be priced, which is not the same as free
    spend = total_spend(load, priced) if priced else None
    retries = load.calls[load.calls["attempt"] > 1]
    tokens = (load.tokens.input or 0) + (load.tokens.output or 0)
    steps = int(load.calls["input_tokens"].notna().sum()) or len(load.turns)
    volume = cost.tasks_per_day if cost else None
    failures = Rate()
    if volume and success.rate is not None:
        shares = (success.rate, success.high or 0, success.low or 0)
        failures = Rate(*((1 - share) * volume for share in shares))
    return CostFigures(
        currency=priced.currency if priced else None,
        spent=total_spend(whole, priced) if priced else None,
        per_completed_task=cost_per_success(load, priced) if priced else Rate(),
        retry_share=float(spend_by_call(retries, priced).sum() / spend)
        if priced and spend
        else None,
        tokens_per_step=tokens / steps if tokens and steps else None,
        successes_per_million_tokens=load.counts.succeeded / tokens * _MILLION if tokens else None,
        tasks_per_day=volume,
        failures_per_day=failures,
        spend_per_day=spend / len(load.tasks) * volume
        if spend and volume and len(load.tasks)
        else None,
    )
