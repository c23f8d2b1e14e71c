"""Describes how callers wait between attempts: Retry-After, backoff and jitter.

A wait runs from the end of a failed attempt to the start of the next of its call. Attempts whose
grouping is uncertain are left out, and waits that obeyed Retry-After say nothing of the caller's
own policy. A busy scheduler only ever lengthens a wait, so jitter is read from the spread of the
shorter half.
"""

import math

import msgspec
import numpy as np
import pandas as pd

# What a measurement can resolve, whatever the agent's pace: timers and a busy event loop move a
# wait by about this much. It shapes advice only, and no verdict.
NOISE_S = 0.02
EARLY_SHARE = 0.05  # a retry this much sooner than asked, or NOISE_S if more, still obeys
MIN_WAITS = 10  # fewer cannot show a pattern
MIN_GROWTH = 0.25  # the gentlest backoff in common use multiplies by 1.3
GROWTH_Z = 2.5  # standard errors; jitter makes the means of few waits unsteady
MIN_JITTER = 0.04  # (median - 10th percentile) / median; a factor of 0.75 to 1 gives 0.11
LISTED_ATTEMPTS = 10  # a loop would otherwise list thousands
RETRY_TIMING_COLUMNS = [
    "dependency", "tool", "logical", "attempt", "started_s", "ended_s", "failed", "uncertain",
    "retry_after_s",
]  # fmt: skip


class RetryTiming(msgspec.Struct, frozen=True):
    """How the callers of one dependency waited between attempts."""

    retry_after_asked: int  # failed attempts whose reply asked for a wait
    retry_after_ignored: int  # those that were repeated sooner
    median_wait_s: dict[int, float]  # before attempt 2, 3, ...
    backs_off: bool | None  # these two are None where there are too few waits to tell
    jitter: bool | None
    advice: list[str]


def retry_timings(calls: pd.DataFrame) -> dict[str, RetryTiming]:
    """The timing for each dependency with retries in this slice of what `group_calls` gave."""
    troubled = calls["logical"][calls["failed"] | (calls["attempt"] > 1)]
    calls = calls.loc[np.isin(calls["logical"], troubled), RETRY_TIMING_COLUMNS]
    next_s = calls.groupby("logical")["started_s"].shift(-1)
    rows = calls.assign(wait_s=next_s - calls["ended_s"])
    return {
        str(dependency): _timing(str(dependency), own[own["failed"] & ~own["uncertain"]])
        for dependency, own in rows.groupby("dependency")
        if (own["attempt"] > 1).any()
    }


def _timing(dependency: str, failures: pd.DataFrame) -> RetryTiming:
    asked = int((failures["retry_after_s"] > 0).sum())
    # A repeat sent before the failure was known is no reaction to it.
    waits = failures[failures["wait_s"] > -NOISE_S]
    waits = waits.assign(wait_s=waits["wait_s"].clip(lower=0), attempt=waits["attempt"] + 1)
    asked_s = waits["retry_after_s"].where(waits["retry_after_s"] > 0)
    due_s = asked_s - (EARLY_SHARE * asked_s).clip(lower=NOISE_S)
    ignored = int((waits["wait_s"] < due_s).sum())
    own = waits[~(waits["wait_s"] >= due_s)]
    backs_off, jitter = _backs_off(own), _jitters(own)
    medians = waits[waits["attempt"] <= LISTED_ATTEMPTS].groupby("attempt")["wait_s"].median()

    advice = []
    if ignored:
        advice.append(
            f"{ignored:,} of {asked:,} replies from {dependency} with Retry-After were retried "
            "too soon: wait as long as the header asks."
        )
    if backs_off is False:
        advice.append(f"Retries to {dependency} do not back off: double the wait after each one.")
    if jitter is False:
        advice.append(
            f"Retries to {dependency} have no jitter, so callers that fail together return "
            "together: draw each wait at random."
        )
    median_wait_s = dict(zip(medians.index.tolist(), medians.tolist(), strict=True))
    return RetryTiming(asked, ignored, median_wait_s, backs_off, jitter, advice)


def _backs_off(waits: pd.DataFrame) -> bool | None:
    """Whether the second wait of a call is longer than its first. None if that is unclear."""
    first, second = (waits.loc[waits["attempt"] == attempt, "wait_s"] for attempt in (2, 3))
    if len(second) < MIN_WAITS or len(first) < MIN_WAITS:
        return False if len(first) >= MIN_WAITS and first.median() < NOISE_S else None
    growth_s = second.mean() - first.mean()
    doubt_s = GROWTH_Z * math.hypot(*(own.std() / math.sqrt(len(own)) for own in (first, second)))
    enough_s = max(MIN_GROWTH * first.mean(), NOISE_S / 2)
    if growth_s >= max(enough_s, doubt_s):
        return True
    return False if growth_s + doubt_s < 2 * enough_s else None


def _jitters(waits: pd.DataFrame) -> bool | None:
    """Whether waits vary at random. None if there are too few to tell.

    Each tool and attempt number is judged apart, as each may have a fixed wait of its own.
    """
    groups = waits.groupby(["tool", "attempt"], dropna=False)["wait_s"]
    sizes, median_s = groups.size(), groups.median()
    # A busy caller that does not wait at all looks much like one that waits a little at random.
    enough = (sizes >= MIN_WAITS) & ~median_s.between(NOISE_S, 3 * NOISE_S)
    if not enough.any():
        return None
    spread = median_s - groups.quantile(0.1) > (MIN_JITTER * median_s).clip(lower=NOISE_S)
    return bool(3 * sizes[enough & spread].sum() >= sizes[enough].sum())
