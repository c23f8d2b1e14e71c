"""What stops a run that is still going, and what its report then says, on made-up records."""

import pytest

from loadgen.analysis.data.tables import assemble
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.stopping.certain import Lookout
from loadgen.analysis.stopping.progress import RunSoFar
from loadgen.analysis.summarise import summarise
from loadgen.failures import FailureKind
from loadgen.records import (
    DataFile,
    ExpectedCall,
    Finished,
    Health,
    Problem,
    StageEnded,
    StageStarted,
    StoppedEarly,
    TurnRecord,
)
from tests.analysis.builders import call, fault, info, stage, task

SLO = {"success": 0.95}
GATED = {"dependencies": {"orders": {}}}
REFUND = [ExpectedCall("refund", "refund()", times=1)]


def tasks_of(count, fails=lambda n: n % 3 == 0, stage=0, took_s=0.05, **fields):
    """The first tasks of a stage that sends 10 a second, and begins on the minute."""
    return [
        task(
            f"{stage}-{n}",
            60 * stage + n / 10,
            took_s,
            "wrong" if fails(n) else "succeeded",
            stage=stage,
            index=n,
            **fields,
        )
        for n in range(count)
    ]


def good(count, **fields):
    return tasks_of(count, lambda n: False, **fields)


def started(specs):
    """Each stage lasts a minute. Its `purpose` is given among its keys."""
    events = []
    for n, spec in enumerate(specs):
        own = {} if "users" in spec else {"arrivals": "constant"}
        own |= {k: v for k, v in spec.items() if k != "purpose"}
        events.append(StageStarted(n, 60.0 * n, own, 60.0 * n + 60, spec.get("purpose")))
    return events


def health(until_s, lag_ms=0):
    sources, seconds = ("generator", "gateway"), range(1, int(until_s) + 1)
    return [Health(source, at_s, {lag_ms: 100}) for source in sources for at_s in seconds]


def look(tasks, calls=(), stages=None, slo=SLO, events=None, drained=0, **fields):
    if events is None:
        events = health(max(each.ended_s for each in tasks) + 2)
    events = [*started(stages or [stage()]), *events]
    return Lookout().look(RunSoFar(info(slo=slo, **fields), tasks, calls, events, drained))


def refund(owner, at_s, **fields):
    return call(owner, at_s, **{"tool": "refund", "writes": True, "committed": True} | fields)


def test_a_missed_objective_stops_the_run_and_says_what_was_counted():
    cause = 'success in "peak" was missed, as 40 of the first 60 tasks succeeded'
    assert look(tasks_of(60)) == StoppedEarly(cause, "success", "peak")
    assert look(good(500)) is None
    assert look([], events=[]) is None


def test_a_miss_that_one_look_would_call_a_fail_is_not_yet_certain():
    tasks = tasks_of(100, lambda n: n % 9 == 0)
    assert report(tasks, stop=None).objectives[0].result == "fail"
    assert look(tasks) is None


@pytest.mark.parametrize(
    ("slo", "objective", "name"),
    [
        ({"silent_failures": 0.01}, "silent_failures", None),
        ({"p95": "10ms"}, "p95", None),
        ({"ttft_p90": "10ms"}, "ttft_p90", None),
        ({"success": 0.5, "tasks": {"task": {"success": 0.99}}}, "success", "task"),
        ({"tasks": {"other": {"success": 0.99}, "task": {"p50": "10ms"}}}, "p50", "task"),
    ],
)
def test_each_share_of_tasks_can_fail_early(slo, objective, name):
    found = look(tasks_of(100, turns=[TurnRecord(50, True, ttft_ms=40)], depth=1), slo=slo)
    assert (found.objective, found.stage, found.task) == (objective, "peak", name)


def test_quick_failures_wait_for_the_slow_tasks_before_them():
    tasks = tasks_of(300, lambda n: n % 25 == 24)
    assert look([each for each in tasks if each.index < 9 or each.outcome == "wrong"]) is None


@pytest.mark.parametrize(
    "spec",
    [
        {"role": "warmup"},
        {"role": "baseline"},
        {"role": "drill"},
        {"role": "drill", "purpose": "fault"},
        {"role": "explore", "purpose": "search"},
    ],
)
@pytest.mark.parametrize(("count", "drained"), [(100, 0), (600, 1)])
def test_failures_in_a_stage_that_is_not_judged_stop_nothing(spec, count, drained):
    assert look(tasks_of(count), stages=[stage(**spec)], drained=drained) is None


