"""The gateway that stays up between runs, so that an agent can stay pointed at it."""

import asyncio
import gc
import signal
from collections.abc import Callable

import anyio
import msgspec

from loadgen import control
from loadgen.errors import BadInput
from loadgen.gateway.address import socket_path
from loadgen.gateway.link import MAX_MESSAGE_BYTES, Link, attend
from loadgen.gateway.server import Gateway, listening
from loadgen.profile.load import Loaded, load


def serve(loaded: Loaded, on_ready: Callable[[], None]) -> None:
    """Proxy until SIGINT or SIGTERM, with faults and records only during a run. Raises BadInput."""
    anyio.run(_serve, loaded, on_ready)


async def _serve(loaded: Loaded, on_ready: Callable[[], None]) -> None:
    path = socket_path(loaded.profile)
    one_run = anyio.Lock()
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with listening(loaded) as gateway, anyio.create_task_group() as runs:

            def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
                runs.start_soon(_admit, Link(reader, writer), gateway, one_run)

            # Holding the ports proves that a socket already there is a dead gateway's.
            path.unlink(missing_ok=True)
            door = await asyncio.start_unix_server(connected, path, limit=MAX_MESSAGE_BYTES)
            try:
                gc.freeze()
                on_ready()
                await anext(signals)
            finally:
                door.close()
                path.unlink(missing_ok=True)
            runs.cancel_scope.cancel()


async def _admit(link: Link, gateway: Gateway, one_run: anyio.Lock) -> None:
    try:
        opened = await link.receive()
        if not isinstance(opened, control.Open):
            return
        if one_run.locked():
            raise BadInput("the standing gateway is serving another run; wait for that to end")
        async with one_run:
            loaded = load(opened.source)
            if loaded.profile.dependencies != gateway.dependencies:
                raise loaded.document.error(
                    ("dependencies",),
                    "the standing gateway was started with other dependencies; "
                    "restart it with this profile",
                )
            await attend(link, gateway, opened, loaded)
    except BadInput as error:
        link.send(control.Refused(str(error)))
    except msgspec.DecodeError:
        link.send(control.Refused("the standing gateway is of another version; restart it"))
    finally:
        await link.close()
