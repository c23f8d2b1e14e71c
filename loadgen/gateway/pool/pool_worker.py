"""A worker of the gateway's pool. It serves the connections that the first process passes to it."""

import asyncio
import signal
import socket
from contextlib import suppress
from functools import partial

from loadgen import control
from loadgen.gateway.pool.fault_selection import RemoteFaults
from loadgen.gateway.pool.ipc import CatchUp, End, IpcChannel, Respond, Start
from loadgen.gateway.proxy import event_loop as loop
from loadgen.gateway.proxy.exchange import OUT_OF_CONNECTIONS
from loadgen.gateway.proxy.run_state import RunState
from loadgen.gateway.proxy.server import Gateway
from loadgen.profile.models.profile import Profile
from loadgen.records import StageStarted

INDEX_BYTES = 4  # each connection comes with the index of its dependency in the profile


def run(
    profile: Profile,
    process: int,
    ipc: socket.socket,
    handoff: socket.socket,
    *close: socket.socket,
) -> None:
    """Serve until the `ipc` socket closes.

    `close` are sockets inherited by the fork. Left open, they would hide the death of another
    process.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the first process
    for each in close:
        each.close()
    loop.run(_serve, profile, process, ipc, handoff)


async def _serve(
    profile: Profile, process: int, ipc: socket.socket, handoff: socket.socket
) -> None:
    worker = _PoolWorker(profile, process)
    gateway = worker.gateway
    async with gateway.serving():
        await worker.first.open(ipc)
        # A run may have begun, with the first process yet to pass that on.
        gateway.before_unrecorded = partial(worker.first.ask, CatchUp())
        asyncio.get_running_loop().add_reader(handoff, worker.accept, handoff)
        await worker.first.closed.wait()
        asyncio.get_running_loop().remove_reader(handoff)


class _PoolWorker:
    """Handles the messages and the connections that come from the first process."""

    def __init__(self, profile: Profile, process: int) -> None:
        self.first = IpcChannel(self._handle)
        gateway = self.gateway = Gateway(profile, self.first.ask, self.first)
        self._servers = list(gateway.servers.values())
        self._process = process
        self._tasks = gateway.tasks

    def accept(self, handoff: socket.socket) -> None:
        index, descriptors, _, _ = socket.recv_fds(handoff, INDEX_BYTES, 1)
        if descriptors:
            self._tasks.start_soon(self._connect, int.from_bytes(index), descriptors[0])
        elif self.gateway.run_state:  # the kernel had no descriptor to give it
            self.gateway.run_state.problem(OUT_OF_CONNECTIONS)

    async def _connect(self, index: int, descriptor: int) -> None:
        connect = asyncio.get_running_loop().connect_accepted_socket
        with suppress(OSError):  # the caller has gone already
            await connect(self._servers[index], socket.socket(fileno=descriptor))

    def _handle(self, message: object, respond: Respond) -> None:
        gateway, run_state = self.gateway, self.gateway.run_state
        if isinstance(message, Start):
            faults = RemoteFaults(self.first)
            gateway.begin_run(RunState(message, faults, self.first.tell, self._process))
        elif isinstance(message, End):
            gateway.end_run()
        elif run_state and isinstance(message, StageStarted):
            gateway.add_stage(message)
        elif run_state and isinstance(message, control.Learned):
            run_state.secrets.add(*message.secrets)
        elif run_state and isinstance(message, control.CutOff):
            run_state.cut_off.update(message.dependencies)
        elif run_state and isinstance(message, control.Drain):
            self._tasks.start_soon(_drain, gateway, run_state, message.final, respond)


async def _drain(gateway: Gateway, run_state: RunState, final: bool, respond: Respond) -> None:
    await run_state.drain(final)
    respond(gateway.captured() if final else None)
