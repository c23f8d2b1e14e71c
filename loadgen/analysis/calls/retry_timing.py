"""Describes how callers wait between attempts: Retry-After, backoff and jitter.

A wait runs from the end of a failed attempt to the start of the next of its call. Attempts whose
grouping is uncertain are left out, and waits that obeyed Retry-After say nothing of the caller's
own policy.

Waits also vary for a caller that retries at once: it may be busy, or ask its model first. So jitter
is read from the spread of the shorter half of the waits, and only counts if retries overtake each
other and the waits differ from the caller's usual time between calls. A few waits must also differ
widely, as one stall of the machine can move half of them.
"""

import math

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

# What a measurement can resolve, whatever the agent's pace: timers and a busy event loop move a
# wait by about this much. It shapes advice only, and no verdict.
NOISE_S = 0.02
EARLY_SHARE = 0.05  # a retry this much sooner than asked, or NOISE_S if more, still obeys
MIN_WAITS = 10  # fewer cannot show a pattern
FEW_WAITS = 30  # among fewer, a short queue or one stall can pass for a pattern
WIDE_SPREAD_S = 4 * NOISE_S  # between the quartiles of so few
MIN_GROWTH = 0.25  # the gentlest backoff in common use multiplies by 1.3
GROWTH_Z = 2.5  # standard errors; jitter makes the means of few waits unsteady
MIN_JITTER = 0.04  # (median - 10th percentile) / median; a factor of 0.75 to 1 gives 0.11
MIN_OVERTAKING = 1 / 3  # of what random waits would give; a queue gives none
ALIKE = 1.5  # two medians within this factor may be the same delay
LISTED_ATTEMPTS = 10  # a loop would otherwise list thousands
RETRY_TIMING_COLUMNS = [
    "dependency", "tool", "logical", "attempt", "started_s", "ended_s", "failed", "uncertain",
    "retry_after_s", "task_code", "tied", "model",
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
    in_trouble = np.isin(calls["logical"], troubled)
    of_tasks = np.isin(calls["task_code"], calls["task_code"][in_trouble & calls["tied"]])
    rows = _with_waits(calls.loc[in_trouble | of_tasks, RETRY_TIMING_COLUMNS])
    usual_gap_s = rows.loc[~rows["failed"] & (rows["gap_s"] >= 0), "gap_s"].median()
    return {
        str(name): _timing(str(name), own[own["failed"] & ~own["uncertain"]], usual_gap_s)
        for name, own in rows.groupby("dependency")
        if (own["attempt"] > 1).any()
    }


def _with_waits(calls: pd.DataFrame) -> pd.DataFrame:
    """Adds three times, each from an attempt's end.

    `wait_s` runs to its retry, and `gap_s` to its task's next request of any kind. `idle_s` is the
    wait, or the gap where the agent asked its model before it tried a tool again.
    """
    wait_s = calls.groupby("logical")["started_s"].shift(-1) - calls["ended_s"]
    following = calls.groupby("task_code")[["started_s", "ended_s", "model"]].shift(-1)
    gap_s = (following["started_s"] - calls["ended_s"]).where(calls["tied"])
    within_wait = (gap_s >= 0) & (following["ended_s"] - calls["ended_s"] <= wait_s)
    asked_model = within_wait & following["model"].eq(True) & ~calls["model"]
    idle_s = wait_s.mask(asked_model, gap_s).clip(lower=0)
    return calls.assign(wait_s=wait_s, gap_s=gap_s, idle_s=idle_s)


def _timing(dependency: str, failures: pd.DataFrame, usual_gap_s: float) -> RetryTiming:
    asked = int((failures["retry_after_s"] > 0).sum())
    # A repeat sent before the failure was known is no reaction to it.
    waits = failures[failures["wait_s"] > -NOISE_S]
    waits = waits.assign(wait_s=waits["wait_s"].clip(lower=0), attempt=waits["attempt"] + 1)
    asked_s = waits["retry_after_s"].where(waits["retry_after_s"] > 0)
    due_s = asked_s - (EARLY_SHARE * asked_s).clip(lower=NOISE_S)
    ignored = int((waits["wait_s"] < due_s).sum())
    own = waits[~(waits["wait_s"] >= due_s)]
    backs_off, jitter = _backs_off(own), _jitters(own, usual_gap_s)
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
    first, second = (waits.loc[waits["attempt"] == attempt, "idle_s"] for attempt in (2, 3))
    if len(second) < MIN_WAITS or len(first) < MIN_WAITS:
        return False if len(first) >= MIN_WAITS and first.median() < NOISE_S else None
    growth_s = second.mean() - first.mean()
    doubt_s = GROWTH_Z * math.hypot(*(own.std() / math.sqrt(len(own)) for own in (first, second)))
    enough_s = max(MIN_GROWTH * first.mean(), NOISE_S / 2)
    if growth_s >= max(enough_s, doubt_s):
        return True
    return False if growth_s + doubt_s < 2 * enough_s else None


def _jitters(waits: pd.DataFrame, usual_gap_s: float) -> bool | None:
    """Whether the caller draws its waits at random. None if that cannot be told.

    Each tool and attempt number is judged apart, as each may have a fixed wait of its own.
    """
    random = fixed = 0
    early = waits[waits["attempt"] <= LISTED_ATTEMPTS]
    for _, group in early.groupby(["tool", "attempt"], dropna=False):
        if len(group) < MIN_WAITS:
            continue
        drawn = _drawn_at_random(group.sort_values("ended_s"), usual_gap_s)
        if drawn:
            random += len(group)
        elif drawn is False:
            fixed += len(group)
    return 2 * random >= fixed if random or fixed else None


def _drawn_at_random(waits: pd.DataFrame, usual_gap_s: float) -> bool | None:
    """Judges one group of waits, which are in the order of their failures."""
    failed_s, idle_s = waits["ended_s"].to_numpy(), waits["idle_s"].to_numpy()
    shortest_s, short_s, median_s, long_s = np.quantile(idle_s, [0.1, 0.25, 0.5, 0.75])
    if median_s < NOISE_S or _keep_their_order(failed_s, idle_s):
        return False
    # A busy caller that does not wait at all looks much like one that waits a little at random.
    if median_s <= 3 * NOISE_S:
        return None
    few, same_within_s = len(idle_s) < FEW_WAITS, max(MIN_JITTER * median_s, NOISE_S)
    if median_s - shortest_s <= same_within_s:
        # A few random waits can bunch at the short end by chance.
        return None if few and long_s - shortest_s > same_within_s else False
    if few and (long_s - short_s <= WIDE_SPREAD_S or _none_overtook(failed_s, idle_s)):
        return None
    if short_s < NOISE_S or 1 / ALIKE < usual_gap_s / median_s < ALIKE:
        return None
    return True


def _keep_their_order(failed_s: NDArray[np.float64], waits_s: NDArray[np.float64]) -> bool:
    """Whether retries came in the order of their failures, as from a queue or a busy event loop.

    The same waits, shuffled, show how often one would overtake the one before if they were random.
    """
    by_chance = _overtakes(failed_s, np.random.default_rng(0).permutation(waits_s))
    return by_chance >= MIN_WAITS and _overtakes(failed_s, waits_s) < MIN_OVERTAKING * by_chance


def _none_overtook(failed_s: NDArray[np.float64], waits_s: NDArray[np.float64]) -> bool:
    """Whether no retry overtook another, though some failures were close enough to allow it."""
    could = (np.diff(failed_s) < np.ptp(waits_s) - NOISE_S).any()
    return bool(could) and not _overtakes(failed_s, waits_s)


def _overtakes(failed_s: NDArray[np.float64], waits_s: NDArray[np.float64]) -> int:
    """How many retries came clearly before that of the failure before theirs."""
    return int((np.diff(failed_s + waits_s) < -NOISE_S).sum())
