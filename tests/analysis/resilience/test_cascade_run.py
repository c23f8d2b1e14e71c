"""A planted cascade, through a whole run: the gateway's faults must meet the generator's turns."""

from collections import Counter

import aiohttp
import pytest
from aiohttp import web

from tests.harness import free_port, profile_for, run, serving

DEPTH, LENGTH = 6, 2


@pytest.mark.slow
def test_a_run_finds_how_far_a_corrupted_reply_misleads_an_agent(tmp_path):
    listen, misled = f"127.0.0.1:{free_port()}", Counter()

    async def handle(request):
        if request.method == "GET":
            return web.json_response({"total": 100})
        order = (await request.json())["message"]
        async with aiohttp.request("GET", f"http://{listen}/orders/{order}") as reply:
            if (await reply.json())["total"] != 100:
                misled[order] = LENGTH
        misled[order] -= 1
        return web.json_response({"reply": "wrong" if misled[order] >= 0 else "right"})

    turn = {"say": "{{ order }}", "expect": [{"contains": "right"}]}
    task = {"name": "t", "marks": ["order"], "turns": [turn] * DEPTH, "expect_order": ["lookup"]}
    fault = {"dependency": "orders", "kind": "corrupt", "field": "total", "probability": 0.1}
    with serving(handle) as url:
        tools = {"lookup": {"route": "GET /orders/{order}"}}
        orders = {"kind": "http", "listen": listen, "upstream": url, "tools": tools}
        stages = [{"name": "s", "users": 4, "tasks": 100, "faults": [fault]}]
        more = {"tasks": [task], "dependencies": {"orders": orders}, "slo": {"cascade_length": 1}}
        ran = run(tmp_path, profile_for(url, stages, **more))
    horizon = ran.summary["horizon"]
    assert ran.code == 1, ran.output
    assert len(horizon["cascade"]["matrix"]) > DEPTH
    for cell in horizon["cascade"]["matrix"]:
        assert cell["excess"]["rate"] == (cell["turn"] - cell["corrupted"] < LENGTH)
    assert horizon["process"]["score"]["rate"] == 1
    assert horizon["churn"]["rate"] == pytest.approx(1 - 1 / DEPTH, abs=0.03)
