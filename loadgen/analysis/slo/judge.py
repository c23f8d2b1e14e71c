"""Compares a measured figure with its limit, and says how much more data an unclear one needs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from loadgen.analysis import words
from loadgen.analysis.metrics.coverage import Coverage
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.slo.judgement import NO_DATA, Judgement, Result, result_of
from loadgen.analysis.stats.clumps import may_be_lucky, may_be_unlucky
from loadgen.analysis.stats.intervals import Estimate, autocorrelation_time
from loadgen.analysis.stats.shares import ObservedShare, count_to_pass, rows_to_pass
from loadgen.profile.models.objectives import Cost

# Ten batch means are independent only if each batch is several autocorrelation times long.
_FEWEST_INDEPENDENT = 80
_UNCORRELATED = 2.0  # independent values come out at up to this by chance
_NEAR = 0.5  # a queue whose latency stays under this part of a limit cannot decide the matter
_MARGIN = 1.2  # on advice to run longer, as the figure that it rests on is itself uncertain
_OUT_OF_REACH = 10  # times both this run and what a perfect agent needs
FEW_UNREACHED = 0.02  # of the tasks' rows: so few can hardly move a figure
_UNMEASURED = "Nothing was measured for it."
_TO_MEASURE = "Run a load stage in which {what}, or take `{key}` out of the `slo`."
_NEEDS_CALLS = {"tool_failures", "amplification", "churn", "tokens_per_step", "cost_per_task"}
_TOO_NEAR = "Fix some of what misses it, or ease the objective, and run it again."


class Counting(NamedTuple):
    """What a share counts, as in "48 of 50 tasks succeeded"."""

    noun: str
    did: str


def result_of_share(observed: ObservedShare, limit: float, at_least: bool) -> Result:
    """Passes or fails by the interval, unless luck with clumped failures could explain that."""
    result = result_of(observed.estimate, limit, at_least)
    failed, allowed = (~observed.hits, 1 - limit) if at_least else (observed.hits, limit)
    if result == "pass" and may_be_lucky(int(failed.sum()), len(failed), allowed):
        return "inconclusive"
    if result == "fail" and may_be_unlucky(failed, allowed):
        return "inconclusive"
    return result


@dataclass(frozen=True)
class Judge:
    """The tasks that an objective is judged on, such as a stage or one task name within it."""

    scope: Scope
    cost: Cost | None = None
    stage: str | None = None
    task: str | None = None
    data: Sequence[Coverage] = ()
    allowed_failures: float = 0.0  # the share of these tasks that other objectives let fail

    def share(
        self,
        key: str,
        observed: ObservedShare,
        counting: Counting,
        limit: float,
        *,
        at_least: bool,
        doubt: str | None = None,
    ) -> Judgement:
        """Judges a share against a lower or an upper limit.

        `doubt` says why the share may be off either way, and makes the result inconclusive.
        """
        result = result_of_share(observed, limit, at_least)
        if result == "inconclusive" and self._fails_on_own_rows(observed, limit, at_least):
            result, observed = "fail", ObservedShare(observed.hits)
        value = observed.estimate
        judgement = self._of_share(key, result, value, limit, at_least)
        if doubt or value.low is None or value.high is None:
            return judgement.unproven(None, doubt) if doubt else _without_data(judgement)
        if result == "inconclusive":
            return self._why_unclear(judgement, observed, counting, at_least)
        if result == "fail":
            share, wanted = words.percent(value.rate, limit), judgement.wanted
            finding = f"{_counted(observed, counting)} ({share}); the objective is {wanted}."
            return replace(judgement, finding=finding)
        # The share of tasks that could be added, and all fail, before the limit is passed.
        good, needed = (value.low, limit) if at_least else (1 - value.high, 1 - limit)
        return self._if_rows_reached(judgement, spare=1 - needed / good if good else 1)

    def gap(self, key: str, value: Estimate, limit: float, doubt: str | None) -> Judgement:
        """Judges a difference of two shares against an upper limit."""
        judgement = self._of_share(key, result_of(value, limit, False), value, limit, False)
        if doubt:
            return judgement.unproven(None, doubt)
        if judgement.result == "inconclusive":
            return self._to_narrow(judgement)
        return self._if_rows_reached(judgement, FEW_UNREACHED)

    def amount(
        self,
        key: str,
        value: Estimate,
        limit: float,
        show: Callable[[float], str],
        doubt: str | None = None,
        dependency: object = None,
    ) -> Judgement:
        """Judges an amount against an upper limit. `show` formats it with its unit.

        `doubt` says why the amount may be too low. It can then fail, but not pass.
        """
        result = result_of(value, limit, at_least=False)
        measured = NO_DATA
        if value.rate is not None:
            measured = show(value.rate)
        if value.low is not None and value.high is not None:
            measured += f" ({words.number(max(value.low, 0))} to {words.number(value.high)})"
        judgement = Judgement(
            objective=key,
            stage=self.stage,
            task=self.task,
            result=result,
            wanted=f"at most {show(limit)}",
            measured=measured + (f" on {dependency}" if dependency else ""),
            limit=limit,
            value=value,
        )
        if doubt and result != "fail":
            return judgement.unproven(None, doubt)
        if result == "inconclusive":
            return self._to_narrow(judgement)
        return self._if_rows_reached(judgement, FEW_UNREACHED)

    def if_long_enough(
        self, judgement: Judgement, times_ms: ArrayLike, limit_ms: float
    ) -> Judgement:
        """Makes a pass inconclusive if the stage was too short for how slowly `times_ms` vary.

        A queue makes consecutive latencies alike, so a short stage may see only its good spells.
        """
        if judgement.result != "pass":
            return judgement
        series = np.asarray(times_ms, dtype=np.float64)
        if not len(series) or np.quantile(series, 0.99) < _NEAR * limit_ms:
            return judgement
        correlated = autocorrelation_time(series)
        needed = _FEWEST_INDEPENDENT * correlated
        if correlated <= _UNCORRELATED or len(series) >= needed:
            return judgement
        why = "Latency moves in waves that come near the limit, and the stage saw too few of them."
        return self._run_longer(judgement, why, _MARGIN * needed / len(series))

    def _of_share(
        self, key: str, result: Result, value: Estimate, limit: float, at_least: bool
    ) -> Judgement:
        measured = NO_DATA
        if value.rate is not None:
            measured = f"{words.percent(value.rate, limit)} ({words.interval(value, limit)})"
        return Judgement(
            objective=key,
            stage=self.stage,
            task=self.task,
            result=result,
            wanted=f"at {'least' if at_least else 'most'} {words.limit_percent(limit)}",
            measured=measured,
            limit=limit,
            value=value,
        )

    def _fails_on_own_rows(self, observed: ObservedShare, limit: float, at_least: bool) -> bool:
        """Whether the limit is missed on the files as they are, whatever other rows would show."""
        if observed.rows is None or any(each.covered < each.rows for each in self.data):
            return False
        return result_of_share(ObservedShare(observed.hits), limit, at_least) == "fail"

    def _if_rows_reached(self, judgement: Judgement, spare: float) -> Judgement:
        """Makes a pass inconclusive if over `spare` of the workload is in rows never reached."""
        unreached = [each.tasks * each.unreached / each.rows for each in self.data]
        if judgement.result != "pass" or sum(unreached) <= max(spare, 0) * len(self.scope.tasks):
            return judgement
        worst = self.data[int(np.argmax(unreached))]
        return judgement.unproven(
            f"{worst.sentence} The other rows may be harder.",
            f"Run enough tasks to reach every row of {worst.file}, or set `order: random`; if no "
            "row is harder than another, set `interchangeable: true`.",
        )

    def _why_unclear(
        self, judgement: Judgement, observed: ObservedShare, counting: Counting, at_least: bool
    ) -> Judgement:
        """Says what was counted, why it shows neither a pass nor a fail, and what to do."""
        count, hits, limit = len(observed.hits), int(observed.hits.sum()), judgement.limit
        seen, level = _counted(observed, counting), words.limit_percent(limit)
        wanted = level if at_least else f"at most {level}"
        failing, allowed = (1 - hits / count, 1 - limit) if at_least else (hits / count, limit)
        if not allowed:
            instead = words.limit_percent(abs(limit - 0.001))
            why = f"{seen}, but no number of them can show {wanted}."
            return judgement.unproven(why, f"Ask for {instead} instead of {level}.")
        if math.isclose(failing, allowed):
            why = f"{seen}. That is exactly the limit, so a longer run may not decide it either."
            return judgement.unproven(why, _TOO_NEAR)
        if failing < allowed and (advice := self._more_rows(observed, limit, at_least)):
            why = f"{seen}, but they repeat too few data rows to show {wanted}."
            return judgement.unproven(why, advice)
        factor = _MARGIN * max(_to_clear(observed.estimate, limit), 1)
        if failing and factor > _OUT_OF_REACH * max(count_to_pass(allowed) / count, 1):
            why = (
                f"{seen}. That is so near {level} that even {_OUT_OF_REACH} times as many may not "
                "decide it."
            )
            return judgement.unproven(why, _TOO_NEAR)
        if failing > allowed:
            why = f"{seen}. That misses {level}, but may be chance."
            return self._run_longer(judgement, why, max(factor, 2))
        needed = count_to_pass(allowed, failing) / count
        why = f"{seen}, but {count:,} {'is' if count == 1 else 'are'} too few to show {wanted}."
        return self._run_longer(
            judgement, why, max(factor, _MARGIN * needed) if failing else needed
        )

    def _more_rows(self, observed: ObservedShare, limit: float, at_least: bool) -> str | None:
        """Advice on rows, if repeating these rows more often would not bring a pass."""
        value, by_task = observed.estimate, ObservedShare(observed.hits).estimate
        if not self.data or value == by_task or result_of(value, limit, at_least) == "pass":
            return None
        rows = sum(each.rows for each in self.data)
        needed = rows_to_pass(1 - limit if at_least else limit)
        used_up = all(each.covered == each.rows for each in self.data)
        if rows >= needed and not (used_up and result_of(by_task, limit, at_least) == "pass"):
            return None
        needed = max(needed, math.ceil(rows * _to_clear(value, limit) - 1e-6))
        files = " and ".join(dict.fromkeys(each.file for each in self.data))
        return (
            f"Give {files} at least {needed:,} distinct rows, in place of {rows:,}; "
            "if no row is harder than another, set `interchangeable: true`."
        )

    def _to_narrow(self, judgement: Judgement) -> Judgement:
        """Says how long to run for an interval, which shrinks with the root, to clear its limit."""
        value, limit = judgement.value, judgement.limit
        if value.rate is None:
            return _without_data(judgement)
        if value.low is None or value.high is None:
            return self._run_longer(judgement, None, _OUT_OF_REACH)
        bound = value.low if value.rate > limit else value.high
        gap, width = abs(limit - value.rate), abs(bound - value.rate)
        if width**2 >= gap**2 * _OUT_OF_REACH * max(_FEWEST_INDEPENDENT / self._count, 1):
            why = (
                f"It is {judgement.measured}, and the objective is {judgement.wanted}. Even "
                f"{_OUT_OF_REACH} times as many tasks may not decide it."
            )
            return judgement.unproven(why, "Bring it down, or ease the objective, and run again.")
        return self._run_longer(judgement, None, _MARGIN * max((width / gap) ** 2, 1))

    @property
    def _count(self) -> int:
        return max(len(self.scope.tasks), 1)

    def _run_longer(self, judgement: Judgement, why: str | None, factor: float) -> Judgement:
        needed = math.ceil(self._count * factor - 1e-6)
        named = f' named "{self.task}"' if self.task else ""
        remedy = f"Run at least {words.counted(needed, 'task')}{named}."
        return judgement.unproven(why, remedy, needed)


def _counted(observed: ObservedShare, counting: Counting) -> str:
    count, hits = len(observed.hits), int(observed.hits.sum())
    start = "All" if hits == count > 1 else f"{hits:,} of"
    return f"{start} {words.counted(count, counting.noun)} {counting.did}"


def _without_data(judgement: Judgement) -> Judgement:
    key, what = judgement.objective, "some tasks give this figure"
    if key in _NEEDS_CALLS:
        what = "the agent's calls go through the gateway"
    elif key.startswith(("ttft_", "token_")):
        what = "the agent streams its answers"
    return judgement.unproven(_UNMEASURED, _TO_MEASURE.format(what=what, key=key))


def _to_clear(value: Estimate, limit: float) -> float:
    """How many times more data the interval of a share needs to clear its limit.

    A bound b of a score interval has n (p - b)^2 = z^2 b (1 - b). Solve for n with b the limit.
    """
    share = value.rate or 0.0
    bound = (value.low if share > limit else value.high) or 0.0
    if not 0 < bound < 1:
        return 1.0
    size_now = bound * (1 - bound) / (share - bound) ** 2
    return limit * (1 - limit) / (share - limit) ** 2 / size_now
