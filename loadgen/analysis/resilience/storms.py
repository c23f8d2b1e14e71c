"""Reports retry storms: what set each off, whether it fed itself, and what to change.

`storm_detection.py` finds them. A storm has ended by itself if fresh calls mostly succeeded
afterwards under the same load. It is self-sustaining if instead it was still going when that load
stopped or changed, well after its trigger and the retries of that time were over, and the number of
open calls was not falling. Lengths of time are measured against the run's own calls and triggers.

Under guards, storms are looked for in what the agent offered. One that the guards kept from the
dependency is left out, unless it went on and tasks failed behind them.
"""

import math

import msgspec
import numpy as np
import pandas as pd

from loadgen.analysis.calls.attempts import measured
from loadgen.analysis.calls.wasted_tokens import WASTE_COLUMNS, wasted_tokens
from loadgen.analysis.data.tables import RunTables, share_a_task
from loadgen.analysis.resilience.storm_detection import (
    MIN_AMPLIFICATION,
    MIN_CALLERS,
    MIN_FRESH_CALLS,
    MOST,
    SURE_Z,
    Episode,
    find_episodes,
    mostly_failed,
)
from loadgen.analysis.resilience.triggers import Trigger, find_triggers, steady_until_s
from loadgen.records import Outcome

CHAIN_QUANTILE = 0.9  # of how long the storm's calls took: an ordinary chain of retries
CHAIN_ATTEMPTS = 5  # calls that go on for longer than this are the storm, not its tail
FIRST_FAILURES = 15  # those that show what set a storm off
PEAK_PARTS = 10
MIN_SHRINK = 0.05  # a backlog that falls by less between two halves of the watch is level
BACKLOG_SAMPLES = 100
BEHIND_GUARDS = "Try a shorter `queue` with `cancel`, and have the agent stop retrying a refusal."
_COLUMNS = [
    "tool", "started_s", "ended_s", "logical", "attempt", "failed", "uncertain", "dependency",
    "fault", "fault_at", "retry_after_s", "stage", "task_code", "tied", "model", "forwarded",
    *WASTE_COLUMNS,
]  # fmt: skip


class Storm(msgspec.Struct, frozen=True):
    dependency: str
    start_s: float
    end_s: float
    peak_amplification: float  # attempts a call, of the calls begun in its worst tenth
    self_sustaining: bool | None  # None where the records cannot tell
    trigger: str | None
    recovery_s: float | None  # from the trigger's end to the storm's; None if that was not seen
    attempts: int
    wasted_tokens: int | None
    advice: list[str]
    forwarded: int | None = None  # the part of `attempts`, if guards kept any from the dependency


def find_storms(run: RunTables, calls: pd.DataFrame, lagging_s: set[int]) -> list[Storm]:
    """Finds the storms, in order of start. Second n of `lagging_s` runs from n to n + 1.

    It needs no healthy stretch to compare with, so it also works on the last calls of a run.
    """
    troubled = calls.loc[calls["failed"] & (calls["attempt"] > 1), "dependency"].unique()
    if not len(troubled):
        return []
    baselines = [stage.index for stage in run.stages if stage.spec.role == "baseline"]
    attempts = np.bincount(calls["logical"])
    failures = np.bincount(calls["logical"], calls["failed"])
    counted = measured(run, calls)
    triggers = find_triggers(run)
    storms = []
    for dependency in troubled:
        rows = calls.loc[counted & (calls["dependency"] == dependency), _COLUMNS]
        rows = rows.assign(
            caller=np.where(rows["tied"], rows["task_code"], -1 - rows["logical"]),
            call_attempts=attempts[rows["logical"]],
            call_failures=failures[rows["logical"]],
            lagging=np.floor(rows["started_s"]).isin(lagging_s),
            loaded=~rows["stage"].isin(baselines),
        )
        rows = _with_faults_behind_guards(_without_lone_loops(rows, run.info.max_repeats))
        episodes = find_episodes(rows)
        for place, episode in enumerate(episodes, 1):
            next_s = episodes[place].start_s if place < len(episodes) else math.inf
            storm = _storm(run, dependency, rows, episode, next_s, triggers)
            if not _is_contained(run, storm, rows):
                storms.append(storm)
    return sorted(storms, key=lambda storm: (storm.start_s, storm.dependency))


