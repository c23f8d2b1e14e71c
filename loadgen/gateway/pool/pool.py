"""The gateway's process pool: forks the workers, passes connections to them, and watches them.

Only the first process listens, and it passes each connection to the next process in turn. With
SO_REUSEPORT a second gateway could share the port unnoticed, and take some of a run's calls.
"""

import asyncio
import multiprocessing
import socket
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from itertools import cycle
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

import anyio

from loadgen.cassettes.player import Miss, ReplayedReply, ReplayQuery
from loadgen.faults.schedule import Attempt
from loadgen.gateway.guards.base import Admission
from loadgen.gateway.guards.enforcer import Enforcer
from loadgen.gateway.guards.messages import Arrival, CallerDone, Release
from loadgen.gateway.pool import pool_worker
from loadgen.gateway.pool.fault_selection import LocalFaults, Observation
from loadgen.gateway.pool.ipc import CatchUp, IpcChannel, Respond
from loadgen.gateway.proxy.server import Gateway, listeners
from loadgen.gateway.replay.replayer import Players
from loadgen.profile.load import Loaded
from loadgen.profile.models.profile import Profile
from loadgen.records import Problem

HUNG_S = 15.0  # well within the supervisor's patience, as the first process may be waiting on it
_EXIT_S = 3.0


class PoolChild(NamedTuple):
    """A forked pool worker, and the first process's sockets to it."""

    process: BaseProcess
    ipc: socket.socket  # for messages
    handoff: socket.socket  # for passing it accepted connections


@contextmanager
def forked_workers(profile: Profile, *close: socket.socket) -> Iterator[list[PoolChild]]:
    """Fork the pool's workers, and end them afterwards.

    Call this before there is an event loop. The workers close their copies of the sockets in
    `close`.
    """
    children: list[PoolChild] = []
    try:
        for number in range(1, profile.generator.gateway_processes):
            ipc, their_ipc = socket.socketpair()
            handoff, their_handoff = socket.socketpair(type=socket.SOCK_DGRAM)
            handoff.setblocking(False)
            close = (*close, ipc, handoff)
            process = multiprocessing.get_context("fork").Process(
                target=pool_worker.run, args=(profile, number, their_ipc, their_handoff, *close)
            )
            with their_ipc, their_handoff:
                process.start()
            children.append(PoolChild(process, ipc, handoff))
        yield children
    finally:
        for child in children:
            child.ipc.close()
            child.handoff.close()
        for child in children:
            child.process.join(_EXIT_S)  # it records what is in flight
            child.process.kill()


