"""Makes up the reply of a stub, which stands in for a real service."""

from random import Random
from typing import Any, NamedTuple

import msgspec

from loadgen.faults.effect import ErrorBody
from loadgen.profile.models.dependencies import Stub
from loadgen.profile.models.values import draw_s
from loadgen.profile.templates import render_json
from loadgen.wire.llm import openai_server

JSON = "application/json"


class StubReply(NamedTuple):
    delay_s: float
    status: int
    content_type: str
    body: bytes


def answer(
    stub: Stub, args: dict[str, Any], random: Random, error_body: ErrorBody = openai_server.error
) -> StubReply:
    delay_s = draw_s(stub.latency, random)
    if random.random() < stub.error_rate:
        return StubReply(delay_s, 503, JSON, error_body(503, "the stub is unavailable"))
    try:
        reply = render_json(stub.reply, {**args, "args": args})
        if isinstance(reply, str):
            return StubReply(delay_s, stub.status, "text/plain; charset=utf-8", reply.encode())
        return StubReply(delay_s, stub.status, JSON, msgspec.json.encode(reply))
    except Exception as error:  # a template is the user's code, run on the caller's arguments
        cause = f"the stub's reply cannot be filled in: {error}".encode(errors="replace").decode()
        return StubReply(delay_s, 400, JSON, error_body(400, cause))
