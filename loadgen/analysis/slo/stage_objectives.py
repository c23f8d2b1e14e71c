"""The objectives that are judged on one stage, or on one task name within it.

Each function takes a `Judge` and the limit from the profile, and has a row in `objectives.py`.
"""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from loadgen.analysis import words
from loadgen.analysis.metrics import timeliness, tokens, tool_use
from loadgen.analysis.metrics.cost import cost_per_success, estimated_at, spend_gaps
from loadgen.analysis.metrics.delay import delayed_times
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.metrics.probes import injected_tasks, probe_figures
from loadgen.analysis.slo.judge import Counting, Judge, result_of_share
from loadgen.analysis.slo.judgement import Judgement
from loadgen.analysis.stats.intervals import Estimate, ratio_of
from loadgen.analysis.stats.latency import latencies_ms
from loadgen.analysis.stats.shares import ObservedShare
from loadgen.analysis.timing.delay_notes import kind_of
from loadgen.profile.models.objectives import PercentileLimit
from loadgen.records import Outcome

_ASK_FOR_USAGE = "In OpenAI streams, set stream_options.include_usage."
_TO_TIME_TOKENS = (
    "That needs a stream of several tokens with their count, from the target or from a model call "
    "that is tied to the task."
)
_SUCCEEDED = Counting("task", "succeeded")


def success(judge: Judge, limit: float) -> Iterator[Judgement]:
    tasks, share = judge.scope.tasks, judge.scope.share_having(Outcome.SUCCEEDED)
    judgement = judge.share("success", share, _SUCCEEDED, limit, at_least=True)
    yield judge.if_long_enough(judgement, latencies_ms(tasks), tasks["deadline_s"].min() * 1000)


def latency_percentile(judge: Judge, limit: PercentileLimit) -> Iterator[Judgement]:
    """Judges `p95: 8s` as "at least 95% of tasks are answered within 8 s"."""
    counting = Counting("task", f"finished within {words.duration(limit.limit_s)}")
    yield _percentile(
        judge, limit, timeliness.of_tasks(judge.scope, limit.limit_s * 1000), counting
    )


def ttft_percentile(judge: Judge, limit: PercentileLimit) -> Iterator[Judgement]:
    """Judges `ttft_p95: 1s` as "at least 95% of turns have a first token within 1 s"."""
    counting = Counting("turn", f"had a first token within {words.duration(limit.limit_s)}")
    times = timeliness.of_first_tokens(judge.scope, limit.limit_s * 1000)
    yield _percentile(judge, limit, times, counting)


def token_percentile(judge: Judge, limit: PercentileLimit) -> Iterator[Judgement]:
    """Judges `token_p95: 50ms` as "at least 95% of turns take at most 50 ms an output token"."""
    counting = Counting("turn", f"took at most {words.duration(limit.limit_s)} a token")
    times = timeliness.of_token_times(judge.scope, limit.limit_s * 1000)
    judgement = _percentile(judge, limit, times, counting)
    if len(times.times_ms):
        yield judgement
    else:  # failures alone say nothing of how fast tokens come
        yield replace(judgement, measured="no data", value=Estimate()).unproven(
            f"No turn's tokens could be timed. {_TO_TIME_TOKENS}",
            f"Have the replies streamed with their token counts. {_ASK_FOR_USAGE}",
        )


def _percentile(
    judge: Judge, limit: PercentileLimit, times: timeliness.Timeliness, counting: Counting
) -> Judgement:
    """Fails by the share as measured. Passes only if the share at its worst does too."""
    measured, worst = times.shares(judge.allowed_failures * len(judge.scope.tasks))
    judgement = judge.share(limit.key, measured, counting, limit.share, at_least=True)
    judgement = replace(
        judgement,
        wanted=f"{words.limit_percent(limit.share)} within {words.duration(limit.limit_s)}",
        measured=judgement.measured.replace(" (", " within it ("),
    )
    if judgement.result == "fail":
        return _unless_loadgens_delay(judge, limit, times, counting, judgement)
    if judgement.result != "pass":
        return judgement
    if 2 * len(times.times_ms) < len(times.owner):
        timed = f"{len(times.times_ms):,} of {words.counted(len(times.owner), counting.noun)}"
        return judgement.unproven(
            f"Only {timed} could be timed; the others failed or were not streamed.",
            "Fix the failures, or set it under `tasks` for those that stream, and run it again.",
        )
    if result_of_share(worst, limit.share, at_least=True) != "pass":
        return judgement.unproven(*_hidden_times(judge, times, limit))
    return judge.if_long_enough(judgement, times.times_ms, limit.limit_s * 1000)


