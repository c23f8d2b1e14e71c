"""One real run with guards, held against the ledgers of the agent and of its service."""

import asyncio
from collections import Counter

import aiohttp
import pytest
from aiohttp import web

from tests.harness import free_port, profile_for, run, serving


class Shop:
    """An agent that sends a refund up to three times, and the service that makes refunds."""

    def __init__(self):
        self.gateway_url = ""
        self.offered = 0
        self.refused_orders, self.refunds = [], Counter()

    async def handle(self, request):
        body = await request.json()
        if request.path == "/refunds":
            self.refunds[body["order"]] += 1
            await asyncio.sleep(0.2)
            return web.json_response({"refunded": body["order"]})
        order = body["message"].split()[-1]
        for _ in range(3):
            if await self._refund(order):
                return web.json_response({"reply": order})
        return web.Response(status=500)

    async def _refund(self, order):
        self.offered += 1
        url = f"{self.gateway_url}/refunds"
        try:
            async with aiohttp.request("POST", url, json={"order": order}) as response:
                await response.read()
        except aiohttp.ClientError:
            return False
        if response.status == 503:
            self.refused_orders.append(order)
        return response.status == 200


def shop_profile(shop, url, stages):
    port = free_port()
    shop.gateway_url = f"http://127.0.0.1:{port}"
    orders = {
        "kind": "http",
        "listen": port,
        "upstream": url,
        "tools": {"refund": {"route": "POST /refunds", "writes": True}},
        "guards": {"concurrency": 2, "queue": "${QUEUE}", "cancel": True, "dedupe": True},
    }
    more = {"cost": {"prices": {"orders": {"call": 1}}}, "slo": {"success": 0.9}}
    return profile_for(url, stages, dependencies={"orders": orders}, **more)


@pytest.mark.slow
def test_the_figures_of_a_guarded_run_equal_the_ledgers(tmp_path):
    lost = {"dependency": "orders", "kind": "lost_reply", "probability": 0.5}
    stages = [
        {"name": "lossy", "users": 2, "tasks": 20, "faults": [lost]},
        {"name": "crowd", "users": 12, "tasks": 48},
    ]
    shop = Shop()
    with serving(shop.handle) as url:
        ran = run(tmp_path, shop_profile(shop, url, stages), env={"QUEUE": "3"})
    summary = ran.summary
    guards = summary["guards"]["orders"]
    assert guards["offered"] == summary["dependencies"]["orders"]["attempts"] == shop.offered
    assert guards["forwarded"] == summary["cost"]["spent"] == shop.refunds.total()
    assert guards["refused"] == {"queue": len(shop.refused_orders), "retry_budget": 0}
    assert guards["refused_tasks"] == len(set(shop.refused_orders)) > 0
    assert guards["refused_tasks_failed"] == summary["tasks"]["errored"]
    assert sum(each["guards"]["orders"]["offered"] for each in summary["stages"]) == shop.offered

    fired = summary["failure_modes"][0]["fired"]
    assert guards["deduped"] == guards["repeated_writes"] == fired > 0
    assert summary["dependencies"]["orders"]["failed_attempts"] == fired
    assert max(shop.refunds.values()) == 1
    assert (summary["duplicate_writes"], summary["unconfirmed_writes"]) == (0, 0)

    split = summary["stages"][1]["time_ms"]
    assert split["guards"] > 0
    parts = [split[key] for key in ("waiting", "agent", "backoff", "guards")]
    assert sum(parts) + split["dependencies"]["orders"] == pytest.approx(split["total"], abs=0.01)
    note = "same guards in production: orders (concurrency 2, queue 3, cancel, dedupe)."
    assert note in ran.words
    assert note in (ran.folder / "report.html").read_text()
