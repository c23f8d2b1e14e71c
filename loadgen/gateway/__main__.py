"""The gateway as the child of one run: `python -m loadgen.gateway --fd N`."""

import argparse
import asyncio
import gc
import signal
import socket

import anyio

from loadgen import control
from loadgen.errors import BadInput
from loadgen.gateway.link import MAX_MESSAGE_BYTES, Link, attend
from loadgen.gateway.server import listening
from loadgen.profile.load import load


async def _serve(descriptor: int) -> None:
    streams = await asyncio.open_unix_connection(
        sock=socket.socket(fileno=descriptor), limit=MAX_MESSAGE_BYTES
    )
    link = Link(*streams)
    opened = await link.receive()
    try:
        if isinstance(opened, control.Open):
            loaded = load(opened.source)
            async with listening(loaded) as gateway:
                gc.freeze()  # or each full collection walks every module, while tokens wait
                await attend(link, gateway, opened, loaded)
    except BadInput as error:
        link.send(control.Refused(str(error)))
    await link.close()


if __name__ == "__main__":
    # Ctrl-C reaches the whole process group, and the supervisor decides what it means.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parser = argparse.ArgumentParser()
    parser.add_argument("--fd", type=int, required=True)
    anyio.run(_serve, parser.parse_args().fd)
