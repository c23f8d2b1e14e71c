"""Sends a call to the real service, exactly once, and changes as little as a proxy can."""

import base64
import errno
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple

import aiohttp
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from loadgen.errors import CallError
from loadgen.gateway.calls import Call
from loadgen.gateway.splice import Sink, splice

EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL, errno.ENOBUFS)
MAX_LINE_BYTES = 64 * 1024
# Below the idle limit of common servers (gunicorn's is 2 s). A connection that the upstream closed
# just as it was reused would fail an attempt that nothing here may send again.
_IDLE_S = 1.0
_HOP_BY_HOP = {
    "connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection",
    "te", "trailer", "transfer-encoding", "upgrade",
}  # fmt: skip
_DECODED = ("gzip", "deflate", "br", "zstd")


class Answer(NamedTuple):
    """A reply whose body is still to come."""

    status: int
    headers: CIMultiDict[str]
    chunks: AsyncIterator[bytes]
    splice: Callable[[Sink], Awaitable[None]] | None = (
        None  # a cheaper way to take its first chunks
    )

    def with_chunks(self, chunks: AsyncIterator[bytes]) -> "Answer":
        return Answer(self.status, self.headers, chunks)


def new_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_S),
        timeout=aiohttp.ClientTimeout(),  # none: it is for the caller to give up
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept", "User-Agent", "Content-Type"),
        middlewares=(_once,),
        max_line_size=MAX_LINE_BYTES,
        max_field_size=MAX_LINE_BYTES,
    )


async def _once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp resends a GET, PUT or DELETE on seeing its own errors, so it is shown none."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError as error:
        if error.errno in EXHAUSTED:
            raise CallError("generator", "the gateway ran out of connections") from None
        raise CallError("unreachable", "upstream unreachable") from None
    except (aiohttp.ClientError, OSError):
        raise CallError("connection", "reset") from None


class Upstream:
    def __init__(self, url: str, session: aiohttp.ClientSession) -> None:
        parts = URL(url)
        self._session = session
        self._base = str(parts.origin()) + parts.raw_path.rstrip("/")
        self._query = parts.raw_query_string
        login = f"{parts.user or ''}:{parts.password or ''}"
        self._basic = f"Basic {base64.b64encode(login.encode()).decode()}" if login != ":" else None

    @asynccontextmanager
    async def answer(self, call: Call) -> AsyncIterator[Answer]:
        """Leaving early closes the connection. Raises CallError."""
        headers = _end_to_end(call.headers, "host", "content-length", "expect")
        headers["Accept-Encoding"] = "identity"
        if self._basic:
            headers.setdefault("Authorization", self._basic)
        url = self._base + call.target  # which starts with "/", and so cannot alter the host
        if self._query:
            url += ("&" if "?" in call.target else "?") + self._query
        async with self._session.request(
            call.method,
            URL(url, encoded=True),
            headers=headers,
            data=call.body or None,
            allow_redirects=False,
        ) as response:
            try:
                head = response.status, self._passed_on(response)
                # aiohttp inflates a compressed body in steps that no read from the socket starts.
                plain = "content-encoding" not in response.headers
                shortcut = partial(splice, response) if plain else None
                yield Answer(*head, response.content.iter_any(), shortcut)
            except (aiohttp.ClientError, aiohttp.http.HttpProcessingError):
                raise CallError("connection", "reply cut off") from None

    def _passed_on(self, response: aiohttp.ClientResponse) -> CIMultiDict[str]:
        decoded = response.headers.get("content-encoding", "").lower() in _DECODED
        stale = ("content-encoding", "content-length") if decoded else ()
        headers = _end_to_end(response.headers, *stale)
        # A redirect to the upstream's own name would take the caller round the gateway.
        location = headers.get("location", "")
        if location.startswith(f"{self._base}/") and not location.startswith(f"{self._base}//"):
            headers["Location"] = location.removeprefix(self._base)
        return headers


def _end_to_end(headers: CIMultiDictProxy[str], *also: str) -> CIMultiDict[str]:
    named = ",".join(headers.getall("connection", ())).lower().replace(" ", "").split(",")
    dropped = _HOP_BY_HOP.union(also, named)
    return CIMultiDict([pair for pair in headers.items() if pair[0].lower() not in dropped])
