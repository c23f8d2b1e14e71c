"""The `recovery` objective."""

from collections.abc import Iterator

from loadgen.analysis import words
from loadgen.analysis.resilience.recovery import Recovery
from loadgen.analysis.slo.judgement import Judgement, Result, unmeasured
from loadgen.analysis.slo.run_objectives import JudgedRun
from loadgen.analysis.stats.intervals import Estimate


def recovery(run: JudgedRun, limit_s: float) -> Iterator[Judgement]:
    """Judges the time to recover from each outage or burst."""
    roles = {stage.spec.name: stage.spec.role for stage in run.evidence.run.stages}
    seen = [each for each in run.evidence.recoveries if roles[each.stage] != "explore"]
    for each in seen:
        yield _one_recovery(each, limit_s)
    if not seen:
        note = "No outage or burst ended while load went on; give a fault `after` and `for`."
        yield unmeasured("recovery", f"at most {words.duration(limit_s)}", limit_s, note)


def _one_recovery(seen: Recovery, limit_s: float) -> Judgement:
    result: Result
    if seen.recovery_s is not None:
        result = "pass" if seen.recovery_s <= limit_s else "fail"
    else:
        result = "fail" if seen.observed_s >= limit_s else "inconclusive"
    return Judgement(
        objective="recovery",
        stage=seen.stage,
        result=result,
        wanted=f"at most {words.duration(limit_s)}",
        measured=seen.finding,
        limit=limit_s,
        value=Estimate(seen.recovery_s),
        note="Keep the load on for longer afterwards." if result == "inconclusive" else None,
    )
