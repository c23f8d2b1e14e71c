"""Finds the spans of time in which one dependency's attempts form a retry storm.

Whole seconds are gathered into windows that each hold enough attempts, so windows widen at low
rates and across the gaps of synchronised backoff. A window *ails* when most of its attempts fail
and goodput is below its level before, and is *hot* when amplification is high and most retries
fail as well. A run of ailing windows with several hot ones is a storm if, taken as a whole, it
still meets the definition by more than chance and involves more than a handful of tasks.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from loadgen.analysis.stats.intervals import wilson

MIN_AMPLIFICATION = 1.5
MOST = 0.5
WINDOW_ATTEMPTS = 15  # the fewest from which a share says anything
MIN_HOT_WINDOWS = 3  # fewer is a blip
MIN_CALLERS = 10  # fewer tasks retrying are a handful
LOW_GOODPUT = 0.9  # of the level before; nearer than this is the same level
STUCK_GOODPUT = 0.25  # of the open calls; long backoff alone does not bring it so low
SURE_Z = 3.0  # a long run has many candidates, so each must be well beyond chance
CALM_FAILURES = 1 / 3  # an amplification of 1.5 needs this share of attempts to fail
LEVEL_WINDOWS = 15  # the level before is the median goodput of this many calm windows
MIN_LEVEL_WINDOWS = 5  # with fewer there is no "before"
LULL_FAILURES = 0.45  # a storm has not ended while about half of the attempts still fail
USUAL_ATTEMPTS = 300  # each side of a storm; enough to know the usual share of failures


@dataclass(frozen=True)
class Episode:
    start_s: float
    end_s: float  # the start of its last failed attempt
    midpoint: float  # between the shares of attempts that failed around it and during it

    def is_over_in(self, after: pd.DataFrame) -> bool:
        """Whether these later attempts hold enough fresh calls, and no longer fail as in it."""
        if (after["attempt"] == 1).sum() < WINDOW_ATTEMPTS:
            return False
        eased = after["failed"].mean() < max(LULL_FAILURES, self.midpoint)
        return bool(eased) and not mostly_failed(after)


def find_episodes(rows: pd.DataFrame) -> list[Episode]:
    """Finds the storms in one dependency's attempts.

    `rows` are grouped attempts in order of start, with `caller` and three flags.

    `counts` is false in warm-up, `lagging` is true while loadgen was saturated, and `loaded` is
    false in a baseline stage, whose goodput says nothing of what the dependency can do.
    """
    if len(rows) < MIN_HOT_WINDOWS * WINDOW_ATTEMPTS:
        return []
    rows = rows.assign(window=window_numbers(rows["started_s"]), retry=rows["attempt"] > 1)
    windows = _windows(rows)
    edges = np.searchsorted(rows["window"], np.arange(len(windows) + 1))
    ailing = np.flatnonzero(windows["ailing"])
    hot = windows["hot"].to_numpy()
    episodes: list[Episode] = []
    previous_end = 0
    # One window that does not ail may be chance; two in a row end a run.
    for run in np.split(ailing, np.flatnonzero(np.diff(ailing) > 2) + 1):
        if hot[run].sum() < MIN_HOT_WINDOWS:
            continue
        first, end = edges[run[0]], edges[run[-1] + 1]
        if not _is_storm(rows.iloc[first:end], windows.iloc[run]):
            continue
        lull = rows["failed"].iloc[previous_end:first]
        around = pd.concat(
            [lull.tail(USUAL_ATTEMPTS), rows["failed"].iloc[end:].head(USUAL_ATTEMPTS)]
        )
        episode = _trimmed(rows.iloc[first:end], min(around.mean(), MOST) if len(around) else 0.0)
        if episodes and lull.mean() >= LULL_FAILURES:
            episode = replace(episodes.pop(), end_s=episode.end_s)
        episodes.append(episode)
        previous_end = end
    return episodes


def window_numbers(started_s: pd.Series) -> pd.Series:
    """The window of each of these sorted times. A short last window joins the one before."""
    _, counts = np.unique(np.floor(started_s), return_counts=True)
    numbers, window, held = [], 0, 0
    for count in counts.tolist():
        numbers.append(window)
        held += count
        if held >= WINDOW_ATTEMPTS:
            window, held = window + 1, 0
    return pd.Series(np.repeat(numbers, counts).clip(max=max(window - 1, 0)), started_s.index)


def _windows(rows: pd.DataFrame) -> pd.DataFrame:
    windows = (
        rows.assign(failed_retry=rows["failed"] & rows["retry"])
        .groupby("window")
        .agg(
            attempts=("failed", "size"),
            failed=("failed", "sum"),
            retries=("retry", "sum"),
            failed_retries=("failed_retry", "sum"),
            last_s=("started_s", "max"),
            counts=("counts", "mean"),
            lagging=("lagging", "mean"),
            loaded=("loaded", "all"),
        )
    )
    ends_s = np.floor(windows["last_s"].to_numpy()) + 1
    seconds = np.diff(ends_s, prepend=np.floor(rows["started_s"].iloc[0]))
    goodput = (windows["attempts"] - windows["failed"]) / seconds
    calm = windows["loaded"] & (windows["failed"] < CALM_FAILURES * windows["attempts"])
    level = goodput[calm].rolling(LEVEL_WINDOWS, min_periods=MIN_LEVEL_WINDOWS).median()
    windows["level"] = level.reindex(windows.index).ffill().fillna(np.inf)
    windows["ailing"] = (
        (windows["counts"] > MOST)
        & (windows["failed"] > MOST * windows["attempts"])
        & (goodput < windows["level"])
    )
    windows["hot"] = (
        (windows["attempts"] >= MIN_AMPLIFICATION * (windows["attempts"] - windows["retries"]))
        & (windows["failed_retries"] > MOST * windows["retries"])
        & windows["ailing"]
    )
    return windows


def _is_storm(rows: pd.DataFrame, windows: pd.DataFrame) -> bool:
    hot = windows[windows["hot"]]
    trusted = (hot["lagging"] < MOST).sum()
    if trusted < MIN_HOT_WINDOWS or trusted <= MOST * len(hot):
        return False
    rows = rows.loc[rows["failed"].idxmax() : rows["failed"][::-1].idxmax()]
    retries = rows[rows["retry"]]
    # Calls that retry until they get through make up, late in a storm, for the goodput lost early.
    early = rows[rows["started_s"] <= (rows["started_s"].min() + rows["started_s"].max()) / 2]
    return bool(
        retries["caller"].nunique() >= MIN_CALLERS
        and rows.drop_duplicates("logical")["call_attempts"].mean() >= MIN_AMPLIFICATION
        and mostly_failed(retries)
        and any(_falls_short(part, windows["level"].iloc[0]) for part in (rows, early))
    )


def mostly_failed(rows: pd.DataFrame) -> bool:
    """Whether most of these attempts failed, by more than chance."""
    return len(rows) > 0 and wilson(float(rows["failed"].mean()), len(rows), SURE_Z)[0] > MOST


def _falls_short(rows: pd.DataFrame, level: float) -> bool:
    """Whether goodput was below both the level before and what the callers asked for."""
    successes = (~rows["failed"]).sum()
    as_before = level * max(rows["started_s"].max() - rows["started_s"].min(), 1)
    due = min(as_before, (~rows["retry"]).sum())
    # Users who are stuck begin no calls, so there the calls still open show what was asked for.
    stuck = successes < STUCK_GOODPUT * min(as_before, rows["logical"].nunique())
    return bool(stuck or successes < min(LOW_GOODPUT * due, due - SURE_Z * math.sqrt(due)))


def _trimmed(rows: pd.DataFrame, usual_failures: float) -> Episode:
    """The stretch in which failures most exceed the midpoint of their usual and present shares."""
    rows = rows[rows["counts"]]
    # Plain overload may come first: the storm begins with the first failure that was retried.
    rows = rows.loc[(rows["failed"] & (rows["call_attempts"] > 1)).idxmax() :]
    midpoint = float(usual_failures + rows["failed"].mean()) / 2
    total = np.append(0, (rows["failed"].to_numpy() - midpoint).cumsum())
    end = int(np.argmax(total - np.minimum.accumulate(total)))
    start_s, end_s = rows["started_s"].iloc[[int(np.argmin(total[: end + 1])), end - 1]]
    return Episode(float(start_s), float(end_s), midpoint)
