"""Which tasks, or turns, kept to a time limit. Those that failed or gave no time are included."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from loadgen.analysis.data.tables import data_rows
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.stats.latency import elapsed_ms, is_timed
from loadgen.analysis.stats.shares import ObservedShare
from loadgen.records import Outcome

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Timeliness:
    """An entry for each task, or for each turn, in the order of the schedule."""

    scope: Scope
    owner: NDArray[np.int64]  # the position of its task in the scope
    on_time: Mask
    broke_off: Mask  # it ended within the limit, with no answer to time
    unknown: Mask  # it was answered, and its time was not seen
    times_ms: NDArray[np.float64]  # the times that were seen
    timed: Mask  # the entries that those are of
    may_be_on_time: Mask  # for each of those times, that it is not a deadline's

    def without(self, delays_ms: NDArray[np.float64], limit_ms: float) -> "Timeliness":
        """The same, had each time that was seen been so much shorter."""
        on_time = self.on_time.copy()
        on_time[self.timed] |= self.may_be_on_time & (self.times_ms - delays_ms <= limit_ms)
        return replace(self, on_time=on_time)

    def shares(self, allowed_failures: float) -> tuple[ObservedShare, ObservedShare]:
        """The share on time, first as measured, and then at its worst.

        Up to `allowed_failures` failed tasks are the business of a `success` objective: what broke
        off in them is left out. Anything else that broke off is late. At its worst, so are unknown
        times and the other failed tasks, as a quick wrong answer may be a way of shedding load.
        """
        failed = ~self.scope.having(Outcome.SUCCEEDED).to_numpy()
        excused = _evenly_chosen(failed, allowed_failures)
        counted = ~(self.broke_off & excused[self.owner])
        rows = data_rows(self.scope.tasks)
        rows = None if rows is None else rows[self.owner]
        measured = ObservedShare(self.on_time, rows).where(counted & ~self.unknown)
        worst = ObservedShare(self.on_time & (~failed | excused)[self.owner], rows).where(counted)
        return measured, worst


def _evenly_chosen(candidates: Mask, most: float) -> Mask:
    """At most this many of the candidates, spread evenly so that their order is not disturbed."""
    if candidates.sum() <= most + 1e-6:
        return candidates
    chosen_so_far = np.floor(candidates.cumsum() * most / candidates.sum())
    return np.asarray(np.diff(chosen_so_far, prepend=0), dtype=np.bool_)


def of_tasks(scope: Scope, limit_ms: float) -> Timeliness:
    """Whether each task was answered within the limit."""
    tasks, answered = scope.tasks, scope.answered.to_numpy()
    took_ms, timed = elapsed_ms(tasks).to_numpy(), is_timed(tasks).to_numpy()
    within = (took_ms <= limit_ms) & (tasks["seen"] != Outcome.TIMED_OUT).to_numpy()
    return Timeliness(
        scope,
        owner=np.arange(len(tasks)),
        on_time=within & answered,
        broke_off=within & ~answered,
        unknown=np.zeros(len(tasks), np.bool_),
        times_ms=np.asarray(took_ms[timed], dtype=np.float64),
        timed=timed,
        may_be_on_time=answered[timed],
    )


def of_first_tokens(scope: Scope, limit_ms: float) -> Timeliness:
    """Whether each turn had a first token within the limit.

    A reply that came whole within the limit was on time.
    """
    return _of_turns(scope, "ttft_ms", limit_ms, whole_within_ms=limit_ms)


def of_token_times(scope: Scope, limit_ms: float) -> Timeliness:
    """Whether each turn's output tokens came at most the limit apart, on average."""
    return _of_turns(scope, "token_ms", limit_ms, whole_within_ms=None)


def _of_turns(
    scope: Scope, column: str, limit_ms: float, whole_within_ms: float | None
) -> Timeliness:
    """The turns that a task never came to are included, as having broken off.

    `whole_within_ms` is the length up to which a turn with no time of its own cannot have been
    late. With None, its length says nothing.
    """
    tasks, turns, answered = scope.tasks, scope.turns, scope.answered.to_numpy()
    taken = tasks["turns"].to_numpy()
    due = np.where(answered, taken, np.maximum(taken, tasks["depth"].clip(lower=1)))
    owner = np.repeat(np.arange(len(tasks)), due)
    place = np.arange(len(owner)) - (due.cumsum() - due)[owner]
    began = place < taken[owner]
    times_ms, took_ms = np.full(len(owner), np.nan), np.zeros(len(owner))
    times_ms[began], took_ms[began] = turns[column], turns["ms"]
    last = place == taken[owner] - 1
    replied = began & (answered[owner] | ~last)
    timed_out = last & (tasks["seen"] == Outcome.TIMED_OUT).to_numpy()[owner]
    untimed, quick, not_late = np.isnan(times_ms), np.zeros(len(owner), np.bool_), ~timed_out
    if whole_within_ms is not None:
        quick = not_late = (took_ms <= whole_within_ms) & ~timed_out
    return Timeliness(
        scope,
        owner=owner,
        on_time=(times_ms <= limit_ms) | (untimed & replied & quick),
        broke_off=untimed & ~replied & not_late,
        unknown=untimed & replied & ~quick,
        times_ms=times_ms[~untimed],
        timed=~untimed,
        may_be_on_time=np.ones((~untimed).sum(), np.bool_),
    )
