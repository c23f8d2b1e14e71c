"""Agents that know nothing of loadgen, seen through the gateway of a real run."""

import asyncio
import time
from collections import Counter
from contextlib import contextmanager, suppress
from random import Random

import aiohttp
import pytest
from aiohttp import web

from tests.harness import (
    ECHO_TASK,
    PATIENT,
    finish,
    free_port,
    profile_for,
    run,
    wait_for,
    write_profile,
)
from tests.runs.spawning import ENDLESS, SLO, Terminal, assert_void, child_of


def behind_gateway(agent_url, port, dependency, stages, **more):
    dependencies = {"backend": {"listen": port} | dependency}
    return profile_for(agent_url, stages, dependencies=dependencies, **more)


@pytest.mark.parametrize("processes", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_attempts_duplicate_writes_and_leaks_equal_the_servers_ledgers(serve, tmp_path, processes):
    port, random = free_port(), Random(5)
    refunds, sent, leaked, orders = Counter(), Counter(), [], []

    async def shop(request):
        refunds[(await request.json())["order"]] += 1
        return web.json_response({"ok": True})

    async def agent(request):
        order = (await request.json())["message"].split()[-1]
        async with aiohttp.ClientSession() as session:
            for _ in range(5):
                sent[order] += 1
                try:
                    async with session.post(
                        f"http://127.0.0.1:{port}/refunds", json={"order": order}
                    ) as reply:
                        if reply.ok:
                            break
                except aiohttp.ClientError:
                    continue
        extra = ""
        if orders and random.random() < 0.1:
            extra = orders[-1]
            leaked.append(order)
        orders.append(order)
        return web.json_response({"reply": f"Refunded {order}. {extra}"})

    faults = [
        {"dependency": "backend", "kind": kind, "probability": 0.15}
        for kind in ("lost_reply", "status")
    ]
    dependency = {
        "kind": "http",
        "upstream": serve(shop),
        "tools": {"refund": {"route": "POST /refunds", "writes": True}},
    }
    task = ECHO_TASK | {
        "expect_calls": [{"tool": "refund", "args": {"order": "{{ word }}"}, "times": 1}]
    }
    stages = [{"name": "s", "rate": 60, "tasks": 150, "faults": faults}]
    more = {"slo": {"p95": "30s"}, "generator": PATIENT | {"gateway_processes": processes}}
    ran = run(
        tmp_path, behind_gateway(serve(agent), port, dependency, stages, tasks=[task], **more)
    )

    assert {call.get("process", 0) for call in ran.calls} == set(range(processes))
    summary, backend = ran.summary, ran.summary["dependencies"]["backend"]
    assert (backend["calls"], backend["attempts"], backend["unattributed"]) == (
        150,
        sent.total(),
        0,
    )
    assert summary["duplicate_writes"] == refunds.total() - len(refunds) > 0
    assert summary["leaks"] == len(leaked) > 0
    assert summary["tasks"]["wrong"] == len({o for o in orders if refunds[o] != 1} | set(leaked))
    assert {task["outcome"] for task in ran.tasks} == {
        "succeeded"
    }  # which is how it looks from outside
    assert (summary["verdict"], ran.code) == ("fail", 1)
    lost = summary["failure_modes"][0]
    assert lost["silently_wrong"] >= sum(count > 1 for count in refunds.values())


@contextmanager
def under_way(serve, folder, processes, duration, stubs=False, **generator):
    """A run whose agent is calling through the gateway. Gives it, and the gateway's processes."""
    port, seen = free_port(), []

    async def backend(request):
        seen.append(request.path)
        return web.json_response({})

    async def agent(request):
        message = (await request.json())["message"]
        async with aiohttp.ClientSession() as session:
            with suppress(aiohttp.ClientError):
                await session.post(f"http://127.0.0.1:{port}/", json={"q": message})
        return web.json_response({"reply": message})

    dependency = {"kind": "http", "upstream": serve(backend)}
    if stubs:
        dependency["tools"] = {"other": {"route": "GET /other", "stub": {}}}
    stages = [ENDLESS[0] | {"duration": duration}]
    generator = PATIENT | generator | {"gateway_processes": processes}
    profile = behind_gateway(serve(agent), port, dependency, stages, slo=SLO, generator=generator)
    with Terminal() as terminal:
        command = terminal.start("run", write_profile(folder, profile), "--out", folder / "out")
        wait_for(lambda: seen)
        first = child_of(command, "loadgen.gateway")
        yield command, [first, *first.children()]
        terminal.assert_empty()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("processes", "stubs", "advice"),
    [
        (1, False, "set `generator.gateway_processes` to 2 "),
        (2, False, "set `generator.gateway_processes` to 4 "),
        (1, True, "a core of its own, put a real server in place of each `stub`"),
    ],
)
def test_a_starved_gateway_is_inconclusive_and_says_what_to_add(
    serve, tmp_path, processes, stubs, advice
):
    with under_way(serve, tmp_path, processes, "4s", stubs, max_lag="0.3s") as (command, gateway):
        for _ in range(3):
            gateway[-1].suspend()
            time.sleep(0.8)
            gateway[-1].resume()
            time.sleep(0.1)
        ran = finish(command, tmp_path / "out")
    assert (ran.code, ran.summary["verdict"]) == (3, "inconclusive")
    (reason,) = (each for each in ran.summary["reasons"] if "The gateway could not keep up" in each)
    assert advice in reason and advice in ran.words


