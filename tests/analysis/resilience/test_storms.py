from typing import Any

import msgspec
import pytest

from loadgen.analysis.calls.attempts import group_calls
from loadgen.analysis.data.tables import RunTables
from loadgen.analysis.resilience.recovery import recoveries
from loadgen.analysis.resilience.storms import Storm, find_storms
from tests.analysis.builders import build_run, call, fault, stage
from tests.analysis.resilience.simulator import Policy, Scenario, Simulation

OUTAGE = fault(10, 10, dependency="api")
PAUSE = fault(10, 10, dependency="api", kind="timeout")


def simulate(*stages: dict[str, Any], **fields: Any) -> RunTables:
    return Simulation(Scenario(list(stages), **fields)).run


def storms_of(run: RunTables, lagging_s: frozenset[int] = frozenset()) -> list[Storm]:
    return find_storms(run, group_calls(run), set(lagging_s))


def bronson(rate: int, attempts: int, duration_s: int) -> RunTables:
    """Bronson et al., HotOS 2021: 300 a second, a timeout of 1 s and an outage of 10 s."""
    drill = stage("drill", duration_s, rate=rate, faults=[PAUSE])
    return simulate(drill, capacity=300, policy=Policy(attempts))


def test_the_reference_case_sticks_at_twice_the_load_with_no_goodput() -> None:
    run = bronson(280, 2, 50)
    (storm,) = storms_of(run)
    assert (storm.self_sustaining, storm.recovery_s) == (True, None)
    assert (storm.trigger, storm.peak_amplification) == ("timeout on api", 2)
    assert storm.start_s == pytest.approx(10, abs=0.5)
    assert any("bound its queue" in sentence for sentence in storm.advice)
    stuck = run.calls[run.calls["started_s"].between(25, 45)]
    assert len(stuck) / 20 == pytest.approx(560, rel=0.03)
    assert stuck["error"].notna().all()
    assert recoveries(run, run.tasks, [storm])[0].recovery_s is None
    assert msgspec.json.decode(msgspec.json.encode(storm), type=Storm) == storm


@pytest.mark.slow
@pytest.mark.parametrize(("rate", "attempts"), [(140, 2), (280, 1)])
def test_the_reference_case_otherwise_recovers_in_about_two_minutes(
    rate: int, attempts: int
) -> None:
    run = bronson(rate, attempts, 190)
    storms = storms_of(run)
    assert [storm.self_sustaining for storm in storms] == [False] * (attempts - 1)
    (recovery,) = recoveries(run, run.tasks, storms)
    assert recovery.recovery_s == pytest.approx((2800 - 300) / (300 - 280), rel=0.25)


def test_a_run_without_calls_has_no_storms() -> None:
    assert storms_of(build_run()) == []


def test_a_storm_that_ends_only_when_the_load_is_eased_was_self_sustaining() -> None:
    run = simulate(stage("drill", 50, faults=[PAUSE]), stage("ease", 120, rate=1), capacity=18)
    (storm,) = storms_of(run)
    assert storm.end_s < 150
    assert (storm.trigger, storm.self_sustaining, storm.recovery_s) == (
        "timeout on api",
        True,
        None,
    )


def test_a_storm_cut_off_soon_after_its_trigger_cannot_be_judged() -> None:
    (storm,) = storms_of(simulate(stage("drill", 24, faults=[PAUSE]), capacity=18))
    assert (storm.self_sustaining, storm.recovery_s) == (None, None)


def test_a_mild_fault_throughout_does_not_excuse_a_self_sustaining_storm() -> None:
    faults = [fault(dependency="api", probability=0.05), PAUSE]
    (storm,) = storms_of(simulate(stage(faults=faults), capacity=18))
    assert (storm.trigger, storm.self_sustaining) == ("timeout on api", True)


def test_a_storm_kept_going_by_another_fault_is_not_self_sustaining() -> None:
    second = [fault(dependency="api", status=429)]
    stages = stage("a", 20, faults=[OUTAGE]), stage("b", 30, faults=second), stage("c", 20)
    (storm,) = storms_of(simulate(*stages))
    assert (storm.trigger, storm.self_sustaining) == ("status 429 on api", False)