def test_a_stage_of_the_fault_suite_has_its_own_objectives():
    stages = [stage(role="drill", purpose="fault", faults=[fault()])]
    assert look(tasks_of(200), stages=stages, slo=SLO | {"faults": {"success": 0.6}}) is None
    assert look(tasks_of(200), stages=stages, slo={"success": 0.6, "faults": SLO})


@pytest.mark.parametrize(
    "stages",
    [
        [stage(faults=[fault(for_s=10)])],
        [stage(rate={"from": 15, "to": 5})],
        [stage("burst", role="drill", rate=30), stage()],
        [stage("outage", role="drill", faults=[fault()]), stage()],
        [stage("crowd", role="drill", users=500), stage()],
        [stage("clumps", role="drill", arrivals="bursty", burst=100), stage()],
        [stage("trace", role="explore", arrivals={"trace": "day.csv"}), stage()],
    ],
)
def test_a_stage_that_is_meant_to_get_easier_is_judged_only_at_its_end(stages):
    last = len(stages) - 1
    before = good(600) if last else []
    hit = (
        [call("0-0", fault="status", fault_at=(0, 0))] if any("faults" in s for s in stages) else []
    )
    assert look(before + tasks_of(100, stage=last), hit, stages, drained=last) is None
    assert look(before + tasks_of(600, stage=last), hit, stages, drained=last + 1)


def test_the_top_of_a_file_speaks_only_for_its_own_rows():
    tasks = tasks_of(100)
    for each in tasks:
        each.row = each.index
    assert look(tasks, data={"task": DataFile("rows.csv", "sequential", 1000)}) is None
    assert look(tasks, data={"task": DataFile("rows.csv", "sequential", 110)})
    assert look(tasks, data={"task": DataFile("rows.csv", "random", 1000)})


def test_a_run_that_is_void_is_not_stopped_for_its_figures():
    assert look(tasks_of(100), events=health(12, lag_ms=400)) is None
    assert look(tasks_of(100), events=[*health(12), Problem(1, "A worker was lost.")]) is None
    for outcome, kind in (("errored", FailureKind.SETUP), ("dropped", FailureKind.GENERATOR)):
        ours = task("ours", 10, 0, outcome, index=100, failure=kind, reason="why")
        assert look([*tasks_of(100), ours]) is None


def test_slow_tasks_count_only_once_loadgen_is_known_to_have_kept_up():
    assert look(good(100), slo={"p95": "10ms"}, events=[]) is None
    assert look(tasks_of(100, abandoned=True), events=[]) is None
    assert look(tasks_of(100), events=[])


def test_a_stage_that_has_ended_fails_by_the_verdicts_own_rule_on_any_objective():
    tasks, stages = good(600), [stage(), stage("next")]
    calls = [
        call(each.id, each.scheduled_s + n / 50, call=0, error=None if n else "HTTP 503")
        for each in tasks
        for n in range(2)
    ]
    slo = {"amplification": 1.5}
    assert look(tasks[:500], calls[:1000], stages, slo) is None
    assert look(tasks, calls, stages, slo).objective == "amplification"


@pytest.mark.parametrize(("headroom", "stops"), [(1.5, False), (3, True)])
def test_a_search_step_counts_only_at_or_below_the_headroom_asked_for(headroom, stops):
    stages = [stage(purpose="production"), stage("search", role="explore", purpose="search")]
    tasks = good(600) + tasks_of(600, stage=1)
    found = look(tasks, [], stages, SLO | {"headroom": headroom}, drained=2, production=5)
    assert (found and found.objective) == ("headroom" if stops else None)


def test_the_first_certain_harm_stops_the_run_even_in_a_void_warm_up():
    twice, stages = [refund("0-0", 0.01), refund("0-0", 0.03)], [stage(role="warmup")]
    found = look(good(1), twice, stages, events=health(2, lag_ms=400))
    assert found == StoppedEarly("the agent made its first duplicate write, with refund")
    assert look(good(1), twice, slo=SLO | {"allow": ["duplicate_writes"]}) is None


def test_a_harm_that_only_may_have_happened_stops_nothing():
    unknown = refund("0-0", 0.01, committed=None, error="caller gave up")
    assert look(good(1), [unknown, refund("0-0", 0.03)]) is None


def test_a_leak_stops_the_run_unless_it_is_allowed():
    tasks = good(2, leaked=["0-0"])
    assert look(tasks).cause == "one task's data appeared in another"
    assert look(tasks, slo=SLO | {"allow": ["leaks"]}) is None