def _with_faults_behind_guards(rows: pd.DataFrame) -> pd.DataFrame:
    """Gives each failure at a guard the fault of the last attempt that was forwarded.

    Refusals would otherwise outnumber a fault's own failures, and hide that it is still firing.
    """
    forwarded = rows["forwarded"].to_numpy()
    if forwarded.all():
        return rows
    own = np.arange(len(rows))
    source = np.where(rows["failed"], np.maximum.accumulate(own * forwarded), own)
    faults = {
        name: pd.Series(rows[name].to_numpy()[source], rows.index, object)
        for name in ("fault", "fault_at")
    }
    return rows.assign(**faults)


def _is_contained(run: RunTables, storm: Storm, rows: pd.DataFrame) -> bool:
    """Whether guards kept a storm from the dependency, and it ended or spared most tasks."""
    if storm.forwarded is None:
        return False
    begun = rows.loc[rows["started_s"].between(storm.start_s, storm.end_s), "logical"].unique()
    forwarded = rows["forwarded"][rows["logical"].isin(begun)].sum()
    if forwarded >= MIN_AMPLIFICATION * len(begun):
        return False
    if storm.self_sustaining is False:
        return True
    tasks, middle_s = run.tasks, (storm.start_s + storm.end_s) / 2
    late = tasks[(tasks["ended_s"] >= middle_s) & (tasks["scheduled_s"] <= storm.end_s)]
    callers = late[share_a_task(late, rows)]  # other tasks may have no use for this dependency
    outcomes = (callers if len(callers) else late)["outcome"]
    return bool((outcomes == Outcome.SUCCEEDED).sum() >= MOST * len(outcomes))


def _without_lone_loops(rows: pd.DataFrame, most_repeats: int) -> pd.DataFrame:
    """Keeps only the first attempts of a call that loops while few others do.

    One fast loop would otherwise outnumber the attempts of every other task.
    """
    looping = rows[rows["call_failures"] > most_repeats]
    loops = looping.groupby("logical")["started_s"].agg(["min", "max"])
    begun = np.searchsorted(np.sort(loops["min"]), loops["max"], side="right")
    together = begun - np.searchsorted(np.sort(loops["max"]), loops["min"])
    lone = rows["logical"].isin(loops.index[together < MIN_CALLERS])
    return rows[~lone | (rows["attempt"] <= CHAIN_ATTEMPTS)] if lone.any() else rows


def _storm(
    run: RunTables,
    dependency: str,
    rows: pd.DataFrame,
    episode: Episode,
    next_storm_s: float,
    triggers: list[Trigger],
) -> Storm:
    within = rows[rows["started_s"].between(episode.start_s, episode.end_s)]
    chain_s = _chain_s(rows, within)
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
        recovery_s = max(episode.end_s - trigger.over_s, 0.0) if trigger else None
    elif trigger and episode.end_s > (trigger.end_s + trigger.watched_until_s) / 2:
        sustaining = _sustains_itself(rows, trigger, chain_s)

    peak = _peak_amplification(within)
    forwarded = None if within["forwarded"].all() else int(within["forwarded"].sum())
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
        _advice(dependency, peak, sustaining, guarded=forwarded is not None),
        forwarded,
    )


def _chain_s(rows: pd.DataFrame, within: pd.DataFrame) -> float:
    """How long one of the storm's calls takes, with its retries and the waits between them."""
    own = rows["logical"].isin(within.loc[within["failed"], "logical"])
    spans = _spans(rows[own & (rows["attempt"] <= CHAIN_ATTEMPTS)])
    return float((spans["to_s"] - spans["from_s"]).quantile(CHAIN_QUANTILE)) if len(spans) else 0.0


