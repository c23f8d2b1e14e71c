"""Spend, from the tokens and attempts in the records and the prices in the profile."""

from typing import TypeVar

import msgspec
import numpy as np
import pandas as pd

from loadgen.analysis.data.columns import Array
from loadgen.analysis.data.tables import lookup_by_task
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.metrics.tool_use import tokens_per_step
from loadgen.analysis.stats.intervals import Estimate, ratio_of
from loadgen.profile.models.objectives import Cost, Price
from loadgen.profile.models.targets import AGENT
from loadgen.records import Outcome

_MILLION = 1_000_000
Amount = TypeVar("Amount", float, Array, "pd.Series[float]")


class CostFigures(msgspec.Struct, frozen=True, kw_only=True):
    """`cost` in summary.json. `spent` covers the whole run, and the rest the load stages."""

    currency: str | None
    spent: float | None
    per_completed_task: Estimate  # all spend, failures and retries included, over successes
    retry_share: float | None  # of the spend
    tokens_per_step: float | None
    successes_per_million_tokens: float | None
    tasks_per_day: int | None
    failures_per_day: Estimate
    spend_per_day: float | None


def token_spend(price: Price, read: Amount, written: Amount, cached: Amount | int = 0) -> Amount:
    saving = 0 if price.cached is None else price.input - price.cached
    return (read * price.input - cached * saving + written * price.output) / _MILLION


def call_fee(dependency: str, price: Price) -> float:
    return 0 if dependency == AGENT else price.call  # an agent's requests are priced by the turn


def spend_by_call(scope: Scope, cost: Cost) -> "pd.Series[float]":
    calls = scope.calls_with("dependency", "input_tokens", "output_tokens", "cached_tokens")
    spend = np.zeros(len(calls))
    for name, price in cost.prices.items():
        own = (calls["dependency"] == name).to_numpy()
        read, written, cached = (
            calls[f"{kind}_tokens"].fillna(0).to_numpy()[own]
            for kind in ("input", "output", "cached")
        )
        spend[own] = token_spend(price, read, written, cached) + call_fee(name, price)
    return pd.Series(spend, calls.index)


def spend_by_task(scope: Scope, cost: Cost) -> "pd.Series[float]":
    """Each task's spend. Calls tied to no task are spread over all, so the sum is the total."""
    tasks, by_call = scope.tasks, spend_by_call(scope, cost)
    by_task = by_call.groupby(scope.of_calls("task_code"), sort=False).sum()
    spend = pd.Series(lookup_by_task(by_task, tasks, 0), tasks.index)
    spend += (by_call.sum() - spend.sum()) / max(len(tasks), 1)
    return spend + _reported_spend(tasks, cost)


def total_spend(scope: Scope, cost: Cost) -> float:
    return float(spend_by_call(scope, cost).sum() + _reported_spend(scope.tasks, cost).sum())


def _reported_spend(tasks: pd.DataFrame, cost: Cost) -> "pd.Series[float]":
    price = cost.prices.get(AGENT)
    if price is None:
        return pd.Series(0.0, index=tasks.index)
    read, written = tasks["input_tokens"].fillna(0), tasks["output_tokens"].fillna(0)
    return token_spend(price, read, written) + tasks["turns"] * price.call


def spend_gaps(scope: Scope, cost: Cost) -> list[str]:
    """The reasons why the spend shown is less than the true one, if there are any."""
    calls = scope.calls_with("dependency", "model", "failed", "input_tokens", "output_tokens")
    called = set(calls["dependency"].unique())
    found = [
        f'no call to "{name}" was seen'
        for name, price in cost.prices.items()
        if name != AGENT and name not in called and (price.input or price.output)
    ]
    uncounted = calls["input_tokens"].isna() | calls["output_tokens"].isna()
    replies = calls["model"] & ~calls["failed"]
    for name, unknown in uncounted[replies].groupby(calls["dependency"][replies]).sum().items():
        price = cost.prices.get(str(name))
        if price is None and AGENT not in cost.prices:
            found.append(f'"{name}" has no price')
        elif price and unknown and (price.input or price.output):
            found.append(f'{unknown:,} replies from "{name}" gave no token counts')
    price, succeeded = cost.prices.get(AGENT), scope.having(Outcome.SUCCEEDED)
    for kind in ("input", "output"):
        if price and getattr(price, kind) and scope.tasks[f"{kind}_tokens"][succeeded].isna().any():
            found.append(f"the agent reported no {kind} tokens (set target.{kind}_tokens)")
    return found


def cost_per_success(scope: Scope, cost: Cost) -> Estimate:
    return ratio_of(spend_by_task(scope, cost), scope.having(Outcome.SUCCEEDED))


def cost_figures(whole: Scope, load: Scope, success: Estimate, cost: Cost | None) -> CostFigures:
    priced = cost if cost and cost.prices else None
    if priced and spend_gaps(whole, priced) and not total_spend(whole, priced):
        priced = None  # nothing could be priced, which is not the same as free
    spend = total_spend(load, priced) if priced else None
    retries = load.narrowed(False, load.of_calls("attempt") > 1)
    tokens = (load.tokens.input or 0) + (load.tokens.output or 0)
    volume = cost.tasks_per_day if cost else None
    failures = Estimate()
    if volume and success.rate is not None:
        shares = (success.rate, success.high or 0, success.low or 0)
        failures = Estimate(*((1 - share) * volume for share in shares))
    retry_share = spend_per_day = None
    if priced and spend:
        retry_share = float(spend_by_call(retries, priced).sum() / spend)
    if spend and volume and len(load.tasks):
        spend_per_day = spend / len(load.tasks) * volume
    return CostFigures(
        currency=priced.currency if priced else None,
        spent=total_spend(whole, priced) if priced else None,
        per_completed_task=cost_per_success(load, priced) if priced else Estimate(),
        retry_share=retry_share,
        tokens_per_step=tokens_per_step(load).rate or None,
        successes_per_million_tokens=load.counts.succeeded / tokens * _MILLION if tokens else None,
        tasks_per_day=volume,
        failures_per_day=failures,
        spend_per_day=spend_per_day,
    )
