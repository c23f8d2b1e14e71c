"""The gateway that stays up between runs, so that an agent can stay pointed at it."""

import asyncio
import signal
from collections.abc import Callable

import anyio
import msgspec

from loadgen import control
from loadgen.errors import BadInput
from loadgen.gateway.address import socket_path
from loadgen.gateway.config import load_settings
from loadgen.gateway.control_channel import ControlChannel, attend
from loadgen.gateway.pool.pool import Fork, ProcessPool, crewed, forked
from loadgen.gateway.proxy import event_loop as loop
from loadgen.profile.load import Loaded


def serve(loaded: Loaded, on_ready: Callable[[], None]) -> None:
    """Proxy until SIGINT or SIGTERM, with faults and records only during a run. Raises BadInput."""
    with forked(loaded.profile) as forks:
        loop.run(_serve, loaded, forks, on_ready)


async def _serve(loaded: Loaded, forks: list[Fork], on_ready: Callable[[], None]) -> None:
    path = socket_path(loaded.profile)
    one_run = anyio.Lock()
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with crewed(loaded, forks) as crew, anyio.create_task_group() as runs:

            def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
                runs.start_soon(_admit, ControlChannel(reader, writer), crew, one_run)

            # Holding the ports proves that a socket already there is a dead gateway's.
            path.unlink(missing_ok=True)
            door = await asyncio.start_unix_server(connected, path, limit=control.MAX_BYTES)
            try:
                on_ready()
                await anext(signals)
            finally:
                door.close()
                path.unlink(missing_ok=True)
            runs.cancel_scope.cancel()


async def _admit(link: ControlChannel, crew: ProcessPool, one_run: anyio.Lock) -> None:
    try:
        opened = await link.receive()
        if not isinstance(opened, control.Open):
            return
        if one_run.locked():
            raise BadInput("the standing gateway is serving another run; wait for that to end")
        async with one_run:
            loaded = load_settings(opened.source)
            _check_suits(crew, loaded)
            await attend(link, crew, opened, loaded)
    except BadInput as error:
        link.send(control.Refused(str(error)))
    except msgspec.DecodeError:
        link.send(control.Refused("the standing gateway is of another version; restart it"))
    finally:
        await link.close()


def _check_suits(crew: ProcessPool, loaded: Loaded) -> None:
    mend = "restart it with this profile"
    if crew.lost:
        raise BadInput(f"{crew.lost} Restart `loadgen gateway`.")
    if loaded.profile.dependencies != crew.gateway.dependencies:
        cause = "the standing gateway was started with other dependencies"
        raise loaded.document.error(("dependencies",), f"{cause}; {mend}")
    if loaded.profile.generator.gateway_processes != crew.processes:
        cause = f"the standing gateway was started with gateway_processes: {crew.processes}"
        raise loaded.document.error(("generator", "gateway_processes"), f"{cause}; {mend}")
