"""Listens in place of each dependency, and hands every request to an exchange."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from typing import Any

import anyio

from loadgen.control import raise_descriptor_limit
from loadgen.gateway.guards.guarded_call import GuardedCall
from loadgen.gateway.guards.messages import EnforcerLink
from loadgen.gateway.proxy.downstream import CallerConnection
from loadgen.gateway.proxy.exchange import OUT_OF_CONNECTIONS, Exchange
from loadgen.gateway.proxy.request import MAX_REQUEST_BYTES, ProxiedRequest, Routes
from loadgen.gateway.proxy.request_parser import ParsedRequest
from loadgen.gateway.proxy.run_state import RunState
from loadgen.gateway.proxy.sources import Responder, sources_of
from loadgen.gateway.proxy.upstream import EXHAUSTED
from loadgen.gateway.replay.capture import Capture, Captured, Handshakes
from loadgen.gateway.replay.replayer import Play, Replayer
from loadgen.packet_stamps import ask_for_stamps
from loadgen.profile.load import Loaded
from loadgen.profile.models.dependencies import Dependency, split_address
from loadgen.profile.models.guards import Guards
from loadgen.profile.models.profile import Profile
from loadgen.records import StageStarted
from loadgen.wire.core.readers import parse_json
from loadgen.wire.mcp.server import batches_calls

_BACKLOG = 4096


class Gateway:
    """One process's part: a server for each dependency, and the state of the run under way."""

    def __init__(self, profile: Profile, play: Play, enforcer: EnforcerLink) -> None:
        """`play` finds the reply to a request in the profile's recordings."""
        self.dependencies = profile.dependencies
        self.run_state: RunState | None = None
        self.before_unrecorded: Callable[[], Awaitable[object]] | None = None
        self._exchanges: set[asyncio.Task[None]] = set()
        # By dependency, what makes the protocol for a new connection.
        self.servers: dict[str, Callable[[], asyncio.Protocol]] = {
            name: partial(
                CallerConnection,
                partial(self._handle, name),
                partial(self._too_large, name),
                self._exchanges,
            )
            for name in self.dependencies
        }
        self.tasks = anyio.create_task_group()
        self._routes = {name: Routes(each) for name, each in self.dependencies.items()}
        self._play = play
        self._enforcer = enforcer
        self._always_guarded = {n for n in self.dependencies if profile.guards_in_force(None, n)}
        self._guarded = self._always_guarded  # no other dependency's calls go by the enforcer
        self._handshakes = Handshakes()
        self._capture: Capture | None = None
        self.reseed(profile.seed)

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        raise_descriptor_limit()
        asyncio.get_running_loop().set_exception_handler(self._on_loop_error)
        async with self.tasks:
            yield
            self.end_run()
            self.tasks.cancel_scope.cancel()
        for exchange in self._exchanges:
            exchange.cancel()

    def begin_run(self, run_state: RunState) -> None:
        self.run_state = run_state
        if run_state.recording:
            capture = self._capture = Capture(run_state)
            self._sources = {
                name: {tool: capture.around(source) for tool, source in sources.items()}
                for name, sources in self._plain_sources.items()
            }
        self.tasks.start_soon(run_state.keep_records)
        self.tasks.start_soon(run_state.keep_health)

    def add_stage(self, stage: StageStarted) -> None:
        if self.run_state:
            self.run_state.add(stage)
        named = stage.spec.get("guards") or {}
        self._guarded = self._guarded | {n for n in named if Guards.model_validate(named[n]).active}

    def end_run(self) -> None:
        self._guarded = self._always_guarded
        run_state, self.run_state = self.run_state, None
        self._sources, self._capture = self._plain_sources, None
        if run_state:
            run_state.close()

    def captured(self) -> Captured | None:
        """What this process has copied, if the run is being recorded."""
        return self._handshakes.add_to(self._capture.captured()) if self._capture else None

    def reseed(self, seed: int) -> None:
        """Start the stubs and the simulated model afresh."""
        self._sources = self._plain_sources = {
            name: sources_of(name, dependency, seed, self._in_front)
            for name, dependency in self.dependencies.items()
        }

    def _in_front(self, dependency: Dependency, source: Responder) -> Responder:
        if settings := dependency.replayed:
            source = Replayer(settings, self._play, lambda: self.run_state, source).answer
        return self._handshakes.around(source) if dependency.kind == "mcp" else source

    async def _handle(self, name: str, caller: CallerConnection, request: ParsedRequest) -> None:
        if self.run_state is None and self.before_unrecorded:
            await self.before_unrecorded()
        if caller.closed:
            return
        try:
            exchange, source = self._exchange_for(name, caller, request)
            await exchange.run(source)
        except Exception as error:
            self.failed(name, error)

    def _exchange_for(
        self, name: str, caller: CallerConnection, request: ParsedRequest
    ) -> tuple[Exchange, Responder]:
        method, target, dependency = request.method, request.target, self.dependencies[name]
        tool, parameters = self._routes[name].match(method, target)
        call = ProxiedRequest(
            name, dependency, method, target, request.headers, request.body, tool, parameters
        )
        call.arrived_s = request.arrived_s
        in_mcp = dependency.kind == "mcp" and not call.counts
        if self.run_state and in_mcp and batches_calls(parse_json(call.content)):
            self.run_state.problem(f"tool calls to {name} came in a batch, which cannot be counted")
        is_guarded = name in self._guarded and call.counts
        guarded = GuardedCall(self._enforcer, call) if is_guarded else None
        return Exchange(caller, call, self.run_state, guarded), self._sources[name][tool]

    def _on_loop_error(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """asyncio tells of a connection that it could not accept in no other way."""
        if self.run_state and getattr(context.get("exception"), "errno", None) in EXHAUSTED:
            self.run_state.problem(OUT_OF_CONNECTIONS)
        else:
            loop.default_exception_handler(context)

    def _too_large(self, name: str) -> None:
        if self.run_state:  # the agent met a failure that was loadgen's own
            limit = f"{MAX_REQUEST_BYTES // 2**20} MiB"
            self.run_state.problem(f"a request to {name} was over the gateway's {limit}")

    def failed(self, name: str, error: Exception) -> None:
        """One request that cannot be handled voids the run, and leaves the others served."""
        if self.run_state:
            self.run_state.failed(name, error)


@asynccontextmanager
async def listeners(
    loaded: Loaded, accept: Callable[[str], asyncio.Protocol]
) -> AsyncIterator[list[asyncio.Server]]:
    """One for each dependency, yet to be started. Raises BadInput for an address that is taken."""
    loop, made = asyncio.get_running_loop(), []
    with ExitStack() as stack:
        for name, dependency in loaded.profile.dependencies.items():
            host, port = split_address(dependency.listen)
            try:
                listener = await loop.create_server(
                    partial(accept, name), host, port, backlog=_BACKLOG, start_serving=False
                )
            except OSError as error:
                number = error.errno or 0  # negative for a name that does not resolve
                cause = os.strerror(number) if number > 0 else error.strerror
                message = (
                    f"cannot listen on {host}:{port} ({cause}); "
                    "stop what is there, or choose another address"
                )
                path = ("dependencies", name, "listen")
                raise loaded.document.error(path, loaded.secrets.mask(message)) from None
            stack.callback(listener.close)
            for each in listener.sockets:  # its connections inherit this
                ask_for_stamps(each)
            made.append(listener)
        yield made
