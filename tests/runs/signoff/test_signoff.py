"""The sign-off programme: planned, searched in simulation, and run against a known limit."""

import asyncio
import heapq
import json
import re
import time

import pytest
from aiohttp import web

from loadgen.analysis.data.tables import assemble
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.slo.capacity_search import find_capacity
from loadgen.analysis.summarise import summarise
from loadgen.errors import BadInput
from loadgen.profile.load import Source, load, load_file
from loadgen.records import Finished, StageStarted
from loadgen.runs.signoff.forecast import forecast
from loadgen.runs.signoff.measured import measure
from loadgen.runs.signoff.plan import Plan
from loadgen.runs.signoff.search import CapacitySearch
from loadgen.workload.arrivals import length_s, offsets_s
from tests.analysis.builders import info, task
from tests.harness import ROOT, Echo, loadgen, profile_for, run, write_profile

LOOSE = {"success": 0.9, "p90": "20s"}


def plan_of(**more):
    profile = load(
        Source("p.yaml", json.dumps(profile_for("http://127.0.0.1:1", [], **more)), ".")
    ).profile
    return Plan(profile, profile.signoff)


def simulated_signoff(plan, limit, queue=10**9, turns=1, think_s=0):
    """Against a FIFO server of `limit` tasks a second, which refuses what it cannot queue."""
    tasks = [
        task(f"alone {n}", 0, 0.1 + turns * think_s, paused_s=turns * think_s) for n in range(100)
    ]
    events, at_s = (
        [StageStarted(0, 0, {"name": "unloaded", "role": "baseline", "users": 2}, 1)],
        1.0,
    )
    plan.task_s, slo = (
        0.1 + turns * think_s,
        plan.profile.slo.model_dump(mode="json", exclude_none=True),
    )

    def run_stage(stage, purpose):
        nonlocal at_s
        index, free_s, end_s = len(events), at_s, at_s + length_s(stage, plan.profile.seed)
        spec = stage.model_dump(mode="json", exclude_none=True)
        events.append(StageStarted(index, at_s, spec, end_s, purpose))
        starts_s = [at_s + offset_s for offset_s in offsets_s(stage, plan.profile.seed)]
        due = [(start_s + think_s, place, 1) for place, start_s in enumerate(starts_s)]
        while due:
            now_s, place, turn = heapq.heappop(due)
            refused = (free_s - now_s) * limit > queue
            free_s = free_s if refused else max(free_s, now_s) + 1 / limit / turns
            if turn < turns:
                heapq.heappush(due, (free_s + think_s, place, turn + 1))
                continue
            took_s = 0.001 if refused else free_s - starts_s[place] + 0.1
            fields = {
                "stage": index,
                "index": place,
                "deadline_s": 6000,
                "paused_s": turns * think_s,
            }
            outcome = "errored" if refused else "succeeded"
            tasks.append(task(f"{index}-{place}", starts_s[place], took_s, outcome, **fields))
        at_s = max(free_s, end_s) + 10
        run_info = info(slo=slo, production=plan.signoff.load)
        return Evidence(assemble(run_info, tasks, [], [*events, Finished(at_s)]))

    evidence = run_stage(plan.production().stages[-1], "production")
    search = CapacitySearch(plan)
    search.add(evidence)
    while part := search.next_part():
        evidence = run_stage(part.stages[0], "search")
        search.add(evidence)
    return evidence


@pytest.mark.parametrize(("turns", "think_s", "limit"), [(10, 10, 10), (20, 15, 5), (100, 3, 1)])
@pytest.mark.slow
def test_long_conversations_do_not_flatter_the_capacity(turns, think_s, limit):
    plan = plan_of(signoff={"rate": limit / 1.7}, slo={"success": 0.95})
    capacity = find_capacity(simulated_signoff(plan, limit, turns=turns, think_s=think_s))
    assert 0.8 * limit <= capacity.rate <= limit


@pytest.mark.parametrize("queue", [10**9, 20])
@pytest.mark.parametrize("arrivals", ["poisson", "constant"])
@pytest.mark.parametrize("limit", [13, 20.3, 39, 77])
@pytest.mark.slow
def test_the_search_ends_just_below_a_known_limit(limit, arrivals, queue):
    signoff = {"rate": 10, "stage": "20s", "search_up_to": 100, "arrivals": arrivals}
    evidence = simulated_signoff(plan_of(signoff=signoff, slo=LOOSE, seed=int(limit)), limit, queue)
    capacity = find_capacity(evidence)
    assert 0.85 * limit <= capacity.rate <= limit


@pytest.mark.parametrize(
    ("limit", "headroom", "verdict"),
    [(9.5, None, "fail"), (35, 3, "pass"), (25, 3, "fail"), (500, 5, "inconclusive")],
)
def test_production_must_be_sustainable_and_have_its_headroom(limit, headroom, verdict):
    slo = LOOSE | ({"headroom": headroom} if headroom else {})
    plan = plan_of(signoff={"rate": 10, "stage": "30s"}, slo=slo)
    assert summarise(simulated_signoff(plan, limit)).verdict == verdict


def test_stages_are_sized_for_the_objectives_or_the_plan_says_that_they_are_not():
    slo = {"success": 0.95, "holds_to_depth": 20}
    plan = plan_of(signoff={"rate": 1, "stage": "100s"}, slo=slo)
    assert plan.search(1.5).stages[0].tasks >= 184
    assert "even a flawless agent needs 184" in forecast(plan).unsettled[0]
    roomy = plan_of(signoff={"rate": 1, "stage": "300s"}, slo=slo)
    assert all(part.stages[0].rate * 300 >= 184 for part in roomy.depths())
    assert forecast(roomy).unsettled == []


