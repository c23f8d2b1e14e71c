"""What a run's `setup`, `verify` and `cleanup` mean for its verdict, and for its reader."""

from collections.abc import Iterator

import numpy as np

from loadgen.analysis import words
from loadgen.analysis.data.tables import RunTables, StageRun
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.metrics.health import LAG_FLOOR_MS
from loadgen.analysis.reason import Reason
from loadgen.failures import FailureKind
from loadgen.records import Leftover

_WHAT_HAPPENED = {
    FailureKind.SETUP: "could not be run, through no fault of the agent",
    FailureKind.VERIFY: "could not be verified, and may be right or wrong",
}
_MOST_SPREAD = 0.25  # of a stage's length: setup times that differ by more change its load
_NOTABLE_SHARE = 0.1
_LISTED = 5


def shortfalls(run: RunTables, stage: StageRun, scope: Scope) -> Iterator[Reason]:
    """Says which of a stage's tasks have no result, and whether a slow setup lowered its load."""
    tasks, name = scope.tasks, stage.spec.name
    for kind, what in _WHAT_HAPPENED.items():
        failed = tasks.loc[tasks["failure"] == kind, ["id", "reason", "detail"]]
        if len(failed):
            example, *cause = filter(None, failed.iloc[0])
            yield Reason(
                "void",
                f'{words.counted(len(failed), "task")} of "{name}" {what} ({": ".join(cause)}).',
                f"Fix the test's own {kind} step, try it with `loadgen check`, and run it again.",
                "failure-modes",
                example,
            )
    setups_s = tasks["setup_s"].dropna()
    if stage.spec.rate and len(setups_s):
        quick_s, slow_s = np.quantile(setups_s, [0.05, 0.95])
        noise_s = run.info.max_lag_s or LAG_FLOOR_MS / 1000
        if slow_s - quick_s > max(_MOST_SPREAD * (stage.end_s - stage.start_s), noise_s):
            yield Reason(
                "void",
                f'The load of "{name}" was not reached: `setup` took from '
                f"{words.duration(quick_s)} to {words.duration(slow_s)}, which spread its "
                "tasks out.",
                f'Make the setup quicker, or "{name}" longer, and run it again.',
                "reliability",
            )


def warnings(run: RunTables, whole: Scope, listed: int | None = _LISTED) -> Iterator[str]:
    """What is left to clean, and how much of the users' time went on other things than tasks."""
    left = run.leftovers
    if left:
        count = words.counted(len({each.task for each in left}), "task")
        shown = left[:listed]
        rest = " The full list is `left_to_clean` in summary.json." if shown != left else ""
        yield f"Cleanup failed or never ran for {count}.{rest}"
        yield from map(_sentence, shown)
    if whole.tasks["teardown_s"].isna().all() or run.info.command == "check":
        return
    for stage in run.stages:
        if stage.spec.users and stage.spec.role == "load":
            scope = whole.in_stages([stage.index])
            off_s = scope.tasks["setup_s"].sum() + scope.tasks["teardown_s"].sum()
            all_s = off_s + scope.lifetimes_s.sum()
            if off_s > _NOTABLE_SHARE * all_s:
                yield (
                    f'The users of "{stage.spec.name}" spent {words.percent(off_s / all_s)} of '
                    "their time in setup, verify and cleanup, so fewer were with the agent at "
                    "once. A `rate` does not depend on that."
                )


def _sentence(left: Leftover) -> str:
    account = f" as {left.account}" if left.account else ""
    values = ", ".join(f"{name}={value}" for name, value in left.values.items())
    text = f"Left to clean for {left.name} {left.task}{account}: {'; '.join(left.steps)}"
    if values:
        text += f", with {values}"
    return f"{text}. It failed: {left.failure}" if left.failure else f"{text}."
