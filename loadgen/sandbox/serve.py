"""Serves the simulated model, the shop and the reference agent from one process."""

import errno
import os
import signal
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from random import Random

import anyio
from aiohttp import web
from aiohttp.typedefs import Handler

from loadgen.control import raise_descriptor_limit
from loadgen.errors import BadInput
from loadgen.profile.models.dependencies import SimulatedModel
from loadgen.sandbox.agent import Agent
from loadgen.sandbox.client import POLICIES, DependencyClient, PolicyName, open_session
from loadgen.sandbox.habits import Habits
from loadgen.sandbox.label import SIMULATED
from loadgen.sandbox.model import MODELS, Simulator
from loadgen.sandbox.tools import Shop
from loadgen.wire.core.body_reader import BodyReader
from loadgen.wire.core.reply import Reader
from loadgen.wire.llm.apis import APIS, Api
from loadgen.wire.llm.openai import ChatReader

_BACKLOG = 4096  # a storm must queue in the model, not in the kernel
_MAX_BODY_BYTES = 16 * 2**20
_SHUTDOWN_S = 1.0
_STDIN = 0


@dataclass(frozen=True)
class Settings:
    """The options of `loadgen sandbox`. A port of 0 means any free one."""

    host: str = "127.0.0.1"
    agent_port: int = 8000
    model_port: int = 8001
    tools_port: int = 8002
    model: SimulatedModel = field(default_factory=SimulatedModel)
    seed: int = 0
    policy: PolicyName = "budgeted"
    habits: Habits = field(default_factory=Habits)
    timeout_s: float = 0.5  # the agent's, for one attempt at the model or a tool
    model_url: str | None = None  # where the agent finds its model, with or without /v1
    tools_url: str | None = None
    tool_error_rate: float = 0.0


@dataclass(frozen=True)
class Addresses:
    """The URLs of the three servers, with no path."""

    agent: str
    model: str
    tools: str


def serve(
    settings: Settings, on_ready: Callable[[Addresses], None], until_stdin_closes: bool = False
) -> None:
    """Serve until SIGINT or SIGTERM. With `until_stdin_closes` it also ends with its parent."""

    async def main() -> None:
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            async with running(settings) as addresses:
                on_ready(addresses)
                async with anyio.create_task_group() as group:
                    if until_stdin_closes:
                        group.start_soon(_cancel_at_end_of_stdin, group.cancel_scope)
                    await anext(signals)
                    group.cancel_scope.cancel()

    raise_descriptor_limit()
    anyio.run(main)


@asynccontextmanager
async def running(settings: Settings) -> AsyncIterator[Addresses]:
    """Run the sandbox on the caller's event loop."""
    policy = POLICIES[settings.policy]
    async with AsyncExitStack() as stack:
        session = await stack.enter_async_context(open_session())

        async def start(name: str, port: int, routes: list[web.RouteDef], cancels: bool) -> str:
            listener = stack.enter_context(_listen(name, settings.host, port))
            return await stack.enter_async_context(_site(listener, routes, cancels))

        def client(name: str, url: str, reader: Callable[[], Reader]) -> DependencyClient:
            random = Random(f"agent {name} {settings.seed}")
            return DependencyClient(session, url, reader, policy, settings.timeout_s, random)

        # The simulator must learn of a hang-up; its own `cancels` decides what comes of it.
        routes = _model_routes(Simulator(settings.model, settings.seed))
        model = await start("model", settings.model_port, routes, cancels=True)
        shop = Shop(settings.seed, settings.tool_error_rate)
        tools = await start("tools", settings.tools_port, shop.routes(), cancels=False)
        model_url = (settings.model_url or model).rstrip("/").removesuffix("/v1")
        tools_url = (settings.tools_url or tools).rstrip("/")
        routes = Agent(
            client("model", model_url, ChatReader),
            client("tools", tools_url, BodyReader),
            settings.habits,
            Random(f"agent guesses {settings.seed}"),
        ).routes()
        agent = await start("agent", settings.agent_port, routes, policy.cancels)
        yield Addresses(agent, model, tools)


def _model_routes(simulator: Simulator) -> list[web.RouteDef]:
    async def complete(api: Api, request: web.Request) -> web.StreamResponse:
        async with simulator.respond(await request.read(), api) as reply:
            if reply.headers["content-type"] != "text/event-stream":
                body = await anext(reply.chunks)
                return web.Response(status=reply.status, headers=reply.headers, body=body)
            response = web.StreamResponse(status=reply.status, headers=reply.headers)
            await response.prepare(request)
            async for chunk in reply.chunks:
                await response.write(chunk)
            return response

    async def models(request: web.Request) -> web.Response:
        return web.json_response(body=MODELS)

    posts = [web.post(api.url("/v1"), partial(complete, api)) for api in APIS.values()]
    return [*posts, web.get("/v1/models", models)]


def _listen(name: str, host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    place = f"the sandbox's {name} cannot listen on {host}:{port}"
    if not 0 <= port < 2**16:
        raise BadInput(f"{place}: a port is from 1 to 65535, or 0 for any free one")
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            mend = "stop what is using it, or choose another port"
            raise BadInput(f"{place}: port {port} is taken; {mend}") from None
        raise BadInput(f"{place}: {error.strerror}; choose another host or port") from None


@asynccontextmanager
async def _site(
    listener: socket.socket, routes: list[web.RouteDef], cancels: bool
) -> AsyncIterator[str]:
    """Serve the routes and yield the URL. With `cancels`, a hang-up cancels the handler."""
    at_work: set[anyio.CancelScope] = set()

    @web.middleware
    async def abandonable(request: web.Request, handler: Handler) -> web.StreamResponse:
        # Under load callers leave mid-request all the time, and aiohttp would log each one.
        with anyio.CancelScope() as scope, suppress(ConnectionError):
            at_work.add(scope)
            try:
                return await handler(request)
            finally:
                at_work.remove(scope)
        return web.json_response({"error": "the sandbox is stopping"}, status=503)

    async def abandon(app: web.Application) -> None:
        # Draining a storm could take minutes, and aiohttp logs handlers that outlast its wait.
        for scope in list(at_work):
            scope.cancel()

    app = web.Application(client_max_size=_MAX_BODY_BYTES, middlewares=[abandonable])
    app.on_shutdown.append(abandon)
    app.add_routes([*routes, web.get("/health", _health)])
    app.on_response_prepare.append(_label)
    runner = web.AppRunner(
        app, access_log=None, handler_cancellation=cancels, shutdown_timeout=_SHUTDOWN_S
    )
    await runner.setup()
    try:
        await web.SockSite(runner, listener, backlog=_BACKLOG).start()
        host, port = listener.getsockname()[:2]
        yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    finally:
        await runner.cleanup()


async def _health(request: web.Request) -> web.Response:
    return web.json_response({"status": "ok", "simulated": True})


async def _label(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(SIMULATED)


async def _cancel_at_end_of_stdin(scope: anyio.CancelScope) -> None:
    # A file or /dev/null cannot be waited on, and its end is already there.
    with suppress(OSError):
        while True:
            await anyio.wait_readable(_STDIN)
            if not os.read(_STDIN, 4096):
                break
    scope.cancel()
