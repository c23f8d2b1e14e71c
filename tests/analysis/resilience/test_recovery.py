from collections.abc import Callable
from random import Random
from typing import Any

import pytest
from msgspec.structs import astuple

from loadgen.analysis.data.tables import RunTables
from loadgen.analysis.resilience.recovery import recoveries
from loadgen.analysis.resilience.storms import Storm
from loadgen.records import StageStarted
from tests.analysis.builders import build_run, call, fault, stage, task

FIRED = [call(None, 30, fault_at=(0, 0))]


def drill(
    success: Callable[[float], float], rate: float = 10, seed: int = 0, after_s: float = 30
) -> RunTables:
    """A fault until 40 s into a stage of 100 s; `success` gives the chance at each time."""
    random = Random(seed)
    times_s = [number / rate for number in range(int(100 * rate))]
    tasks = [
        task(str(at_s), at_s, 0.1, "succeeded" if random.random() < success(at_s) else "errored")
        for at_s in times_s
    ]
    return build_run(tasks, FIRED, [stage("drill", 100, faults=[fault(after_s, 40 - after_s)])])


def recovery_s(run: RunTables, *storms: Storm) -> float | None:
    (recovery,) = recoveries(run, run.tasks, list(storms))
    return recovery.recovery_s


def test_recovery_runs_from_the_triggers_end_until_tasks_succeed_again() -> None:
    run = drill(lambda at_s: not 30 <= at_s < 52)
    (found,) = recoveries(run, run.tasks, [])
    assert astuple(found)[:9] == ("status 503 on orders", "drill", 30, 40, 12, 60, False, 600, 480)
    assert (found.down_s, found.still_down) == (pytest.approx(11.5), False)


def test_tasks_that_all_end_before_the_next_stage_begins_are_all_judged() -> None:
    # One task in ten outlasts the watch, and one of those fails.
    tasks = [
        task(str(n), n / 2, 80 if n % 10 == 0 else 1, "errored" if n == 190 else "succeeded")
        for n in range(200)
    ]
    probe = StageStarted(1, 180, stage("settle", role="warmup"), 240, "settle")
    stages = [stage("drill", 100, rate=2, faults=[fault(30, 10)])]
    run = build_run([*tasks, task("probe", 180, stage=1)], FIRED, stages, [probe])
    (found,) = recoveries(run, run.tasks, [])
    assert found.tasks == 120


def test_a_relapse_restarts_the_clock() -> None:
    assert recovery_s(drill(lambda at_s: not (30 <= at_s < 60 or 62 <= at_s < 64))) == 24
    assert recovery_s(drill(lambda at_s: not (30 <= at_s < 40 or 80 <= at_s < 82))) == 42


@pytest.mark.parametrize(
    "after",
    [lambda at_s: 0, lambda at_s: 0.75, lambda at_s: at_s > 99, lambda at_s: at_s < 97],
    ids=["down", "degraded", "a last flicker", "a last relapse"],
)
def test_a_recovery_that_was_not_seen_is_not_reported(after: Callable[[float], float]) -> None:
    assert recovery_s(drill(lambda at_s: 1 if at_s < 30 else after(at_s))) is None


@pytest.mark.parametrize(("level", "rate"), [(0.7, 2), (0.9, 1), (0.97, 10)])
def test_noise_seldom_hides_a_recovery_and_never_reads_as_a_slump(
    level: float, rate: float
) -> None:
    runs = [drill(lambda at_s: 0 if 30 <= at_s < 40 else level, rate, seed) for seed in range(10)]
    found = [recoveries(run, run.tasks, [])[0] for run in runs]
    assert sum(each.recovery_s == pytest.approx(0, abs=10 / rate) for each in found) >= 7
    assert not any(each.down_s for each in found)


def test_a_lucky_streak_in_a_lasting_slump_is_no_recovery() -> None:
    for seed in range(20):
        assert recovery_s(drill(lambda at_s: 0.95 if at_s < 30 else 0.57, 3, seed)) is None


def test_with_no_level_before_a_healthy_one_is_required() -> None:
    assert recovery_s(drill(lambda at_s: 0.6 * (at_s >= 40), after_s=0)) is None
    assert recovery_s(drill(lambda at_s: at_s >= 45, after_s=0)) == 5


def test_a_target_that_never_worked_has_not_recovered() -> None:
    assert recovery_s(drill(lambda at_s: 0)) is None


@pytest.mark.parametrize(("end_s", "expected_s"), [(55, 15), (100, None)])
def test_goodput_is_not_back_while_a_storm_goes_on(end_s: float, expected_s: float | None) -> None:
    storm = Storm("orders", 30, end_s, 3, None, None, None, 900, None, [])
    assert recovery_s(drill(lambda at_s: 1), storm) == expected_s


@pytest.mark.parametrize(("freed_s", "expected_s"), [(60, 20), (100, None)])
def test_one_busy_user_does_not_hide_nine_who_are_stuck(
    freed_s: int, expected_s: float | None
) -> None:
    tasks = [task(f"0 {at_s}", at_s) for at_s in range(100)]
    for user in range(1, 10):
        tasks += [task(f"{user} {at_s}", at_s) for at_s in [*range(30), *range(freed_s, 100)]]
        tasks.append(task(f"{user} stuck", 30, freed_s - 30))
    stages = [stage("drill", 100, users=10, faults=[fault(30, 10)])]
    assert recovery_s(build_run(tasks, FIRED, stages)) == expected_s


def test_the_few_tasks_that_beat_a_stop_are_no_evidence() -> None:
    outcomes = ["succeeded"] * 400 + (["interrupted"] * 9 + ["succeeded"]) * 20
    tasks = [task(str(n), n / 10, outcome=outcome) for n, outcome in enumerate(outcomes)]
    assert recovery_s(build_run(tasks, FIRED, [stage(faults=[fault(30, 10)])])) is None


@pytest.mark.parametrize(
    ("stages", "expected"),
    [
        ([stage(faults=[fault()])], []),
        ([stage(faults=[fault(10, 5)], role="warmup"), stage()], []),
        ([stage(), stage(), stage(faults=[fault(10, 5)])], []),
        ([stage(faults=[fault()]), stage(faults=[fault()]), stage()], [(0, 120, 60)]),
        ([stage(faults=[fault(10, 10), fault(15, 10, kind="reset")])], [(10, 25, 35)]),
        ([stage(faults=[fault(10, 5), fault(40, 5)])], [(10, 15, 25), (40, 45, 15)]),
        ([stage(), stage(rate=30), stage(rate=30), stage(), stage()], [(60, 180, 120)]),
        ([stage(faults=[fault(10, 5)]), stage(rate=1)], [(10, 15, 45), (0, 60, 60)]),
    ],
    ids=[
        "never ended", "warm-up", "never fired", "two stages", "overlapping", "one after another",
        "higher load", "load eased",
    ],
)  # fmt: skip
def test_each_trigger_that_ended_under_load_is_watched_until_the_next_change(
    stages: list[dict[str, Any]], expected: list[tuple[float, float, float]]
) -> None:
    tasks = [task(str(at_s), at_s, 0.1, "errored") for at_s in range(60 * len(stages))]
    run = build_run(tasks, [call(None, fault_at=at) for at in [(0, 0), (0, 1), (1, 0)]], stages)
    found = recoveries(run, run.tasks, [])
    assert [(r.start_s, r.end_s, r.observed_s) for r in found] == expected
    assert all(recovery.recovery_s is None for recovery in found)
