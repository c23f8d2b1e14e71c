"""What the sandbox's tests share: a virtual clock, requests, and a sandbox on free ports."""

import asyncio
import json
import selectors
from contextlib import asynccontextmanager

import aiohttp

from loadgen.profile.models.dependencies import SimulatedModel
from loadgen.sandbox.model import Simulator
from loadgen.sandbox.serve import Settings, running

INSTANT = {"overhead": 0, "prefill": 0, "per_token": 0}


class _Skipping(selectors.SelectSelector):
    now_s = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "everything is waiting, and no timer is set"
        self.now_s += timeout
        return []


class _VirtualLoop(asyncio.SelectorEventLoop):
    """Jumps to the next timer where a real loop would sleep."""

    def __init__(self):
        self._clock = _Skipping()
        super().__init__(self._clock)

    def time(self):
        return self._clock.now_s


def on_virtual_clock(coroutine):
    with asyncio.Runner(loop_factory=_VirtualLoop) as runner:
        return runner.run(coroutine)


def now_s():
    return asyncio.get_running_loop().time()


def simulator(seed=1, **settings):
    return Simulator(SimulatedModel(**INSTANT | settings), seed)


def user(text):
    return {"role": "user", "content": text}


def tool(name, description, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    function = {"name": name, "description": description, "parameters": schema}
    return {"type": "function", "function": function}


def body(*messages, **fields):
    return json.dumps({"messages": messages, **fields}).encode()


TEXT = {"type": "string"}
SHOP = [
    tool("lookup", "Look up an order.", order=TEXT),
    tool("refund", "Refund an order.", order=TEXT),
]


def settings(**changes):
    ports = {"agent_port": 0, "model_port": 0, "tools_port": 0}
    return Settings(**ports | {"model": SimulatedModel(**INSTANT), "timeout_s": 10} | changes)


@asynccontextmanager
async def sandbox(**changes):
    async with running(settings(**changes)) as addresses, aiohttp.ClientSession() as http:
        yield addresses, http


async def ledger(addresses, http):
    async with http.get(f"{addresses.tools}/ledger") as response:
        return await response.json()