class ProcessPool:
    """The first process's gateway, together with its workers."""

    def __init__(self, loaded: Loaded, children: Sequence[PoolChild]) -> None:
        """Raises BadInput if a recording cannot be replayed."""
        self.players = Players(loaded)
        self.enforcer = Enforcer(loaded.profile, self.catch_up)
        gateway = self.gateway = Gateway(loaded.profile, self._play, self.enforcer)
        self.faults: LocalFaults | None = None  # while a run is under way
        self.lost: str | None = None  # a sentence about the first worker that was lost
        self._tasks = gateway.tasks
        self._children = {IpcChannel(self._receive): child for child in children}
        self._round_robin = {name: cycle([None, *children]) for name in gateway.dependencies}

    @property
    def processes(self) -> int:
        return 1 + len(self._children)

    async def connect(self) -> None:
        for number, (channel, child) in enumerate(self._children.items(), 2):
            await channel.open(child.ipc)
            self._tasks.start_soon(self._await_death, number, channel)
        await self.catch_up()

    def tell(self, message: object) -> None:
        for channel in self._children:
            channel.tell(message)

    async def ask(self, message: object) -> list[Any]:
        """Send a message to every worker, and return their answers. A lost worker's is None."""
        answers = []
        if self._children:
            answers = await asyncio.gather(*(channel.ask(message) for channel in self._children))
        for number, channel in enumerate(self._children, 2):
            # At once, or a drain could be answered ahead of the problem.
            if channel.closed.is_set():
                self._mark_lost(number, channel, "died")
        return answers

    async def catch_up(self) -> None:
        await self.ask(CatchUp())

    async def watch(self) -> None:
        """Give up each worker that stops answering, until cancelled."""
        async with anyio.create_task_group() as tasks:
            for number, channel in enumerate(self._children, 2):
                tasks.start_soon(self._watch, number, channel)

    def accept(self, name: str) -> asyncio.Protocol:
        """Return the protocol for a new connection to a dependency: ours, or a hand-off."""
        serve_here, dependencies = self.gateway.servers[name], self.gateway.dependencies
        # A stub or a simulated model has one queue and one sequence of draws.
        child = None if dependencies[name].stands_in else next(self._round_robin[name])
        if child is None:
            return serve_here()
        return _HandOff(child.handoff, list(dependencies).index(name), serve_here)

    def _receive(self, message: object, respond: Respond) -> None:
        faults, run_state = self.faults, self.gateway.run_state
        if isinstance(message, Attempt):
            if faults and faults.injector.depends_on_replies(message.dependency, message.tool):
                self._tasks.start_soon(_choose, faults, message, respond)
            else:
                respond(faults and faults.choose_now(message))
        elif isinstance(message, Arrival):
            self._tasks.start_soon(self._decide, self.enforcer.register(message), respond)
        elif isinstance(message, CallerDone | Release):
            self.enforcer.tell(message)
        elif isinstance(message, ReplayQuery):
            respond(self._play_for_worker(message))
        elif faults and isinstance(message, Observation):
            faults.observe(message)
        elif run_state and isinstance(message, Problem):
            run_state.problem(message.text)

    async def _decide(self, admission: Admission | None, respond: Respond) -> None:
        respond(await self.enforcer.decide(admission))

    async def _play(self, query: ReplayQuery) -> ReplayedReply | Miss:
        return self.players.play(query)

    def _play_for_worker(self, query: ReplayQuery) -> ReplayedReply | Miss | None:
        try:
            return self.players.play(query)
        except Exception as error:  # it would otherwise close the socket to the worker
            self.gateway.failed(query.dependency, error)
            return None

    async def _watch(self, number: int, channel: IpcChannel) -> None:
        while not channel.closed.is_set():
            answer = asyncio.ensure_future(channel.ask(CatchUp()))
            # In steps, so that a stall of this process is not taken for the worker's.
            for _ in range(int(HUNG_S)):
                await anyio.sleep(1)
                if answer.done():
                    break
            else:
                self._mark_lost(number, channel, "stopped answering, and was given up")

    async def _await_death(self, number: int, channel: IpcChannel) -> None:
        await channel.closed.wait()
        self._mark_lost(number, channel, "died")

    def _mark_lost(self, number: int, channel: IpcChannel, how: str) -> None:
        self.lost = self.lost or f"The gateway's process {number} of {self.processes} {how}."
        if self.gateway.run_state:
            self.gateway.run_state.problem(self.lost)
        self._children[channel].process.kill()
        channel.close()


@asynccontextmanager
async def running_pool(loaded: Loaded, children: Sequence[PoolChild]) -> AsyncIterator[ProcessPool]:
    """Run the whole gateway, listening. Raises BadInput for a bad address or recording."""
    pool = ProcessPool(loaded, children)
    # The listeners first, so that their error is not wrapped by a task group.
    async with listeners(loaded, pool.accept) as made, pool.gateway.serving():
        await pool.connect()
        for listener in made:
            await listener.start_serving()
        yield pool


async def _choose(faults: LocalFaults, attempt: Attempt, respond: Respond) -> None:
    respond(await faults.choose(attempt))


class _HandOff(asyncio.Protocol):
    """Passes a connection to a worker before any of it is read."""

    def __init__(
        self, handoff: socket.socket, index: int, serve_here: Callable[[], asyncio.Protocol]
    ) -> None:
        self._handoff = handoff
        self._index = index.to_bytes(pool_worker.INDEX_BYTES)
        self._serve_here = serve_here

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        try:
            socket.send_fds(
                self._handoff, [self._index], [transport.get_extra_info("socket").fileno()]
            )
        except OSError:  # the worker is far behind, or has gone
            protocol = self._serve_here()
            transport.set_protocol(protocol)
            protocol.connection_made(transport)
        else:
            transport.close()
