"""Reads the tasks that follow a trigger, in order, for a slump and for health after it.

A CUSUM of the log-likelihood ratio between the standard's share of good tasks and a worse one finds
where the last slump ends. Health and a slump each need evidence, so a few tasks show neither.
"""

import math

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from loadgen.analysis.resilience.standard import ABOUT, Standard
from loadgen.analysis.resilience.surprise import surprise
from loadgen.analysis.stats.intervals import Z, wilson

DEEP_SLUMP, MILD_SLUMP = 0.5, 0.85  # shares of the level that the CUSUM looks for
ALARM = 5.0  # plus ln(tasks): chance raises a false alarm in under e^-5 of runs
EVIDENCE = 3.0  # health must be e^3, or 20, times as likely as a slump
LEAST, ONE_SIDED_Z = 0.8, 1.645  # healthy tasks show at least this much of the share before
MIN_HEALTHY_TASKS = 10
MIN_BAD_TASKS = 5  # fewer prove no slump, however spotless the tasks before
LUCK = 0.01  # a good streak that is likelier than this may be part of the slump


def slump_length(good: NDArray[np.bool_], standard: Standard) -> int:
    """How many of these tasks come before the end of the last slump."""
    level, alarm = standard.level, (ALARM + math.log(len(good) + 1)) * standard.clumping
    # The trigger has only just ended, so a slump at the very start needs no further proof.
    deep = _after_last_climb(_scores(good, level, DEEP_SLUMP), alarm, head_start=alarm)
    return deep + _after_last_climb(_scores(good[deep:], level, MILD_SLUMP), alarm, head_start=0)


def last_sure_start(good: NDArray[np.bool_], standard: Standard) -> int | None:
    """The last place from which the rest of these tasks are surely a slump, if there is one."""
    counts = np.arange(1, len(good) + 1)
    bad = np.cumsum(~good[::-1])
    evidence = surprise(1 - bad / counts, counts, standard.down_below, standard.count)
    needed = (ALARM + np.log(counts)) * standard.clumping
    sure = np.flatnonzero((evidence >= needed) & (bad >= MIN_BAD_TASKS))
    return len(good) - 1 - int(sure[0]) if len(sure) else None


def may_be_luck(since: NDArray[np.bool_], slump: NDArray[np.bool_]) -> bool:
    """Whether tasks as good as `since` could well turn up while the slump goes on."""
    if not len(since) or not len(slump):
        return True
    late = slump[len(slump) // 2 :]
    return bool(surprise(late.mean(), len(late), since.mean(), len(since)) < -math.log(LUCK))


def shows_health(since: pd.DataFrame, slump: NDArray[np.bool_], standard: Standard) -> bool:
    """Whether the tasks since a slump are good evidence that all is as it was before."""
    return (
        len(since) >= MIN_HEALTHY_TASKS
        and _is_no_lucky_streak(since["good"].to_numpy(), slump, standard.level)
        and _is_clearly_better(since["good"].to_numpy(), slump, standard)
        and _is_about_as_before(since["good"], standard)
        and wilson(float(since["succeeded"].mean()), len(since))[1] >= standard.promised
        and not _one_kind_is_down(since, standard.before)
    )


def _is_no_lucky_streak(since: NDArray[np.bool_], slump: NDArray[np.bool_], level: float) -> bool:
    """Whether health explains these tasks far better than the slump going on would.

    The longer the slump, the more chances it had to end on a streak, and the more is asked.
    """
    late = slump[len(slump) // 2 :]
    depth = late.mean() / level if len(late) >= MIN_HEALTHY_TASKS else DEEP_SLUMP
    evidence = -_scores(since, level, min(max(depth, DEEP_SLUMP), MILD_SLUMP)).sum()
    return bool(evidence >= EVIDENCE + math.log(len(slump) + 1))


def _is_clearly_better(
    since: NDArray[np.bool_], slump: NDArray[np.bool_], standard: Standard
) -> bool:
    """Whether the end of a long, sure slump is as well proved as a slump has to be.

    An agent that is only partly back has good spells, and the watch may end in one.
    """
    late = slump[len(slump) // 2 :]
    if len(late) < MIN_HEALTHY_TASKS or last_sure_start(slump, standard) is None:
        return True
    evidence = surprise(late.mean(), len(late), since.mean(), len(since))
    return bool(evidence >= ALARM + math.log(len(slump)))


def _is_about_as_before(good: pd.Series, standard: Standard) -> bool:
    """Whether the share is surely most of the one before, and not surely less than all of it."""
    share, count = float(good.mean()), len(good)
    pooled = (share * count + standard.share * standard.count) / (count + standard.count)
    variance = pooled * (1 - pooled) * (1 / count + 1 / standard.count) * standard.clumping
    return wilson(share, count, ONE_SIDED_Z)[
        0
    ] >= LEAST * standard.share and share >= ABOUT * standard.share - Z * math.sqrt(variance)


def _one_kind_is_down(since: pd.DataFrame, before: pd.DataFrame) -> bool:
    """Whether the tasks of one name have collapsed. A rare one hardly moves the overall share."""
    now, then = (tasks.groupby("name")["good"].agg(["mean", "size"]) for tasks in (since, before))
    both = pd.concat([now, then], axis=1, join="inner")
    return any(
        share < DEEP_SLUMP * usual
        and surprise(share, count, usual, usual_count) >= EVIDENCE + math.log(len(both))
        for share, count, usual, usual_count in both.to_numpy()
    )


def _scores(good: NDArray[np.bool_], level: float, slump: float) -> NDArray[np.float64]:
    """Each task's log-likelihood ratio of a success share of `slump` x `level` to `level`."""
    return np.where(good, math.log(slump), math.log((1 - slump * level) / (1 - level)))


def _after_last_climb(scores: NDArray[np.float64], alarm: float, head_start: float) -> int:
    """How many scores come before the last peak to which the CUSUM climbed by `alarm`.

    Measuring each climb from the trough before it finds a brief relapse even in the shadow of a
    long slump.
    """
    end, height, trough = 0, head_start, 0.0
    peak = head_start if head_start else -math.inf
    for place, score in enumerate(scores.tolist(), 1):
        height += score
        trough = min(trough, height)
        if height > peak > -math.inf or height - trough >= alarm:
            end, peak, trough = place, height, height
        elif height < peak - alarm:
            peak = -math.inf
    return end
