"""What follows a fault within a task: the error matrix, cascade length, and recovery."""

import math
from bisect import bisect_right
from collections import defaultdict
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from loadgen.analysis.data.tables import share_a_task
from loadgen.analysis.data.turns import turn_starts_s, turns_of
from loadgen.analysis.metrics.degradation import non_probe_tasks
from loadgen.analysis.metrics.figures import Scope, share_having
from loadgen.analysis.metrics.tool_use import BANDS
from loadgen.analysis.stats.intervals import (
    BATCHES,
    Estimate,
    Z,
    difference,
    mean_of,
    rate_of,
    wilson,
)
from loadgen.faults.kinds import CONTENT_FAULTS
from loadgen.records import Outcome

_UNFINISHED = [Outcome.DROPPED, Outcome.INTERRUPTED]
_LOST = 2.0  # a turn that a task never came to, as it broke off; it counts as wrong
Values = NDArray[np.float64]


class Cell(msgspec.Struct, frozen=True):
    """One cell of the error matrix. Turns count from 1, in bands of `Cascade.band` turns."""

    corrupted: int
    turn: int
    tasks: int
    excess: Estimate  # P(`turn` is wrong | `corrupted` was), minus the same for the control


class Cascade(msgspec.Struct, frozen=True):
    """How a corrupted reply spreads to the later turns of its task."""

    tasks: int  # whose first fault corrupted a reply, and that have a control
    length: Estimate  # extra wrong turns from the corrupted one on, in tasks with no other fault
    band: int
    matrix: list[Cell]


class FaultRecovery(msgspec.Struct, frozen=True):
    """How many tasks got over a fault, and how soon."""

    tasks: int  # that a fault fired on
    success: Estimate
    # Means, from the first fault to the end of the turn from which every answer was right.
    time_s: Estimate
    turns: Estimate  # 1 is the turn of the fault itself


class _FiredFault(NamedTuple):
    turn: int  # from 0
    at_s: float
    corrupts: bool


class _Case(NamedTuple):
    """One corrupted task, from its corrupted turn until its end or its next fault."""

    turn: int
    wrong: Values
    usual: Values  # the control's share of wrong answers at the same turns
    controls: int
    alone: bool  # it met no later fault
    group: tuple[Any, ...]


def _fired(scope: Scope) -> pd.DataFrame:
    columns = ("task", "task_code", "tied", "stage", "started_s", "fault")
    return scope.calls_with(*columns, where=scope.of_calls("fault").notna())


def _hits(scope: Scope) -> dict[str, list[_FiredFault]]:
    """The faults of each task that met one, in order."""
    fired = _fired(scope)
    tasks = scope.tasks[share_a_task(scope.tasks, fired)]
    starts_s = turn_starts_s(tasks, scope.run_turns)
    hits = defaultdict(list)
    for task, at_s, kind in fired[["task", "started_s", "fault"]].to_numpy():
        if task in starts_s:
            turn = max(bisect_right(starts_s[task], at_s) - 1, 0)
            hits[task].append(_FiredFault(turn, at_s, kind in CONTENT_FAULTS))
    return dict(hits)


def untied_faults(scope: Scope) -> "pd.Series[int]":
    """The stage of each fault that fired on a call tied to no task."""
    fired = _fired(scope)
    return fired["stage"][~fired["tied"]]


def faulted_tasks(scope: Scope) -> pd.DataFrame:
    """The tasks that met a fault, and that were let run to their end."""
    tasks = scope.tasks
    return tasks[share_a_task(tasks, _fired(scope)) & ~tasks["outcome"].isin(_UNFINISHED)]


def fault_recovery(scope: Scope) -> FaultRecovery | None:
    hits, tasks = _hits(scope), faulted_tasks(scope)
    if tasks.empty:
        return None
    times_s, lengths = [], []
    # Where analysis overruled the generator, as for a duplicate write, nothing was mended.
    answered = tasks[scope.answered[tasks.index] & (tasks["outcome"] == tasks["seen"])]
    turns = scope.run_turns
    passed, ends_s = turns["passed"].to_numpy(), (turns["at_s"] + turns["ms"] / 1000).to_numpy()
    for task, row, count in answered[["id", "first_turn", "turns"]].to_numpy():
        first = hits[task][0]
        right_from = max([first.turn, *(n + 1 for n in range(count) if not passed[row + n])])
        if right_from < count:
            times_s.append(max(ends_s[row + right_from] - first.at_s, 0))
            lengths.append(right_from - first.turn + 1)
    success = share_having(tasks, Outcome.SUCCEEDED).estimate
    return FaultRecovery(len(tasks), success, mean_of(times_s), mean_of(lengths))


