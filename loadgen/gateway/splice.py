"""Hands an upstream's bytes on from the event loop's own read callback.

Awaiting each token costs a future, a task switch and a second turn of the loop.
"""

import asyncio
from collections.abc import Callable
from typing import cast

import aiohttp

# Takes the next bytes of a body, and says whether it can take more without waiting.
Sink = Callable[[bytes], bool]


class _Tap(asyncio.Protocol):
    """Stands between a connection and aiohttp's parser, and takes what that has parsed."""

    def __init__(self, transport: asyncio.Transport, body: aiohttp.StreamReader, sink: Sink):
        self.removed = asyncio.Event()
        self._transport = transport
        self._parser = cast(asyncio.Protocol, transport.get_protocol())
        self._body = body
        self._sink = sink
        transport.set_protocol(self)

    def data_received(self, data: bytes) -> None:
        self._parser.data_received(data)
        self.take()

    def take(self) -> None:
        body = self._body
        if body.exception() or not self._sink(body.read_nowait()) or body.is_eof():
            self.remove()

    def remove(self) -> None:
        if not self.removed.is_set() and not self._transport.is_closing():
            self._transport.set_protocol(self._parser)
        self.removed.set()

    def eof_received(self) -> bool | None:
        self.remove()
        return self._parser.eof_received()

    def connection_lost(self, error: Exception | None) -> None:
        self.removed.set()
        self._parser.connection_lost(error)

    def pause_writing(self) -> None:
        self._parser.pause_writing()

    def resume_writing(self) -> None:
        self._parser.resume_writing()


async def splice(response: aiohttp.ClientResponse, sink: Sink) -> None:
    """Returns when the body ends or fails, or the sink is full. The rest is read as usual."""
    transport = response.connection.transport if response.connection else None
    if transport is None or transport.is_closing():
        return
    tap = _Tap(transport, response.content, sink)
    try:
        tap.take()
        await tap.removed.wait()
    finally:
        tap.remove()
