"""Measures how much of a stage's work got away from the stage's faults."""

from loadgen.analysis.data.tables import RunTables, StageRun


def escaped_share(run: RunTables, stage: StageRun) -> float:
    """The share of a stage's task time in which one of its faults could not find its calls.

    A call that is tied to no task meets the faults of the latest stage to have begun. So the slow
    tasks of a short stage make many of their calls where its faults no longer apply.
    """
    later = [other for other in run.stages[stage.index + 1 :] if other.end_s > other.start_s]
    if not later:
        return 0.0
    faults = [fault for fault in stage.spec.faults if fault not in later[0].spec.faults]
    dependencies = {fault.dependency for fault in faults if not fault.windowed}
    if not dependencies:
        return 0.0
    tied = run.calls.loc[run.calls["dependency"].isin(dependencies), "tied"]
    tasks = run.tasks[run.tasks["stage"] == stage.index]
    total_s = (tasks["ended_s"] - tasks["scheduled_s"]).sum()
    if tied.empty or not total_s:
        return 0.0
    outside_s = (tasks["ended_s"] - later[0].start_s).clip(lower=0).sum()
    return float((~tied).mean() * outside_s / total_s)
