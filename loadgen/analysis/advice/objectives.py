"""Advice on a missed objective, and on a backlog, where failed tasks are not the whole story."""

import math
from collections.abc import Callable, Iterator

from loadgen.analysis import words
from loadgen.analysis.advice.failures import is_late_by_errors, is_percentile, scope_of
from loadgen.analysis.advice.model import LATENCY, OBJECTIVES, Advice, Weight
from loadgen.analysis.advice.slowness import missed_latencies
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics.cost import spend_by_call, spend_by_task
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.slo.backlog import growth, kept_up_with, offered
from loadgen.analysis.slo.judgement import Judgement
from loadgen.analysis.stats.latency import Histogram, latencies_ms
from loadgen.analysis.summary import Summary
from loadgen.records import Outcome

_NOTABLE = 0.2  # of the spend
_SLOWER = 2  # times the unloaded latency
# Other rules advise on these.
_ELSEWHERE = ("success", "silent_failures", "fault_recovery", "recovery")
# What to do, by the start of the objective's key.
_REMEDIES = {
    "ttft_": "Start to stream sooner, or cut the work before the first token.",
    "token_": "Run fewer streams at once on each model server, or add servers.",
    "tool_failures": "Fix the tool with the most failed calls, or retry it.",
    "amplification": "Allow fewer retries, and fix what makes the attempts fail.",
    "tokens_per_step": "Trim or summarise the history that each step sends.",
    "churn": "Keep the results of reads in the agent's context, or cache them.",
    "process": "Enforce the order of these calls in code, not only in the prompt.",
    "probes": "Read the failed probes, and see at which depth the score falls.",
    "fixed_gap": "Look for a cache or a prompt that only fits the fixed values.",
    "holds_to_depth": "Keep conversations shorter, or summarise earlier turns.",
    "fault_recovery_time": "Shorten the timeouts and the waits before a retry.",
    "cascade_length": "Have the agent check a tool's reply before it builds on it.",
}


def backlog(evidence: Evidence, summary: Summary) -> Iterator[Advice]:
    """How much capacity is lacking. In an inconclusive run, the doubt's own remedy says so."""
    if summary.verdict in ("pass", "inconclusive"):
        return
    for stage in evidence.run.stages:
        scope = evidence.of(stage)
        if stage.spec.role != "load" or growth(stage, scope, evidence.unloaded) != "clear":
            continue
        sent, served = offered(stage, scope) or 0, kept_up_with(stage, scope, evidence.unloaded)
        text = (
            f"The agent kept up with about {words.number(served)} of the {words.number(sent)} "
            f'tasks a second in "{stage.spec.name}", so a queue grew. Add workers or replicas, or '
            "turn away what it cannot serve."
        )
        split = scope.figures.time_ms
        if 2 * (split.guards_ms or 0) > (split.total or 0):
            continue  # the queue is the guards', on which the advice on slowness speaks
        yield Advice(text, Weight.FAILURES, "reliability", share=1 + sent, topic="backlog")


def missed_objectives(evidence: Evidence, summary: Summary) -> Iterator[Advice]:
    """One piece of advice for each objective that was missed, from its first such stage."""
    told: set[str] = set()
    for judgement in summary.objectives:
        key = judgement.objective
        if judgement.result != "fail" or key in _ELSEWHERE or key in told:
            continue
        if is_late_by_errors(evidence, judgement):
            continue
        told.add(key)
        rule = _RULES.get(key, _generic)
        if is_percentile(judgement) and key.startswith("p"):
            rule = _latency
        yield rule(evidence, summary, judgement)


def _generic(evidence: Evidence, summary: Summary, judgement: Judgement) -> Advice:
    key = judgement.objective
    known = (remedy for start, remedy in _REMEDIES.items() if key.startswith(start))
    remedy = next(known, "Fix that, or ease the objective.")
    if key == "tool_failures" and _were_refused(scope_of(evidence, judgement)):
        remedy = "Guards kept most of the failed attempts back. Ease them, or send less load."
    text = f"{judgement.heading}: {judgement.measured}. {remedy}"
    if judgement.finding:
        found = judgement.finding.rpartition(";")[0] or judgement.finding.removesuffix(".")
        text = f"{judgement.heading}: {found}. {remedy}"
    topic = "token time" if key.startswith("token_") else None
    return Advice(text, Weight.FAILURES, OBJECTIVES, topic=topic)


