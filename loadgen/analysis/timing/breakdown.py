"""The split of time in the slowest tasks and as load rises, and what it cannot show."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import msgspec
import numpy as np
import pandas as pd

from loadgen.analysis import words
from loadgen.analysis.data.tables import StageRun
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.guards.settings import guards_of
from loadgen.analysis.stats.latency import is_timed, latencies_ms
from loadgen.analysis.timing.parts import all_parts, part_named
from loadgen.analysis.timing.split import TimeSplit

SLOWEST_SHARE = 0.05
_FEWEST_TO_RANK = 20  # with fewer tasks, the slowest 5% is not even one
_FEWEST_A_STEP = 5
_RAMP_SLICES, _SLICE_TASKS = 5, 30
_NOTABLE_GROWTH = 0.1  # of a task's whole time at the lightest load
_STANDARD_ERRORS = 3.5  # as every part is tried at every load


class Growth(msgspec.Struct, frozen=True):
    """The part of a task's time that rises at the lowest load."""

    part: str  # its path in `time_ms`
    from_load: str
    from_ms: float
    to_load: str
    to_ms: float

    @property
    def sentence(self) -> str:
        return (
            f"What grows first with load is {part_named(self.part).label}: from "
            f"{words.latency(self.from_ms)} a task ({self.from_load}) to "
            f"{words.latency(self.to_ms)} ({self.to_load})."
        )


class TimeBreakdown(msgspec.Struct, frozen=True):
    """`time_breakdown` in summary.json. All but `grows_first` covers the load stages."""

    generator_ms: float | None = None  # the mean part of latency that is in no part of the split
    slowest: TimeSplit | None = None  # the slowest 5% of tasks
    rest: TimeSplit | None = None
    grows_first: Growth | None = None
    unseen: list[str] = []  # sentences on what the split cannot show
    slowest_generator_ms: float | None = None  # as `generator_ms`, for `slowest` and `rest`
    rest_generator_ms: float | None = None


class LoadStep(NamedTuple):
    """The timed tasks of one load without faults."""

    label: str
    tasks: pd.DataFrame
    split: TimeSplit


def time_breakdown(evidence: Evidence) -> TimeBreakdown:
    times, split = evidence.timing.tasks, evidence.load.figures.time_ms
    if split.total is None:
        return TimeBreakdown()
    latencies = latencies_ms(evidence.load.tasks)
    slowest = rest = slowest_outside_ms = rest_outside_ms = None
    if len(latencies) >= _FEWEST_TO_RANK:
        tasks = evidence.load.tasks.loc[latencies.index, ["scheduled_s", "ended_s"]]
        count = math.floor(SLOWEST_SHARE * len(tasks))
        slow = np.zeros(len(tasks), np.bool_)
        slow[np.argpartition(latencies.to_numpy(), -count)[-count:]] = True
        slowest, rest = times.split(tasks[slow], tasks), times.split(tasks[~slow], tasks)
        slowest_outside_ms = slowest.outside_ms(latencies[slow])
        rest_outside_ms = rest.outside_ms(latencies[~slow])
    return TimeBreakdown(
        split.outside_ms(latencies),
        slowest,
        rest,
        _grows_first(evidence, load_steps(evidence)),
        list(_unseen(evidence, split)),
        slowest_outside_ms,
        rest_outside_ms,
    )


