"""Connects the supervisor to the swarm and to the gateway, and waits for them to end."""

import os
import signal
import socket
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress

import anyio
from anyio.abc import UNIXSocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from loadgen import control
from loadgen.gateway.address import socket_path
from loadgen.profile.models.profile import Profile
from loadgen.profile.secrets import Secrets
from loadgen.runs.processes.launch import Launched, Swarm, launch

_EXIT_S = 5.0
_POLL_S = 0.01


class Child:
    """The supervisor's connection to the swarm or to the gateway."""

    def __init__(self, name: str, stream: UNIXSocketStream, launched: Launched | None) -> None:
        self.name = name
        self._launched = launched
        self._stream = stream
        self._lines = BufferedByteReceiveStream(stream)
        self._sending = anyio.Lock()
        self._learned = Secrets({})

    async def send(self, message: control.ControlMessage) -> None:
        """Send a message. If the child has gone this does nothing, as `receive` will tell."""
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async with self._sending:
                await self._stream.send(control.encode(message))

    async def receive(self) -> control.ControlMessage | None:
        """Return the next message, or None once the child has gone."""
        try:
            return control.decode(await self._lines.receive_until(b"\n", control.MAX_BYTES))
        except (anyio.IncompleteRead, anyio.BrokenResourceError, anyio.ClosedResourceError):
            return None

    async def abandon(self) -> None:
        """End a child that no longer answers."""
        if self._launched:
            self._launched.kill()
        await self._stream.aclose()

    async def fatal_signal(self) -> str | None:
        """Return the name of the signal that killed the child, if one did."""
        code = await _exit_code(self._launched, 1) if self._launched else None
        return next((each.name for each in signal.Signals if code == -each), None)

    def output_tail(self) -> str:
        return self._learned.mask(self._launched.output_tail()) if self._launched else ""

    async def pass_on(self, learned: control.Learned, children: Sequence["Child"]) -> None:
        """Send what this child has learned to all the children, the gateway first."""
        self._learned.add(*learned.secrets)
        for child in reversed(list(children)):
            await child.send(learned)


async def _exit_code(launched: Launched, within_s: float) -> int | None:
    with anyio.move_on_after(within_s, shield=True):
        while launched.process.poll() is None:
            await anyio.sleep(_POLL_S)
    return launched.process.returncode


@asynccontextmanager
async def _supervised(name: str, launched: Launched) -> AsyncIterator[Child]:
    try:
        async with _connected(name, launched.link, launched) as child:
            yield child
    finally:
        await _exit_code(launched, _EXIT_S)
        launched.close()


@asynccontextmanager
async def _connected(
    name: str, link: socket.socket, launched: Launched | None = None
) -> AsyncIterator[Child]:
    async with await UNIXSocketStream.from_socket(link) as stream:
        yield Child(name, stream, launched)


def swarm_child(swarm: Swarm) -> AbstractAsyncContextManager[Child]:
    if swarm.link:
        return _connected("load generator", swarm.link)
    return _supervised("load generator", swarm.launched or launch(swarm))


@asynccontextmanager
async def gateway_child(profile: Profile) -> AsyncIterator[Child]:
    """Connect to the gateway of `loadgen gateway` if one is running, or else start one."""
    daemon = socket.socket(socket.AF_UNIX)
    if daemon.connect_ex(str(socket_path(profile))) == 0:
        async with _connected("gateway", daemon) as child:
            yield child
        return
    daemon.close()
    link = socket.socketpair()
    command = [sys.executable, "-P", "-m", "loadgen.gateway", "--fd", str(link[1].fileno())]
    async with _supervised("gateway", Launched(command, os.environ, link)) as child:
        yield child
