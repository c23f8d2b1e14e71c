"""The gateway stays open for an agent that goes on after its caller has left."""

import asyncio

import aiohttp
import pytest
from aiohttp import web

from loadgen.analysis.live.late_work import LateWork
from loadgen.failures import FailureKind
from tests.analysis.builders import call, task
from tests.harness import free_port, profile_for, run


@pytest.mark.slow
def test_a_refund_after_the_last_task_timed_out_is_seen(tmp_path, serve):
    gateway, ledger = free_port(), []

    async def shop(request):
        ledger.append(await request.json())
        return web.json_response({"refund": len(ledger)})

    async def agent(request):
        said = await request.json()
        await asyncio.sleep(2.5)
        async with aiohttp.ClientSession() as client:
            await client.post(f"http://127.0.0.1:{gateway}/refunds", json={"for": said["message"]})
        return web.json_response({"reply": said["message"]})

    tools = {"refund": {"route": "POST /refunds", "writes": True}}
    orders = {"kind": "http", "listen": gateway, "upstream": serve(shop), "tools": tools}
    stages = [{"name": "s", "users": 2, "tasks": 2}]
    more = {"deadline": "0.6s", "dependencies": {"orders": orders}, "slo": {"success": 0.5}}
    ran = run(tmp_path, profile_for(serve(agent), stages, **more))
    assert (ran.code, ran.summary["late_writes"], len(ledger)) == (1, 2, 2), ran.output
    assert "2 late writes with refund" in ran.words


def test_the_wait_follows_the_length_of_tasks_and_has_an_end():
    watch = LateWork()
    watch.add([task("a", 0, 60)], [])
    assert watch.watch_until_s() == 61
    watch.add([task("b", 40, 60, "timed_out", failure=FailureKind.DEADLINE)], [])
    assert watch.watch_until_s() == 161
    watch.add([], [call("b", 110, 10)])
    assert watch.watch_until_s() == 181
    watch.add([], [call("b", 270, 1)])
    assert watch.watch_until_s() == 280
