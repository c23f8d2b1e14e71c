"""Judges objectives: pass if the whole interval is on the right side, fail if on the wrong one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import msgspec
import numpy as np
import pandas as pd

from loadgen.analysis import words
from loadgen.analysis.metrics import tool_use as conduct
from loadgen.analysis.metrics.cost import cost_per_success, gaps
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.metrics.probes import probe_figures
from loadgen.analysis.stats.intervals import Estimate, memory_of, rate_of, ratio_of
from loadgen.analysis.stats.latency import elapsed_ms, is_timed, latencies_ms
from loadgen.profile.models.objectives import Cost, Objectives
from loadgen.records import Outcome

Result = Literal["pass", "fail", "inconclusive"]

# Ten batch means are independent only if each batch is several memories long.
_MEMORIES = 80
_SHORT_MEMORY = 2.0  # independent values come out at up to this by chance
_NEAR = 0.5  # a queue whose latency stays under this part of a limit cannot decide the matter


class Judgement(msgspec.Struct, frozen=True, kw_only=True):
    objective: str  # its key in the profile
    stage: str | None = None
    task: str | None = None
    result: Result
    wanted: str
    measured: str
    limit: float
    value: Estimate = Estimate()  # for a percentile, the share within the limit
    note: str | None = None  # why it is inconclusive, and what would settle it

    @property
    def subject(self) -> str:
        return self.objective + (f' of "{self.task}"' if self.task else "")

    @property
    def sentence(self) -> str:
        where = f' in "{self.stage}"' if self.stage else ""
        verb = {"pass": "met", "fail": "missed", "inconclusive": "is not settled"}[self.result]
        text = f"{self.subject}{where} {verb}: {self.measured}, against {self.wanted}."
        first = text[0].upper() if self.objective.isalpha() else text[0]  # ttft_p95 stays a key
        return f"{first}{text[1:]}" + (f" {self.note}" if self.note else "")


def side(value: Estimate, limit: float, at_least: bool) -> Result:
    if value.low is None or value.high is None:
        return "inconclusive"
    if value.low >= limit if at_least else value.high <= limit:
        return "pass"
    return "fail" if (value.high < limit if at_least else value.low > limit) else "inconclusive"


@dataclass(frozen=True)
class Judge:
    """Judges one scope, such as a stage or one task within it."""

    scope: Scope
    length_s: float
    cost: Cost | None = None
    stage: str | None = None
    task: str | None = None

    def all(self, wanted: Objectives) -> Iterator[Judgement]:
        scope = self.scope
        if wanted.success is not None:
            judgement = self._share(
                "success", scope.having(Outcome.SUCCEEDED), wanted.success, True
            )
            yield self._if_long_enough(judgement, scope.tasks["deadline_s"].min() * 1000)
        for key, share, limit_s in wanted.percentiles():
            yield self._percentile(key, share, limit_s)
        if wanted.silent_failures is not None:
            yield self._share(
                "silent_failures", scope.having(Outcome.WRONG), wanted.silent_failures
            )
        yield from map(self._if_attributed, self._of_calls(wanted))
        yield from self._of_probes(wanted)
        if wanted.fixed_gap is not None:
            fixed = conduct.fixed_gap(scope)
            doubt = None if fixed else "No task ran with both fixed and fresh values."
            yield self.rate(
                "fixed_gap", fixed.gap if fixed else Estimate(), wanted.fixed_gap, False, doubt
            )

    def _of_probes(self, wanted: Objectives) -> Iterator[Judgement]:
        found = probe_figures(self.scope) if wanted.probes else {}
        for kind, limit in (wanted.probes or {}).items():
            probe = found.get(kind)
            doubt = probe.unscored if probe else f"No task was a {kind} probe."
            if doubt and not doubt.endswith("."):
                doubt = f"It was not scored: {doubt}."
            yield self.rate(
                f"probes.{kind}", probe.score if probe else Estimate(), limit, True, doubt
            )

    def _if_attributed(self, judgement: Judgement) -> Judgement:
        if not self.scope.strays or judgement.result != "pass":
            return judgement
        note = "Some calls are tied to no task and may be this one's; put a mark in what it says."
        return msgspec.structs.replace(judgement, result="inconclusive", note=note)

    def _of_calls(self, wanted: Objectives) -> Iterator[Judgement]:
        if wanted.tool_failures is not None:
            yield self._share("tool_failures", self.scope.tool_calls_failed, wanted.tool_failures)
        if wanted.amplification is not None:
            yield from self._amplification(wanted.amplification)
        if wanted.cost_per_task is not None and self.cost:
            yield self._cost(wanted.cost_per_task, self.cost)
        if wanted.tokens_per_step is not None:
            tokens = conduct.tokens_per_step(self.scope)
            doubt = (
                "Some replies gave no token counts." if conduct.lacks_tokens(self.scope) else None
            )
            yield self.amount(
                "tokens_per_step", tokens, wanted.tokens_per_step, words.number, doubt
            )
        if wanted.churn is not None:
            churn = rate_of(conduct.repeated_reads(self.scope))
            yield self.rate("churn", churn, wanted.churn, False, self._untied())
        if wanted.process is not None:
            score = rate_of(conduct.kept_order(self.scope))
            yield self.rate("process", score, wanted.process, True, self._untied())

    def _untied(self) -> str | None:
        untied = self.scope.to_tools & ~self.scope.of_calls("tied")
        if self.scope.of_calls("tool")[untied].notna().any():
            return "Some tool calls are tied to no task; put a mark in their arguments."
        return None

    def _share(
        self, key: str, hits: "pd.Series[bool]", limit: float, at_least: bool = False
    ) -> Judgement:
        return self.rate(key, rate_of(hits), limit, at_least)

    def rate(
        self, key: str, value: Estimate, limit: float, at_least: bool, doubt: str | None = None
    ) -> Judgement:
        """A limit on a share that, where there is `doubt`, may be off either way."""
        result = "inconclusive" if doubt else side(value, limit, at_least)
        return Judgement(
            objective=key,
            stage=self.stage,
            task=self.task,
            result=result,
            wanted=f"at {'least' if at_least else 'most'} {words.limit_percent(limit)}",
            measured=f"{words.percent(value.rate, limit)} ({words.interval(value, limit)})"
            if value.rate is not None
            else "no data",
            limit=limit,
            value=value,
            note=doubt
            or (self._how_much_longer(value, limit) if result == "inconclusive" else None),
        )

    def _percentile(self, key: str, share: float, limit_s: float) -> Judgement:
        """`p95: 8s` is judged as "at least 95% finish within 8 s"."""
        limit_ms, tasks = limit_s * 1000, self.scope.tasks
        if key.startswith("ttft"):
            # A turn that had no first token after this long is a miss, though it has no TTFT.
            turns = self.scope.turns
            streamed = turns["ttft_ms"].notna()
            silent = ~turns["passed"] & (turns["ms"] > limit_ms) & bool(streamed.any())
            within = turns["ttft_ms"][streamed | silent] <= limit_ms
        else:
            # Likewise a task that took this long to fail. One that failed sooner is left out.
            late = (elapsed_ms(tasks) > limit_ms) | (tasks["seen"] == Outcome.TIMED_OUT)
            within = ~late[is_timed(tasks) | late]
        judgement = self._share(key, within, share, True)
        span = words.duration(limit_s)
        judgement = msgspec.structs.replace(
            judgement,
            wanted=f"{words.limit_percent(share)} within {span}",
            measured=judgement.measured.replace(" (", " within it ("),
        )
        return self._if_long_enough(judgement, limit_ms)

    def _if_long_enough(self, judgement: Judgement, limit_ms: float) -> Judgement:
        """Withhold a pass from a run that is short beside the memory of the target's queue."""
        if judgement.result != "pass":
            return judgement
        if judgement.objective.startswith("ttft"):
            series = self.scope.turns["ttft_ms"].dropna().to_numpy()
        else:
            series = latencies_ms(self.scope.tasks).to_numpy()
        if not len(series) or np.quantile(series, 0.99) < _NEAR * limit_ms:
            return judgement
        memory = memory_of(series)
        needed = _MEMORIES * memory
        if memory <= _SHORT_MEMORY or len(series) >= needed:
            return judgement
        note = (
            "Latency moves in waves that come near the limit, and the stage saw too few of them; "
            + self._longer(needed / len(series))
        )
        return msgspec.structs.replace(judgement, result="inconclusive", note=note)

    def _amplification(self, limit: float) -> Iterator[Judgement]:
        calls = self.scope.calls_with("dependency", "logical", "uncertain")
        groups = list(calls.groupby("dependency")) or [("any dependency", calls)]
        for name, attempts in groups:
            sizes = attempts.groupby("logical", sort=False).size()
            value = ratio_of(sizes, np.ones(len(sizes)))
            if value.high is not None:  # no retry in n calls leaves room for 3 in n
                value = Estimate(value.rate, max(1.0, value.low or 0), value.high + 3 / len(sizes))
            doubt = None
            if attempts["uncertain"].any():
                doubt = "Some calls could not be told apart; put a mark in what each task says."
            yield self.amount("amplification", value, limit, lambda v: f"{v:.2f}", doubt, name)

    def _cost(self, limit: float, cost: Cost) -> Judgement:
        missing = gaps(self.scope, cost)
        doubt = f"The true spend is higher: {'; '.join(missing)}." if missing else None
        value = cost_per_success(self.scope, cost)
        return self.amount(
            "cost_per_task", value, limit, lambda v: f"{words.number(v)} {cost.currency}", doubt
        )

    def amount(
        self,
        key: str,
        value: Estimate,
        limit: float,
        spell: Callable[[float], str],
        doubt: str | None,
        on: object = None,
    ) -> Judgement:
        """An upper limit on a figure that, where there is `doubt`, may be too low."""
        result = side(value, limit, at_least=False)
        measured, note = "no data", "Nothing was measured for it."
        if value.rate is not None:
            measured, note = spell(value.rate), "There is too little data; run it longer."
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
            wanted=f"at most {spell(limit)}",
            measured=measured + (f" on {on}" if on else ""),
            limit=limit,
            value=value,
            note=note if result == "inconclusive" else None,
        )

    def _how_much_longer(self, value: Estimate, limit: float) -> str:
        """A bound b of a score interval has n (p - b)^2 = z^2 b (1 - b); move it to the limit."""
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
