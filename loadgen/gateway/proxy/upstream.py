"""Sends a call to the real service, exactly once, and changes as little as a proxy can."""

import asyncio
import errno
import ssl
import time
from base64 import b64encode
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from typing import NamedTuple

from multidict import CIMultiDict
from yarl import URL

from loadgen.errors import CallError
from loadgen.failures import FailureKind
from loadgen.gateway.proxy.request import ProxiedRequest
from loadgen.gateway.proxy.request_parser import HTTP_TEXT
from loadgen.gateway.proxy.upstream_connection import Sink, UpstreamConnection
from loadgen.wire.core.inflate import ENCODINGS, Inflater

EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL, errno.ENOBUFS)
# A connection that the upstream closed just as it was reused would fail an attempt that nothing
# here may send again. Some servers close right after a reply, and others after 2 s of idleness.
_SHORTEST_IDLE_S, _LONGEST_IDLE_S = 0.05, 1.0
_HOP_BY_HOP = {
    "connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection",
    "te", "trailer", "transfer-encoding", "upgrade",
}  # fmt: skip
_NOT_FORWARDED = _HOP_BY_HOP | {"host", "content-length", "expect"}


class StreamedResponse(NamedTuple):
    """A reply whose body is still to come."""

    status: int
    headers: CIMultiDict[str]
    chunks: AsyncIterator[bytes]
    # Passes the body on with no task switch, as `UpstreamConnection.splice` does.
    splice: Callable[[Sink], Awaitable[bytes | None]] | None = None

    def with_chunks(self, chunks: AsyncIterator[bytes]) -> "StreamedResponse":
        return StreamedResponse(self.status, self.headers, chunks)

    def preceded_by(self, start: bytes, failure: Exception | None = None) -> "StreamedResponse":
        """The reply with `start` before the rest of its body, or before `failure` is raised."""

        async def chunks() -> AsyncIterator[bytes]:
            yield start
            if failure:
                raise failure
            async for chunk in self.chunks:
                yield chunk

        return self.with_chunks(chunks())

    async def read_ahead(self, max_bytes: int) -> tuple[bytes | None, "StreamedResponse"]:
        """Return the body, or None if it is longer or fails, and the reply as if it were unread."""
        held = bytearray()
        try:
            async for chunk in self.chunks:
                held += chunk
                if len(held) > max_bytes:
                    return None, self.preceded_by(bytes(held))
        except Exception as error:
            return None, self.preceded_by(bytes(held), error)
        body = bytes(held)
        return body, self.preceded_by(body)


class Upstream:
    def __init__(self, url: str) -> None:
        parts = self._url = URL(url)
        self._prefix = parts.raw_path.rstrip("/")
        self._base = str(parts.origin()) + self._prefix
        self._tls = ssl.create_default_context() if parts.scheme == "https" else None
        self._idle: deque[UpstreamConnection] = deque()  # the oldest first
        self._sweeping: asyncio.TimerHandle | None = None  # while any is idle
        self._host = f"Host: {parts.host_port_subcomponent}"
        login = f"{parts.user or ''}:{parts.password or ''}"
        self._basic = f"Basic {b64encode(login.encode()).decode()}" if login != ":" else None

    @asynccontextmanager
    async def answer(self, call: ProxiedRequest) -> AsyncIterator[StreamedResponse]:
        """Leaving early closes the connection. Raises CallError."""
        request = self._request(call)
        connection = self._reused() or await self._connect()
        try:
            status, raw = await connection.ask(call.method, request)
            headers = self._passed_on(
                [(n.decode(*HTTP_TEXT), v.decode(*HTTP_TEXT)) for n, v in raw]
            )
            answer = StreamedResponse(status, headers, connection.chunks(), connection.splice)
            if (encoding := headers.get("content-encoding", "").lower()) in ENCODINGS:
                del headers["content-encoding"]
                headers.popall("content-length", None)
                answer = answer.with_chunks(_inflated(answer.chunks, encoding))
            yield answer
        finally:
            call.reply_delays = connection.delays
            if connection.release():
                self._idle.append(connection)
                if self._sweeping is None:
                    self._sweep()

    def _request(self, call: ProxiedRequest) -> bytes:
        headers = _end_to_end(call.headers.items(), _NOT_FORWARDED)
        headers["Accept-Encoding"] = "identity"
        if self._basic:
            headers.setdefault("Authorization", self._basic)
        if call.body or call.method in ("POST", "PUT", "PATCH"):
            headers["Content-Length"] = str(len(call.body))
        target = self._prefix + call.target
        if query := self._url.raw_query_string:
            target += ("&" if "?" in call.target else "?") + query
        lines = [f"{call.method} {target} HTTP/1.1", self._host]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        return "\r\n".join([*lines, "", ""]).encode(*HTTP_TEXT) + call.body

    def _expire(self) -> None:
        before_s = time.monotonic() - _LONGEST_IDLE_S
        while self._idle and (self._idle[0].closed or self._idle[0].idle_since_s < before_s):
            self._idle.popleft().close()

    def _sweep(self) -> None:
        self._expire()
        later = asyncio.get_running_loop().call_later
        self._sweeping = later(_LONGEST_IDLE_S, self._sweep) if self._idle else None

    def _reused(self) -> UpstreamConnection | None:
        self._expire()
        rested = self._idle and self._idle[0].idle_since_s < time.monotonic() - _SHORTEST_IDLE_S
        return self._idle.popleft() if rested else None

    async def _connect(self) -> UpstreamConnection:
        host, port = self._url.raw_host or "", self._url.port or 0
        connect = asyncio.get_running_loop().create_connection
        try:
            return (await connect(UpstreamConnection, host, port, ssl=self._tls))[1]
        except OSError as error:
            if error.errno in EXHAUSTED:
                raise CallError(
                    FailureKind.GENERATOR, "the gateway ran out of connections"
                ) from None
            raise CallError(FailureKind.UNREACHABLE, "upstream unreachable") from None

    def _passed_on(self, given: Iterable[tuple[str, str]]) -> CIMultiDict[str]:
        headers = _end_to_end(given, _HOP_BY_HOP)
        # A redirect to the upstream's own name would take the caller round the gateway.
        location = headers.get("location", "")
        if location.startswith(f"{self._base}/") and not location.startswith(f"{self._base}//"):
            headers["Location"] = location.removeprefix(self._base)
        return headers


async def _inflated(chunks: AsyncIterator[bytes], encoding: str) -> AsyncIterator[bytes]:
    inflater = Inflater(encoding)
    async for chunk in chunks:
        for piece in inflater.feed(chunk):
            yield piece
    if inflater.cut_short:
        raise CallError(FailureKind.CONNECTION, "reply cut off")


def _end_to_end(given: Iterable[tuple[str, str]], dropped: set[str]) -> CIMultiDict[str]:
    """The headers, less those that are `dropped` or that `Connection` names."""
    headers = CIMultiDict(list(given))
    if "connection" in headers:
        named = ",".join(headers.getall("connection")).lower().replace(" ", "").split(",")
        dropped = dropped.union(named)
    for name in dropped.intersection(map(str.lower, headers)):
        del headers[name]
    return headers
