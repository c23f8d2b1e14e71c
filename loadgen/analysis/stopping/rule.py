"""The rule by which `--fail-fast` finds a share certain to miss its limit, part of the way through.

An interval that is looked at again and again is wrong far more often than it says. So the rule is a
sequential likelihood ratio test: how much likelier the results are for agents that miss the limit,
on average, than for the likeliest agent that just meets it. By Ville's inequality, that ratio ever
reaches 1/error in at most `error` of the runs of such an agent, however often one looks.

Each agent is a two-state Markov chain, so that its failures may come in clumps.
"""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from loadgen.analysis.slo.judge import result_of_share
from loadgen.analysis.stats.clumps import MEAN_CLUMP
from loadgen.analysis.stats.shares import ObservedShare

WRONG_STOPS = 0.05  # of runs, over all their stages and objectives
_FIRST_LOOK = 5
_GROWTH = 1.15  # of the count, from one look to the next
# The agents that miss the limit: their odds of failing, as multiples of the odds allowed, and the
# chance that a failure simply repeats the one before. Half of them fail independently.
_WORSE_ODDS = np.array([1.3, 1.7, 2.5, 4, 8, 20, 100, 10_000])
_WORSE_REPEATS = np.array([0, 0, 0, 0.5, 0.8, 0.97])
_CLUMP_STEPS = 24  # mean lengths tried, for the agent that just meets the limit

Values = NDArray[np.float64]


def error_share(objectives: int, stage: int) -> float:
    """The chance of a wrong stop that each objective may take, in the `stage`-th judged stage.

    Stages count from 1, and get a half, a sixth, a twelfth and so on. That adds up to one for any
    number of stages, which a sign-off does not know beforehand.
    """
    return WRONG_STOPS / (stage * (stage + 1)) / objectives


def next_look(count: int) -> int:
    """The number of tasks at which to look again, after a look at `count`."""
    return max(_FIRST_LOOK, math.ceil(count * _GROWTH))


def is_certain(failed: NDArray[np.bool_], allowed: float, error: float) -> bool:
    """Whether these results, in scheduled order, show that more than the share `allowed` fail."""
    if not failed.any() or failed.mean() <= allowed:
        return False
    if allowed <= 0:
        return True
    odds = allowed / (1 - allowed) * _WORSE_ODDS[:, np.newaxis]
    worse = _log_likelihoods(failed, odds / (1 + odds), _WORSE_REPEATS)
    # A long run has room for longer clumps.
    clumps = np.geomspace(1, max(MEAN_CLUMP, math.sqrt(len(failed))), _CLUMP_STEPS)
    meeting = _log_likelihoods(failed, np.array(allowed), 1 - 1 / clumps)
    log_ratio = np.logaddexp.reduce(worse.ravel()) - math.log(worse.size) - meeting.max()
    return bool(log_ratio >= -math.log(error))


def tasks_until_stop(
    failed: ArrayLike, allowed: float, objectives: int = 1, stage: int = 1
) -> int | None:
    """After how many of a stage's tasks the rule stops it, or None if it never does.

    `failed` has a value for each task, in scheduled order. The tasks in flight come on top.
    """
    results, error = np.asarray(failed, dtype=np.bool_), error_share(objectives, stage)
    count = 0
    while (count := next_look(count)) <= len(results):
        so_far = results[:count]
        if not is_certain(so_far, allowed, error):
            continue
        if result_of_share(ObservedShare(so_far), allowed, at_least=False) == "fail":
            return count
    return None


def _log_likelihoods(failed: NDArray[np.bool_], shares: Values, repeats: Values) -> Values:
    """The log-likelihood of the results, for agents that fail these shares of their tasks.

    With the chance `repeats` a result is the same as the one before. Otherwise it is drawn afresh.
    """
    before, after = failed[:-1], failed[1:]
    begins = (1 - repeats) * shares
    ends = (1 - repeats) * (1 - shares)
    return np.asarray(
        np.log(shares if failed[0] else 1 - shares)
        + np.count_nonzero(~before & after) * np.log(begins)
        + np.count_nonzero(~before & ~after) * np.log1p(-begins)
        + np.count_nonzero(before & ~after) * np.log(ends)
        + np.count_nonzero(before & after) * np.log1p(-ends),
        dtype=np.float64,
    )