def _unless_loadgens_delay(
    judge: Judge,
    limit: PercentileLimit,
    times: timeliness.Timeliness,
    counting: Counting,
    failed: Judgement,
) -> Judgement:
    """Keeps a FAIL only if it stands without loadgen's own delay.

    That delay is partly an estimate, so leaving it out never gives a PASS.
    """
    delayed, run_delays = delayed_times(judge.scope, kind_of(limit)), judge.scope.run_delays
    if not delayed.by_source_ms or run_delays is None:
        return failed
    undelayed = times.without(delayed.highest_delays_ms, limit.limit_s * 1000)
    share, _ = undelayed.shares(judge.allowed_failures * len(judge.scope.tasks))
    if judge.share(limit.key, share, counting, limit.share, at_least=True).result == "fail":
        return failed
    saved = undelayed.on_time & ~times.on_time
    delay_ms = float(delayed.delays_ms[saved[times.timed]].mean())
    finding = (
        f"{failed.found} But loadgen's own delay, about {words.latency(delay_ms)} each, may be why "
        f"{int(saved.sum()):,} were late."
    )
    return failed.unproven(finding, run_delays.remedies[delayed.main_source])


def _hidden_times(
    judge: Judge, times: timeliness.Timeliness, limit: PercentileLimit
) -> tuple[str, str]:
    """What keeps a time objective from passing, where the measured times would, and what to do."""
    counts, unknown = judge.scope.counts, int(times.unknown.sum())
    failed = counts.scheduled - counts.succeeded
    if unknown > failed - judge.allowed_failures * counts.scheduled:
        if limit.prefix == "token_":
            return (
                f"The tokens of {words.counted(unknown, 'turn')} could not be timed, and may have "
                f"been slow. {_TO_TIME_TOKENS}",
                "Set it under `tasks`, for those that have one.",
            )
        return (
            f"{words.counted(unknown, 'turn')} took over {words.duration(limit.limit_s)} without "
            "streaming, so the first token may have been late.",
            "Set it under `tasks`, for those that stream.",
        )
    seen = f"{failed:,} of {words.counted(counts.scheduled, 'task')} failed"
    if judge.allowed_failures:
        return (
            f"{seen}, more than `success` allows, and a quick failure does not count as on time.",
            "Fix the failures, and run it again.",
        )
    return (
        f"{seen}, and a quick failure does not count as on time.",
        "Add a `success` objective to say how many may fail.",
    )


def silent_failures(judge: Judge, limit: float) -> Iterator[Judgement]:
    share, counting = judge.scope.share_having(Outcome.WRONG), Counting("task", "answered wrongly")
    yield judge.share("silent_failures", share, counting, limit, at_least=False)


def tool_failures(judge: Judge, limit: float) -> Iterator[Judgement]:
    share, counting = (
        ObservedShare.of(judge.scope.tool_calls_failed),
        Counting("tool call", "failed"),
    )
    yield judge.share("tool_failures", share, counting, limit, at_least=False)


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
    if judgement.note and not doubt and judgement.value.high is not None:
        judgement = judgement.unproven(
            None,
            "Some attempts were abandoned or gave no token counts. Set max_tokens in the model's "
            f"requests, to bound what they can have used. {_ASK_FOR_USAGE}",
        )
    return replace(judgement, measured=f"an estimated {judgement.measured}")


def churn(judge: Judge, limit: float) -> Iterator[Judgement]:
    share, doubt = (
        ObservedShare.of(tool_use.repeated_reads(judge.scope)),
        _untied_tools(judge.scope),
    )
    counting = Counting("read", "repeated an earlier one")
    yield judge.share("churn", share, counting, limit, at_least=False, doubt=doubt)


def process(judge: Judge, limit: float) -> Iterator[Judgement]:
    share = tool_use.order_share(judge.scope, tool_use.kept_order(judge.scope))
    doubt = _untied_tools(judge.scope)
    counting = Counting("task", "kept to the expected order")
    yield judge.share("process", share, counting, limit, at_least=True, doubt=doubt)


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
        score = ObservedShare.of(injected_tasks(judge.scope, kind)["passed"])
        counting = Counting("probe", "passed")
        yield judge.share(f"probes.{kind}", score, counting, limit, at_least=True, doubt=doubt)


def fixed_gap(judge: Judge, limit: float) -> Iterator[Judgement]:
    fixed = tool_use.fixed_gap(judge.scope)
    doubt = None if fixed else "No task ran with both fixed and fresh values."
    gap = fixed.gap if fixed else Estimate()
    yield judge.gap("fixed_gap", gap, limit, doubt)
