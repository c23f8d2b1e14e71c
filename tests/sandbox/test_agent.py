import asyncio
import time
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from loadgen.profile.models.dependencies import SimulatedModel
from tests.sandbox.rig import INSTANT, ledger, sandbox

pytestmark = pytest.mark.anyio

TRACE = "00-" + "a" * 32 + "-" + "b" * 16 + "-01"


async def chat(addresses, http, message, conversation="c"):
    sent = {"conversation": conversation, "message": message}
    url = f"{addresses.agent}/chat"
    async with http.post(url, json=sent, headers={"traceparent": TRACE}) as response:
        return response.status, await response.json()


@asynccontextmanager
async def agent_before(dependency, handler, **changes):
    """An agent whose model or tools are `handler(request, count)`, and the requests it got."""
    seen = []

    async def record(request):
        seen.append((time.monotonic(), request.headers))
        return await handler(request, len(seen))

    async with RawTestServer(record) as server:
        changes[f"{dependency}_url"] = str(server.make_url("/"))
        async with sandbox(**changes) as agent:
            yield agent, seen


def reset(request):
    request.transport.abort()
    return web.Response()


@pytest.mark.parametrize("policy", ["blind", "budgeted"])
async def test_conversations_stay_apart_and_each_refunds_once(policy):
    async def task(order):
        await chat(*agent, f"Where is order {order}?", order)
        status, answer = await chat(*agent, "Refund it.", order)
        assert status == 200
        assert f"{order}, status is refunded" in answer["reply"]

    async with sandbox(policy=policy) as agent:
        await asyncio.gather(*(task(f"A-{number}") for number in range(10)))
        assert await ledger(*agent) == {"requests": 20, "refunds": 10, "double_refunds": 0}


@pytest.mark.parametrize(("policy", "doubles"), [("blind", 1), ("budgeted", 0)])
async def test_a_lost_reply_refunds_twice_without_an_idempotency_key(policy, doubles):
    async def lose_the_first(request, count):
        url, data = addresses.tools + request.path, await request.read()
        async with http.post(url, data=data, headers=request.headers) as upstream:
            return reset(request) if count == 1 else web.json_response(await upstream.json())

    async with (
        sandbox() as (addresses, http),
        agent_before("tools", lose_the_first, policy=policy) as (agent, _),
    ):
        assert (await chat(*agent, "Refund A-17"))[0] == 200
        counts = await ledger(addresses, http)
    assert counts == {"requests": 2, "refunds": 1 + doubles, "double_refunds": doubles}


# Budgeted: 20 first attempts and the 10 retries in reserve, plus at most 20 x 0.2 earned.
@pytest.mark.parametrize(("policy", "least", "most"), [("blind", 160, 160), ("budgeted", 30, 34)])
async def test_only_a_budget_keeps_an_outage_from_multiplying_requests(policy, least, most):
    async with sandbox(policy=policy, tool_error_rate=1) as agent:
        results = await asyncio.gather(*(chat(*agent, "Refund A-17", n) for n in range(20)))
        assert least <= (await ledger(*agent))["requests"] <= most
    assert all(status == 503 and "refund" in answer["error"] for status, answer in results)


async def test_the_http_client_never_resends_on_a_reused_connection():
    async def break_after_one(request, count):
        return web.json_response({}) if count == 1 else reset(request)

    async with agent_before("tools", break_after_one) as (agent, seen):
        assert [(await chat(*agent, "Where is A-17?"))[0] for _ in range(2)] == [200, 503]
    assert len(seen) == 1 + 3


async def test_budgeted_waits_as_long_as_retry_after_asks():
    async def busy_once(request, count):
        status = 429 if count == 1 else 200
        return web.json_response({}, status=status, headers={"Retry-After": "0.4"})

    async with agent_before("tools", busy_once) as (agent, seen):
        await chat(*agent, "Where is A-17?")
    assert seen[1][0] - seen[0][0] >= 0.39


@pytest.mark.parametrize(
    ("policy", "status", "attempts"), [("blind", 503, 8), ("budgeted", 502, 1)]
)
async def test_only_blind_retries_a_400_and_every_attempt_is_traced(policy, status, attempts):
    async def refuse(request, count):
        return web.Response(status=400)

    async with agent_before("model", refuse, policy=policy) as (agent, seen):
        assert (await chat(*agent, "Hello"))[0] == status
    assert [headers["traceparent"] for _, headers in seen] == [TRACE] * attempts


@pytest.mark.parametrize(("policy", "carries_on"), [("blind", True), ("budgeted", False)])
async def test_only_blind_carries_on_after_its_caller_hung_up(policy, carries_on):
    retried = asyncio.Event()

    async def never_answer(request, count):
        if count == 1:
            caller.cancel()
        else:
            retried.set()
        await asyncio.Event().wait()

    async with agent_before("model", never_answer, policy=policy, timeout_s=0.25) as (agent, _):
        caller = asyncio.create_task(chat(*agent, "Hello"))
        waiter = asyncio.create_task(retried.wait())
        await asyncio.wait([waiter], timeout=10 if carries_on else 0.8)
        waiter.cancel()
    assert retried.is_set() == carries_on


@pytest.mark.parametrize(("policy", "attempts", "keys"), [("blind", 8, 0), ("budgeted", 3, 1)])
async def test_each_attempt_at_a_refund_has_new_words_and_a_new_id(policy, attempts, keys):
    bodies = []

    async def busy(request, count):
        bodies.append(await request.json())
        return web.Response(status=503)

    async with agent_before("tools", busy, policy=policy) as (agent, seen):
        await chat(*agent, "Refund A-17")
    distinct = {name: len({body[name] for body in bodies}) for name in bodies[0]}
    assert distinct == {"order": 1, "reason": attempts, "request_id": attempts}
    assert len({headers["X-Request-Id"] for _, headers in seen}) == attempts
    assert len({headers.get("Idempotency-Key") for _, headers in seen} - {None}) == keys


async def test_each_attempt_at_the_model_tells_the_time():
    prompts = []

    async def busy(request, count):
        prompts.append((await request.json())["messages"][0]["content"])
        await asyncio.sleep(0.005)
        return web.Response(status=503)

    async with agent_before("model", busy, policy="blind") as (agent, _):
        await chat(*agent, "Hello")
    assert len(set(prompts)) == 8


async def test_a_miscopied_order_is_never_refunded():
    async with sandbox(model=SimulatedModel(**INSTANT, slip_rate=1)) as agent:
        _, answer = await chat(*agent, "Refund A-17")
        assert (answer["reply"][:5], (await ledger(*agent))["refunds"]) == ("Sorry", 0)