def test_an_untied_write_of_a_task_in_flight_is_not_held_against_one_that_ended():
    expected = [ExpectedCall("refund", "refund(order=1)", {"order": "1"}, times=1)]
    calls = [refund(None, at_s, args={"order": "1"}) for at_s in (0.01, 0.11)]
    first = good(1, expected=expected, took_s=0.5)
    assert "1 duplicate write" in report(first, calls, stop=None).reasons[0]  # had it been alone
    assert look(first, calls, profile=GATED) is None


@pytest.mark.parametrize("writes", [True, False])
def test_a_row_that_comes_round_again_does_not_spoil_the_task_that_had_it_first(writes):
    tasks, calls, slo = [], [], {"success": 0.99}
    for n, row in enumerate([*range(100), *range(0, 48, 2)]):
        order = {"order": str(row)}
        expected = [ExpectedCall("refund", "refund()", order, times=1)]
        tasks.append(task(str(n), n / 10, 4, index=n, expected=expected, deadline_s=5))
        calls.append(refund(None, n / 10 + 0.01, args=order, key=str(n), writes=writes))
    assert report(tasks, calls, stop=None).tasks.succeeded == len(tasks)
    assert look(tasks[:100], calls, slo=slo, events=health(15), profile=GATED) is None


def test_a_duplicate_that_is_tied_to_no_task_stops_the_run_once_its_owner_is_known():
    expected = [ExpectedCall("refund", "refund(order=1)", {"order": "1"}, times=1)]
    calls = [refund(None, at_s, args={"order": "1"}) for at_s in (0.01, 0.03)]
    tasks = good(1, expected=expected) + good(3)[1:]
    assert "first duplicate write" in look(tasks, calls, profile=GATED).cause


@pytest.mark.parametrize("times", [1, 2])
def test_a_workflow_that_broke_off_waits_for_another_to_say_what_is_expected(times):
    twice = [refund("broken", 0.01), refund("broken", 0.03)]
    broken = task("broken", 0, 0.05, "errored")
    whole = task("whole", 0.1, 5, index=1, expected=[ExpectedCall("refund", "refund", {}, times)])
    own = [refund("whole", 1 + n) for n in range(times)]
    assert look([broken], twice, workflows=["task"]) is None
    assert bool(look([broken, whole], twice + own, workflows=["task"])) is (times == 1)


def test_a_task_counts_only_once_the_gateway_has_written_its_calls():
    assert look(tasks_of(100), events=health(1), profile=GATED) is None
    assert look(tasks_of(100), events=health(11), profile=GATED)


def test_an_expected_call_may_still_come_until_the_deadline():
    tasks, calls = good(100, expected=REFUND), [refund("0-0", 0.01)]
    assert look(tasks, calls, events=health(29), profile=GATED) is None
    assert look(tasks, calls, events=health(41), profile=GATED).objective == "success"


STOP = StoppedEarly("it was bad", "success", "peak", at_s=30, unissued=['"soak"'])


def report(tasks, calls=(), stop=STOP, slo=SLO, events=None):
    """The summary of a run whose first stage ended at 30 s."""
    stages = [stage()]
    if stop:
        stages.append(stage("outage", faults=[fault()]))
    if events is None:
        events = [*(StageEnded(n, 30.1) for n in range(len(stages))), Finished(31)]
    events = [*started(stages), *filter(None, [stop]), *events]
    return summarise(Evidence(assemble(info(slo=slo), tasks, calls, events)))


def test_the_report_says_fail_and_why_and_what_was_not_run():
    summary = report(tasks_of(300), slo=SLO | {"p95": "10s"})
    assert (summary.verdict, summary.exit_code) == ("fail", 1)
    assert summary.reasons[0].startswith('Success in "peak" missed: 200 of 300 tasks succeeded')
    assert summary.reasons[1:] == ["Stopped early by --fail-fast: it was bad."]
    assert summary.not_tested[0] == (
        'Not run, as the run was stopped early: the rest of "peak" (it ran 300 tasks, in 30.1 s '
        'of its 60 s); "outage"; "soak".'
    )


@pytest.mark.parametrize("events", [None, [], [Problem(31, "A worker was lost."), Finished(31)]])
def test_a_stopped_run_fails_and_passes_nothing_whatever_came_after(events):
    slo = SLO | {"p95": "10s"}
    assert [j.result for j in report(good(300), stop=None, slo=slo).objectives] == ["pass"] * 2
    summary = report(good(300), slo=slo, events=events)
    assert (summary.verdict, summary.exit_code) == ("fail", 1)
    assert [j.result for j in summary.objectives] == ["fail", *["inconclusive"] * 3]
