"""A model of limited capacity, and a profile under which the LangGraph agent storms it.

It serves 10 requests a second, and the load is 5. A burst fills its queue, where a request waits
for longer than the agent's timeout. Every call then makes three attempts: 15 a second, for ever.
"""

import asyncio
import json
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from loadgen.wire.core.reply import Usage
from loadgen.wire.llm.apis import api_at
from tests.harness import ECHO_TASK, PATIENT

SLOTS, SERVICE_S, MOST_OPEN = 3, 0.3, 24
AGENT = Path(__file__).with_name("langgraph_agent.py")
STAGES = [
    {"name": "warm", "role": "warmup", "users": 1, "tasks": 2},  # SDKs import much at first
    {"name": "alone", "role": "baseline", "users": SLOTS, "tasks": 30},
    {"name": "burst", "role": "drill", "rate": 80, "duration": "500ms", "arrivals": "constant"},
    {"name": "usual", "rate": 5, "duration": "11s", "arrivals": "constant"},
]


@dataclass
class ModelRequest:
    company: int  # the requests open as it arrived, itself included
    end: str = "open"  # then answered, refused, or wasted if its caller had left


class LimitedModel:
    """Serves its queue in order, even for callers that have left, and keeps a ledger."""

    def __init__(self):
        self.ledger = []
        self.open = 0
        self._slots = asyncio.Semaphore(SLOTS)

    async def handle(self, request):
        said = (await request.json())["messages"][-1]["content"]
        server, entry = api_at(request.path).server, ModelRequest(self.open + 1)
        self.ledger.append(entry)
        if self.open >= MOST_OPEN:
            entry.end = "refused"
            return web.json_response(json.loads(server.error(503, "busy")), status=503)
        self.open += 1
        async with self._slots:
            await asyncio.sleep(SERVICE_S)
        self.open -= 1
        entry.end = "answered" if request.transport else "wasted"
        return web.json_response(json.loads(server.completion("m", said, [], Usage(5, 1))))


def storm_profile(listen, upstream):
    return {
        "target": {"kind": "python", "function": f"{AGENT}:graph"},
        "deadline": "10s",
        "tasks": [ECHO_TASK],
        "dependencies": {"model": {"kind": "openai", "listen": listen, "upstream": upstream}},
        "stages": STAGES,
        "slo": {"success": 0.7},
        "generator": PATIENT,
    }
