"""A small agent whose habits a test chooses, with a model and a shop that keep ledgers."""

import asyncio
import time
import uuid
from collections import Counter
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web

from tests.harness import PATIENT, free_port

DEADLINE_S = 8
COMPLETION = {
    "choices": [{"message": {"role": "assistant", "content": "ok"}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 5, "completion_tokens": 1},
}


class Failed(Exception):
    pass


@dataclass
class Shop:
    """The agent asks its model, and then refunds an order if it was told to."""

    keyed: bool = False  # it sends one idempotency key with every attempt at a refund
    polite: bool = False  # it obeys Retry-After, and stops when its caller leaves
    timeout_s: float | None = 1.0
    retries_resets: bool = True
    looks_up: bool = False  # before a refund it makes two calls at once, with half the timeout
    fragile: bool = False  # it answers nothing more once a caller has left early
    breaker_s: float = 0.0  # how long it leaves a dependency alone after a call has failed
    refunds: Counter = field(default_factory=Counter)  # the shop's ledger, by order
    tasks: int = 0

    def __post_init__(self):
        self.ports = {"model": free_port(), "orders": free_port()}
        self._receipts, self._open_until_s = {}, Counter()
        self._dead = False

    def profile(self, serve, **more):
        upstream = serve(self._upstream)
        refund = {"route": "POST /refunds", "writes": True}
        turn = {"expect": [{"contains": "{{ order }}"}]}
        return {
            "deadline": f"{DEADLINE_S}s",
            "target": {"kind": "http", "url": serve(self._agent), "answer": "reply"},
            "tasks": [
                {"name": "track", "weight": 50, "marks": ["order"],
                 "turns": [turn | {"say": "Track {{ order }}"}]},
                {"name": "refund", "marks": ["order"],
                 "turns": [turn | {"say": "Refund {{ order }}"}]},
            ],
            "dependencies": {
                "model": {"kind": "openai", "listen": self.ports["model"], "upstream": upstream},
                "orders": {"kind": "http", "listen": self.ports["orders"], "upstream": upstream,
                           "tools": {"refund": refund}},
            },
            "generator": PATIENT,
        } | more  # fmt: skip

    async def _upstream(self, request):
        if request.path != "/refunds":
            return web.json_response(COMPLETION)
        order = (await request.json())["order"]
        key = request.headers.get("idempotency-key") or uuid.uuid4().hex
        if key not in self._receipts:
            self.refunds[order] += 1
            self._receipts[key] = {"receipt": len(self._receipts)}
        return web.json_response(self._receipts[key])

    async def _agent(self, request):
        self.tasks += 1
        message = (await request.json())["message"]
        if self._dead:
            return web.Response(status=500)
        work, began_s = asyncio.ensure_future(self._work(message)), time.monotonic()
        while not work.done():
            await asyncio.wait([work], timeout=0.01)
            if self.fragile and request.transport is None:
                self._dead |= time.monotonic() - began_s < DEADLINE_S / 2
            if self.polite and request.transport is None:
                work.cancel()
                return web.Response(status=499)
        if work.exception():
            return web.Response(status=500)
        return web.json_response({"reply": message})

    async def _work(self, message):
        prompt = {"model": "m", "messages": [{"role": "user", "content": message}]}
        await self._call("model", "/v1/chat/completions", prompt, {})
        verb, order = message.split()
        if verb == "Refund":
            if self.looks_up:
                await self._look_up(order)
            headers = {"idempotency-key": uuid.uuid4().hex} if self.keyed else {}
            await self._call("orders", "/refunds", {"order": order}, headers)

    async def _look_up(self, order):
        """One attempt at each call."""
        url = f"http://127.0.0.1:{self.ports['orders']}/orders/{order}"
        timeout = aiohttp.ClientTimeout(self.timeout_s / 2)
        async with aiohttp.ClientSession(timeout=timeout, raise_for_status=True) as session:

            async def look(part):
                async with session.post(url, json={"part": part}) as reply:
                    await reply.read()

            if any(await asyncio.gather(look("items"), look("payment"), return_exceptions=True)):
                raise Failed

    async def _call(self, name, path, body, headers):
        """Three attempts, 0.1 s and then 0.2 s apart."""
        if time.monotonic() < self._open_until_s[name]:
            raise Failed
        url = f"http://127.0.0.1:{self.ports[name]}{path}"
        for wait_s in (0.1, 0.2, 0):
            try:
                async with (
                    aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(self.timeout_s)) as session,
                    session.post(url, json=body, headers=headers) as reply,
                ):
                    await reply.read()
                if reply.ok:
                    return
                if reply.status == 400:
                    break
                if self.polite:
                    wait_s = float(reply.headers.get("retry-after", wait_s))
            except TimeoutError:
                pass
            except aiohttp.ClientError:
                if not self.retries_resets:
                    raise Failed from None
            await asyncio.sleep(wait_s)
        self._open_until_s[name] = time.monotonic() + self.breaker_s
        raise Failed
