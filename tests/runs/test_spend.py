"""Spend, the cap and token quotas in whole runs, against the model's own ledger."""

import asyncio
import time
from collections import Counter
from contextlib import suppress

import pytest
from aiohttp import ClientSession, ClientTimeout, web

from loadgen.wire.core.reply import Usage
from loadgen.wire.llm.apis import APIS
from tests.harness import ECHO_TASK, PATIENT, free_port, profile_for, run

pytestmark = pytest.mark.slow
PRICES = {"model": {"input": 3, "output": 15}}
USAGE = Usage(2000, 400)
EACH = (2000 * 3 + 400 * 15) / 1e6
each_path = pytest.mark.parametrize("path", ["own loop", "gateway"])


class Model:
    """Bills every request that it gets. The first `slow` of each prompt take `delay_s`."""

    def __init__(self, kind="openai", delay_s=0.0, slow=10**6, usage=USAGE):
        self.kind, self.billed_s = kind, []
        self._delay_s, self._slow, self._usage = delay_s, slow, usage
        self._tries = Counter()

    async def handle(self, request):
        body, server = await request.json(), APIS[self.kind].server
        said = APIS[self.kind].user_texts(body)[-1]
        self.billed_s.append(time.monotonic())
        self._tries[said] += 1
        stream = server.stream("m", [said, *[" the"] * 395], [], self._usage)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        with suppress(ConnectionError):
            await response.prepare(request)
            await response.write(stream.opening + b"".join(stream.tokens[:10]))
            if self._tries[said] <= self._slow:
                await asyncio.sleep(self._delay_s)
            await response.write(b"".join(stream.tokens[10:]) + stream.closing)
        return response


def through_the_gateway(serve, model, stages, tries=1, steps=1, timeout_s=30, **more):
    """A profile of an agent that makes `steps` calls to the model, each of up to `tries`."""
    api, listen = APIS[model.kind], f"127.0.0.1:{free_port()}"

    async def ask(client, message):
        body = api.client.request(None, [{"role": "user", "content": message}], [], True)
        for _ in range(tries):
            with suppress(TimeoutError):
                async with client.post(api.url(f"http://{listen}/v1"), json=body) as reply:
                    await reply.read()
                    return reply.ok
        return False

    async def agent(request):
        message = (await request.json())["message"]
        async with ClientSession(timeout=ClientTimeout(timeout_s)) as client:
            for _ in range(steps):
                if not await ask(client, message):
                    return web.Response(status=502)
        return web.json_response({"reply": message})

    dependency = {"kind": model.kind, "listen": listen, "upstream": serve(model.handle)}
    return profile_for(serve(agent), stages, dependencies={"model": dependency}, **more)


def profile_on(path, serve, model, stages, tries=1, timeout_s=30, **more):
    if path == "gateway":
        return through_the_gateway(serve, model, stages, tries, timeout_s=timeout_s, **more)
    target = {"kind": model.kind, "url": serve(model.handle), "model": "m", "stream": True}
    target |= {"timeout": f"{timeout_s}s", "retry": {"attempts": tries}}
    return {"target": target, "tasks": [ECHO_TASK], "stages": stages, "generator": PATIENT} | more


@each_path
@pytest.mark.parametrize("kind", APIS)
def test_abandoned_streams_are_estimated_and_decide_nothing(tmp_path, serve, kind, path):
    model = Model(kind, delay_s=4, slow=1)
    stages, slo = [{"name": "load", "rate": 10, "tasks": 12}], {"cost_per_task": 1.5 * EACH}
    profile = profile_on(path, serve, model, stages, 3, 1.5, cost={"prices": PRICES}, slo=slo)
    ran = run(tmp_path, profile)
    cost, abandoned = ran.summary["cost"], len(model.billed_s) - 12
    assert cost["spent"] == pytest.approx(EACH * len(model.billed_s), rel=0.02)
    assert cost["estimated_attempts"] == {"model": abandoned} and abandoned >= 12
    wasted = ran.summary["dependencies"]["model"]["wasted_tokens"]
    assert wasted == pytest.approx(2400 * abandoned, rel=0.02)
    assert cost["tokens_per_step"] == pytest.approx(2400, rel=0.02)
    assert [each["result"] for each in ran.summary["objectives"]] == ["inconclusive"]
    assert "estimated" in ran.words
    for report in ("report.html", "report.md", "junit.xml"):
        assert "estimated" in (ran.folder / report).read_text()


