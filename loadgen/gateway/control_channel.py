"""The gateway's side of the control socket: one run, from Open until the socket closes."""

import asyncio
from contextlib import suppress
from pathlib import Path

import anyio
from anyio import to_thread

from loadgen import control
from loadgen.cassettes.sources import kind_of
from loadgen.gateway.pool.fault_selection import LocalFaults
from loadgen.gateway.pool.ipc import End, Start
from loadgen.gateway.pool.pool import ProcessPool
from loadgen.gateway.proxy.run_state import RunState
from loadgen.gateway.replay.capture import Captured
from loadgen.gateway.replay.saving import save_recording
from loadgen.profile.load import Loaded
from loadgen.records import RunFolder, StageStarted


class ControlChannel:
    """The gateway's end of the socket to a supervisor."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    def send(self, message: control.ControlMessage) -> None:
        if not self._writer.is_closing():
            self._writer.write(control.encode(message))

    async def receive(self) -> control.ControlMessage | None:
        """Return the next message, or None once the supervisor has gone."""
        try:
            line = await self._reader.readline()
        except OSError:
            return None
        return control.decode(line) if line.endswith(b"\n") else None

    async def close(self) -> None:
        self._writer.close()
        with suppress(OSError):
            await self._writer.wait_closed()


async def serve_run(
    channel: ControlChannel, pool: ProcessPool, opened: control.Open, loaded: Loaded
) -> None:
    """Serve a run that has been accepted."""
    channel.send(control.Ready())
    message = await channel.receive()
    while not isinstance(message, control.Begin):
        if message is None:
            return
        if isinstance(message, control.Drain):  # a run that was stopped before it began
            channel.send(control.Drained())
        elif isinstance(message, control.Learned):
            loaded.secrets.add(*message.secrets)
        message = await channel.receive()
    start = Start(opened.folder, opened.key, message.origin_s, loaded.secrets, opened.recording)
    faults = pool.faults = LocalFaults(loaded.profile.seed, start.origin_s, pool.catch_up)
    run_state = RunState(start, faults, channel.send)
    pool.gateway.reseed(loaded.profile.seed)
    pool.players.begin(run_state.marks, loaded.profile.seed)
    draws_tasks = not (opened.checking or message.python_tasks)
    pool.enforcer.begin(loaded.profile, start.origin_s, draws_tasks)
    pool.gateway.begin_run(run_state)
    pool.tell(start)
    if pool.lost:
        run_state.problem(pool.lost)
    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(pool.watch)
            while (message := await channel.receive()) is not None:
                if isinstance(message, StageStarted):
                    faults.injector.add(message)
                    pool.enforcer.add(message)
                    pool.gateway.add_stage(message)
                    pool.tell(message)
                elif isinstance(message, control.Cut):
                    faults.injector.cut(message.at_s)
                elif isinstance(message, control.Learned):
                    run_state.secrets.add(*message.secrets)
                    pool.tell(message)
                elif isinstance(message, control.CutOff):
                    run_state.cut_off.update(message.dependencies)
                    pool.tell(message)
                elif isinstance(message, control.Drain):
                    copies, _ = await asyncio.gather(
                        pool.ask(message), run_state.drain(message.final)
                    )
                    if opened.recording and message.final:
                        await _save([*copies, pool.gateway.captured()], opened, loaded, run_state)
                    channel.send(control.Drained())
            tasks.cancel_scope.cancel()
    finally:
        pool.faults = None
        pool.tell(End())
        pool.gateway.end_run()
        pool.enforcer.begin(loaded.profile)
        pool.players.begin(None, loaded.profile.seed)


async def _save(
    copies: list[Captured | None], opened: control.Open, loaded: Loaded, run_state: RunState
) -> None:
    """Write the recording, in a thread so that the gateway goes on showing signs of life."""
    folder = RunFolder(Path(opened.folder))
    kinds = {name: kind_of(each) for name, each in loaded.profile.dependencies.items()}
    found = [each for each in copies if each]
    try:
        await to_thread.run_sync(save_recording, folder, found, kinds, opened.key, loaded.secrets)
    except OSError as error:
        run_state.problem(f"the gateway could not write the recording ({error.strerror})")
