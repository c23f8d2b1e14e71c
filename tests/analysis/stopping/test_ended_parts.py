"""The stops that wait for a stage or a drill to end, each held against the whole run's verdict."""

import pytest

from loadgen.analysis.data.tables import assemble
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.stopping.certain import Lookout
from loadgen.analysis.stopping.progress import RunSoFar
from loadgen.analysis.summarise import summarise
from loadgen.records import Finished
from tests.analysis.builders import call, fault, info, stage, task
from tests.analysis.stopping.test_certain import SLO, good, health, look, started, tasks_of

PRODUCTION = stage("production", purpose="production")
OUTAGE = stage("outage", role="drill", purpose="outage", faults=[fault(10, 5)])
PROBE = stage("settle 1", role="warmup", purpose="settle")
RECOVERY = SLO | {"recovery": "20s"}
FIRED = [call("1-100", 70, fault="status", fault_at=(1, 0), error="HTTP 503")]


def whole_run(tasks, calls, stages, slo, **fields):
    events = [*started(stages), Finished(60.0 * len(stages))]
    return summarise(Evidence(assemble(info(slo=slo, **fields), tasks, calls, events)))


def stop_in_a_sign_off(tasks, calls, stages, slo):
    """Looks after each stage, with only the records that there are by then."""
    lookout = Lookout()
    for count in range(1, len(stages) + 1):
        so_far = RunSoFar(
            info(slo=slo, production=10),
            [each for each in tasks if each.stage < count],
            [each for each in calls if each.started_s < 60 * count],
            [*started(stages[:count]), *health(60 * count)],
            count,
        )
        if found := lookout.look(so_far):
            return found.cause
    return None


@pytest.mark.parametrize(("down_until", "verdict"), [(200, "pass"), (450, "fail"), (600, "fail")])
def test_a_drill_stops_the_run_if_the_agent_was_not_back_in_time(down_until, verdict):
    tasks = good(600) + tasks_of(600, lambda n: 100 <= n < down_until, stage=1) + good(6, stage=2)
    run = tasks, FIRED, [PRODUCTION, OUTAGE, PROBE], RECOVERY
    assert whole_run(*run).verdict == verdict
    cause = 'recovery in "outage" was missed, as the agent was still down after 20 s'
    assert stop_in_a_sign_off(*run) == (cause if verdict == "fail" else None)


def test_the_last_tasks_of_a_drill_stop_nothing_where_the_verdict_leaves_them_out():
    drill = tasks_of(600, lambda n: 100 <= n < 150 or n >= 585, stage=1, took_s=2)
    tasks = good(600, took_s=2) + drill + good(6, stage=2, took_s=2)
    run = tasks, FIRED, [PRODUCTION, OUTAGE, PROBE], RECOVERY
    assert whole_run(*run).verdict == "pass"
    assert stop_in_a_sign_off(*run) is None


@pytest.mark.parametrize(
    ("down_until", "allow", "stops"), [(600, [], True), (200, [], False), (600, ["storms"], False)]
)
def test_a_storm_in_a_drill_stops_the_run_if_it_sustains_itself(down_until, allow, stops):
    drill, calls = tasks_of(600, lambda n: 100 <= n < down_until, stage=1, took_s=0.09), []
    for each in drill:
        fields = {"error": "HTTP 503", "status": 503} if each.outcome == "wrong" else {}
        if 100 <= each.index < 150:
            fields |= {"fault": "status", "fault_at": (1, 0)}
        for attempt in range(4 if fields else 1):
            calls.append(call(each.id, each.scheduled_s + attempt / 50, **fields))
    tasks = good(600) + drill + good(6, stage=2)
    run = tasks, calls, [PRODUCTION, OUTAGE, PROBE], SLO | {"allow": allow}
    assert (whole_run(*run).verdict == "fail") is stops
    cause = "a retry storm on orders sustained itself"
    assert stop_in_a_sign_off(*run) == (cause if stops else None)


@pytest.mark.parametrize("slo", [SLO, SLO | {"headroom": 1.5}])
@pytest.mark.parametrize("slower_s", [0, 0.02])
def test_a_backlog_at_production_load_stops_the_run_and_is_named(slo, slower_s):
    tasks = [task(str(n), n / 10, 0.05 + n * slower_s, index=n) for n in range(600)]
    run = tasks, [], [PRODUCTION], slo
    assert (whole_run(*run, production=10).verdict == "fail") is bool(slower_s)
    cause = "the target fell behind production load"
    assert stop_in_a_sign_off(*run) == (cause if slower_s else None)


def test_a_missed_headroom_names_the_load_that_failed():
    stages = [PRODUCTION, stage("search", role="explore", purpose="search")]
    tasks = good(600) + tasks_of(600, stage=1)
    found = look(tasks, [], stages, SLO | {"headroom": 3}, drained=2, production=5)
    assert found.cause == "headroom was missed, as the agent failed at 10 tasks a second"


@pytest.mark.parametrize(("depth", "stops"), [(8, True), (4, False)])
def test_a_stage_that_has_ended_stops_the_run_if_it_fails_within_the_depth_asked_for(depth, stops):
    stages = [stage(), stage("deep", role="explore", depth=8)]
    slo, deep = SLO | {"holds_to_depth": depth}, tasks_of(600, stage=1, depth=8)
    tasks = good(600, depth=4) + deep
    assert (whole_run(tasks, [], stages, slo).verdict == "fail") is stops
    assert look(tasks[:-300], [], stages, slo, drained=1) is None
    found = look(tasks, [], stages, slo, drained=2)
    assert (found and found.objective) == ("holds_to_depth" if stops else None)
