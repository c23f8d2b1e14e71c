"""Reports retry storms: what set each off, whether it fed itself, and what to change.

`storm_detection.py` finds them. A storm has ended by itself if fresh calls mostly succeeded
afterwards under the same load. It is self-sustaining if instead it was still going when that load
stopped or changed, well after its trigger and the retries of that time were over, and the number of
open calls was not falling.
"""

import math

import msgspec
import numpy as np
import pandas as pd

from loadgen.analysis.calls.attempts import measured
from loadgen.analysis.calls.retry_timing import retry_timings
from loadgen.analysis.calls.wasted_tokens import WASTE_COLUMNS, wasted_tokens
from loadgen.analysis.data.tables import RunTables
from loadgen.analysis.resilience.storm_detection import (
    MOST,
    SURE_Z,
    WINDOW_ATTEMPTS,
    Episode,
    find_episodes,
    mostly_failed,
    window_numbers,
)
from loadgen.analysis.resilience.triggers import Trigger, find_triggers, steady_until_s

LONE_LOOPS = 5  # fewer tasks than this repeating a call at one time are loops, not a storm
CHAIN_QUANTILE = 0.9  # of how long the storm's calls took: an ordinary chain of retries
LONGEST_CHAIN_S = 30.0  # calls that retry for longer than this are the storm, not its tail
MIN_OUTLAST_S = 5.0  # how long a storm must be seen to go on beyond those chains
MIN_SHRINK = 0.05  # a backlog that falls by less between two halves of the watch is level
BACKLOG_SAMPLES = 100
_COLUMNS = [
    "tool", "key", "started_s", "ended_s", "logical", "attempt", "failed", "uncertain",
    "dependency", "fault", "retry_after_s", "stage", *WASTE_COLUMNS,
    "task_code", "tied",
]  # fmt: skip


class Storm(msgspec.Struct, frozen=True):
    dependency: str
    start_s: float
    end_s: float
    peak_amplification: float  # attempts a call, of the calls begun in its worst window
    self_sustaining: bool | None  # None where the records cannot tell
    trigger: str | None
    recovery_s: float | None  # from the trigger's end to the storm's; None if that was not seen
    attempts: int
    wasted_tokens: int | None
    advice: list[str]


def find_storms(run: RunTables, calls: pd.DataFrame, lagging_s: set[int]) -> list[Storm]:
    """Finds the storms, in order of start. Second n of `lagging_s` runs from n to n + 1.

    It needs no healthy stretch to compare with, so it also works on the last seconds of a run.
    """
    troubled = calls.loc[calls["failed"] & (calls["attempt"] > 1), "dependency"].unique()
    if not len(troubled):
        return []
    baselines = [stage.index for stage in run.stages if stage.spec.role == "baseline"]
    attempts = np.bincount(calls["logical"])
    triggers = find_triggers(run)
    storms = []
    for dependency in troubled:
        rows = calls.loc[calls["dependency"] == dependency, _COLUMNS]
        rows = rows.assign(
            caller=np.where(rows["tied"], rows["task_code"], -1 - rows["logical"]),
            call_attempts=attempts[rows["logical"]],
            counts=measured(run, rows),
            lagging=np.floor(rows["started_s"]).isin(lagging_s),
            loaded=~rows["stage"].isin(baselines),
        )
        rows = _without_lone_loops(rows, run.info.max_repeats)
        episodes = find_episodes(rows)
        for place, episode in enumerate(episodes, 1):
            next_s = episodes[place].start_s if place < len(episodes) else math.inf
            storms.append(_storm(run, dependency, rows, episode, next_s, triggers))
    return sorted(storms, key=lambda storm: (storm.start_s, storm.dependency))


def _without_lone_loops(rows: pd.DataFrame, most_repeats: int) -> pd.DataFrame:
    failures = rows[rows["failed"]]
    repeats = failures.groupby(["caller", "key"], sort=False)["started_s"].agg(
        ["size", "min", "max"]
    )
    loops = repeats[repeats["size"] > most_repeats]
    begun = np.searchsorted(np.sort(loops["min"]), loops["max"], side="right")
    together = begun - np.searchsorted(np.sort(loops["max"]), loops["min"])
    lone = loops.index.get_level_values(0)[together < LONE_LOOPS]
    return rows[~rows["caller"].isin(lone)] if len(lone) else rows


