"""The gateway's side of the control socket: one run, from Open until the socket closes."""

import asyncio
from contextlib import suppress

import anyio

from loadgen import control
from loadgen.gateway.pool.fault_selection import KeptFaults
from loadgen.gateway.pool.ipc import End, Start
from loadgen.gateway.pool.pool import ProcessPool
from loadgen.gateway.proxy.run_state import RunState
from loadgen.profile.load import Loaded
from loadgen.records import StageStarted


class ControlChannel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    def send(self, message: control.ControlMessage) -> None:
        if not self._writer.is_closing():
            self._writer.write(control.encode(message))

    async def receive(self) -> control.ControlMessage | None:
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


async def attend(
    link: ControlChannel, crew: ProcessPool, opened: control.Open, loaded: Loaded
) -> None:
    """Serve a run that has been accepted."""
    link.send(control.Ready())
    message = await link.receive()
    while not isinstance(message, control.Begin):
        if message is None:
            return
        if isinstance(message, control.Drain):  # a run that was stopped before it began
            link.send(control.Drained())
        message = await link.receive()
    start = Start(opened.folder, opened.key, message.origin_s, loaded.secrets)
    faults = crew.faults = KeptFaults(loaded.profile.seed, start.origin_s, crew.catch_up)
    ledger = RunState(start, faults, link.send)
    crew.gateway.reseed(loaded.profile.seed)
    crew.gateway.begin_run(ledger)
    crew.tell(start)
    if crew.lost:
        ledger.problem(crew.lost)
    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(crew.watch)
            while (message := await link.receive()) is not None:
                if isinstance(message, StageStarted):
                    faults.injector.add(message)
                    ledger.add(message)
                    crew.tell(message)
                elif isinstance(message, control.Cut):
                    faults.injector.cut(message.at_s)
                elif isinstance(message, control.Drain):
                    await asyncio.gather(crew.ask(message), ledger.drain(message.final))
                    link.send(control.Drained())
            tasks.cancel_scope.cancel()
    finally:
        crew.faults = None
        crew.tell(End())
        crew.gateway.end_run()
