"""The first process's side of its helpers: forks them, deals them connections, and watches them.

Only the first process listens, and it deals each connection to the next process in turn. With
SO_REUSEPORT a second gateway could share the port unnoticed, and take some of a run's calls.
"""

import asyncio
import multiprocessing
import socket
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from itertools import cycle
from multiprocessing.process import BaseProcess
from typing import NamedTuple

import anyio

from loadgen.faults.schedule import Attempt
from loadgen.gateway.pool import pool_worker as helper
from loadgen.gateway.pool.fault_selection import KeptFaults, Observation
from loadgen.gateway.pool.ipc import CatchUp, IpcChannel, Respond
from loadgen.gateway.proxy.server import Gateway, listeners
from loadgen.profile.load import Loaded
from loadgen.profile.models.profile import Profile
from loadgen.records import Problem

HUNG_S = 15.0  # well within the supervisor's patience, as the first process may be waiting on it
_EXIT_S = 3.0


class Fork(NamedTuple):
    process: BaseProcess
    line: socket.socket
    door: socket.socket  # for connections


@contextmanager
def forked(profile: Profile, *close: socket.socket) -> Iterator[list[Fork]]:
    """Before there is an event loop. The helpers keep no copy of the sockets in `close`."""
    forks: list[Fork] = []
    try:
        for number in range(1, profile.generator.gateway_processes):
            line, their_line = socket.socketpair()
            door, their_door = socket.socketpair(type=socket.SOCK_DGRAM)
            door.setblocking(False)
            close = (*close, line, door)
            process = multiprocessing.get_context("fork").Process(
                target=helper.run, args=(profile, number, their_line, their_door, *close)
            )
            with their_line, their_door:
                process.start()
            forks.append(Fork(process, line, door))
        yield forks
    finally:
        for fork in forks:
            fork.line.close()
            fork.door.close()
        for fork in forks:
            fork.process.join(_EXIT_S)  # it records what is in flight
            fork.process.kill()


class ProcessPool:
    def __init__(self, gateway: Gateway, forks: Sequence[Fork]) -> None:
        self.gateway = gateway
        self.faults: KeptFaults | None = None  # while a run is under way
        self.lost: str | None = None  # the sentence that tells of the first helper to be lost
        self._tasks = gateway.tasks
        self._forks = {IpcChannel(self._receive): fork for fork in forks}
        self._turns = {name: cycle([None, *forks]) for name in gateway.dependencies}

    @property
    def processes(self) -> int:
        return 1 + len(self._forks)

    async def connect(self) -> None:
        for number, (line, fork) in enumerate(self._forks.items(), 2):
            await line.open(fork.line)
            self._tasks.start_soon(self._mourn, number, line)
        await self.catch_up()

    def tell(self, message: object) -> None:
        for line in self._forks:
            line.tell(message)

    async def ask(self, message: object) -> None:
        """Returns once each helper has answered, or is lost."""
        if self._forks:
            await asyncio.gather(*(line.ask(message) for line in self._forks))
        for number, line in enumerate(self._forks, 2):
            if line.closed.is_set():  # at once, or a drain could be answered ahead of the problem
                self._lose(number, line, "died")

    async def catch_up(self) -> None:
        await self.ask(CatchUp())

    async def watch(self) -> None:
        """Give up each helper that stops answering, until cancelled."""
        async with anyio.create_task_group() as tasks:
            for number, line in enumerate(self._forks, 2):
                tasks.start_soon(self._watch, number, line)

    def accept(self, name: str) -> asyncio.Protocol:
        """What serves a new connection to a dependency."""
        ours, dependencies = self.gateway.servers[name], self.gateway.dependencies
        # A stub or a simulated model has one queue and one sequence of draws.
        fork = None if dependencies[name].stands_in else next(self._turns[name])
        return _Dealt(fork.door, list(dependencies).index(name), ours) if fork else ours()

    def _receive(self, message: object, respond: Respond) -> None:
        faults, ledger = self.faults, self.gateway.ledger
        if isinstance(message, Attempt):
            if faults and faults.injector.heeds_replies(message.dependency, message.tool):
                self._tasks.start_soon(_choose, faults, message, respond)
            else:
                respond(faults and faults.choose_now(message))
        elif faults and isinstance(message, Observation):
            faults.observe(message)
        elif ledger and isinstance(message, Problem):
            ledger.problem(message.text)

    async def _watch(self, number: int, line: IpcChannel) -> None:
        while not line.closed.is_set():
            answer = asyncio.ensure_future(line.ask(CatchUp()))
            # In steps, so that a stall of this process is not taken for the helper's.
            for _ in range(int(HUNG_S)):
                await anyio.sleep(1)
                if answer.done():
                    break
            else:
                self._lose(number, line, "stopped answering, and was given up")

    async def _mourn(self, number: int, line: IpcChannel) -> None:
        await line.closed.wait()
        self._lose(number, line, "died")

    def _lose(self, number: int, line: IpcChannel, how: str) -> None:
        self.lost = self.lost or f"The gateway's process {number} of {self.processes} {how}."
        if self.gateway.ledger:
            self.gateway.ledger.problem(self.lost)
        self._forks[line].process.kill()
        line.close()


@asynccontextmanager
async def crewed(loaded: Loaded, forks: Sequence[Fork]) -> AsyncIterator[ProcessPool]:
    """The whole gateway, listening. Raises BadInput for an address that cannot be had."""
    crew = ProcessPool(Gateway(loaded.profile), forks)
    # The listeners first, so that their error is not wrapped by a task group.
    async with listeners(loaded, crew.accept) as made, crew.gateway.serving():
        await crew.connect()
        for listener in made:
            await listener.start_serving()
        yield crew


async def _choose(faults: KeptFaults, attempt: Attempt, respond: Respond) -> None:
    respond(await faults.choose(attempt))


class _Dealt(asyncio.Protocol):
    """Passes a connection to a helper before any of it is read."""

    def __init__(
        self, door: socket.socket, place: int, ours: Callable[[], asyncio.Protocol]
    ) -> None:
        self._door, self._place, self._ours = door, place.to_bytes(helper.PLACE_BYTES), ours

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        try:
            socket.send_fds(
                self._door, [self._place], [transport.get_extra_info("socket").fileno()]
            )
        except OSError:  # the helper is far behind, or has gone
            protocol = self._ours()
            transport.set_protocol(protocol)
            protocol.connection_made(transport)
        else:
            transport.close()
