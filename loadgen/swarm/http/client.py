"""Sends one user's requests and keeps its connections. All of the swarm's HTTP goes through it."""

import re
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

import gevent
import httpx

from loadgen.errors import BadInput, CallError
from loadgen.failures import FailureKind
from loadgen.swarm.http.fast_transport import FastTransport
from loadgen.swarm.http.httpx_transport import HttpxTransport
from loadgen.swarm.http.response_stream import ResponseStream, TimeUp
from loadgen.swarm.http.socket_errors import from_os_error
from loadgen.swarm.http.token_refresh import Bearer
from loadgen.targets.core.context import MessageSocket
from loadgen.targets.core.requests import Origin, Request, Response
from loadgen.version import __version__
from loadgen.wire.core.reply import Reader

# Under the 5 s after which uvicorn and Node hang up, so that a request seldom crosses a close.
IDLE_S = 4.0
# Some servers hang up right after a reply without saying so: llama.cpp after a stream, uvicorn
# after a crash. A request sent in that moment would fail through no fault of theirs. So a fresh
# connection is used until one has been seen to outlast a reply of the same kind by this long.
PROBATION_S = 0.05

_DEFAULT_HEADERS = {
    "accept": "*/*",
    "accept-encoding": "identity",  # a compressor holds tokens back
    "user-agent": f"loadgen/{__version__}",
}
_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_UNSENDABLE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")
_NO_CERTIFICATE = "the client certificate cannot be loaded"

_Transport = FastTransport | HttpxTransport
_ReplyKind = tuple[Origin, int, str]  # with its status and media type
_kept_open: set[_ReplyKind] = set()


@dataclass(frozen=True)
class HttpOptions:
    proxy: str | None = None
    http2: bool = False
    ca: str | None = None  # the path of a CA bundle; the default is httpx's trust
    cert: str | None = None  # the paths of a client certificate and its key
    key: str | None = None
    bearer: Bearer | None = field(default=None, compare=False)
    usual_cas_too: bool = False  # `ca` adds to the default trust, and does not replace it


class _Idle(NamedTuple):
    after: _ReplyKind
    since_s: float
    timer: Any


def warm(options: HttpOptions) -> None:
    """Load certificates and libraries before the clock starts. Raises BadInput."""
    _ssl_context.cache_clear()  # the files may have changed since an earlier run
    try:
        _ssl_context(options)
        _new_transport(options).close()
    except CallError as error:
        raise BadInput(str(error)) from None


class Http:
    """One user's HTTP client. Its greenlets may send at once, and each gets its own connection."""

    def __init__(self, options: HttpOptions) -> None:
        self._options = options
        self._idle: dict[_Transport, _Idle] = {}
        self._exchanges: set[ResponseStream] = set()

    def send(self, request: Request, reader: Reader, timeout_s: float) -> Response:
        """Send once, feed the reply to `reader`, and return its status and headers.

        `timeout_s` covers the whole exchange. Raises CallError.
        """
        outgoing = _prepare(request)
        if timeout_s <= 0:
            raise CallError(FailureKind.TIMEOUT, "no time was left to send the request")
        bearer = self._options.bearer
        token = bearer.sign(outgoing) if bearer else None
        origin = request.address.origin
        transport = self._take_idle(origin) or _new_transport(self._options)
        exchange = ResponseStream(reader, timeout_s)
        self._exchanges.add(exchange)
        keep = False
        try:
            transport.send(outgoing, exchange)
            keep = not exchange.aborted
        except CallError:
            if not exchange.complete:
                raise
        except TimeUp:
            if not exchange.complete and exchange.aborted:
                raise CallError(FailureKind.CONNECTION, "the call was abandoned") from None
            if not exchange.complete:
                raise CallError(
                    FailureKind.TIMEOUT, "no whole reply came in the time allowed"
                ) from None
        finally:
            exchange.close()
            self._exchanges.remove(exchange)
            if keep and (response := exchange.response):
                media_type = response.content_type.partition(";")[0]
                self._keep_idle(transport, (origin, response.status, media_type))
            else:
                transport.close()
        assert exchange.response is not None
        if bearer and token and exchange.response.status == httpx.codes.UNAUTHORIZED:
            bearer.refused(token)
        return exchange.response

    def websocket(self, on_unasked: Callable[[bytes], None]) -> MessageSocket:
        from loadgen.swarm.http.websocket import WebSocket  # few profiles need its library

        options = self._options
        return WebSocket(partial(_ssl_context, options), _prepare, options.bearer, on_unasked)

    def close(self) -> None:
        """Close idle connections now; calls in flight end at the loop's next turn."""
        for transport in list(self._idle):
            self._drop(transport)
        for exchange in self._exchanges:
            exchange.abort()

    def _keep_idle(self, transport: _Transport, after: _ReplyKind) -> None:
        transport.watch_idle()
        timer = gevent.get_hub().loop.timer(IDLE_S, ref=False)
        timer.start(self._drop, transport)
        self._idle[transport] = _Idle(after, time.monotonic(), timer)

    def _take_idle(self, origin: Origin) -> _Transport | None:
        transport: _Transport
        for transport, idle in reversed(self._idle.copy().items()):
            idle_s = time.monotonic() - idle.since_s
            if idle.after[0] != origin or (idle_s < PROBATION_S and idle.after not in _kept_open):
                continue
            self._end_idle(transport)
            if idle_s < IDLE_S and transport.is_reusable():
                _kept_open.add(idle.after)
                return transport
            transport.close()
        return None

    def _end_idle(self, transport: _Transport) -> None:
        idle = self._idle.pop(transport)
        idle.timer.stop()
        idle.timer.close()

    def _drop(self, transport: _Transport) -> None:
        self._end_idle(transport)
        transport.close()


