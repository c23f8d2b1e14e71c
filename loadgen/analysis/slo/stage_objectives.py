"""The objectives that are judged on one stage, or on one task name within it.

Each function takes a `Judge` and the limit from the profile, and has a row in `objectives.py`.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from msgspec.structs import replace

from loadgen.analysis import words
from loadgen.analysis.metrics import tokens, tool_use
from loadgen.analysis.metrics.cost import cost_per_success, estimated_at, spend_gaps
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.metrics.probes import probe_figures
from loadgen.analysis.slo.judge import Judge
from loadgen.analysis.slo.judgement import Judgement
from loadgen.analysis.stats.intervals import Estimate, rate_of, ratio_of
from loadgen.analysis.stats.latency import elapsed_ms, is_timed, latencies_ms
from loadgen.profile.models.objectives import PercentileLimit
from loadgen.records import Outcome

_ASK_FOR_USAGE = "In OpenAI streams, set stream_options.include_usage."


def success(judge: Judge, limit: float) -> Iterator[Judgement]:
    tasks = judge.scope.tasks
    share = rate_of(judge.scope.having(Outcome.SUCCEEDED))
    judgement = judge.share("success", share, limit, at_least=True)
    yield judge.if_long_enough(judgement, latencies_ms(tasks), tasks["deadline_s"].min() * 1000)


def latency_percentile(judge: Judge, limit: PercentileLimit) -> Iterator[Judgement]:
    """Judges `p95: 8s` as "at least 95% of tasks finish within 8 s".

    A task that took longer than that to fail is a miss. One that failed sooner is left out.
    """
    tasks = judge.scope.tasks
    late = (elapsed_ms(tasks) > limit.limit_s * 1000) | (tasks["seen"] == Outcome.TIMED_OUT)
    yield _percentile(judge, limit, ~late[is_timed(tasks) | late], latencies_ms(tasks))


def ttft_percentile(judge: Judge, limit: PercentileLimit) -> Iterator[Judgement]:
    """Judges `ttft_p95: 1s` as "at least 95% of turns have a first token within 1 s".

    A turn that had no first token after that long is a miss, though it has no TTFT.
    """
    turns, limit_ms = judge.scope.turns, limit.limit_s * 1000
    counted = turns["ttft_ms"].notna()
    if counted.any():
        counted |= ~turns["passed"] & (turns["ms"] > limit_ms)
    within = turns["ttft_ms"][counted] <= limit_ms
    yield _percentile(judge, limit, within, turns["ttft_ms"].dropna())


def _percentile(
    judge: Judge, limit: PercentileLimit, within: "pd.Series[bool]", times_ms: "pd.Series[float]"
) -> Judgement:
    judgement = judge.share(limit.key, rate_of(within), limit.share, at_least=True)
    judgement = replace(
        judgement,
        wanted=f"{words.limit_percent(limit.share)} within {words.duration(limit.limit_s)}",
        measured=judgement.measured.replace(" (", " within it ("),
    )
    return judge.if_long_enough(judgement, times_ms, limit.limit_s * 1000)


def silent_failures(judge: Judge, limit: float) -> Iterator[Judgement]:
    share = rate_of(judge.scope.having(Outcome.WRONG))
    yield judge.share("silent_failures", share, limit, at_least=False)


def tool_failures(judge: Judge, limit: float) -> Iterator[Judgement]:
    share = rate_of(judge.scope.tool_calls_failed)
    yield judge.share("tool_failures", share, limit, at_least=False)


def amplification(judge: Judge, limit: float) -> Iterator[Judgement]:
    """Judges the attempts for each call, on every dependency separately."""
    calls = judge.scope.calls_with("dependency", "logical", "uncertain")
    groups = list(calls.groupby("dependency")) or [("any dependency", calls)]
    for name, attempts in groups:
        sizes = attempts.groupby("logical", sort=False).size()
        value = ratio_of(sizes, np.ones(len(sizes)))
        if value.high is not None:  # no retry in n calls leaves room for 3 in n
            value = Estimate(value.rate, max(1.0, value.low or 0), value.high + 3 / len(sizes))
        doubt = None
        if attempts["uncertain"].any():
            doubt = "Some calls could not be told apart; put a mark in what each task says."
        yield judge.amount("amplification", value, limit, lambda v: f"{v:.2f}", doubt, name)


def cost_per_task(judge: Judge, limit: float) -> Iterator[Judgement]:
    cost = judge.cost
    if cost is None:  # a profile that has this objective and no prices is refused
        return
    scope, doubt = judge.scope, None
    estimated = estimated_at(scope, cost)
    if missing := spend_gaps(scope, cost):
        doubt = f"The true spend is higher: {'; '.join(missing)}."
    elif silent := [name for name in tokens.never_counted(scope) if name in estimated]:
        doubt = f'"{silent[0]}" gave no token counts, so its spend is a guess. {_ASK_FOR_USAGE}'
    value = cost_per_success(scope, cost)
    judgement = judge.amount(
        "cost_per_task", value, limit, lambda v: f"{words.number(v)} {cost.currency}", doubt
    )
    yield _marked_as_estimate(judgement, doubt) if estimated else judgement


def tokens_per_step(judge: Judge, limit: float) -> Iterator[Judgement]:
    scope = judge.scope
    value, doubt = tokens.tokens_per_step(scope), tokens.step_doubt(scope)
    judgement = judge.amount("tokens_per_step", value, limit, words.number, doubt)
    yield _marked_as_estimate(judgement, doubt) if tokens.estimated_attempts(scope) else judgement


def _marked_as_estimate(judgement: Judgement, doubt: str | None) -> Judgement:
    """Says that an amount is partly estimated, which a longer run would not change."""
    if judgement.value.rate is None:
        return judgement
    note = judgement.note
    if note and not doubt and judgement.value.high is not None:
        note = (
            "Some attempts were abandoned or gave no token counts. Set max_tokens in the model's "
            f"requests, to bound what they can have used. {_ASK_FOR_USAGE}"
        )
    return replace(judgement, measured=f"an estimated {judgement.measured}", note=note)


def churn(judge: Judge, limit: float) -> Iterator[Judgement]:
    share = rate_of(tool_use.repeated_reads(judge.scope))
    yield judge.share("churn", share, limit, at_least=False, doubt=_untied_tools(judge.scope))


def process(judge: Judge, limit: float) -> Iterator[Judgement]:
    share = rate_of(tool_use.kept_order(judge.scope))
    yield judge.share("process", share, limit, at_least=True, doubt=_untied_tools(judge.scope))


def _untied_tools(scope: Scope) -> str | None:
    untied = scope.to_tools & ~scope.of_calls("tied")
    if scope.of_calls("tool")[untied].notna().any():
        return "Some tool calls are tied to no task; put a mark in their arguments."
    return None


def probes(judge: Judge, limits: dict[str, float]) -> Iterator[Judgement]:
    """Judges the score of each kind of probe that has a limit."""
    found = probe_figures(judge.scope)
    for kind, limit in limits.items():
        probe = found.get(kind)
        doubt = probe.unscored if probe else f"No task was a {kind} probe."
        if doubt and not doubt.endswith("."):
            doubt = f"It was not scored: {doubt}."
        score = probe.score if probe else Estimate()
        yield judge.share(f"probes.{kind}", score, limit, at_least=True, doubt=doubt)


def fixed_gap(judge: Judge, limit: float) -> Iterator[Judgement]:
    fixed = tool_use.fixed_gap(judge.scope)
    doubt = None if fixed else "No task ran with both fixed and fresh values."
    gap = fixed.gap if fixed else Estimate()
    yield judge.share("fixed_gap", gap, limit, at_least=False, doubt=doubt)
