"""What the gateway does to a caller's socket itself, beneath aiohttp."""

import asyncio
import os
import socket
import struct
from contextlib import suppress

from loadgen.gateway.proxy.response_tap import ResponseTap
from loadgen.gateway.proxy.upstream_connection import Sink


def sink_to(transport: asyncio.Transport, sent: ResponseTap) -> Sink:
    """Writes each part of a chunked reply straight to the caller's socket, while that has room."""
    is_closing, feed = transport.is_closing, sent.feed
    descriptor = transport.get_extra_info("socket").fileno()
    unsent = transport.get_write_buffer_size()  # which nothing may overtake

    def write(chunk: bytes) -> bool:
        if is_closing():  # and the descriptor may be another connection's by now
            return False
        if not chunk:  # which would end the body
            return True
        feed(chunk)
        framed = b"%x\r\n%b\r\n" % (len(chunk), chunk)
        try:
            written = 0 if unsent else os.write(descriptor, framed)
        except OSError:  # full or broken, and the transport knows what to do about either
            written = 0
        if written == len(framed):
            return True
        transport.write(framed[written:])
        return False

    return write


def reset(transport: asyncio.Transport) -> None:
    with suppress(OSError):
        no_linger = struct.pack("ii", 1, 0)
        transport.get_extra_info("socket").setsockopt(
            socket.SOL_SOCKET, socket.SO_LINGER, no_linger
        )
    transport.abort()