def _spans(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.groupby("logical").agg(from_s=("started_s", "min"), to_s=("ended_s", "max"))


def _trigger_of(
    dependency: str, episode: Episode, within: pd.DataFrame, chain_s: float, triggers: list[Trigger]
) -> Trigger | None:
    """The storm's trigger: the latest to begin before it, or else the fault that kept it going."""
    failures = within[within["failed"]]
    begun_s = failures["started_s"].iloc[min(FIRST_FAILURES, len(failures) - 1)] + chain_s
    causes = [t for t in triggers if t.start_s <= begun_s and t.over_s >= episode.start_s - chain_s]
    injected = failures["fault"].notna()
    if not causes and injected.mean() > MOST:  # chance failures just before it hid its start
        own = (t for t in triggers if dependency in t.dependencies)
        causes = [t for t in own if episode.start_s <= t.start_s < episode.end_s][:1]
    direct = injected.iloc[:FIRST_FAILURES].mean() > MOST
    trigger = max(
        causes,
        key=lambda t: (direct and dependency in t.dependencies, t.start_s, bool(t.dependencies)),
        default=None,
    )
    for later in triggers:
        if trigger and dependency in later.dependencies and later.start_s < episode.end_s:
            watch = failures["started_s"].between(trigger.end_s, later.end_s, "neither")
            unwatched = not _watched_long_enough(trigger, chain_s)
            if injected[watch].mean() > MOST or (unwatched and watch.any()):
                trigger = later
    return trigger


def _watched_long_enough(trigger: Trigger, chain_s: float) -> bool:
    """Whether the load stayed on for long enough to tell a storm from the trigger's tail.

    That is until the trigger's retries were over, and then for another chain of retries and for as
    long as the trigger had lasted: a backlog may take as long to drain as it took to build.
    """
    beyond_s = trigger.watched_until_s - trigger.over_s - chain_s
    return beyond_s >= max(chain_s, trigger.end_s - trigger.start_s)


def _sustains_itself(rows: pd.DataFrame, trigger: Trigger, chain_s: float) -> bool | None:
    """Judges the time from when a trigger's retries were over until the load changed."""
    from_s, until_s = trigger.over_s + chain_s, trigger.watched_until_s
    late = rows[rows["started_s"].between((from_s + until_s) / 2, until_s)]
    if (
        not _watched_long_enough(trigger, chain_s)
        or late["caller"].nunique() < MIN_FRESH_CALLS
        or not mostly_failed(late)
        or late.loc[late["failed"], "fault"].notna().mean() > MOST
    ):
        return None
    if late["failed"].all():  # open calls then fall only because callers give up
        return True
    # The first third is left out: a backlog may fall from the trigger's height and then stay.
    times_s = np.linspace(from_s + (until_s - from_s) / 3, until_s, BACKLOG_SAMPLES)
    spans = _spans(rows)
    begun = np.searchsorted(np.sort(spans["from_s"]), times_s)
    backlog = begun - np.searchsorted(np.sort(spans["to_s"]), times_s)
    earlier, later = (float(half.mean()) for half in np.split(backlog, 2))
    return earlier - later <= max(MIN_SHRINK * earlier, SURE_Z * math.sqrt(earlier))


def _peak_amplification(within: pd.DataFrame) -> float:
    """Attempts a call, in the storm's worst tenth.

    Counting a call's attempts where it began keeps a wave of late retries from inflating it.
    """
    attempts = within.drop_duplicates("logical")["call_attempts"].to_numpy()
    parts = min(max(len(attempts) // MIN_FRESH_CALLS, 1), PEAK_PARTS)
    return float(max(part.mean() for part in np.array_split(attempts, parts)))


def _advice(dependency: str, peak: float, sustaining: bool | None, guarded: bool) -> list[str]:
    advice = [
        f"Calls to {dependency} took up to {peak:.1f} attempts each while most retries failed: "
        "cap retries with a budget of about a tenth of calls, or add a circuit breaker."
    ]
    if sustaining and guarded:
        advice.append(f"The guards on {dependency} did not end it. {BEHIND_GUARDS}")
    elif sustaining:
        advice.append(
            f"The retries kept {dependency} down after the trigger had ended: bound its queue, and "
            "have it drop requests whose callers have given up."
        )
    return advice