def load_steps(evidence: Evidence) -> list[LoadStep]:
    """The loads that differ in nothing else, from the lightest, wherever the split is known.

    Rates and numbers of users cannot be put in one order, so the kind with more loads is taken.
    """
    unloaded: list[pd.DataFrame] = []
    by_rate: dict[float, list[pd.DataFrame]] = {}
    by_users: dict[float, list[pd.DataFrame]] = {}
    stages = [stage for stage in evidence.run.stages if _shows_load(stage)]
    for stage in stages:
        if stage.spec.depth != stages[0].spec.depth or evidence.shortfalls(stage):
            continue
        is_loaded = stage.spec.role != "baseline"
        if is_loaded and guards_of(evidence.run, stage) != guards_of(evidence.run, stages[-1]):
            continue
        tasks = evidence.of(stage).tasks
        tasks = tasks.loc[is_timed(tasks), ["scheduled_s", "ended_s"]]
        if not is_loaded:
            unloaded.append(tasks)
            continue
        for load, own in _slices(stage, tasks):
            (by_rate if stage.spec.rate else by_users).setdefault(load, []).append(own)
    labelled = [("unloaded", unloaded)] if unloaded else []
    if len(by_rate) >= len(by_users):
        labelled += [(_rate_label(load), by_rate[load]) for load in sorted(by_rate)]
    else:
        labelled += [(words.counted(round(n), "user"), by_users[n]) for n in sorted(by_users)]
    if len(labelled) < 2:
        return []
    joined = ((label, pd.concat(parts)) for label, parts in labelled)
    steps = (LoadStep(label, own, evidence.timing.tasks.split(own)) for label, own in joined)
    return [s for s in steps if len(s.tasks) >= _FEWEST_A_STEP and s.split.waiting is not None]


def _rate_label(rate: float) -> str:
    return "1 task/s" if rate == 1 else f"{words.number(rate)} tasks/s"


def _shows_load(stage: StageRun) -> bool:
    wanted = stage.purpose == "search" or stage.spec.role in ("baseline", "load")
    return wanted and not stage.spec.faults


def _slices(stage: StageRun, tasks: pd.DataFrame) -> Iterator[tuple[float, pd.DataFrame]]:
    """The stage's load and its tasks. A ramp is cut into several."""
    first, last = stage.spec.load
    if first == last:
        yield first, tasks
        return
    count = min(max(len(tasks) // _SLICE_TASKS, 1), _RAMP_SLICES)
    for from_s, to_s in pairwise(np.linspace(stage.start_s, stage.end_s, count + 1)):
        done = ((from_s + to_s) / 2 - stage.start_s) / (stage.spec.duration or 1)
        load = first + (last - first) * done
        own = tasks[tasks["scheduled_s"].between(from_s, to_s, "left")]
        yield (load if stage.spec.rate else round(load)), own


def _grows_first(evidence: Evidence, steps: list[LoadStep]) -> Growth | None:
    """The part that is clearly larger at the lowest load, and still is at the highest."""
    if len(steps) < 2:
        return None
    times = evidence.timing.tasks
    samples = [times.parts_ms[step.tasks.index] for step in steps]
    means_ms = np.array([each.mean(axis=0) for each in samples])
    variances = np.array([each.var(axis=0, ddof=1) / len(each) for each in samples])
    growth_ms = means_ms - means_ms[0]
    chance_ms = _STANDARD_ERRORS * np.sqrt(variances + variances[0])
    grown = growth_ms > np.maximum(chance_ms, _NOTABLE_GROWTH * means_ms[0].sum())
    grown &= grown[-1]
    if not grown.any():
        return None
    step = int(grown.any(axis=1).argmax())
    part = int((growth_ms[step] * grown[step]).argmax())
    from_ms, to_ms = means_ms[[0, step], part].round(3).tolist()
    key = all_parts(times.dependencies)[part].key
    return Growth(key, steps[0].label, from_ms, steps[step].label, to_ms)


def _unseen(evidence: Evidence, split: TimeSplit) -> Iterator[str]:
    dependencies = split.dependencies or {}
    if untraced := [name for name, mean_ms in dependencies.items() if mean_ms is None]:
        yield (
            f"Calls to {' and '.join(untraced)} are tied to no task, so their time cannot be told "
            "from waiting, backoff and the agent's own work. Put a mark in what tasks say, or "
            "pass `traceparent` on."
        )
    elif split.waiting is None:
        yield (
            "No call of these tasks came through the gateway, so waiting, the agent's own work, "
            "backoff and time in the model cannot be told apart. Declare the agent's model and "
            "tools under `dependencies`, and point the agent at them."
        )
    elif evidence.timing.loadgen_is_agent:
        yield (
            "loadgen made the calls itself, so no agent waited or worked. A queue at the target "
            "is inside the time of the calls to it."
        )
    elif not evidence.whole.of_calls("model").any():
        yield (
            "No call to a model came through the gateway. If the agent makes any, their time is "
            "inside waiting and the agent's own work."
        )
