"""The stock retries of real SDKs and frameworks, against the upstream's own ledger."""

import json
import time
from random import Random

import pytest
from aiohttp import web

from loadgen.wire.core.reply import Usage
from loadgen.wire.llm.apis import api_at
from tests.harness import ECHO_TASK, free_port, profile_for, run

pytestmark = pytest.mark.slow
TASKS, STEPS = 40, 2


def prompt(message):
    return [{"role": "user", "content": f"It is {time.time()}. {message}"}]


def with_openai(url):
    import openai

    chat = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="unused").chat.completions
    return lambda message: chat.create(model="m", messages=prompt(message))


def with_anthropic(url):
    import anthropic

    messages = anthropic.AsyncAnthropic(base_url=url, api_key="unused").messages
    return lambda message: messages.create(model="m", max_tokens=9, messages=prompt(message))


def with_langgraph(url):
    """The node is run again, with a new time in its prompt, once the SDK has given up."""
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.types import RetryPolicy

    model = ChatOpenAI(base_url=f"{url}/v1", api_key="unused", model="m")

    async def think(state):
        return {"messages": [await model.ainvoke(prompt(state["messages"][0].content))]}

    graph = StateGraph(MessagesState).add_node(think, retry_policy=RetryPolicy())
    compiled = graph.add_edge(START, "think").compile()
    return lambda message: compiled.ainvoke({"messages": [("user", message)]})


@pytest.mark.parametrize("client", [with_openai, with_anthropic, with_langgraph])
def test_amplification_equals_the_upstreams_ledger(tmp_path, serve, client):
    gateway, random, ledger, begun = free_port(), Random(1), [], []
    ask = client(f"http://127.0.0.1:{gateway}")

    async def model(request):
        ledger.append(status := 503 if random.random() < 0.6 else 200)
        server = api_at(request.path).server
        body = server.completion("m", "ok", [], Usage(5, 1))
        body = body if status == 200 else server.error(status, "busy")
        return web.json_response(json.loads(body), status=status)

    async def agent(request):
        message = (await request.json())["message"]
        try:
            for _ in range(STEPS):
                begun.append(message)
                await ask(message)
        except Exception:
            return web.Response(status=500)
        return web.json_response({"reply": message})

    dependencies = {"model": {"kind": "openai", "listen": gateway, "upstream": serve(model)}}
    stages = [{"name": "s", "rate": 10, "tasks": TASKS}]
    profile = profile_for(serve(agent), stages, tasks=[ECHO_TASK], dependencies=dependencies)
    figures = run(tmp_path, profile).summary["dependencies"]["model"]
    assert (figures["calls"], figures["attempts"]) == (len(begun), len(ledger))
    assert figures["amplification"] == len(ledger) / len(begun) > 1.5
    assert ("after_failure" in figures["retries_by"]) == (client is with_langgraph)
