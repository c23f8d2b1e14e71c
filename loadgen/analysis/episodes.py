"""Finds the spans of time in which one dependency's attempts form a retry storm.

Whole seconds are gathered into windows that each hold enough attempts, so windows widen at low
rates and across the gaps of synchronised backoff. A window *ails* when most of its attempts fail
and goodput is below its level before, and is *hot* when amplification is high and most retries
fail as well. A run of ailing windows with several hot ones is a storm if, taken as a whole, it
still meets the definition by more than chance and involves more than a handful of tasks.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from loadgen.analysis.intervals import wilson

MIN_AMPLIFICATION = 1.5
MOST = 0.5
WINDOW_ATTEMPTS = 15  # the fewest from which a share says anything
MIN_HOT_WINDOWS = 3  # fewer is a blip
MIN_CALLERS = 10  # fewer tasks retrying are a handful
LOW_GOODPUT = 0.9  # of the level before; nearer than this is the same level
SURE_Z = 3.0  # a long run has many candidates, so each must be well beyond chance
CALM_FAILURES = 1 / 3  # an amplification of 1.5 needs this share of attempts to fail
LEVEL_WINDOWS = 15  # the level before is the median goodput of this many calm windows
MIN_LEVEL_WINDOWS = 5  # with fewer there is no "before"
LULL_FAILURES = 0.45  # a storm has not ended while about half of the attempts still fail


@dataclass(frozen=True)
class Episode:
    start_s: float
    end_s: float  # the start of its last failed attempt


def find_episodes(rows: pd.DataFrame) -> list[Episode]:
    """`rows` are grouped attempts in order of start, with `caller` and three flags.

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
        within = rows.iloc[edges[run[0]] : edges[run[-1] + 1]]
        if not (episode := _confirmed(within, windows.iloc[run])):
            continue
        lull = rows["failed"].iloc[previous_end : edges[run[0]]]
        if episodes and lull.mean() >= LULL_FAILURES:
            episode = Episode(episodes.pop().start_s, episode.end_s)
        episodes.append(episode)
        previous_end = edges[run[-1] + 1]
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


def _confirmed(rows: pd.DataFrame, windows: pd.DataFrame) -> Episode | None:
    hot = windows[windows["hot"]]
    trusted = (hot["lagging"] < MOST).sum()
    if trusted < MIN_HOT_WINDOWS or trusted <= MOST * len(hot):
        return None
    failures = rows[rows["failed"] & rows["counts"]]
    retried_s = failures.loc[failures["call_attempts"] > 1, "started_s"]
    episode = Episode(float(retried_s.min()), float(failures["started_s"].max()))
    rows = rows[rows["started_s"].between(episode.start_s, episode.end_s)]
    retries = rows[rows["retry"]]
    if retries["caller"].nunique() < MIN_CALLERS:
        return None
    # Calls that retry until they get through make up, late in a storm, for the goodput lost early.
    early = rows[rows["started_s"] <= (episode.start_s + episode.end_s) / 2]
    storm = (
        rows.drop_duplicates("logical")["call_attempts"].mean() >= MIN_AMPLIFICATION
        and wilson(retries["failed"].mean(), len(retries), SURE_Z)[0] > MOST
        and any(_falls_short(part, windows["level"].iloc[0]) for part in (rows, early))
    )
    return episode if storm else None


def _falls_short(rows: pd.DataFrame, level: float) -> bool:
    """Whether goodput was below both the level before and what the callers asked for."""
    seconds = max(rows["started_s"].max() - rows["started_s"].min(), 1)
    due = min(level * seconds, rows["logical"].nunique())
    return bool((~rows["failed"]).sum() < LOW_GOODPUT * due)
