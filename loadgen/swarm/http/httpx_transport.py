"""httpx's own transport, for proxies and HTTP/2, behind the interface of the tuned one."""

import ssl
import time
import traceback
from typing import Any

import gevent
import httpx
from h2.exceptions import H2Error

from loadgen.errors import CallError
from loadgen.failures import FailureKind
from loadgen.swarm.http.response_stream import ResponseStream
from loadgen.swarm.http.socket_errors import from_os_error
from loadgen.targets.core.requests import Request
from loadgen.wire.core.http_parser import CUT_SHORT, NOT_HTTP

_READABLE = 1
_NO_LIMITS = httpx.Limits(max_connections=None, keepalive_expiry=None)


class HttpxTransport(httpx.HTTPTransport):
    """Serves one origin, one request at a time.

    Requests do not share an HTTP/2 connection at once, because httpx cannot cancel one stream:
    the server would go on working for a call that had timed out.
    """

    def __init__(self, context: ssl.SSLContext, proxy: str | None, http2: bool) -> None:
        via = None
        if proxy:
            secure = httpx.URL(proxy).scheme == "https"
            via = httpx.Proxy(proxy, ssl_context=context if secure else None)
        super().__init__(verify=context, proxy=via, http2=http2, limits=_NO_LIMITS)
        self._stream: Any = None
        self._idle_watcher: Any = None

    def send(self, request: Request, exchange: ResponseStream) -> None:
        try:
            raw = self.handle_request(request.for_httpx())
            self._stream = raw.extensions["network_stream"]
            exchange.start(raw.status_code, raw.headers.raw, time.monotonic())
            for data in raw.iter_raw():
                exchange.feed(data, at_s := time.monotonic())
                exchange.await_more(at_s)
        except httpx.TransportError as error:
            raise _call_error(error) from None
        except H2Error:  # httpx lets these through as they are
            raise CallError(FailureKind.CONNECTION, NOT_HTTP) from None
        except BaseException as error:
            # A socket interrupted in its TLS handshake is held only by these frames.
            traceback.clear_frames(error.__traceback__)
            raise
        exchange.end()

    def watch_idle(self) -> None:
        """Close the connection on any input while idle, which httpx does not do for HTTP/2."""
        if (descriptor := self._descriptor()) >= 0:
            self._idle_watcher = gevent.get_hub().loop.io(descriptor, _READABLE, ref=False)
            self._idle_watcher.start(self.close)

    def is_reusable(self) -> bool:
        self._stop_watching()
        return self._descriptor() >= 0 and not self._stream.get_extra_info("is_readable")

    def close(self) -> None:
        self._stop_watching()
        self._stream = None
        super().close()

    def _descriptor(self) -> int:
        return -1 if self._stream is None else int(self._stream.get_extra_info("socket").fileno())

    def _stop_watching(self) -> None:
        if self._idle_watcher is not None:
            self._idle_watcher.stop()
            self._idle_watcher.close()
            self._idle_watcher = None


def _call_error(error: httpx.TransportError) -> CallError:
    """Convert httpx's error. Its message is not passed on, as it can quote host and headers."""
    connecting = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
    cause = error.__cause__.args[0] if error.__cause__ and error.__cause__.args else None
    if isinstance(cause, OSError):
        return from_os_error(cause, connecting=connecting)
    if isinstance(error, httpx.ProxyError):
        status = str(error)[:3]
        detail = f" with HTTP {status}" if status.isdigit() else ""
        return CallError(FailureKind.UNREACHABLE, f"the proxy refused the connection{detail}")
    if isinstance(error, httpx.LocalProtocolError) or "illegal" in str(error):
        return CallError(FailureKind.CONNECTION, NOT_HTTP)
    return CallError(FailureKind.CONNECTION, CUT_SHORT)