def test_each_fault_gets_the_very_tasks_and_times_of_production():
    stub = {
        "kind": "http",
        "listen": 1,
        "tools": {"pay": {"route": "POST /", "writes": True, "stub": {}}},
    }
    plan = plan_of(signoff={"rate": 7, "stage": "10s"}, dependencies={"bank": stub})
    times = list(offsets_s(plan.production().stages[-1], 0))
    suite = [part.stages[0] for part in plan.faults({("bank", None): 700, ("bank", "pay"): 30})]
    assert (len(times), length_s(suite[0], 0)) == (70, pytest.approx(10))
    assert all(list(offsets_s(stage, 0)) == times for stage in suite)
    assert (suite[-1].faults[0].label, suite[-1].faults[0].probability) == (
        "lost_reply on bank.pay",
        0.5,
    )


def test_plan_prints_stages_time_and_spend_and_sends_nothing(serve, tmp_path):
    echo = Echo()
    text = (
        (ROOT / "profiles/signoff.yaml")
        .read_text()
        .replace("http://127.0.0.1:8000", serve(echo.handle))
    )
    ran = loadgen("signoff", write_profile(tmp_path, text), "--plan", cwd=tmp_path)
    assert (ran.code, echo.ledger, len(list(tmp_path.iterdir()))) == (0, [], 1)
    for words in (
        "production 2/s 18.9 min 2,268 4.54",
        "lost_reply on orders.refund",
        "min of load",
        "The likely spend is",
    ):
        assert words in ran.words


def limited(limit):
    free_s = 0.0

    async def handle(request):
        nonlocal free_s
        free_s = max(free_s, time.monotonic()) + 1 / limit
        message = (await request.json())["message"]
        await asyncio.sleep(free_s - time.monotonic())
        return web.json_response({"reply": message})

    return handle


@pytest.mark.slow
@pytest.mark.alone
@pytest.mark.parametrize("limit", [35, 130])
def test_capacity_is_just_below_the_limit_of_a_real_server(serve, tmp_path, limit):
    signoff = {
        "rate": 20,
        "stage": "6s",
        "search_up_to": 200,
        "baseline_tasks": 20,
        "depths": [3],
        "drills": [],
    }
    ran = run(
        tmp_path, profile_for(serve(limited(limit)), [], signoff=signoff, slo=LOOSE), verb="signoff"
    )
    capacity = ran.summary["capacity"]
    assert 0.85 * limit <= capacity["rate"] <= limit
    assert capacity["headroom"] == pytest.approx(capacity["rate"] / 20)
    assert (ran.code, ran.summary["tasks"]["scheduled"]) == (0, 120)
    assert "Failure modes were not tested" in ran.words
    loaded = load_file(tmp_path / "profile.yaml")
    plan, stages = Plan(loaded.profile, loaded.profile.signoff), ran.summary["stages"]
    searched_from = [stage["purpose"] for stage in stages].index("search") - 1
    sent = sum(stage["tasks"]["scheduled"] for stage in stages[:searched_from])
    for measured in (None, measure(loaded, ran.folder)):
        assert sum(row.tasks for row in forecast(plan, measured).rows) == pytest.approx(
            sent, rel=0.2
        )


@pytest.mark.slow
@pytest.mark.alone
def test_the_plan_for_users_has_no_count_until_they_are_timed_and_then_the_right_one(
    serve, tmp_path
):
    signoff = {"users": 4, "stage": "4s", "baseline_tasks": 12, "search_up_to": 4, "depths": [1]}
    stages = [{"name": "trial", "users": 4, "duration": "3s"}]
    profile = profile_for(serve(limited(16)), stages, signoff=signoff | {"drills": []})
    path = write_profile(tmp_path, profile)
    before = loadgen("signoff", path, "--plan", cwd=tmp_path).words
    assert "production 4 users 4 s - -" in before
    assert "unloaded 2 users - at most 12" in before
    assert "The count of tasks and the spend are unknown" in before
    assert "add `stages: [{name: trial, users: 4, duration: 1m}]`" in before
    assert loadgen("run", path, cwd=tmp_path).code == 0
    after = loadgen("signoff", path, "--plan", cwd=tmp_path).words
    sent = len(run(tmp_path, profile, verb="signoff").tasks)
    assert int(re.search(r"of load and (\d+) tasks", after)[1]) == pytest.approx(sent, rel=0.2)


@pytest.mark.slow
def test_a_target_that_never_recovers_ends_the_programme_without_a_pass(serve, tmp_path):
    served = []

    async def handle(request):
        served.append(body := await request.json())
        return web.json_response(
            {"reply": body["message"]} if len(served) <= 8 + 10 + 100 else {"error": "down"}
        )

    signoff = {
        "rate": 100,
        "stage": "1s",
        "baseline_tasks": 8,
        "settle": "1s",
        "arrivals": "constant",
    }
    ran = run(
        tmp_path,
        profile_for(serve(handle), [], signoff=signoff, slo={"success": 0.9}),
        verb="signoff",
    )
    assert (ran.summary["success"]["rate"], ran.code, ran.summary["capacity"]) == (1, 3, None)
    gave_up = 'The target had not recovered 1 s after "production". With the load off, 6 of'
    assert any(reason.startswith(gave_up) for reason in ran.summary["reasons"][:2])


@pytest.mark.parametrize("signoff", [{"rate": 2, "baseline_tasks": 10**9}, {"users": 10**6}])
def test_a_plan_past_the_limits_of_a_stage_is_bad_input(signoff):
    with pytest.raises(BadInput, match=r"signoff: the stage .* is past a limit"):
        plan_of(signoff=signoff, slo=LOOSE).foreseen()
