"""Estimates the tokens that nobody counted, from the replies that were counted.

Calls and tasks each get these columns. They hold what is to be added to the reported counts, so
they are 0 wherever those are complete:

- `likely_input`, `likely_output`, `likely_cached` and `likely_cache_write` are the best guess.
- `most_input` and `most_output` are the most that it can reasonably have been.
- `estimated` is the number of attempts that the row's estimate stands for.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from loadgen.analysis.data.columns import Array
from loadgen.failures import FailureKind
from loadgen.records import Uncounted
from loadgen.workload.tokens import TOKEN_CHARS

LONGEST_REPLY_TOKENS = 128_000  # what a model may write where the request sets no limit
ESTIMATE_COLUMNS = [
    "likely_input", "likely_output", "likely_cached", "likely_cache_write", "most_input",
    "most_output", "estimated",
]  # fmt: skip
_NOT_BILLED = [
    FailureKind.STATUS, FailureKind.REDIRECT, FailureKind.UNREACHABLE, FailureKind.GENERATOR,
]  # fmt: skip
_FACTS = [
    "input_tokens", "output_tokens", "cached_tokens", "prompt_bytes", "seen_output_tokens",
    "output_limit", "uncounted", "cache_write_tokens",
]  # fmt: skip

Table = Mapping[str, Array]


def call_estimates(calls: Table) -> dict[str, Array]:
    """The estimate columns of a table of calls. Each dependency is estimated from its own."""
    estimates = _zeros(len(calls["model"]))
    lacking = calls["model"] & (np.isnan(calls["input_tokens"]) | np.isnan(calls["output_tokens"]))
    if not lacking.any():
        return estimates
    facts = {**calls, "uncounted": _with_older_records(calls, lacking)}
    for dependency in np.unique(calls["dependency"][lacking]):
        rows = np.flatnonzero(calls["model"] & (calls["dependency"] == dependency))
        for name, values in _estimate({name: facts[name][rows] for name in _FACTS}).items():
            estimates[name][rows] = values
    return estimates


def task_estimates(tasks: Table) -> dict[str, Array]:
    """The estimate columns of a table of tasks, for an agent that reports its own tokens.

    A request that gave no counts is taken for an average one. If none gave any, nothing is
    estimated.
    """
    estimates = _zeros(len(tasks["turns"]))
    silent = np.isnan(tasks["input_tokens"]) & np.isnan(tasks["output_tokens"])
    if silent.all():
        return estimates
    uncounted = tasks["uncounted_requests"]
    uncounted = np.where(np.isnan(uncounted), tasks["turns"] * silent, uncounted)  # older records
    counted = np.maximum(tasks["turns"] - uncounted, 1)
    for kind in ("input", "output"):
        tokens = tasks[f"{kind}_tokens"]
        known = ~np.isnan(tokens)
        if known.any():
            most = (tokens / counted)[known].max()
            if kind == "output":
                most = max(most, LONGEST_REPLY_TOKENS)
            estimates[f"likely_{kind}"] = uncounted * tokens[known].sum() / counted[known].sum()
            estimates[f"most_{kind}"] = uncounted * most
    return estimates | {"estimated": uncounted}


def _zeros(rows: int) -> dict[str, Array]:
    return {name: np.zeros(rows, np.float32) for name in ESTIMATE_COLUMNS}


def _with_older_records(calls: Table, lacking: Array) -> Array:
    """The `uncounted` column, worked out from the failure for records that are older than it."""
    uncounted = calls["uncounted"].copy()
    older = np.flatnonzero(lacking & pd.isna(uncounted))
    failure = pd.Series(calls["failure"][older])
    uncounted[older] = Uncounted.ABANDONED
    uncounted[older[failure.isna()]] = Uncounted.OMITTED
    uncounted[older[failure.isin(_NOT_BILLED) | (calls["fault"][older] == "reset")]] = (
        Uncounted.FREE
    )
    return uncounted


def _estimate(calls: Table) -> dict[str, Array]:
    """The estimate columns for the attempts at one model."""
    abandoned = calls["uncounted"] == Uncounted.ABANDONED
    billed = abandoned | (calls["uncounted"] == Uncounted.OMITTED)
    likely_input, most_input = _input(calls["prompt_bytes"], calls["input_tokens"])
    likely_output, most_output = _output(calls, abandoned)
    no_input = billed & np.isnan(calls["input_tokens"]) & ~np.isnan(likely_input)
    no_output = billed & np.isnan(calls["output_tokens"]) & (no_input | ~np.isnan(likely_output))
    cached_share, write_share = (
        np.nansum(calls[name]) / max(np.nansum(calls["input_tokens"]), 1)
        for name in ("cached_tokens", "cache_write_tokens")
    )
    return {
        "likely_input": np.where(no_input, likely_input, 0),
        "likely_output": np.where(no_output, np.nan_to_num(likely_output), 0),
        "likely_cached": np.where(no_input, likely_input * cached_share, 0),
        "likely_cache_write": np.where(no_input, likely_input * write_share, 0),
        "most_input": np.where(no_input, most_input, 0),
        "most_output": np.where(no_output, most_output, 0),
        "estimated": no_input | no_output,
    }


def _input(sizes: Array, tokens: Array) -> tuple[Array, Array]:
    """The likely and the highest input of each request, by the counted ones nearest in size."""
    counted = ~np.isnan(tokens)
    if not counted.any():
        return sizes / TOKEN_CHARS, sizes  # no token is shorter than a byte
    sized = counted & (sizes > 0)
    if not sized.any():
        return np.full(len(sizes), np.nanmean(tokens)), np.full(len(sizes), np.nanmax(tokens))
    per_byte = pd.Series(tokens[sized] / sizes[sized])
    by_size = per_byte.groupby(sizes[sized]).mean()
    likely = sizes * np.interp(sizes, by_size.index.to_numpy(), by_size.to_numpy())
    return likely, np.fmax(sizes * per_byte.max(), np.nanmax(tokens))


def _output(calls: Table, abandoned: Array) -> tuple[Array, Array]:
    """The likely and the highest output of each attempt.

    A model that was abandoned is taken to have finished a reply of the usual length. It may have
    written far more, as the slow replies are the ones that get abandoned, and a reply with no
    counts may have had hidden reasoning. So the only bound is the request's own limit.
    """
    seen, limit = calls["seen_output_tokens"], calls["output_limit"]
    lengths = np.where(np.isnan(calls["output_tokens"]) & ~abandoned, seen, calls["output_tokens"])
    lengths = lengths[lengths > 0]
    usual = np.fmin(lengths.mean() if len(lengths) else np.nan, limit)
    likely = np.where(abandoned | np.isnan(seen), np.fmax(seen, usual), seen)
    return likely, np.fmax(likely, np.nan_to_num(limit, nan=LONGEST_REPLY_TOKENS))
