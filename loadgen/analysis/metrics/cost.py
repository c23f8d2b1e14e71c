"""Spend, from the tokens and attempts in the records and the prices in the profile."""

from typing import TypeVar

import msgspec
import numpy as np
import pandas as pd

from loadgen.analysis.data.columns import Array
from loadgen.analysis.data.tables import lookup_by_task
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.metrics.tokens import (
    BASES,
    TOKEN_COLUMNS,
    Basis,
    estimated_attempts,
    tokens_of,
    tokens_per_step,
    total_tokens,
    widened,
)
from loadgen.analysis.stats.intervals import Estimate, ratio_of
from loadgen.profile.models.objectives import Cost, Price
from loadgen.profile.models.targets.base import AGENT
from loadgen.records import Outcome, Uncounted

_MILLION = 1_000_000
_CACHE_COLUMNS = ("cached_tokens", "cache_write_tokens")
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
    # Where this has entries, the spend and token figures, wasted tokens too, include estimates.
    estimated_attempts: dict[str, int] = {}  # by dependency, in the whole run
    estimated_spend: float | None = None  # the part of `spent` that is an estimate


def token_spend(
    price: Price,
    read: Amount,
    written: Amount,
    cached: Amount | int = 0,
    cache_write: Amount | int = 0,
) -> Amount:
    """The price of these tokens. `cached` and `cache_write` are parts of `read`."""
    saving = 0 if price.cached is None else price.input - price.cached
    extra = 0 if price.cache_write is None else price.cache_write - price.input
    for_input = read * price.input - cached * saving + cache_write * extra
    return (for_input + written * price.output) / _MILLION


def call_fee(dependency: str, price: Price) -> float:
    return 0 if dependency == AGENT else price.call  # an agent's requests are priced by the turn


def prices_tokens(price: Price | None) -> bool:
    return price is not None and bool(price.input or price.output)


def spend_by_call(scope: Scope, cost: Cost, basis: Basis = "likely") -> "pd.Series[float]":
    calls = scope.calls_with("dependency", "uncounted", *_CACHE_COLUMNS, *TOKEN_COLUMNS)
    read, written = (tokens_of(calls, kind, basis).to_numpy() for kind in ("input", "output"))
    cached, cache_write = (calls[name].fillna(0).to_numpy() for name in _CACHE_COLUMNS)
    if basis == "likely":
        cached = cached + calls["likely_cached"].to_numpy()
    if basis != "reported":
        cache_write = cache_write + calls["likely_cache_write"].to_numpy()
    spend = np.zeros(len(calls))
    for name, price in cost.prices.items():
        own = (calls["dependency"] == name).to_numpy()
        spend[own] = token_spend(price, read[own], written[own], cached[own], cache_write[own])
        if fee := call_fee(name, price):
            spend[own & (calls["uncounted"].to_numpy() != Uncounted.UNSENT)] += fee
    return pd.Series(spend, calls.index)


def spend_by_task(scope: Scope, cost: Cost, basis: Basis = "likely") -> "pd.Series[float]":
    """Each task's spend. Calls tied to no task are spread over all, so the sum is the total."""
    tasks, by_call = scope.tasks, spend_by_call(scope, cost, basis)
    by_task = by_call.groupby(scope.of_calls("task_code"), sort=False).sum()
    spend = pd.Series(lookup_by_task(by_task, tasks, 0), tasks.index)
    spend += (by_call.sum() - spend.sum()) / max(len(tasks), 1)
    return spend + _agent_spend(tasks, cost, basis)


def total_spend(scope: Scope, cost: Cost, basis: Basis = "likely") -> float:
    by_call, by_agent = spend_by_call(scope, cost, basis), _agent_spend(scope.tasks, cost, basis)
    return float(by_call.sum() + by_agent.sum())


def _agent_spend(tasks: pd.DataFrame, cost: Cost, basis: Basis) -> "pd.Series[float]":
    price = cost.prices.get(AGENT)
    if price is None:
        return pd.Series(0.0, index=tasks.index)
    read, written = tokens_of(tasks, "input", basis), tokens_of(tasks, "output", basis)
    cached, cache_write = (tasks[name].fillna(0) for name in _CACHE_COLUMNS)
    return token_spend(price, read, written, cached, cache_write) + tasks["turns"] * price.call


