"""A further process of the gateway. It serves the connections that the first process deals it."""

import asyncio
import signal
import socket
from contextlib import suppress
from functools import partial

from loadgen import control
from loadgen.gateway.pool.fault_selection import AskedFaults
from loadgen.gateway.pool.ipc import CatchUp, End, IpcChannel, Respond, Start
from loadgen.gateway.proxy import event_loop as loop
from loadgen.gateway.proxy.exchange import OUT_OF_CONNECTIONS
from loadgen.gateway.proxy.run_state import RunState
from loadgen.gateway.proxy.server import Gateway
from loadgen.profile.models.profile import Profile
from loadgen.records import StageStarted

PLACE_BYTES = 4  # a dealt connection comes with its dependency's place in the profile


def run(
    profile: Profile, process: int, line: socket.socket, door: socket.socket, *close: socket.socket
) -> None:
    """Until the line closes. `close` is what the fork brought, and would hide a dead process."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the first process
    for each in close:
        each.close()
    loop.run(_serve, profile, process, line, door)


async def _serve(profile: Profile, process: int, line: socket.socket, door: socket.socket) -> None:
    gateway = Gateway(profile)
    helper = _Helper(gateway, process)
    async with gateway.serving():
        await helper.first.open(line)
        # A run may have begun, with the first process yet to pass that on.
        gateway.before_unrecorded = partial(helper.first.ask, CatchUp())
        asyncio.get_running_loop().add_reader(door, helper.admit, door)
        await helper.first.closed.wait()
        asyncio.get_running_loop().remove_reader(door)


class _Helper:
    def __init__(self, gateway: Gateway, process: int) -> None:
        self.first = IpcChannel(self._obey)
        self._gateway = gateway
        self._servers = list(gateway.servers.values())
        self._process = process
        self._tasks = gateway.tasks

    def admit(self, door: socket.socket) -> None:
        place, descriptors, _, _ = socket.recv_fds(door, PLACE_BYTES, 1)
        if descriptors:
            self._tasks.start_soon(self._connect, int.from_bytes(place), descriptors[0])
        elif self._gateway.ledger:  # the kernel had no descriptor to give it
            self._gateway.ledger.problem(OUT_OF_CONNECTIONS)

    async def _connect(self, place: int, descriptor: int) -> None:
        connect = asyncio.get_running_loop().connect_accepted_socket
        with suppress(OSError):  # the caller has gone already
            await connect(self._servers[place], socket.socket(fileno=descriptor))

    def _obey(self, message: object, respond: Respond) -> None:
        gateway, ledger = self._gateway, self._gateway.ledger
        if isinstance(message, Start):
            faults = AskedFaults(self.first)
            gateway.begin_run(RunState(message, faults, self.first.tell, self._process))
        elif isinstance(message, End):
            gateway.end_run()
        elif ledger and isinstance(message, StageStarted):
            ledger.add(message)
        elif ledger and isinstance(message, control.Drain):
            self._tasks.start_soon(_drain, ledger, message.final, respond)


async def _drain(ledger: RunState, final: bool, respond: Respond) -> None:
    await ledger.drain(final)
    respond(None)