@each_path
def test_an_attempt_that_never_reached_the_model_costs_nothing(tmp_path, serve, path):
    model, fault = Model(), {"dependency": "model", "kind": "reset", "probability": 0.5}
    stages = [{"name": "load", "rate": 20, "tasks": 20, "faults": [fault]}]
    prices = {"model": PRICES["model"] | {"call": 1}}
    ran = run(tmp_path, profile_on(path, serve, model, stages, cost={"prices": prices}))
    cost = ran.summary["cost"]
    assert cost["spent"] == pytest.approx((1 + EACH) * len(model.billed_s))
    assert cost["estimated_attempts"] == {} and len(model.billed_s) < len(ran.calls)


@pytest.mark.parametrize(
    ("load", "steps", "delay_s"),
    [({"rate": 5}, 1, 4), ({"rate": 5}, 8, 1), ({"users": 20}, 8, 1), ({"users": 20}, 1, 2)],
    ids=["one slow call", "many calls", "users with many calls", "users in step"],
)
def test_the_cap_is_kept_with_much_in_flight(tmp_path, serve, load, steps, delay_s):
    model, stages = Model(delay_s=delay_s), [{"name": "load", "duration": "60s"} | load]
    cost = {"prices": PRICES, "cap": 70 * EACH}
    ran = run(tmp_path, through_the_gateway(serve, model, stages, steps=steps, cost=cost))
    assert ran.code == 3 and "stopped at its spend cap" in ran.words
    assert 35 <= len(model.billed_s) <= 73
    assert ran.summary["cost"]["spent"] == pytest.approx(EACH * len(model.billed_s), rel=0.02)


def test_the_cap_is_kept_by_an_agent_that_works_on_after_its_deadline(tmp_path, serve):
    model, stages = Model(delay_s=1), [{"name": "load", "rate": 3, "duration": "60s"}]
    more = {"cost": {"prices": PRICES, "cap": 70 * EACH}, "deadline": "2s"}
    ran = run(tmp_path, through_the_gateway(serve, model, stages, steps=30, **more))
    # Each of the dozen conversations then at work may have one call under way when it closes.
    assert ran.code == 3 and 35 <= len(model.billed_s) <= 70 + 15


def test_the_expected_cost_keeps_the_cap_before_any_task_has_ended(tmp_path, serve):
    asked = []

    async def agent(request):
        asked.append(message := (await request.json())["message"])
        await asyncio.sleep(8)
        return web.json_response({"reply": message, "read": 2000, "written": 400})

    cost = {"prices": {"agent": PRICES["model"]}, "cap": 20 * EACH, "expected_per_task": EACH}
    profile = profile_for(serve(agent), [{"name": "load", "rate": 5, "duration": "60s"}], cost=cost)
    profile["target"] |= {"input_tokens": "read", "output_tokens": "written"}
    ran = run(tmp_path, profile)
    assert 10 <= len(asked) == ran.summary["tasks"]["succeeded"] <= 20


def test_a_run_that_fits_under_its_cap_is_left_alone(tmp_path, serve):
    model, stages = Model(delay_s=1), [{"name": "load", "rate": 5, "tasks": 20}]
    cost = {"prices": PRICES, "cap": 50 * EACH}
    ran = run(tmp_path, through_the_gateway(serve, model, stages, steps=2, cost=cost))
    assert (ran.code, len(model.billed_s)) == (0, 40) and "cap" not in ran.words.split()


def test_a_cap_on_tokens_that_nobody_reports_stops_the_run(tmp_path, serve):
    stages = [{"name": "load", "rate": 10, "duration": "60s"}]
    cost = {"prices": {"agent": PRICES["model"]}, "cap": 5}
    ran = run(tmp_path, through_the_gateway(serve, Model(), stages, cost=cost))
    assert ran.code == 3 and len(ran.tasks) < 100
    assert 'cannot be kept: "agent" reports no token counts' in ran.summary["reasons"][0]


@each_path
def test_a_token_quota_is_kept_by_slow_streams_with_no_counts(tmp_path, serve, path):
    model = Model(delay_s=1, usage=None)
    quota = {"dependency": "model", "kind": "rate_limit", "tokens": 4400, "per": "3s"}
    stages = [{"name": "load", "rate": 12, "duration": "7s", "faults": [quota]}]
    generator = PATIENT | ({"gateway_processes": 2} if path == "gateway" else {})
    run(tmp_path, profile_on(path, serve, model, stages, generator=generator))
    starts_s = model.billed_s
    peak = max(sum(at_s <= other < at_s + 2.7 for other in starts_s) for at_s in starts_s)
    assert 8 <= peak <= 11  # of 400 tokens and a short prompt
