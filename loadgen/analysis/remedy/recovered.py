"""Whether a few tasks show that the target has got over the last rerun."""

from loadgen.analysis.evidence import Evidence
from loadgen.analysis.stats.latency import elapsed_ms
from loadgen.records import Outcome, TaskRecord

_SLOWER = 1.5  # times the baseline's p90 or, with none, the median under load
_NOISE_MS = 50.0
_FEWER_ANSWERS = 0.25  # one of four tasks may fail by chance
_FEWER_RIGHT = 0.5


def has_recovered(probed: list[TaskRecord], own: Evidence) -> bool:
    """Whether these tasks did about as well as those of the baseline.

    With no baseline, they are held against the tasks that were answered in the first run.
    """
    usual = own.unloaded if own.unloaded.answered.any() else own.whole
    answered = [task for task in probed if task.outcome in (Outcome.SUCCEEDED, Outcome.WRONG)]
    wanted = usual.answered.mean() if usual is own.unloaded else 1.0
    if not answered or len(answered) < (wanted - _FEWER_ANSWERS) * len(probed):
        return False
    if not usual.answered.any():
        return True
    right = sum(task.outcome is Outcome.SUCCEEDED for task in answered) / len(answered)
    if right < (usual.tasks["seen"][usual.answered] == Outcome.SUCCEEDED).mean() - _FEWER_RIGHT:
        return False
    times_ms = elapsed_ms(usual.tasks)[usual.answered]
    usual_ms = times_ms.groupby(usual.tasks["name"]).quantile(0.9 if usual is own.unloaded else 0.5)
    slow = sum(
        1000 * (task.ended_s - task.scheduled_s - task.paused_s)
        > _SLOWER * usual_ms.get(task.name, times_ms.max()) + _NOISE_MS
        for task in answered
    )
    return slow <= len(answered) / 2
