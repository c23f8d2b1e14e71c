"""Finds a stretch in which the target failed every task, with no injected fault to blame."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from loadgen.analysis import words
from loadgen.analysis.data.tables import RunTables, StageRun, share_a_task
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.resilience.triggers import find_triggers
from loadgen.failures import ABANDONING, FailureKind
from loadgen.records import Outcome

_FEWEST_TASKS, _FEWEST_REFUSED, _FEWEST_AT_THE_END = 10, 3, 2
_CHANCE = 1e-4  # that the run's other failures would make so long a streak
_MOST = 0.5
_RATE_LIMITED = FailureKind.STATUS.sentence(429)


@dataclass(frozen=True)
class Downtime:
    """A streak of tasks that got no answer: the one that ends the run, or else the longest."""

    stage: StageRun  # in which it began
    start_s: float
    end_s: float | None  # None if no later task was answered
    tasks: int
    unreachable: bool  # most could not even connect, or the run's last could not
    silent: bool  # most got no reply, and not an error
    cause: str  # the commonest reason
    example: str
    behind_guards: bool = False  # guards had kept back a call of most of these tasks

    @property
    def rate_limited(self) -> bool:
        """Whether the target was up, and turned most of these tasks away with HTTP 429."""
        return not self.silent and self.cause.endswith(_RATE_LIMITED)

    @property
    def finding(self) -> str:
        did = "stopped answering" if self.silent else "began to fail every task"
        when = f'{words.duration(self.start_s)} into the run, in "{self.stage.spec.name}"'
        guards = " Guards had refused or dropped their calls." if self.behind_guards else ""
        if self.rate_limited:
            until = "until the run ended"
            if self.end_s is not None:
                until = f"for {words.duration(self.end_s - self.start_s)}"
            return (
                f"A rate limit was reached {when}, and held {until}: {self.tasks:,} tasks in a "
                f"row were refused ({self.cause}).{guards}"
            )
        if self.end_s is None:
            return (
                f"The target {did} {when}, and did not come back: the last {self.tasks:,} tasks "
                f"all failed ({self.cause}).{guards}"
            )
        return (
            f"The target {did} {when}, and came back {words.duration(self.end_s - self.start_s)} "
            f"later: {self.tasks:,} tasks in a row failed ({self.cause}).{guards}"
        )


def find_downtime(run: RunTables, whole: Scope) -> Downtime | None:
    """The streak, if it followed some answers and neither chance, a fault nor a queue explains it.

    One that begins in a capacity search is left out, as that overloads the target on purpose. So
    is one that ended, if most of the run's failures lie elsewhere.
    """
    tried = ~whole.tasks["seen"].isin([Outcome.INTERRUPTED, Outcome.DROPPED]).to_numpy()
    rows = np.flatnonzero(tried)
    failed = ~whole.answered.to_numpy()[rows]
    edges = np.flatnonzero(np.diff(failed, prepend=False, append=False)).reshape(-1, 2)
    edges = edges[edges[:, 0] > 0]
    if not len(edges):
        return None
    last, longest = edges[-1], edges[np.argmax(edges[:, 1] - edges[:, 0])]
    if last[1] == len(rows) and (found := _as_downtime(run, whole, rows, failed, *last)):
        return found
    return _as_downtime(run, whole, rows, failed, *longest)


def _as_downtime(
    run: RunTables, whole: Scope, rows: np.ndarray, failed: np.ndarray, first: int, after: int
) -> Downtime | None:
    """The streak of the tasks at `rows[first:after]`, unless something else explains it."""
    streak = whole.tasks.take(rows[first:after])
    refused = whole.tasks["failure"].eq(FailureKind.UNREACHABLE).to_numpy()[rows]
    gone = after == len(rows) and _ends_refused(failed, refused, first)
    unreachable = gone or refused[first:after].sum() >= max(_FEWEST_REFUSED, _MOST * len(streak))
    stage, start_s = run.stages[streak["stage"].iloc[0]], float(streak["scheduled_s"].iloc[0])
    if stage.spec.role == "explore":
        return None
    if not gone and not _is_beyond_chance(failed, len(streak), unreachable):
        return None
    is_minor = len(streak) < _MOST * (len(rows) - whole.counts.succeeded)
    telling = streak[refused[first:]] if gone else streak
    if (is_minor and after < len(rows)) or _met_faults(whole, telling):
        return None
    if not unreachable and (
        run.problems  # such as a lost gateway, without which the agent can only fail
        or _follows_trigger(run, float(streak["ended_s"].iloc[0]))
        or _was_queueing(whole.tasks.iloc[rows[first - 1]])
    ):
        return None
    reasons = streak["reason"].fillna("no reason given")
    cause = reasons.mode().iloc[0]
    return Downtime(
        stage,
        start_s,
        float(whole.tasks["scheduled_s"].iloc[rows[after]]) if after < len(rows) else None,
        len(streak),
        bool(unreachable),
        bool(unreachable or streak["failure"].isin(ABANDONING).mean() > _MOST),
        words.clipped(cause),
        run.transcripts.example_among(streak["id"][reasons == cause]),
        not unreachable and _met_guards(whole, streak),
    )


def _ends_refused(failed: np.ndarray, refused: np.ndarray, first: int) -> bool:
    """Whether the run's last streak, from `first`, ends in refusals that chance cannot explain.

    A crash breaks the tasks in flight and refuses the rest, so refusals may be few of the streak.
    They are held against earlier refusals only: an agent's usual errors do not explain them.
    """
    length, refusals = len(failed) - first, int(refused[first:].sum())
    if not refused[-1] or length < _FEWEST_AT_THE_END:
        return False
    usual_refused, usual_failed = ((x[:first].sum() + 1) / (first + 2) for x in (refused, failed))
    return bool(usual_refused**refusals * usual_failed ** (length - refusals) < _CHANCE)


def _is_beyond_chance(failed: np.ndarray, length: int, unreachable: bool) -> bool:
    usual = (failed.sum() - length + 1) / (len(failed) - length + 2)
    return (unreachable or length >= _FEWEST_TASKS) and len(failed) * usual**length < _CHANCE


def _met_faults(whole: Scope, streak: pd.DataFrame) -> bool:
    faulted = whole.calls_with("task_code", where=whole.of_calls("fault").notna())
    return bool(share_a_task(streak, faulted).mean() > _MOST)


def _met_guards(whole: Scope, streak: pd.DataFrame) -> bool:
    kept_back = whole.of_calls("failed") & ~whole.of_calls("forwarded")
    return bool(share_a_task(streak, whole.calls_with("task_code", where=kept_back)).mean() > _MOST)


def _follows_trigger(run: RunTables, at_s: float) -> bool:
    """Whether a fault or a burst had begun. What follows one is judged as a recovery."""
    faulted = any(stage.spec.faults and stage.start_s <= at_s for stage in run.stages)
    return faulted or any(trigger.start_s <= at_s for trigger in find_triggers(run))


def _was_queueing(last_answered: pd.Series) -> bool:
    """Whether answers had been nearing the deadline, as they do while a backlog grows."""
    took_s = last_answered["ended_s"] - last_answered["scheduled_s"] - last_answered["paused_s"]
    return bool(took_s > _MOST * last_answered["deadline_s"])
