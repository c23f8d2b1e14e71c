"""The gateway's side of the control socket: one run, from Open until the socket closes."""

import asyncio
from contextlib import suppress
from pathlib import Path

import anyio

from loadgen import control
from loadgen.gateway.ledger import Ledger
from loadgen.gateway.server import Gateway
from loadgen.profile.load import Loaded
from loadgen.records import RunFolder, StageStarted

MAX_MESSAGE_BYTES = 64 * 2**20
DRAIN_S = 2.0


class Link:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    def send(self, message: control.Message) -> None:
        if not self._writer.is_closing():
            self._writer.write(control.encode(message))

    async def receive(self) -> control.Message | None:
        """None once the supervisor has gone."""
        try:
            line = await self._reader.readline()
        except OSError:
            return None
        return control.decode(line) if line.endswith(b"\n") else None

    async def close(self) -> None:
        self._writer.close()
        with suppress(OSError):
            await self._writer.wait_closed()


async def attend(link: Link, gateway: Gateway, opened: control.Open, loaded: Loaded) -> None:
    """Serve a run that has been accepted."""
    link.send(control.Ready())
    message = await link.receive()
    while not isinstance(message, control.Begin):
        if message is None:
            return
        if isinstance(message, control.Drain):  # a run that was stopped before it began
            link.send(control.Drained())
        message = await link.receive()
    ledger = Ledger(loaded, RunFolder(Path(opened.folder)), opened.key, message.origin_s, link.send)
    gateway.reseed(loaded.profile.seed)
    gateway.ledger = ledger
    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(ledger.keep)
            while (message := await link.receive()) is not None:
                await _obey(message, ledger, link)
            tasks.cancel_scope.cancel()
    finally:
        gateway.ledger = None
        ledger.abandon()
        ledger.over.set()


async def _obey(message: control.Message, ledger: Ledger, link: Link) -> None:
    if isinstance(message, StageStarted):
        ledger.add(message)
    elif isinstance(message, control.Cut):
        ledger.injector.cut(message.at_s)
    elif isinstance(message, control.Drain):
        if message.final:
            await ledger.drain(DRAIN_S)
        ledger.flush()
        link.send(control.Drained())
