from loadgen.analysis.calls.attempts import group_calls
from loadgen.analysis.resilience.failure_modes import FailureMode, failure_modes
from tests.analysis.builders import build_run, call, fault, stage, task


def test_each_fault_has_a_row_with_the_outcomes_of_the_tasks_it_hit() -> None:
    outcomes = ["succeeded", "succeeded", "errored", "wrong", "timed_out", "looped", "interrupted"]
    tasks = [task(str(n), n, outcome=outcome, stage=1) for n, outcome in enumerate(outcomes)]
    calls = [call(name, fault_at=(1, 0)) for name in "00123456"] + [call(None, fault_at=(1, 2))]
    faults = [fault(tool="refund"), fault(kind="reset"), fault(kind="corrupt")]
    stages = [stage("warm", role="warmup", faults=faults), stage("peak", faults=faults)]
    run = build_run([*tasks, task("spared", outcome="wrong", stage=1)], calls, stages)
    assert failure_modes(run, run.tasks, group_calls(run)) == [
        FailureMode("peak", "status 503 on orders.refund", "status", 8, 7, 2, 1, 1, 1, 1, "3"),
        FailureMode("peak", "reset on orders", "reset", 0, 0, 0, 0, 0, 0, 0, None),
        FailureMode("peak", "corrupt on orders", "corrupt", fired=1, tasks=None),
    ]


def test_a_run_without_faults_has_no_rows() -> None:
    run = build_run()
    assert failure_modes(run, run.tasks, group_calls(run)) == []
