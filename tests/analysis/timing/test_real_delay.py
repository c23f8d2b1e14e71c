"""A real run whose gateway is held up for known times, against the agent's own ledger."""

import asyncio
import json
import sys
import time
from contextlib import asynccontextmanager
from statistics import mean

import psutil
import pytest
from aiohttp import web

from tests.analysis.timing.ledger_agent import chunk
from tests.harness import ECHO_TASK, finish, free_port, profile_for, serving, start, write_profile

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="it needs the kernel's packet stamps"),
]

TASKS, HOLD_S, MODEL_S = 5, 0.1, 0.2


class HoldingAgent:
    """An agent and its model, which stop the gateway while a request or a reply waits in it.

    Each turn calls the model, streams a first token, and calls the model again.
    """

    def __init__(self, port):
        self.port, self.command = port, None
        # For each call: how long it surely waited, and all its time that was not the model's.
        self.least_s, self.most_s = [], []

    async def handle(self, request):
        body = await request.json()
        if request.path == "/v1/chat/completions":
            return await self._model(request)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for step in ("first", "second"):
            await self._call(f"{step}: {body['message']}")
            await response.write(b"data: %b\n\n" % json.dumps({"reply": body["message"]}).encode())
            await asyncio.sleep(MODEL_S)
        return response

    async def _call(self, text):
        asked = {"model": "m", "stream": True, "messages": [{"role": "user", "content": text}]}
        body = json.dumps(asked)
        head = (
            "POST /v1/chat/completions HTTP/1.1\r\nhost: gateway\r\nconnection: close\r\n"
            f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
        )
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        self.least_s.append(0)
        self.most_s.append(0)
        async with self._gateway_stopped():
            began_s = time.monotonic()
            writer.write((head + body).encode())
        assert b"[DONE]" in await reader.read()
        self.most_s[-1] += time.monotonic() - began_s
        writer.close()

    async def _model(self, request):
        began_s = time.monotonic()
        await asyncio.sleep(MODEL_S)
        token = chunk(choices=[{"delta": {"content": "word"}, "finish_reason": "stop"}])
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        async with self._gateway_stopped():
            self.most_s[-1] -= time.monotonic() - began_s
            await response.prepare(request)
            await response.write_eof(token + b"data: [DONE]\n\n")
        return response

    @asynccontextmanager
    async def _gateway_stopped(self):
        children = psutil.Process(self.command.pid).children()
        (gateway,) = (each for each in children if "loadgen.gateway" in each.cmdline())
        gateway.suspend()
        try:
            while gateway.status() != psutil.STATUS_STOPPED:
                await asyncio.sleep(0.001)
            yield
            sent_s = time.monotonic()
            await asyncio.sleep(HOLD_S)
            self.least_s[-1] += time.monotonic() - sent_s
        finally:
            gateway.resume()


def test_the_gateways_delay_is_what_the_agent_and_its_model_saw(tmp_path):
    agent = HoldingAgent(free_port())
    with serving(agent.handle) as url:
        profile = profile_for(
            url,
            [{"name": "peak", "users": 1, "tasks": TASKS}],
            dependencies={"model": {"kind": "openai", "listen": agent.port, "upstream": url}},
            tasks=[ECHO_TASK],
            slo={"ttft_p50": "10s"},
        )
        out = tmp_path / "out"
        agent.command = start("run", write_profile(tmp_path, profile), "--out", out)
        ran = finish(agent.command, out)
    assert len(agent.least_s) == 2 * TASKS == 2 * ran.summary["tasks"]["succeeded"]
    delay = ran.summary["loadgen_delay_ms"]
    for kind, calls, chosen in (("latency", 2, slice(None)), ("ttft", 1, slice(0, None, 2))):
        least_ms, most_ms = (
            calls * mean(each[chosen]) * 1000 for each in (agent.least_s, agent.most_s)
        )
        print(kind, "had", delay[kind]["gateway"], "and the ledger", least_ms, "to", most_ms)
        assert 0.9 * least_ms <= delay[kind]["gateway"] <= 1.1 * most_ms
    assert "loadgen itself added about" in ran.words
    assert "was loadgen's own delay" in ran.words
