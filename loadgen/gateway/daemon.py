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
from loadgen.gateway.control_channel import ControlChannel, serve_run
from loadgen.gateway.pool.pool import PoolChild, ProcessPool, forked_workers, running_pool
from loadgen.gateway.proxy import event_loop as loop
from loadgen.gateway.replay.replayer import Players
from loadgen.profile.load import Loaded


def serve(loaded: Loaded, on_ready: Callable[[], None]) -> None:
    """Proxy until SIGINT or SIGTERM, with faults and records only during a run. Raises BadInput."""
    with forked_workers(loaded.profile) as children:
        loop.run(_serve, loaded, children, on_ready)


async def _serve(loaded: Loaded, children: list[PoolChild], on_ready: Callable[[], None]) -> None:
    path = socket_path(loaded.profile)
    one_run = anyio.Lock()
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with running_pool(loaded, children) as pool, anyio.create_task_group() as runs:

            def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
                runs.start_soon(_accept_run, ControlChannel(reader, writer), pool, one_run)

            # Holding the ports proves that a socket already there is a dead gateway's.
            path.unlink(missing_ok=True)
            server = await asyncio.start_unix_server(connected, path, limit=control.MAX_BYTES)
            try:
                on_ready()
                await anext(signals)
            finally:
                server.close()
                path.unlink(missing_ok=True)
            runs.cancel_scope.cancel()


async def _accept_run(channel: ControlChannel, pool: ProcessPool, one_run: anyio.Lock) -> None:
    """Serve a supervisor's run, or tell it why this gateway cannot."""
    try:
        opened = await channel.receive()
        if not isinstance(opened, control.Open):
            return
        if one_run.locked():
            raise BadInput("the standing gateway is serving another run; wait for that to end")
        async with one_run:
            loaded = load_settings(opened.source)
            _require_same_settings(pool, loaded)
            pool.players = Players(loaded)  # they may have been recorded again
            await serve_run(channel, pool, opened, loaded)
    except BadInput as error:
        channel.send(control.Refused(str(error)))
    except msgspec.DecodeError:
        channel.send(control.Refused("the standing gateway is of another version; restart it"))
    finally:
        await channel.close()


def _require_same_settings(pool: ProcessPool, loaded: Loaded) -> None:
    mend = "restart it with this profile"
    if pool.lost:
        raise BadInput(f"{pool.lost} Restart `loadgen gateway`.")
    if loaded.profile.dependencies != pool.gateway.dependencies:
        cause = "the standing gateway was started with other dependencies"
        raise loaded.document.error(("dependencies",), f"{cause}; {mend}")
    if loaded.profile.generator.gateway_processes != pool.processes:
        cause = f"the standing gateway was started with gateway_processes: {pool.processes}"
        raise loaded.document.error(("generator", "gateway_processes"), f"{cause}; {mend}")
