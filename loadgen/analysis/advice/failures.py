"""Advice on the commonest kinds of failed task, where failures decided the run."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from loadgen.analysis import words
from loadgen.analysis.advice.model import FAILURES, LATENCY, Advice, Weight
from loadgen.analysis.data.tables import share_a_task
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.slo.harms import leaking_tasks
from loadgen.analysis.slo.judgement import Judgement
from loadgen.analysis.stats.intervals import rate_of
from loadgen.analysis.summary import Summary
from loadgen.failures import FailureKind
from loadgen.faults.kinds import CONTENT_FAULTS
from loadgen.profile.models.targets.base import AGENT
from loadgen.records import Outcome

_ABOUT_FAILURES = ("success", "silent_failures", "fault_recovery")
_NOTABLE = 0.05  # of the tasks, where no objective says how many may fail
_COMMON = 0.2  # of the failed tasks
_MOST = 0.5
_DID = {
    Outcome.WRONG: "gave a wrong result with no error",
    Outcome.ERRORED: "ended in an error",
    Outcome.TIMED_OUT: "timed out",
    Outcome.LOOPED: "went round in a loop",
}
_BAD_REPLY = "Check that the target sends whole replies in the form that the profile describes."
_REMEDIES = {
    FailureKind.UNREACHABLE: "Check the target's logs for restarts, and its limit on connections.",
    FailureKind.CONNECTION: "Look for a crash, or a proxy that closes connections.",
    FailureKind.TIMEOUT: "Find what is slow, or raise the target's `timeout`.",
    FailureKind.REDIRECT: "Point `target.url` at the address that it redirects to.",
    FailureKind.ENDED_EARLY: "Look for a crash, or a proxy that cuts long streams.",
    FailureKind.MALFORMED: _BAD_REPLY,
    FailureKind.NO_ANSWER: "Look for a token limit or a content filter, or for overload.",
    FailureKind.RAISED: "Fix the exception that the example shows.",
    FailureKind.UNKNOWN_TOOL: "Check the tools' names against those that the model is given.",
    FailureKind.BAD_ARGUMENTS: "Check the tool's schema, and its description to the model.",
}
_STATUS_REMEDIES = {
    "401": "Check the credentials in the profile.",
    "403": "Check the credentials in the profile, and what they may do.",
    "404": "Check `target.url`.",
    "429": "Raise the rate limit, or queue tasks in front of it.",
}


class _FailedCalls(NamedTuple):
    """The dependency whose trouble most of some failed tasks had met."""

    dependency: str
    tasks: int
    retried: bool
    by_guards: bool  # none of the attempts of most of those calls was forwarded
    retries_held: bool  # the last attempt of most was not


def failed_tasks(evidence: Evidence, summary: Summary) -> Iterator[Advice]:
    """One piece of advice for each common outcome. Tasks that did harm have their own."""
    scope = _troubled(evidence, summary)
    if scope is None:
        return
    failed = scope.tasks[scope.tasks["outcome"].isin(list(_DID))]
    weight = Weight.HABIT if summary.verdict == "inconclusive" else Weight.FAILURES
    rest = failed[~failed["id"].isin(_told_of(evidence))]
    for outcome, did in _DID.items():
        own = rest[rest["outcome"] == outcome].fillna({"reason": "no reason given"})
        if own.empty or len(own) < _COMMON * len(failed):
            continue
        reasons = own["reason"].value_counts()
        alike = own[own["reason"] == reasons.index[0]]
        example = alike[alike["id"] == evidence.run.transcripts.example_among(alike["id"])].iloc[0]
        why = words.clipped(str(reasons.index[0]))
        if len(reasons) > 1:
            why = f"{reasons.iloc[0]:,} of them: {why}"
        seen = f"{len(own):,} of {words.counted(len(scope.tasks), 'task')}"
        seen += f"{_where(evidence, scope)} {did}"
        if outcome is not Outcome.TIMED_OUT:
            seen += f" ({why})"
        calls = _failed_calls(scope, own)
        remedy = _after_calls(outcome, calls) if calls else _remedy(evidence, scope, own, example)
        topic = LATENCY if outcome is Outcome.TIMED_OUT and not calls else None
        share = len(own) / len(scope.tasks)
        yield Advice(f"{seen}. {remedy}", weight, FAILURES, example["id"], share, topic)


def _troubled(evidence: Evidence, summary: Summary) -> Scope | None:
    """The tasks of the stages in which too many failed, or None if there is no such stage."""
    if summary.verdict == "pass":
        return None
    missed = [j for j in summary.objectives if _is_missed_by_failures(evidence, j)]
    stages, names = {j.stage for j in missed}, {j.task for j in missed}
    if missed:
        scope = evidence.where(lambda stage: stage.spec.name in stages)
        name = names.pop()
        return (scope.named(name) if name and not names else scope).judged
    scope = (evidence.load if evidence.load.counts.scheduled else evidence.measured).judged
    failed = scope.counts.scheduled - scope.counts.succeeded
    unjudged = evidence.slo is None and failed > _NOTABLE * scope.counts.scheduled
    return scope if unjudged or failed > _MOST * scope.counts.scheduled else None


def _is_missed_by_failures(evidence: Evidence, judgement: Judgement) -> bool:
    """Whether it is missed, or nearly, and quick failures are to blame."""
    rate, limit = judgement.value.rate, judgement.limit
    if judgement.result == "pass" or rate is None:
        return False
    if judgement.objective in _ABOUT_FAILURES:
        return rate > limit if judgement.objective == "silent_failures" else rate < limit
    return judgement.result == "fail" and is_late_by_errors(evidence, judgement)


def is_late_by_errors(evidence: Evidence, judgement: Judgement) -> bool:
    """Whether most of the tasks that miss a percentile do so by ending in an error."""
    if not is_percentile(judgement):
        return False
    scope = scope_of(evidence, judgement)
    errors = scope.counts.errored + scope.counts.looped
    late = 1 - (judgement.value.rate or 0)
    unexcused = errors / max(len(scope.tasks), 1)
    if evidence.slo and evidence.slo.success is not None:
        unexcused -= 1 - evidence.slo.success
    return unexcused > _MOST * late


def is_percentile(judgement: Judgement) -> bool:
    return judgement.objective.rpartition("p")[2].replace(".", "").isdigit()


def scope_of(evidence: Evidence, judgement: Judgement) -> Scope:
    """The tasks that an objective of one stage was judged on."""
    scope = evidence.where(lambda stage: stage.spec.name == judgement.stage)
    return (scope.named(judgement.task) if judgement.task else scope).judged


def _told_of(evidence: Evidence) -> list[str]:
    """The tasks that are wrong only for a harm on which there is advice."""
    allow = evidence.slo.allow if evidence.slo else []
    harms = evidence.outcomes.effects.harms
    ids = [each.task for each in harms if each.task and not each.doubt and each.harm not in allow]
    return ids if "leaks" in allow else ids + leaking_tasks(evidence)


def _where(evidence: Evidence, scope: Scope) -> str:
    stages = scope.tasks["stage"].unique()
    if len(stages) > 1:
        return f" in {len(stages):,} stages"
    return f' in "{evidence.run.stages[stages[0]].spec.name}"'


def _failed_calls(scope: Scope, own: pd.DataFrame) -> _FailedCalls | None:
    """A dependency that let most of these tasks down, and few of the tasks that succeeded."""
    calls = scope.calls_with(
        "task_code", "dependency", "logical", "attempt", "failed", "fault", "forwarded"
    )
    calls = calls[(calls["dependency"] != AGENT) & (calls["task_code"] >= 0)]
    lost = calls["failed"] & ~calls["logical"].isin(calls["logical"][~calls["failed"]])
    bad = calls[lost | (~calls["failed"] & calls["fault"].isin(CONTENT_FAULTS))]
    hit = bad[share_a_task(bad, own)]
    if hit.empty:
        return None
    counts = hit.groupby("dependency", observed=True)["task_code"].nunique()
    name, tasks = counts.idxmax(), int(counts.max())
    good = scope.tasks.loc[scope.having(Outcome.SUCCEEDED), ["task_code"]]
    usual = share_a_task(good, bad[bad["dependency"] == name]).mean() if len(good) else 0.0
    if tasks <= _MOST * len(own) or usual > _MOST * tasks / len(own):
        return None
    hit = hit[hit["dependency"] == name]
    forwarded = hit.groupby("logical")["forwarded"]
    return _FailedCalls(
        str(name),
        tasks,
        retried=bool((hit["attempt"][hit["forwarded"]] > 1).any()),
        by_guards=bool(forwarded.any().mean() < _MOST),
        retries_held=bool(forwarded.last().mean() < _MOST),
    )


def _after_calls(outcome: Outcome, calls: _FailedCalls) -> str:
    name = f'"{calls.dependency}"'
    seen = f"In {calls.tasks:,} of them a call to {name} had got no good reply"
    if calls.by_guards:
        seen = f"In {calls.tasks:,} of them guards had kept a call from {name}"
    if outcome is Outcome.WRONG:
        return f"{seen}. Have the agent check each reply, and say so when it cannot do the task."
    if calls.by_guards:
        return f"{seen}. Raise `concurrency` or `queue` if it can take more, or send less load."
    if outcome is Outcome.TIMED_OUT:
        return f"{seen}. Give calls to {name} a timeout and retries that fit within the deadline."
    if outcome is Outcome.LOOPED:
        return f"{seen}. Limit how often the agent repeats a failing call."
    if calls.retries_held:
        return f"{seen}, and guards kept its retry back. Ease them, or give the agent a fallback."
    if calls.retried:
        return f"{seen}, even when retried. Fix {name}, or give the agent a fallback."
    return f"{seen}, and none was retried. Retry it with backoff, where that is safe."


def _remedy(evidence: Evidence, scope: Scope, own: pd.DataFrame, example: pd.Series) -> str:
    outcome, kind = example["outcome"], example["failure"]
    if outcome == Outcome.WRONG:
        return _on_wrong_answers(evidence, scope, own)
    if outcome == Outcome.LOOPED:
        return "Limit how often the agent repeats a step, and have it give up with an error."
    if outcome == Outcome.TIMED_OUT:
        deadline = words.duration(example["deadline_s"])
        return f"Find what took them past the {deadline} deadline, starting from the example."
    remedy = "Read the example, and the target's logs at that time."
    if kind == FailureKind.STATUS:  # a task's record has its status only in words
        remedy = _STATUS_REMEDIES.get(example["reason"][-3:], remedy)
    return _REMEDIES.get(kind, remedy)


def _on_wrong_answers(evidence: Evidence, scope: Scope, own: pd.DataFrame) -> str:
    """Tells what load does from what the agent always gets wrong, where a baseline can."""
    names = own["name"].unique()
    alone, loaded = (
        each.tasks["outcome"][each.tasks["name"].isin(names)] == Outcome.WRONG
        for each in (evidence.unloaded, scope)
    )
    read = "Read the example, and fix the agent, or the check if the answer was right."
    if alone.empty:
        return f"{read} A `baseline` stage would show whether load is the cause."
    stages = [evidence.run.stages[index].spec for index in scope.tasks["stage"].unique()]
    wrong = f"{alone.sum():,} of {len(alone):,} were wrong unloaded"
    if (rate_of(alone).high or 1) < (rate_of(loaded).low or 0):
        few = f"Only {wrong}" if alone.any() else f"None of {len(alone):,} was wrong unloaded"
        if any(spec.faults or spec.depth for spec in stages):
            return f"{few}. {read}"
        return f"{few}, so look for state that conversations share, or for work skipped when busy."
    if alone.mean() > _MOST * loaded.mean():
        return f"{wrong} too, so load is not the main cause. {read}"
    return read
