"""Compares a measured figure with its limit, and says how much more data an unclear one needs."""

from collections.abc import Callable
from dataclasses import dataclass

import msgspec
import numpy as np
import pandas as pd

from loadgen.analysis import words
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.slo.judgement import Judgement, result_of
from loadgen.analysis.stats.intervals import Estimate, autocorrelation_time
from loadgen.profile.models.objectives import Cost

# Ten batch means are independent only if each batch is several autocorrelation times long.
_FEWEST_INDEPENDENT = 80
_UNCORRELATED = 2.0  # independent values come out at up to this by chance
_NEAR = 0.5  # a queue whose latency stays under this part of a limit cannot decide the matter


@dataclass(frozen=True)
class Judge:
    """The tasks that an objective is judged on, such as a stage or one task name within it."""

    scope: Scope
    length_s: float
    cost: Cost | None = None
    stage: str | None = None
    task: str | None = None

    def share(
        self, key: str, value: Estimate, limit: float, *, at_least: bool, doubt: str | None = None
    ) -> Judgement:
        """Judges a share against a lower or an upper limit.

        `doubt` says why the share may be off either way, and makes the result inconclusive.
        """
        result = "inconclusive" if doubt else result_of(value, limit, at_least)
        measured, note = "no data", doubt
        if value.rate is not None:
            measured = f"{words.percent(value.rate, limit)} ({words.interval(value, limit)})"
        if result == "inconclusive" and not doubt:
            note = self._how_much_longer(value, limit)
        return Judgement(
            objective=key,
            stage=self.stage,
            task=self.task,
            result=result,
            wanted=f"at {'least' if at_least else 'most'} {words.limit_percent(limit)}",
            measured=measured,
            limit=limit,
            value=value,
            note=note,
        )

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
        measured, note = "no data", "Nothing was measured for it."
        if value.rate is not None:
            measured, note = show(value.rate), "There is too little data; run it longer."
        if value.rate is not None and value.low is not None and value.high is not None:
            measured += f" ({words.number(max(value.low, 0))} to {words.number(value.high)})"
            if gap := abs(value.rate - limit):
                note = _sentence(self._longer(((value.high - value.rate) / gap) ** 2))
        if doubt and result != "fail":
            result, note = "inconclusive", doubt
        return Judgement(
            objective=key,
            stage=self.stage,
            task=self.task,
            result=result,
            wanted=f"at most {show(limit)}",
            measured=measured + (f" on {dependency}" if dependency else ""),
            limit=limit,
            value=value,
            note=note if result == "inconclusive" else None,
        )

    def if_long_enough(
        self, judgement: Judgement, times_ms: "pd.Series[float]", limit_ms: float
    ) -> Judgement:
        """Makes a pass inconclusive if the stage was too short for how slowly `times_ms` vary.

        A queue makes consecutive latencies alike, so a short stage may see only its good spells.
        """
        if judgement.result != "pass":
            return judgement
        series = times_ms.to_numpy()
        if not len(series) or np.quantile(series, 0.99) < _NEAR * limit_ms:
            return judgement
        correlated = autocorrelation_time(series)
        needed = _FEWEST_INDEPENDENT * correlated
        if correlated <= _UNCORRELATED or len(series) >= needed:
            return judgement
        note = (
            "Latency moves in waves that come near the limit, and the stage saw too few of them; "
            + self._longer(needed / len(series))
        )
        return msgspec.structs.replace(judgement, result="inconclusive", note=note)

    def _how_much_longer(self, value: Estimate, limit: float) -> str:
        """Advice on how long to run for the interval of a share to clear its limit.

        A bound b of a score interval has n (p - b)^2 = z^2 b (1 - b). Solve for n with b the limit.
        """
        if value.rate is None or value.low is None or value.high is None:
            return "Nothing was measured for it."
        if limit in (0, 1):
            return (
                f"No sample can show {limit:.0%}; ask for something like {abs(limit - 0.001):.1%}."
            )
        if value.rate == limit:
            return "It is exactly at its limit, and a longer run may not settle it."
        bound = value.low if value.rate > limit else value.high
        if not 0 < bound < 1 or value.rate < 0:  # a difference of shares, which has no such bound
            return _sentence(self._longer(((value.rate - bound) / (value.rate - limit)) ** 2))
        size_now = bound * (1 - bound) / (value.rate - bound) ** 2
        size_needed = limit * (1 - limit) / (value.rate - limit) ** 2
        return _sentence(self._longer(size_needed / size_now))

    def _longer(self, factor: float) -> str:
        factor = max(factor, 1.0) * 1.2  # a margin, as the estimate is itself uncertain
        tasks = words.number(round(len(self.scope.tasks) * factor))
        return f"run it for about {words.duration(self.length_s * factor)} ({tasks} tasks)."


def _sentence(advice: str) -> str:
    return f"To settle it, {advice}"
