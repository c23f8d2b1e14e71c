"""The socket between the gateway's first process and one of its pool workers.

Each end can tell the other something, or ask and be answered, and messages keep their order. They
are pickled, as both ends are forks of one process and nothing else can reach the socket.
"""

import asyncio
import itertools
import pickle
import socket
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self, cast

import anyio

from loadgen.profile.secrets import Secrets

Respond = Callable[[Any], None]
_SIZE_BYTES = 4


class Start(NamedTuple):
    """Tells a worker that a run has begun."""

    folder: str
    key: str
    origin_s: float
    secrets: Secrets
    recording: bool = False


class End:
    """Tells a worker that the run is over."""


class CatchUp:
    """A question that is answered once the other end has sent all its earlier messages."""


class IpcChannel(asyncio.Protocol):
    """One end of the socket. `receive` gets each message, and a function to answer it with."""

    def __init__(self, receive: Callable[[Any, Respond], None]) -> None:
        self.closed = anyio.Event()
        self._receive = receive
        self._unread = bytearray()
        self._numbers = itertools.count(1)
        self._pending: dict[int, asyncio.Future[Any]] = {}

    async def open(self, end: socket.socket) -> Self:
        await asyncio.get_running_loop().create_unix_connection(lambda: self, sock=end)
        return self

    def close(self) -> None:
        self._transport.abort()

    def tell(self, message: object) -> None:
        self._send(0, message)

    async def ask(self, message: object) -> Any:
        """Send a question and return its answer, or None if the other end has gone."""
        if self.closed.is_set():
            return None
        number = next(self._numbers)
        answer = self._pending[number] = asyncio.get_running_loop().create_future()
        self._send(number, message)
        return await answer

    def _send(self, number: int, message: object) -> None:
        """Send one message. A question has a number above 0, and its answer the negative."""
        if not self._transport.is_closing():
            data = pickle.dumps((number, message))
            self._transport.write(len(data).to_bytes(_SIZE_BYTES) + data)

    def _dispatch(self, number: int, message: object) -> None:
        if number < 0:
            if not (answer := self._pending.pop(-number)).cancelled():
                answer.set_result(message)
        elif isinstance(message, CatchUp):
            # After this turn of the loop, in which a reply may have ended.
            asyncio.get_running_loop().call_soon(self._send, -number, None)
        else:
            self._receive(message, partial(self._send, -number))

    # What asyncio calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        unread = self._unread
        unread += data
        while len(unread) >= (end := _SIZE_BYTES + int.from_bytes(unread[:_SIZE_BYTES])):
            number, message = pickle.loads(unread[_SIZE_BYTES:end])
            del unread[:end]
            self._dispatch(number, message)

    def connection_lost(self, error: Exception | None) -> None:
        self.closed.set()
        for number in list(self._pending):
            self._dispatch(-number, None)
