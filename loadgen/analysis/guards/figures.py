"""`guards` in summary.json: what the agent offered to each dependency, and what was forwarded."""

from collections.abc import Sequence

import msgspec
import pandas as pd

from loadgen.analysis.data.columns import NO_DIGEST
from loadgen.analysis.data.tables import StageRun, share_a_task
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.guards.settings import GuardSettings, guards_of
from loadgen.analysis.stats.latency import Percentiles, percentiles_of
from loadgen.records import GuardAction, Outcome

REFUSALS = {GuardAction.QUEUE_FULL: "queue", GuardAction.OVER_BUDGET: "retry_budget"}
_COLUMNS = [
    "dependency", "stage", "task_code", "tied", "logical", "guard", "guard_wait_s", "forwarded",
    "writes", "committed", "intent", "idempotency",
]  # fmt: skip


class GuardFigures(msgspec.Struct, frozen=True, kw_only=True):
    """One dependency's attempts under guards.

    `offered` is the sum of `forwarded`, `refused`, `dropped` and `deduped`.
    """

    in_force: list[GuardSettings]  # one entry, unless its stages had different guards
    calls: int
    offered: int
    forwarded: int
    refused: dict[str, int]  # by the key of the guard
    dropped: int  # their caller left while they waited
    deduped: int  # answered with a stored reply
    cancelled: int  # the part of `forwarded` that was stopped as its caller left
    forwarded_amplification: float | None  # forwarded attempts a call
    repeated_writes: int  # not forwarded, and each could have been a duplicate write
    wait_ms: Percentiles  # how long guards held each attempt
    # These two are None where a refused attempt is tied to no task.
    refused_tasks: int | None  # that had an attempt refused
    refused_tasks_failed: int | None  # those of them that did not succeed


def guard_figures(evidence: Evidence, stages: Sequence[StageRun]) -> dict[str, GuardFigures] | None:
    """The figures of each dependency that had guards in any of these stages. None if none had.

    They cover the attempts that were made under guards.
    """
    in_force = {stage.index: guards_of(evidence.run, stage) for stage in stages}
    names = sorted({name for each in in_force.values() for name in each})
    if not names:
        return None
    scope = evidence.where(lambda stage: stage.index in in_force)
    calls, found = scope.calls_with(*_COLUMNS), {}
    for name in names:
        settings = {index: each[name] for index, each in in_force.items() if name in each}
        guarded = calls["stage"].isin(settings) | calls["guard_wait_s"].notna()
        distinct = {tuple(each.items()): each for each in settings.values()}
        own = calls[guarded & (calls["dependency"] == name)]
        found[name] = _figures(list(distinct.values()), own, scope.tasks)
    return found


def _figures(
    in_force: list[GuardSettings], attempts: pd.DataFrame, tasks: pd.DataFrame
) -> GuardFigures:
    actions = attempts["guard"].value_counts()
    calls, forwarded = attempts["logical"].nunique(), int(attempts["forwarded"].sum())
    refused = attempts[attempts["guard"].isin(REFUSALS)]
    failed = (tasks["outcome"] != Outcome.SUCCEEDED)[share_a_task(tasks, refused)]
    all_tied = refused["tied"].all()
    return GuardFigures(
        in_force=in_force,
        calls=calls,
        offered=len(attempts),
        forwarded=forwarded,
        refused={key: int(actions.get(action, 0)) for action, key in REFUSALS.items()},
        dropped=int(actions.get(GuardAction.DROPPED, 0)),
        deduped=int(actions.get(GuardAction.DEDUPED, 0)),
        cancelled=int(actions.get(GuardAction.CANCELLED, 0)),
        forwarded_amplification=forwarded / calls if calls else None,
        repeated_writes=_repeated_writes(attempts[attempts["writes"]]),
        wait_ms=percentiles_of(attempts["guard_wait_s"].dropna() * 1000),
        refused_tasks=len(failed) if all_tied else None,
        refused_tasks_failed=int(failed.sum()) if all_tied else None,
    )


def _repeated_writes(writes: pd.DataFrame) -> int:
    """How many were kept back after the same write had taken effect, or may have.

    A repeat under the same idempotency key is left out, as the service would have known it.
    """
    may_have_run = writes["forwarded"] & writes["committed"].ne(False)

    def follows_one(*alike: str) -> "pd.Series[bool]":
        return may_have_run.groupby([writes[name] for name in alike], dropna=False).cummax()

    repeats = follows_one("logical") | (follows_one("task_code", "intent") & writes["tied"])
    repeats |= writes["guard"] == GuardAction.DEDUPED
    keyed = follows_one("idempotency") & (writes["idempotency"] != NO_DIGEST)
    return int((repeats & ~keyed & ~writes["forwarded"]).sum())
