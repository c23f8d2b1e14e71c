"""A stage's faults stay out of the figures of the stage before it."""

import asyncio

import aiohttp
import pytest
from aiohttp import web

from loadgen.faults.isolation import could_harm_earlier_tasks
from loadgen.profile.models.profile import Profile
from tests.analysis.builders import fault, stage
from tests.harness import free_port, profile_for, run


def with_orders(url, stages, port=9, upstream="http://127.0.0.1:1"):
    orders = {"kind": "http", "listen": port, "upstream": upstream}
    return profile_for(url, stages, dependencies={"orders": orders}, deadline="30s")


@pytest.mark.parametrize(
    ("earlier", "faults", "waits"),
    [
        ({}, [], False),
        ({}, [fault(for_s=5)], True),
        ({}, [fault(29, 5)], True),
        ({}, [fault(30, 5)], False),
        ({"deadline": "50s"}, [fault(30, 5)], True),
        ({}, [fault()], True),
        ({"faults": [fault()]}, [fault()], False),
        ({"role": "drill"}, [fault(for_s=5)], False),
        ({"role": "warmup"}, [fault(for_s=5)], False),
    ],
)
def test_a_stage_waits_only_if_its_faults_could_reach_measured_tasks(earlier, faults, waits):
    stages = [stage("a", **earlier), stage("b", faults=faults)]
    profile = Profile.model_validate(with_orders("http://127.0.0.1:1", stages))
    assert could_harm_earlier_tasks(profile, *profile.stages) == waits


@pytest.mark.slow
def test_slow_untraced_tasks_never_meet_the_next_stages_outage(serve, tmp_path):
    port = free_port()

    async def orders(request):
        return web.json_response({})

    async def agent(request):
        message = (await request.json())["message"]
        await asyncio.sleep(0.5)
        async with aiohttp.request("GET", f"http://127.0.0.1:{port}/stock") as reply:
            return web.json_response({"reply": message}, status=reply.status)

    steady = {"rate": 20, "arrivals": "constant"}
    stages = [stage("peak", 1, **steady), stage("down", 1, faults=[fault()], **steady)]
    summary = run(tmp_path, with_orders(serve(agent), stages, port, serve(orders))).summary
    assert [each["success"]["rate"] for each in summary["stages"]] == [1, 0]
