"""The `recovery` objective."""

from collections.abc import Iterator

from loadgen.analysis import words
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.resilience.recovery import Recovery
from loadgen.analysis.slo.judgement import Judgement, Result, unmeasured
from loadgen.analysis.slo.run_objectives import JudgedRun
from loadgen.analysis.slo.stability import how_to_settle, judged_recoveries
from loadgen.analysis.stats.intervals import Estimate

_NEAR_THE_LIMIT = (
    "Too few tasks began near the limit to tell which side of it the agent came back on. "
    "To settle it, run the drill at a higher rate."
)


def recovery(run: JudgedRun, limit_s: float) -> Iterator[Judgement]:
    """Judges the time to recover from each outage or burst."""
    seen = judged_recoveries(run.evidence)
    for each in seen:
        yield _one_recovery(run.evidence, each, limit_s)
    if not seen:
        note = "No outage or burst ended while load went on; give a fault `after` and `for`."
        yield unmeasured("recovery", f"at most {words.duration(limit_s)}", limit_s, note)


def _one_recovery(evidence: Evidence, seen: Recovery, limit_s: float) -> Judgement:
    """Passes on healthy tasks from within the limit, and fails on a sure slump beyond it."""
    result: Result = "inconclusive"
    note = None
    if _back_in_time(evidence, seen, limit_s):
        result = "pass"
    elif seen.down_s >= limit_s:
        result = "fail"
    elif seen.recovery_s is None:
        note = how_to_settle(evidence, seen, limit_s)
    else:
        note = _NEAR_THE_LIMIT
    return Judgement(
        objective="recovery",
        stage=seen.stage,
        result=result,
        wanted=f"at most {words.duration(limit_s)}",
        measured=seen.finding,
        limit=limit_s,
        value=Estimate(seen.recovery_s),
        note=note,
    )


def _back_in_time(evidence: Evidence, seen: Recovery, limit_s: float) -> bool:
    """Whether it was back within the limit, and a task began in time to show that."""
    if seen.recovery_s is None:
        return False
    since_s = evidence.whole.tasks["scheduled_s"] - seen.end_s
    return bool(since_s.between(seen.recovery_s, limit_s).any())
