"""What answers a dependency's calls: its upstream, a stub or the simulated model."""

import re
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from random import Random

import anyio
from multidict import CIMultiDict

from loadgen.faults import stubs
from loadgen.gateway.proxy.request import ProxiedRequest
from loadgen.gateway.proxy.upstream import StreamedResponse, Upstream
from loadgen.profile.models.dependencies import Dependency, ServedStub, SimulatedModel
from loadgen.sandbox.label import SIMULATED
from loadgen.sandbox.model import MODEL_ID, MODELS, Simulator
from loadgen.sandbox.slots import Slots
from loadgen.wire.core.reply import Usage
from loadgen.wire.llm.apis import Api
from loadgen.workload.tokens import tokens_in

Responder = Callable[[ProxiedRequest], AbstractAsyncContextManager[StreamedResponse]]


def sources_of(
    name: str,
    dependency: Dependency,
    seed: int,
    in_front: Callable[[Dependency, Responder], Responder],
) -> dict[str | None, Responder]:
    """By tool; the one under None takes every other request.

    `in_front` may put something, such as a recording, before all but the tools' own stubs.
    """
    rest: Responder = _no_route
    if dependency.upstream:
        rest = Upstream(dependency.upstream).answer
    elif dependency.stub:
        rest = _Stub(dependency.stub, Random(f"{seed} {name}")).answer
    elif dependency.simulate:
        rest = _Simulated(dependency.simulate, seed).answer
    rest = in_front(dependency, rest)
    sources: dict[str | None, Responder] = {None: rest}
    for tool, route in dependency.tools.items():
        random = Random(f"{seed} {name} {tool}")
        sources[tool] = _Stub(route.stub, random).answer if route.stub else rest
    return sources


def whole(status: int, headers: dict[str, str], body: bytes) -> StreamedResponse:
    async def chunks() -> AsyncIterator[bytes]:
        yield body

    return StreamedResponse(
        status, CIMultiDict(headers | {"content-length": str(len(body))}), chunks()
    )


def refusal(call: ProxiedRequest, status: int, message: str) -> StreamedResponse:
    return whole(status, {"content-type": stubs.JSON}, call.error_body(status, message))


@asynccontextmanager
async def _no_route(call: ProxiedRequest) -> AsyncIterator[StreamedResponse]:
    yield refusal(call, 404, f'loadgen has nothing to answer this request to "{call.name}" with')


class _Stub:
    def __init__(self, stub: ServedStub, random: Random) -> None:
        self._stub = stub
        self._random = random
        self._slots = Slots(stub.capacity, stub.queue) if stub.capacity else None

    @asynccontextmanager
    async def answer(self, call: ProxiedRequest) -> AsyncIterator[StreamedResponse]:
        args = call.args
        if call.api:
            args = args | {"message": "".join(call.user_messages[-1:])}
        delay_s, status, content_type, body = stubs.answer(
            self._stub, args, self._random, call.error_body
        )
        if self._slots is None:
            await anyio.sleep(delay_s)
        elif ticket := self._slots.join(delay_s):
            # Like most servers, it goes on with a request whose caller has gone.
            await ticket.started.wait()
            await anyio.sleep_until(ticket.started_s + delay_s)
        else:
            yield refusal(call, 503, "the stub's queue is full")
            return
        if call.api and status < 300:
            content_type, body = _as_completion(call, call.api, body.decode())
        yield whole(status, {"content-type": content_type, **SIMULATED}, body)


def _as_completion(call: ProxiedRequest, api: Api, text: str) -> tuple[str, bytes]:
    model = str(call.args.get("model", MODEL_ID))
    usage = Usage(tokens_in(call.content.decode(errors="replace")), tokens_in(text))
    if not call.args.get("stream"):
        return stubs.JSON, api.server.completion(model, text, [], usage)
    words = re.findall(r"\S+\s*|\s+", text)
    told = usage if api.server.streams_usage(call.args) else None
    return "text/event-stream", api.server.stream(model, words, [], told).joined()


class _Simulated:
    def __init__(self, settings: SimulatedModel, seed: int) -> None:
        self._simulator = Simulator(settings, seed)

    @asynccontextmanager
    async def answer(self, call: ProxiedRequest) -> AsyncIterator[StreamedResponse]:
        if call.api:
            async with self._simulator.respond(call.content, call.api) as reply:
                yield StreamedResponse(reply.status, CIMultiDict(reply.headers), reply.chunks)
        elif call.method == "GET" and call.path.endswith("/models"):
            yield whole(200, {"content-type": stubs.JSON, **SIMULATED}, MODELS)
        else:
            yield refusal(
                call,
                404,
                "the simulated model serves only chat completions, responses and messages",
            )