def _new_transport(options: HttpOptions) -> _Transport:
    if not options.proxy and not options.http2:
        return FastTransport(partial(_ssl_context, options))
    try:
        return HttpxTransport(_ssl_context(options), options.proxy, options.http2)
    except (ValueError, ImportError, httpx.InvalidURL):
        raise CallError(
            FailureKind.GENERATOR, "the proxy must be an http:// or https:// URL"
        ) from None
    except OSError as error:
        raise from_os_error(error, connecting=True) from None


@cache
def _ssl_context(options: HttpOptions) -> ssl.SSLContext:
    """Return the TLS context. It is cached, because loading certificates takes 30 to 50 ms."""
    context = _context_with_ca(options.ca, options.usual_cas_too)
    if options.cert:
        try:
            context.load_cert_chain(options.cert, options.key, _refuse_passphrase)
        except ssl.SSLError as error:
            mismatch = error.reason == "KEY_VALUES_MISMATCH"
            why = "the key is another's" if mismatch else "it needs a certificate and key in PEM"
            raise CallError(FailureKind.GENERATOR, f"{_NO_CERTIFICATE}: {why}") from None
        except OSError as error:
            raise CallError(FailureKind.GENERATOR, f"{_NO_CERTIFICATE}: {error.strerror}") from None
    return context


def _refuse_passphrase() -> str:
    """Refuse a key with a passphrase, which OpenSSL would ask for on the terminal."""
    raise CallError(
        FailureKind.GENERATOR, f"{_NO_CERTIFICATE}: its key has a passphrase; give one without"
    )


def _context_with_ca(ca: str | None, usual_too: bool) -> ssl.SSLContext:
    try:
        if ca and not usual_too:
            return ssl.create_default_context(cafile=ca)
        context = httpx.create_ssl_context()
        if ca:
            context.load_verify_locations(ca)
        return context
    except OSError as error:
        why = "no PEM certificate in it" if isinstance(error, ssl.SSLError) else error.strerror
        raise CallError(FailureKind.GENERATOR, f"the CA bundle cannot be loaded: {why}") from None


def _prepare(request: Request) -> Request:
    """Return a copy that is safe to write, with the headers that `httpx.Client` would add."""
    method, address, given = request.method, request.address, request.headers
    if address.flaw:
        raise CallError(FailureKind.UNREACHABLE, address.flaw)
    if not _TOKEN.fullmatch(method):
        raise CallError(FailureKind.GENERATOR, "the method is not valid HTTP; nothing was sent")
    headers = address.headers | _DEFAULT_HEADERS
    for name, value in given.items():
        if not _TOKEN.fullmatch(name):
            raise CallError(
                FailureKind.GENERATOR, "a header's name is not valid HTTP; nothing was sent"
            )
        if not value.isprintable() and _UNSENDABLE.search(value):
            raise CallError(
                FailureKind.GENERATOR,
                f"the {name} header holds a line break or another control character; "
                "nothing was sent",
            )
        # The length is worked out afresh: a wrong one would run into the next request.
        if name not in ("content-length", "transfer-encoding"):
            headers[name] = value.strip(" \t")
    if request.content or method in ("POST", "PUT", "PATCH"):
        headers["content-length"] = str(len(request.content))
    return Request(method, address, headers, request.content)