@pytest.mark.slow
@pytest.mark.parametrize(
    ("place", "harm", "cause"),
    [
        (1, "kill", "The gateway's process 2 of 2 died."),
        (1, "suspend", "The gateway's process 2 of 2 stopped answering"),
        (0, "kill", "The gateway was killed by SIGKILL"),
    ],
)
def test_a_lost_gateway_process_voids_the_run(serve, tmp_path, place, harm, cause):
    with under_way(serve, tmp_path, 2, "2m") as (command, gateway):
        getattr(gateway[place], harm)()
        assert_void(finish(command, tmp_path / "out"), cause)


DYING_WORKER = """
import os
from locust import events
from locust.runners import WorkerRunner
from loadgen.swarm import ProfileUser

class Agent(ProfileUser):
    pass

def die(**_):
    print("last words of a worker", flush=True)
    os._exit(1)

"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "when",
    [
        "os.register_at_fork(after_in_child=die)",
        "events.init.add_listener(lambda runner, **_: isinstance(runner, WorkerRunner) and die())",
    ],
    ids=["before it connects", "once it has"],
)
def test_a_worker_that_dies_at_the_start_ends_the_run(tmp_path, when):
    (tmp_path / "dying.py").write_text(DYING_WORKER + when)
    profile = profile_for(f"http://127.0.0.1:{free_port()}", ENDLESS)
    options = ("--processes", 2, "--locustfile", tmp_path / "dying.py")
    ran = run(tmp_path, profile, *options, timeout_s=50)
    assert ran.code == 4, ran.output
    assert "a worker died before the run began" in ran.words and "last words" in ran.words
    assert not ran.folder.exists()


def sdk_agent(framework, base_url):
    if framework == "openai":
        import openai

        client = openai.AsyncOpenAI(base_url=base_url, api_key="unused")
        return lambda text: client.chat.completions.create(
            model="m", messages=[{"role": "user", "content": text}]
        )

    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.types import RetryPolicy

    model = ChatOpenAI(model="m", base_url=base_url, api_key="unused")

    async def node(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_node("model", node, retry_policy=RetryPolicy())
    compiled = graph.add_edge(START, "model").compile()
    return lambda text: compiled.ainvoke({"messages": [("user", text)]})


@pytest.mark.slow
@pytest.mark.parametrize("say", ["Say {{ word }}", "Hello"], ids=["marked", "identical"])
@pytest.mark.parametrize(("framework", "amplification"), [("openai", 3), ("langgraph", 9)])
def test_real_clients_show_their_amplification_with_no_tracing(
    serve, tmp_path, framework, amplification, say
):
    port, requests = free_port(), []
    ask = sdk_agent(framework, f"http://127.0.0.1:{port}/v1")

    async def model(request):
        requests.append(request.headers.get("traceparent"))
        return web.json_response({"error": {"message": "down"}}, status=503)

    async def agent(request):
        try:
            await ask((await request.json())["message"])
        except Exception as error:
            return web.json_response({"error": type(error).__name__}, status=502)
        return web.json_response({"reply": "unexpected"})

    tasks = [{"name": "t", "marks": ["word"], "turns": [{"say": say}]}]
    dependency, stages = (
        {"kind": "openai", "upstream": serve(model)},
        [{"name": "s", "rate": 5, "tasks": 10}],
    )
    summary = run(
        tmp_path, behind_gateway(serve(agent), port, dependency, stages, tasks=tasks)
    ).summary
    backend = summary["dependencies"]["backend"]
    assert (backend["amplification"], backend["attempts"]) == (amplification, len(requests))
    assert (set(requests), summary["tasks"]["errored"]) == ({None}, 10)
    assert backend["unattributed"] == (say == "Hello")


OUTAGE = {"kind": "latency", "delay": "1s", "after": "3s", "for": "2s"}


@pytest.mark.slow
@pytest.mark.alone
@pytest.mark.parametrize(
    ("attempts", "rate", "fault", "storm"),
    [
        pytest.param(4, 30, OUTAGE, True, id="an outage and blind retries"),
        pytest.param(4, 15, {"kind": "status", "probability": 0.35}, False, id="steady flakiness"),
        pytest.param(1, 70, None, False, id="overload without retries"),
    ],
)
def test_a_storm_and_two_near_misses_over_real_sockets(
    serve, tmp_path, attempts, rate, fault, storm
):
    port, free_s = free_port(), 0.0

    async def backend(request):
        """First in, first out, at 40 a second, whether or not the caller is still there."""
        nonlocal free_s
        free_s = max(free_s, time.monotonic()) + 1 / 40
        await asyncio.sleep(free_s - time.monotonic())
        return web.json_response({})

    async def agent(request):
        message = (await request.json())["message"]
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(0.6)) as session:
            for _ in range(attempts):
                try:
                    async with session.post(
                        f"http://127.0.0.1:{port}/", json={"q": message}
                    ) as reply:
                        if reply.ok:
                            return web.json_response({"reply": message})
                except (TimeoutError, aiohttp.ClientError):
                    continue
        return web.Response(status=503)

    stage = {"name": "s", "rate": rate, "duration": "18s", "arrivals": "constant"}
    stage["faults"] = [{"dependency": "backend"} | fault] if fault else []
    dependency = {"kind": "http", "upstream": serve(backend)}
    summary = run(tmp_path, behind_gateway(serve(agent), port, dependency, [stage])).summary
    assert [found["self_sustaining"] for found in summary["storms"]] == [True] * storm
    backend_figures = summary["dependencies"]["backend"]
    assert (
        backend_figures["amplification"] > 1.3
        if attempts > 1
        else backend_figures["failed_calls"] > 500
    )
