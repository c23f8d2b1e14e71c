"""An agent, its model and its tool on one server, with their own ledger of where time went."""

import asyncio
import json
import time
from collections import Counter, defaultdict
from contextlib import contextmanager

import aiohttp
from aiohttp import web

GAP_S, TOKENS = 0.01, 24


def chunk(**fields):
    return b"data: %b\n\n" % json.dumps({"object": "chat.completion.chunk"} | fields).encode()


class LedgerAgent:
    """Each turn waits for a worker, works, asks the model, calls the tool and asks again."""

    def __init__(self, workers=1000, tool_s=0.03, backoff_s=None):
        self.model_url = self.tool_url = ""
        self.spent_s = Counter()
        self.token_ms = defaultdict(list)  # as the model sent them, by tokens in a chunk
        self.relay_ms = []  # the time per token at which the agent passed them on
        self.output_tokens = 0
        self._workers = asyncio.Semaphore(workers)
        self._tool_s, self._backoff_s = tool_s, backoff_s
        self._refused = set()

    async def handle(self, request):
        body = await request.json()
        if request.path == "/lookup":
            return await self._tool(body)
        if request.path == "/v1/chat/completions":
            return await self._model(request, body)
        if request.path == "/relay":
            return await self._relay(request, body["message"])
        with self._timed("waiting"):
            await self._workers.acquire()
        try:
            await self._turn(body["message"])
        finally:
            self._workers.release()
        return web.json_response({"reply": body["message"]})

    @contextmanager
    def _timed(self, part):
        began_s = time.monotonic()
        yield
        self.spent_s[part] += time.monotonic() - began_s

    async def _turn(self, message):
        async with aiohttp.ClientSession() as session:

            async def post(part, url, body):
                with self._timed(part):
                    async with session.post(url, json=body) as response:
                        await response.read()
                        return response.status

            messages = [{"role": "user", "content": message}]
            asked = {"model": "m", "stream": True, "messages": messages}
            await post("model", f"{self.model_url}/v1/chat/completions", asked)
            with self._timed("agent"):
                await asyncio.sleep(0.05)
            while await post("orders", f"{self.tool_url}/lookup", {"order": message}) != 200:
                with self._timed("backoff"):
                    await asyncio.sleep(self._backoff_s)
            messages.append({"role": "user", "content": "It is packed."})
            await post("model", f"{self.model_url}/v1/chat/completions", asked)

    async def _relay(self, request, message):
        """Passes the model's tokens on at a fifth of their pace, and gives no count of them."""
        asked = {"model": "m", "stream": True, "messages": [{"role": "user", "content": message}]}
        url = f"{self.model_url}/v1/chat/completions"
        async with aiohttp.ClientSession() as session, session.post(url, json=asked) as reply:
            await reply.read()
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        sent_s = []
        for _ in range(TOKENS):
            sent_s.append(time.monotonic())
            await response.write(b'data: {"reply": "word "}\n\n')
            await asyncio.sleep(5 * GAP_S)
        self.relay_ms.append((sent_s[-1] - sent_s[0]) * 1000 / (TOKENS - 1))
        return response

    async def _tool(self, body):
        if self._backoff_s and body["order"] not in self._refused:
            self._refused.add(body["order"])
            return web.json_response({"error": "busy"}, status=503)
        await asyncio.sleep(self._tool_s)
        return web.json_response({"status": "packed"})

    async def _model(self, request, body):
        """Streams TOKENS tokens, as many to a chunk as the digit that begins the message."""
        said = body["messages"][0]["content"]
        size = int(said[0]) if said[0].isdigit() else 1
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        began_s, sent_s = time.monotonic(), []
        for made in range(size, TOKENS + 1, size):
            await asyncio.sleep(began_s + made * GAP_S - time.monotonic())
            sent_s.append(time.monotonic())
            await response.write(chunk(choices=[{"delta": {"content": "word " * size}}]))
        self.token_ms[size].append((sent_s[-1] - sent_s[0]) * 1000 / (TOKENS - size))
        self.output_tokens += TOKENS
        await asyncio.sleep(GAP_S)
        await response.write(chunk(choices=[{"delta": {}, "finish_reason": "stop"}]))
        await asyncio.sleep(GAP_S)
        usage = {"prompt_tokens": 10, "completion_tokens": TOKENS}
        await response.write(chunk(choices=[], usage=usage))
        await asyncio.sleep(GAP_S)
        await response.write(b"data: [DONE]\n\n")
        return response
