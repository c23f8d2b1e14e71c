"""The gateway as the child of one run: `python -m loadgen.gateway --fd N`."""

import argparse
import asyncio
import signal
import socket
from contextlib import suppress

from loadgen import control, garbage
from loadgen.errors import BadInput
from loadgen.gateway.config import load_settings
from loadgen.gateway.control_channel import ControlChannel, serve_run
from loadgen.gateway.pool.pool import PoolChild, forked_workers, running_pool
from loadgen.gateway.proxy import event_loop as loop
from loadgen.profile.load import Loaded


def _main(supervisor: socket.socket) -> None:
    """Serve the one run that the supervisor opens on this socket."""
    # Read with no event loop, since the profile says how often to fork. Nothing follows it unasked.
    with supervisor.makefile("rb") as lines:
        line = lines.readline()
    opened = control.decode(line) if line.endswith(b"\n") else None
    if not isinstance(opened, control.Open):
        return
    try:
        loaded = load_settings(opened.source)
        with forked_workers(loaded.profile, supervisor) as children:
            loop.run(_serve, supervisor, opened, loaded, children)
    except BadInput as error:
        supervisor.sendall(control.encode(control.Refused(str(error))))


async def _serve(
    supervisor: socket.socket, opened: control.Open, loaded: Loaded, children: list[PoolChild]
) -> None:
    async with running_pool(loaded, children) as pool:
        channel = ControlChannel(
            *await asyncio.open_unix_connection(sock=supervisor, limit=control.MAX_BYTES)
        )
        await serve_run(channel, pool, opened, loaded)
        await channel.close()


if __name__ == "__main__":
    garbage.own_process()
    # Ctrl-C reaches the whole process group, and the supervisor decides what it means.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parser = argparse.ArgumentParser()
    parser.add_argument("--fd", type=int, required=True)
    with suppress(ConnectionError):  # the supervisor went before the run was open
        _main(socket.socket(fileno=parser.parse_args().fd))