def test_a_storm_whose_open_calls_are_falling_is_draining() -> None:
    """600 calls pile up in an outage and retry each second; ten a second are then let through."""
    calls = []
    for number in range(600):
        start_s, served_s = number / 30, 20 + number / 10
        for at_s in range(int(served_s - start_s)):
            fired = (0, 0) if start_s + at_s < 20 else None
            calls.append(call(str(number), start_s + at_s, 0.9, error="timeout", fault_at=fired))
        calls.append(call(str(number), served_s))
    run = build_run([], calls, [stage("drill", 70, faults=[fault(0, 20, kind="timeout")])])
    (storm,) = storms_of(run)
    assert (storm.self_sustaining, storm.recovery_s) == (False, None)


def test_a_backlog_that_falls_only_because_callers_give_up_is_not_draining() -> None:
    calls = []
    for number in range(700):
        start_s = number / 10
        for at_s in range(30 if start_s < 25 else 4):  # the early callers try for longer
            fired = (0, 0) if start_s + at_s < 20 else None
            calls.append(call(str(number), start_s + at_s, 0.9, error="timeout", fault_at=fired))
    run = build_run([], calls, [stage("drill", 70, faults=[fault(0, 20, kind="timeout")])])
    (storm,) = storms_of(run)
    assert storm.self_sustaining is True


def test_a_storm_on_a_flaky_dependency_ends_when_failures_are_back_to_usual() -> None:
    for seed in range(5):
        (storm,) = storms_of(Simulation(Scenario([stage(faults=[OUTAGE])], flaky=0.5), seed).run)
        assert storm.self_sustaining is False
        assert storm.recovery_s == pytest.approx(0, abs=3)


def test_flakiness_is_no_storm_while_patient_retries_keep_goodput_up() -> None:
    assert storms_of(simulate(stage("flaky", 200), policy=Policy(10, 0.5, 2), flaky=0.6)) == []


def test_the_waves_of_a_quota_are_one_storm() -> None:
    quota = fault(20, 120, dependency="api", kind="rate_limit", requests=16, per="30s")
    assert len(storms_of(simulate(stage("s", 200, rate=1, faults=[quota])))) == 1


def test_an_outage_of_ten_tasks_is_a_storm_and_one_of_three_is_not() -> None:
    for tasks, storms in [(10, 1), (3, 0)]:
        calls = [call(f"calm {n}", 5 * n) for n in [*range(40), *range(60, 80)]]
        calls += [
            call(str(n), 200 + 5 * n + k, error="503") for n in range(tasks) for k in range(3)
        ]
        assert len(storms_of(build_run([], calls, [stage("s", 400, rate=0.2)]))) == storms


def test_a_fault_that_follows_slow_tasks_into_the_next_stage_sustains_no_storm() -> None:
    calls = [call(f"calm {n}", n) for n in [*range(60), *range(180, 240)]]
    failure = {"error": "503", "fault": "status", "fault_at": (1, 0)}
    calls += [call(str(n), 120 + n + k / 4, **failure) for n in range(60) for k in range(3)]
    stages = [stage("a"), stage("b", faults=[fault()]), stage("c", 120)]
    (storm,) = storms_of(build_run([], calls, stages))
    assert (storm.self_sustaining, storm.recovery_s) == (False, 0)


def test_two_outages_are_two_storms() -> None:
    storms = storms_of(simulate(stage(faults=[OUTAGE, fault(35, 10, dependency="api")])))
    assert [round(storm.start_s) for storm in storms] == [10, 35]
    assert [storm.self_sustaining for storm in storms] == [False, False]


def test_a_storm_in_warm_up_is_left_out() -> None:
    run = simulate(stage("warm", 30, role="warmup", faults=[OUTAGE]), stage("peak", 20))
    assert storms_of(run) == []


def test_a_moment_of_lag_neither_splits_nor_hides_a_storm() -> None:
    assert len(storms_of(simulate(stage(faults=[OUTAGE])), frozenset({14, 15}))) == 1


@pytest.mark.parametrize(("role", "storms"), [("load", 0), ("baseline", 1)])
def test_shedding_is_no_storm_while_goodput_holds_its_level_under_load(
    role: str, storms: int
) -> None:
    quota = [fault(dependency="api", kind="rate_limit", requests=30)]
    run = simulate(stage("usual", 20, rate=20, role=role), stage("up", 20, rate=90, faults=quota))
    assert len(storms_of(run)) == storms


def test_the_last_seconds_of_a_run_that_is_still_going_show_a_storm() -> None:
    calls = [call(str(n), 500 + n / 5 + k, error="503") for n in range(60) for k in range(3)]
    (storm,) = storms_of(build_run([], calls, stages=[]))
    assert (storm.peak_amplification, storm.attempts, storm.self_sustaining) == (3, 180, None)