def cascade(scope: Scope, others: Scope, loads: dict[int, object]) -> Cascade | None:
    """Compare corrupted tasks with a control. Return None if there are none to compare.

    The control is the tasks of `others` with the same name, depth and load that met no fault.
    """
    if not _fired(scope)["fault"].isin(CONTENT_FAULTS).any():
        return None
    clean = non_probe_tasks(others)
    clean = clean[
        ~share_a_task(clean, _fired(others)) & ~clean["stage"].isin(untied_faults(others))
    ]
    control_groups, controls = _groups(clean, loads), {}
    hits, tasks, cases = _hits(scope), non_probe_tasks(scope), {}
    for group, own in _groups(tasks[tasks["id"].isin(hits)], loads).items():
        if group not in control_groups:
            continue
        # Where turns branch, a task may take more of them than its depth.
        width = max(own["depth"].max(), own["turns"].max(), control_groups[group]["turns"].max())
        controls[group] = _wrong(control_groups[group], others, width)
        usual: dict[int, tuple[int, Values]] = {}
        wrongs = _wrong(own, scope, width).clip(max=1)
        for row, task, wrong in zip(own.index, own["id"], wrongs, strict=True):
            first = hits[task][0].turn
            if first >= len(wrong) or not any(h.corrupts for h in hits[task] if h.turn == first):
                continue
            if first not in usual:
                usual[first] = _control_rates(controls[group], first)
            count, shares = usual[first]
            later = next((hit.turn for hit in hits[task] if hit.turn > first), None)
            known = int(np.isfinite(wrong + shares)[first:later].sum())
            if count >= BATCHES and known:
                span = slice(first, first + known)
                cases[row] = _Case(first, wrong[span], shares[span], count, later is None, group)
    if not cases:
        return None
    ordered = [cases[row] for row in sorted(cases)]
    band = math.ceil(max(case.turn + len(case.wrong) for case in ordered) / BANDS)
    return Cascade(len(ordered), _length(ordered, controls), band, _matrix(ordered, band))


def _groups(tasks: pd.DataFrame, loads: dict[int, object]) -> dict[tuple[Any, ...], pd.DataFrame]:
    """Group the finished tasks by name, depth and load."""
    tasks = tasks[~tasks["outcome"].isin(_UNFINISHED)]
    labels = tasks["stage"].map({stage: str(load) for stage, load in loads.items()})
    return dict(iter(tasks.groupby([tasks["name"], tasks["depth"], labels])))


def _wrong(tasks: pd.DataFrame, scope: Scope, width: int) -> Values:
    """A row for each task of one depth: 0 for a right turn, 1 for a wrong one, NaN if not due."""
    turns = turns_of(tasks, scope.run_turns[["passed"]])
    last = turns.drop_duplicates("owner", keep="last")
    failed_last = last["owner"][~last["passed"]]
    broke_off = ~tasks["seen"].isin([Outcome.SUCCEEDED, Outcome.WRONG]).to_numpy()
    broke_off[failed_last] = True
    rows = np.full((len(tasks), width), np.nan)
    rows[broke_off, : tasks["depth"].iloc[0]] = _LOST
    rows[turns["owner"], turns["place"]] = ~turns["passed"]
    return rows


def _control_rates(control: Values, turn: int) -> tuple[int, Values]:
    """Return how many controls reached this turn, and their share of wrong answers by turn."""
    reached = control[control[:, turn] < _LOST].clip(max=1)
    with np.errstate(invalid="ignore"):
        return len(reached), np.nansum(reached, axis=0) / np.isfinite(reached).sum(axis=0)


def _length(cases: list[_Case], controls: dict[tuple[Any, ...], Values]) -> Estimate:
    """Estimate the cascade length. Its interval includes the control's own error."""
    alone = [case for case in cases if case.alone]
    mean = mean_of([(case.wrong - case.usual).sum() for case in alone], floor=-math.inf)
    if mean.rate is None or mean.high is None:
        return mean
    weights = {group: np.zeros(rows.shape[1]) for group, rows in controls.items()}
    for case in alone:
        weights[case.group][case.turn : case.turn + len(case.wrong)] += 1 / len(alone)
    variance = sum(
        (np.nan_to_num(controls[group]).clip(max=1) @ own).var(ddof=1) / len(controls[group])
        for group, own in weights.items()
        if own.any()
    )
    # Where n tasks all agree, 3 in n may yet be a turn off.
    half = math.hypot(mean.high - mean.rate, Z * math.sqrt(variance), 3 / len(alone))
    return Estimate(mean.rate, mean.rate - half, mean.rate + half)


def _matrix(cases: list[_Case], band: int) -> list[Cell]:
    """Return the error matrix. A task counts once in a cell, with its mean over the band."""
    cells = defaultdict(list)
    for case in cases:
        bands = (case.turn + np.arange(len(case.wrong))) // band - case.turn // band
        sizes = np.bincount(bands)
        means = np.bincount(bands, case.wrong) / sizes, np.bincount(bands, case.usual) / sizes
        for later, (wrong, usual) in enumerate(zip(*means, strict=True), case.turn // band):
            cells[case.turn // band, later].append((wrong, usual, case.controls))
    matrix = []
    for (corrupted, turn), rows in sorted(cells.items()):
        wrongs, usuals, counts = np.array(rows).T
        share = float(usuals.mean())
        excess = difference(Estimate(share, *wilson(share, int(counts.min()))), rate_of(wrongs))
        matrix.append(Cell(corrupted * band + 1, turn * band + 1, len(rows), excess))
    return matrix