def _were_refused(scope: Scope) -> bool:
    """Whether most of the attempts at tools that failed were never forwarded."""
    return bool(scope.of_calls("forwarded")[scope.to_tools & scope.of_calls("failed")].mean() < 0.5)


def _latency(evidence: Evidence, summary: Summary, judgement: Judgement) -> Advice:
    """Holds the percentile that was missed against the same one unloaded, and against its limit."""
    scope = scope_of(evidence, judgement)
    unloaded = evidence.unloaded.named(judgement.task) if judgement.task else evidence.unloaded
    limit = next(limit for j, limit, *_ in missed_latencies(evidence, summary) if j is judgement)
    loaded_ms, alone_ms = (_percentile_ms(each, limit.share) for each in (scope, unloaded))
    reached = words.latency(loaded_ms, scope.figures.deadline_ms)
    alone = words.latency(alone_ms, unloaded.figures.deadline_ms)
    text = f'Latency in "{judgement.stage}" reached {reached} ({limit.key})'
    if alone_ms is None:
        text += ". Start from the slowest task; a `baseline` stage would show if load is the cause."
    elif alone_ms <= limit.limit_s * 1000:
        text += f", against {alone} unloaded. Find what the tasks wait for."
    elif (loaded_ms or 0) > _SLOWER * alone_ms:
        text += (
            f", and even the {alone} unloaded is over the limit. Make the task itself quicker, "
            "and find what the tasks wait for."
        )
    else:
        text += (
            f", and {alone} even unloaded, so more capacity will not be enough. "
            "Make the task itself quicker."
        )
    slowest = scope.tasks["id"].iloc[int(scope.lifetimes_s.argmax())]
    return Advice(text, Weight.FAILURES, "reliability", slowest, topic=LATENCY)


def _percentile_ms(scope: Scope, share: float) -> float | None:
    times_ms = latencies_ms(scope.tasks)
    return Histogram.of(times_ms).at([share])[0] if len(times_ms) else None


def _cost(evidence: Evidence, summary: Summary, judgement: Judgement) -> Advice:
    scope, cost = scope_of(evidence, judgement), evidence.cost
    assert cost is not None  # a profile that has this objective and no prices is refused
    by_task, by_call = spend_by_task(scope, cost), spend_by_call(scope, cost)
    total = float(by_task.sum()) or math.inf
    on_retries = float(by_call[scope.of_calls("attempt") > 1].sum()) / total
    on_failures = float(by_task[~scope.having(Outcome.SUCCEEDED)].sum()) / total
    text = f"A completed task costs {words.number(judgement.value.rate)} {cost.currency}"
    if on_retries >= max(_NOTABLE, on_failures):
        text += f", and {words.percent(on_retries)} of the spend went on retries. Allow fewer."
    elif on_failures >= _NOTABLE:
        share = words.percent(on_failures)
        text += f", and {share} of the spend went on tasks that failed. Fix those first."
    else:
        text += ", with little lost to retries or failures. Use fewer tokens, or a cheaper model."
    return Advice(text, Weight.FAILURES, "reliability")


def _headroom(evidence: Evidence, summary: Summary, judgement: Judgement) -> Advice:
    capacity = summary.capacity
    assert capacity is not None  # or the objective would not have been judged
    wanted = f"{words.number(judgement.limit * capacity.production)} {capacity.unit}"
    text = (
        f"Add capacity until the agent meets its objectives at {wanted}, or ask for less "
        f"`headroom`. Why it failed at {words.number(capacity.failed)}: {capacity.gave_way}."
    )
    return Advice(text, Weight.FAILURES, "capacity", topic="backlog")


_RULES: dict[str, Callable[[Evidence, Summary, Judgement], Advice]] = {
    "cost_per_task": _cost,
    "headroom": _headroom,
}
