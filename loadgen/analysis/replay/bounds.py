"""Keeps a result only if it holds however the tasks that were set aside would have ended."""

from collections.abc import Callable, Iterable, Iterator

from loadgen.analysis import words
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.replay.misses import MEND, ended_as, is_set_aside
from loadgen.analysis.slo.judgement import Judgement
from loadgen.records import Outcome

_EXTREMES = (Outcome.SUCCEEDED, Outcome.WRONG, Outcome.TIMED_OUT)


def despite_misses(
    evidence: Evidence, scope: Scope, judge: Callable[[Evidence], Iterable[Judgement]]
) -> Iterator[Judgement]:
    """What `judge` finds of `scope`, made inconclusive where a recording's misses could turn it."""
    count = int(is_set_aside(scope.tasks).sum()) if evidence.run.info.replays else 0
    if not count:
        yield from judge(evidence)
        return
    possible = {
        (each.objective, each.stage, each.task, each.result)
        for outcome in _EXTREMES
        for each in judge(evidence.with_tasks(ended_as(evidence.whole.tasks, outcome)))
    }
    finding = f"It depends on {words.counted(count, 'task')} that the recording could not answer."
    for judgement in judge(evidence):
        subject = judgement.objective, judgement.stage, judgement.task
        results = {each[-1] for each in possible if each[:-1] == subject}
        is_open = judgement.result == "inconclusive" and judgement.value.rate is not None
        if is_open or results <= {judgement.result}:
            yield judgement
        else:
            yield judgement.unproven(finding, MEND)
