"""The sign-off programme: planned, searched in simulation, and run against a known limit."""

import asyncio
import json
import time

import pytest
from aiohttp import web

from loadgen.analysis.evidence import Evidence
from loadgen.analysis.run import assemble
from loadgen.analysis.summarise import summarise
from loadgen.profile.load import Source, load
from loadgen.records import Finished, StageStarted
from loadgen.runs.plan import Plan
from loadgen.workload.arrivals import length_s, offsets_s
from tests.analysis.builders import info, task
from tests.harness import ROOT, Echo, loadgen, profile_for, run, write_profile

LOOSE = {"success": 0.9, "p90": "20s"}


def plan_of(**more):
    profile = load(
        Source("p.yaml", json.dumps(profile_for("http://127.0.0.1:1", [], **more)), ".")
    ).profile
    return Plan(profile, profile.signoff)


def simulated_signoff(plan, limit, queue):
    """The search against a FIFO server of that rate, which refuses what its queue cannot hold."""
    events, tasks, at_s = [], [], 0.0

    def run_stage(stage, purpose):
        nonlocal at_s
        index, free_s, end_s = len(events), at_s, at_s + length_s(stage, plan.profile.seed)
        events.append(
            StageStarted(
                index, at_s, stage.model_dump(mode="json", exclude_none=True), end_s, purpose
            )
        )
        for place, offset_s in enumerate(offsets_s(stage, plan.profile.seed)):
            due_s = at_s + offset_s
            refused = (free_s - due_s) * limit > queue
            free_s = free_s if refused else max(free_s, due_s) + 1 / limit
            took_s, outcome = (0.001, "errored") if refused else (free_s - due_s + 0.1, "succeeded")
            tasks.append(
                task(
                    f"{index}-{place}",
                    due_s,
                    took_s,
                    outcome,
                    stage=index,
                    index=place,
                    reason="full",
                    deadline_s=600,
                )
            )
        at_s = max(free_s, end_s) + 10
        slo = plan.profile.slo.model_dump(mode="json", exclude_none=True)
        return Evidence(
            assemble(
                info(slo=slo, production=plan.signoff.load), tasks, [], [*events, Finished(at_s)]
            )
        )

    evidence = run_stage(plan.production().stages[-1], "production")
    steps = [evidence.step(evidence.run.stages[-1])]
    while (next_load := plan.next_load(steps)) is not None:
        evidence = run_stage(plan.search(next_load).stages[0], "search")
        steps.append(evidence.step(evidence.run.stages[-1]))
    return evidence


@pytest.mark.parametrize("queue", [10**9, 20])
@pytest.mark.parametrize("arrivals", ["poisson", "constant"])
@pytest.mark.parametrize("limit", [13, 20.3, 39, 41, 77, 99])
def test_the_search_ends_just_below_a_known_limit(limit, arrivals, queue):
    signoff = {"rate": 10, "stage": "20s", "search_up_to": 100, "arrivals": arrivals}
    capacity = simulated_signoff(
        plan_of(signoff=signoff, slo=LOOSE, seed=int(limit)), limit, queue
    ).capacity
    assert 0.85 * limit <= capacity.rate <= limit


@pytest.mark.parametrize(
    ("limit", "headroom", "verdict"),
    [(9.5, None, "fail"), (35, 3, "pass"), (25, 3, "fail"), (500, 5, "inconclusive")],
)
def test_production_must_be_sustainable_and_have_its_headroom(limit, headroom, verdict):
    slo = LOOSE | ({"headroom": headroom} if headroom else {})
    plan = plan_of(signoff={"rate": 10, "stage": "30s"}, slo=slo)
    assert summarise(simulated_signoff(plan, limit, 10**9)).verdict == verdict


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
        "production 30/s 60 s 1,800 3.6",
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
@pytest.mark.parametrize("limit", [35, 70, 130])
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
    assert ran.summary["reasons"][0].startswith(
        'The target had not recovered 1 s after "production".'
    )