def _storm(
    run: RunTables,
    dependency: str,
    rows: pd.DataFrame,
    episode: Episode,
    next_storm_s: float,
    triggers: list[Trigger],
) -> Storm:
    within = rows[rows["started_s"].between(episode.start_s, episode.end_s)]
    spans = rows.groupby("logical").agg(from_s=("started_s", "min"), to_s=("ended_s", "max"))
    own = spans.loc[within.loc[within["failed"], "logical"].unique()]
    chain_s = min(float((own["to_s"] - own["from_s"]).quantile(CHAIN_QUANTILE)), LONGEST_CHAIN_S)
    trigger = _trigger_of(dependency, episode, within, chain_s, triggers)

    outlasted = trigger is not None and episode.end_s > trigger.end_s - chain_s
    if trigger and outlasted and trigger.watched_until_s > trigger.end_s:
        until_s = trigger.watched_until_s
    else:
        until_s = steady_until_s(run, episode.start_s)
    after = rows[rows["started_s"].between(episode.end_s, min(until_s, next_storm_s), "neither")]
    sustaining = recovery_s = None
    if episode.is_over_in(after):
        sustaining = False
        recovery_s = max(episode.end_s - trigger.end_s, 0.0) if trigger else None
    elif trigger and episode.end_s > (trigger.end_s + trigger.watched_until_s) / 2:
        sustaining = _sustains_itself(rows, spans, trigger.end_s + chain_s, trigger.watched_until_s)

    peak = _peak_amplification(within)
    return Storm(
        dependency,
        episode.start_s,
        episode.end_s,
        peak,
        sustaining,
        trigger.label if trigger else None,
        recovery_s,
        len(within),
        wasted_tokens(within),
        _advice(dependency, within, peak, sustaining),
    )


def _trigger_of(
    dependency: str, episode: Episode, within: pd.DataFrame, chain_s: float, triggers: list[Trigger]
) -> Trigger | None:
    """The storm's trigger: the latest to begin before it, or else the fault that kept it going."""
    failures = within[within["failed"]]
    begun_s = failures["started_s"].iloc[min(WINDOW_ATTEMPTS, len(failures) - 1)] + chain_s
    causes = [t for t in triggers if t.start_s <= begun_s and t.end_s >= episode.start_s - chain_s]
    injected = failures["fault"].notna()
    direct = injected.iloc[:WINDOW_ATTEMPTS].mean() > MOST
    trigger = max(
        causes,
        key=lambda t: (direct and dependency in t.dependencies, t.start_s, bool(t.dependencies)),
        default=None,
    )
    for later in triggers:
        if trigger and dependency in later.dependencies and later.start_s < episode.end_s:
            watch = failures["started_s"].between(trigger.end_s, later.end_s, "neither")
            unwatched = trigger.watched_until_s - trigger.end_s < chain_s + MIN_OUTLAST_S
            if injected[watch].mean() > MOST or (unwatched and watch.any()):
                trigger = later
    return trigger


def _sustains_itself(
    rows: pd.DataFrame, spans: pd.DataFrame, from_s: float, until_s: float
) -> bool | None:
    """Judges the time from when a trigger's retries were over until the load changed."""
    middle_s = (from_s + until_s) / 2
    late = rows[rows["started_s"].between(middle_s, until_s)]
    if (
        until_s - from_s < MIN_OUTLAST_S
        or not mostly_failed(late)
        or late.loc[late["failed"], "fault"].notna().mean() > MOST
    ):
        return None
    # The first third is left out: a backlog may fall from the trigger's height and then stay.
    times_s = np.linspace(from_s + (until_s - from_s) / 3, until_s, BACKLOG_SAMPLES)
    begun = np.searchsorted(np.sort(spans["from_s"]), times_s)
    backlog = begun - np.searchsorted(np.sort(spans["to_s"]), times_s)
    earlier, later = (float(half.mean()) for half in np.split(backlog, 2))
    return earlier - later <= max(MIN_SHRINK * earlier, SURE_Z * math.sqrt(earlier))


def _peak_amplification(within: pd.DataFrame) -> float:
    """Attempts a call, in the storm's worst window.

    Counting a call's attempts where it began keeps a wave of late retries from inflating it.
    """
    calls = within.drop_duplicates("logical")
    return float(calls["call_attempts"].groupby(window_numbers(calls["started_s"])).mean().max())


def _advice(
    dependency: str, within: pd.DataFrame, peak: float, sustaining: bool | None
) -> list[str]:
    advice = [
        f"Calls to {dependency} took up to {peak:.1f} attempts each while most retries failed: "
        "cap retries with a budget of about a tenth of calls, or add a circuit breaker."
    ]
    if sustaining:
        advice.append(
            f"The retries kept {dependency} down after the trigger had ended: bound its queue, and "
            "have it drop requests whose callers have given up."
        )
    timing = retry_timings(within).get(dependency)
    return advice + (timing.advice if timing else [])
