"""Advice for a run that says little of the agent: its target was down, or it was cut short."""

from collections.abc import Iterator

from loadgen.analysis import words
from loadgen.analysis.advice.model import FAILURES, Advice, Weight
from loadgen.analysis.early_end import early_end
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.slo.verdict import never_reached
from loadgen.analysis.summary import Summary

_TO_ITS_END = "Run it again, and let it finish."
# A problem is stored only as a sentence. The first phrase that is in it gives the remedy.
_PROBLEMS = {
    "stopped before its stages had ended": _TO_ITS_END,
    "it was killed, or is still going": f"If it has ended, it was killed. {_TO_ITS_END}",
    "at its spend cap": "Raise `cost.cap` or send less load, and run it again.",
    "could not be written": "Free some disk space, and run it again.",
}
_OTHER_PROBLEM = "Fix the problem that is named under Why, and run it again."


def target_down(evidence: Evidence, summary: Summary) -> Iterator[Advice]:
    """A target that was never reached, or that went down for no reason that loadgen gave it."""
    down = evidence.downtime
    if never_reached(evidence.whole):
        tasks = evidence.whole.tasks
        text = (
            f"None of {words.counted(len(tasks), 'task')} could connect. Start the agent or "
            "correct `target.url`, try it with `loadgen check`, and run it again."
        )
        yield Advice(text, Weight.INVALID_RUN, FAILURES, tasks["id"].iloc[0], 1, topic="rerun")
    elif down and down.behind_guards:
        return  # the advice on failed tasks names the guards
    elif down and any(reason.finding == down.finding for reason in summary.reason_parts):
        suspects = "a crash or a restart" if down.unreachable else "the first error or hang"
        text = (
            f"Read the target's logs from {words.duration(down.start_s)} into the run, and look "
            f"for {suspects}. Fix that, and run the same profile again; a longer run will not help."
        )
        if down.rate_limited:
            text = (
                f"A rate limit refused {down.tasks:,} tasks in a row. Raise that limit, or send "
                "less load, and run it again."
            )
        yield Advice(text, Weight.INVALID_RUN, FAILURES, down.example, 1, topic="rerun")


def void_run(evidence: Evidence, summary: Summary) -> Iterator[Advice]:
    """How to get a run whose figures can be trusted."""
    voids = [reason for reason in summary.reason_parts if reason.kind == "void"]
    for reason in voids:
        if reason.remedy:
            yield Advice(reason.remedy, Weight.INVALID_RUN, reason.section, reason.task)
    problems = evidence.run.problems
    if not voids or (not problems and any(reason.remedy for reason in voids)):
        return
    remedy = _TO_ITS_END
    if problems:
        known = (text for phrase, text in _PROBLEMS.items() if phrase in problems[0])
        remedy = next(known, _OTHER_PROBLEM)
    counts = evidence.whole.counts
    ran = (
        f"The run got through {words.counted(counts.scheduled - counts.interrupted, 'task')} in "
        f"{words.duration(evidence.run.end_s)}."
    )
    yield Advice(f"{remedy} {ran}", Weight.INVALID_RUN, "method", share=0.5, topic="rerun")


def unfinished_signoff(evidence: Evidence, summary: Summary) -> Iterator[Advice]:
    """A sign-off that gave up waiting for the target."""
    ended = early_end(evidence)
    if ended and ended.remedy and ended in summary.reason_parts:
        yield Advice(ended.remedy, Weight.OUTAGE, ended.section, share=0.5, topic="recovery")
