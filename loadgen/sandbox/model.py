"""The simulated model: any model API out of slots, a queue and a clock, with no sockets."""

import math
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from random import Random
from typing import NamedTuple

import anyio
import msgspec

from loadgen.profile.models.dependencies import SimulatedModel
from loadgen.profile.models.values import draw_s
from loadgen.sandbox.label import SIMULATED
from loadgen.sandbox.slots import Slots
from loadgen.sandbox.speech import Speech, slip, speak
from loadgen.wire.core.readers import JSON_ERRORS, as_text
from loadgen.wire.core.reply import Finish, ToolCall, Usage
from loadgen.wire.llm.apis import APIS, Api
from loadgen.wire.llm.prompt import Prompt
from loadgen.workload.tokens import TOKEN_CHARS, tokens_in

MODEL_ID = "simulated"
_LISTED = {"id": MODEL_ID, "object": "model", "created": 1, "owned_by": "loadgen"}
MODELS = msgspec.json.encode({"object": "list", "data": [_LISTED]})  # the reply to GET /models


class SimulatedResponse(NamedTuple):
    status: int
    headers: dict[str, str]
    chunks: AsyncIterator[bytes]


class _Chunk(NamedTuple):
    written: int  # it is due once this many tokens are written
    data: bytes


class _Refused(Exception):
    """An error reply. It is sent at once and takes no slot."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        self.status, self.message, self.headers = status, message, headers or {}


class Simulator:
    """A model server with a fixed number of slots and a queue.

    A request holds a slot for overhead + prefill x input tokens + per_token x output tokens.
    """

    def __init__(self, settings: SimulatedModel, seed: int) -> None:
        self._settings = settings
        self._random = Random(f"model {seed}")
        self._slots = Slots(settings.slots, settings.queue)

    @asynccontextmanager
    async def respond(
        self, body: bytes, api: Api = APIS["openai"]
    ) -> AsyncIterator[SimulatedResponse]:
        """Yield the response when its first bytes are due.

        That is after the prefill if it is streamed, and otherwise at the end. Leaving the block
        early, or being cancelled, means that the caller has hung up.
        """
        settings = self._settings
        try:
            request, input_tokens = self._admit(body, api)
            chunks = self._write(request, input_tokens, api)
            reading_s = draw_s(settings.overhead, self._random) + settings.prefill * input_tokens
            ticket = self._slots.join(reading_s + settings.per_token * chunks[-1].written)
            if ticket is None:
                wait = {"retry-after": str(max(1, math.ceil(self._slots.backlog_s())))}
                raise _Refused(429, "the simulated model's queue is full", wait)
        except _Refused as refused:
            error = _at_once(api.server.error(refused.status, refused.message))
            yield SimulatedResponse(refused.status, _headers(stream=False) | refused.headers, error)
            return
        try:
            await ticket.started.wait()
            read_at_s = ticket.started_s + reading_s
            await anyio.sleep_until(read_at_s + settings.per_token * chunks[0].written)
            yield SimulatedResponse(
                200, _headers(bool(request.stream)), self._paced(chunks, read_at_s)
            )
        finally:
            if settings.cancels:
                self._slots.leave(ticket)

    def _admit(self, body: bytes, api: Api) -> tuple[Prompt, int]:
        try:
            request = api.server.read_request(body)
            input_tokens = request.input_tokens()
        except JSON_ERRORS as error:
            raise _Refused(400, f"not a request for {api.client.PATH}: {error}") from None
        if input_tokens > self._settings.context:
            raise _Refused(
                400,
                f"the simulated model's maximum context length is {self._settings.context} tokens,"
                f" and the request has {input_tokens}",
            )
        if self._random.random() < self._settings.error_rate:
            raise _Refused(500, "the simulated model failed, at its error_rate")
        return request, input_tokens

    def _write(self, request: Prompt, input_tokens: int, api: Api) -> list[_Chunk]:
        speech = speak(request)
        if self._random.random() < self._settings.slip_rate:
            speech = slip(speech, self._random)
        return _encode(speech, request, input_tokens, api)

    async def _paced(self, chunks: Sequence[_Chunk], read_at_s: float) -> AsyncIterator[bytes]:
        for written, data in chunks:
            due_s = read_at_s + self._settings.per_token * written
            if due_s > anyio.current_time():
                await anyio.sleep_until(due_s)
            yield data


def _encode(speech: Speech, request: Prompt, input_tokens: int, api: Api) -> list[_Chunk]:
    pieces = [speech.text[at : at + TOKEN_CHARS] for at in range(0, len(speech.text), TOKEN_CHARS)]
    due = list(range(1, len(pieces) + 1))
    calls, wanted = [], len(pieces)
    for at, (name, arguments) in enumerate(speech.calls):
        calls.append(ToolCall(f"call_{len(request.messages)}_{at}", name, as_text(arguments)))
        wanted += tokens_in(name + calls[-1].arguments)
        due.append(wanted)

    written = min(wanted, request.max_completion_tokens or request.max_tokens or wanted)
    due = [tokens for tokens in due if tokens <= written]
    pieces, calls = pieces[: len(due)], calls[: len(due)]  # a speech has one or the other
    usage = Usage(input_tokens, written)
    finish: Finish | None = "length" if written < wanted else None
    if not request.stream:
        text = "".join(pieces)
        whole = api.server.completion(MODEL_ID, text, calls, usage, finish, fingerprint=MODEL_ID)
        return [_Chunk(written, whole)]
    told = usage if api.server.streams_usage({"stream_options": request.stream_options}) else None
    stream = api.server.stream(MODEL_ID, pieces, calls, told, finish, fingerprint=MODEL_ID)
    timed = [(0, stream.opening), *zip(due, stream.tokens, strict=True), (written, stream.closing)]
    return [_Chunk(*each) for each in timed]


def _headers(stream: bool) -> dict[str, str]:
    return {"content-type": "text/event-stream" if stream else "application/json", **SIMULATED}


async def _at_once(data: bytes) -> AsyncIterator[bytes]:
    yield data