def spend_gaps(scope: Scope, cost: Cost) -> list[str]:
    """The spend that could be neither counted nor estimated, as reasons."""
    calls = scope.calls_with("dependency", "model", "failed", "uncounted", *TOKEN_COLUMNS)
    found = []
    for name, price in cost.prices.items():
        # A stage or a task need not use a tool, but some part of the run should.
        called = calls if prices_tokens(price) else scope.run_calls
        has_price = prices_tokens(price) or price.call
        if name != AGENT and has_price and not (called["dependency"] == name).any():
            found.append(f'no call to "{name}" was seen')
    free = calls["uncounted"].isin([Uncounted.UNSENT, Uncounted.FREE])
    billed = ~free & (~calls["failed"] | (calls["estimated"] > 0) | calls["input_tokens"].notna())
    lacking = calls["input_tokens"].isna() | calls["output_tokens"].isna()
    unknown = billed & lacking & (calls["estimated"] == 0)
    for name in calls["dependency"][billed & calls["model"]].unique():
        if name not in cost.prices and not prices_tokens(cost.prices.get(AGENT)):
            found.append(f'"{name}" has no price')
    for source, count in calls["dependency"][unknown].value_counts().items():
        if count and source != AGENT and prices_tokens(cost.prices.get(str(source))):
            found.append(f'{count:,} replies from "{source}" gave no token counts')
    agent = cost.prices.get(AGENT)
    for kind in ("input", "output"):
        if agent and getattr(agent, kind) and _agent_is_silent(scope, kind):
            found.append(f"the agent reported no {kind} tokens (set target.{kind}_tokens)")
    return found + cache_write_gaps(_cache_writers(scope), cost)


def _cache_writers(scope: Scope) -> set[str]:
    writers = scope.of_calls("dependency")[scope.of_calls("cache_write_tokens") > 0]
    names = set(writers.unique())
    if (scope.tasks["cache_write_tokens"] > 0).any():
        names.add(AGENT)
    return names


def cache_write_gaps(writers: set[str], cost: Cost) -> list[str]:
    """Names those that wrote to a cache and lack its price, which is above that of other input."""
    return [
        f'"{name}" wrote tokens to its cache, and has no `cache_write` price'
        for name, price in cost.prices.items()
        if name in writers and price.input and price.cache_write is None
    ]


def _agent_is_silent(scope: Scope, kind: str) -> bool:
    """Whether the agent did work whose tokens are not known. A count that is always 0 is none."""
    reported, likely = scope.tasks[f"{kind}_tokens"], scope.tasks[f"likely_{kind}"]
    if reported.sum() + likely.sum() == 0:
        return bool(scope.answered.any() or scope.tasks["turns"].any())
    return bool((scope.answered & reported.isna() & (likely == 0)).any())


def estimated_at(scope: Scope, cost: Cost) -> list[str]:
    """The dependencies whose spend is partly an estimate."""
    return [name for name in estimated_attempts(scope) if prices_tokens(cost.prices.get(name))]


def cost_per_success(scope: Scope, cost: Cost) -> Estimate:
    """All spend over the successes. Its interval covers how far any estimates may be off."""

    def ratio(basis: Basis) -> Estimate:
        return ratio_of(spend_by_task(scope, cost, basis), scope.having(Outcome.SUCCEEDED))

    return widened(*map(ratio, BASES)) if estimated_at(scope, cost) else ratio("reported")


def cost_figures(whole: Scope, load: Scope, success: Estimate, cost: Cost | None) -> CostFigures:
    priced = cost if cost and cost.prices else None
    if priced and spend_gaps(whole, priced) and not total_spend(whole, priced):
        priced = None  # nothing could be priced, which is not the same as free
    spend = total_spend(load, priced) if priced else None
    retries = load.narrowed(False, load.of_calls("attempt") > 1)
    tokens = total_tokens(load)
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
    spent = estimated_spend = None
    if priced:
        spent = total_spend(whole, priced)
        estimated_spend = spent - total_spend(whole, priced, "reported")
    return CostFigures(
        currency=priced.currency if priced else None,
        spent=spent,
        per_completed_task=cost_per_success(load, priced) if priced else Estimate(),
        retry_share=retry_share,
        tokens_per_step=tokens_per_step(load).rate or None,
        successes_per_million_tokens=load.counts.succeeded / tokens * _MILLION if tokens else None,
        tasks_per_day=volume,
        failures_per_day=failures,
        spend_per_day=spend_per_day,
        estimated_attempts=estimated_attempts(whole),
        estimated_spend=estimated_spend,
    )
