"""One WebSocket. The `websockets` library speaks the protocol, over the tuned transport's socket.

It is read in the event loop's own callback, so pings are answered while its user thinks.
"""

import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import gevent
from gevent.event import Event
from websockets import http11
from websockets.client import ClientProtocol
from websockets.exceptions import InvalidHeader
from websockets.frames import DATA_OPCODES, CloseCode, Frame, Opcode
from websockets.protocol import State
from websockets.typing import Subprotocol
from websockets.uri import WebSocketURI

from loadgen.errors import CallError
from loadgen.failures import FailureKind
from loadgen.swarm.http.fast_transport import TIMED, FastTransport
from loadgen.swarm.http.response_stream import GRACE_S, TimeUp
from loadgen.swarm.http.socket_errors import from_os_error
from loadgen.swarm.http.token_refresh import Bearer
from loadgen.targets.core.requests import Origin, Request, Response, response_of
from loadgen.wire.core.readers import MAX_REPLY_BYTES
from loadgen.wire.core.reply import Progress, Reader

_FIRST_PONG_S = 5.0  # a server that answers no ping in this time is taken to answer none
_GOODBYE_S = 1.0
_answers_pings: dict[Origin, bool] = {}


class WebSocket(FastTransport):
    """Sends a message, and passes the messages that follow it to a reader.

    A ping goes ahead of each message. A server answers in order, so whatever comes before the pong
    was sent before it saw the message: a greeting, or the tail of the turn before. That goes to
    `on_unasked`.
    """

    _protocol: ClientProtocol
    _origin: Origin

    def __init__(
        self,
        ssl_context: Callable[[], ssl.SSLContext],
        prepare: Callable[[Request], Request],
        bearer: Bearer | None,
        on_unasked: Callable[[bytes], None],
    ) -> None:
        super().__init__(ssl_context)
        self._prepare = prepare
        self._bearer = bearer
        self._on_unasked: Callable[[bytes], None] | None = on_unasked
        self._changed = Event()
        self._head: http11.Response | None = None
        self._reader: Reader | None = None  # while a reply is due
        self._fragments: list[bytes] = []
        self._fragments_asked = False  # the message that they make began as part of a reply
        self._pings = 0
        self._pong_due: bytes | None = None
        self._ponged = False
        self._undo_discount: Callable[[], None] | None = None
        self._failure: Exception | None = None  # why nothing more will come

    def open(self, request: Request, reader: Reader, timeout_s: float) -> Response:
        """Connect, and return the head of the handshake's reply. Raises CallError.

        If the server refuses, its reply goes to `reader`.
        """
        self._drop()
        self._head = self._failure = None
        self._origin, outgoing = request.address.origin, self._prepare(request)
        token = self._bearer.sign(outgoing) if self._bearer else None
        with _within(timeout_s):
            try:
                self._connect(self._origin)
            except OSError as error:
                raise from_os_error(error, connecting=True) from None
            self._watch(TIMED)
            self._request_upgrade(outgoing)
            self._wait_until(lambda: self._head is not None)
        assert self._head is not None
        fields = [
            (k.encode(), v.encode(errors="replace")) for k, v in self._head.headers.raw_items()
        ]
        response = response_of(self._head.status_code, fields)
        response.tls_delay_s = self._tls_delay_s
        if self._bearer and token and response.status == 401:
            self._bearer.refused(token)
        if (refusal := self._protocol.handshake_exc) is None:
            reader.start(response.status, "")
        elif response.status < 300:
            raise CallError(FailureKind.MALFORMED, "the server speaks no WebSocket", str(refusal))
        else:
            reader.start(response.status, response.content_type)
            reader.feed(bytes(self._head.body), time.monotonic())
        return response

    def wait_for_greeting(
        self, has_come: Callable[[], bool], timeout_s: float, discount: Callable[[float], None]
    ) -> None:
        """Wait until `has_come`, and then for a pong if the server sends any. Raises CallError.

        A wait for a pong that never comes is not the agent's time, and goes to `discount`.
        """
        until_s = time.monotonic() + timeout_s
        with _within(timeout_s, "no greeting came in the time allowed"):
            self._wait_until(has_come)
        self._ping()
        self._flush_protocol()
        answers, pinged_s = _answers_pings.get(self._origin), time.monotonic()
        left_s = until_s - pinged_s
        if answers is not False:
            # A close or a timeout is for the first turn to report.
            with suppress(CallError), _within(left_s if answers else min(left_s, _FIRST_PONG_S)):
                self._wait_until(lambda: self._pong_due is None)
        if answers is None and not self._ponged:
            waited_s = time.monotonic() - pinged_s
            discount(waited_s)
            self._undo_discount = partial(discount, -waited_s)
        if self._failure is None:
            _answers_pings.setdefault(self._origin, False)
        self._pong_due = None

    def ask(self, message: bytes, reader: Reader, timeout_s: float) -> None:
        """Send text, and feed `reader` a message at a time until it is done. Raises CallError."""
        self.is_reusable()  # which reads what has already come
        if self._failure:
            raise self._failure_when("before the turn")
        if _answers_pings.get(self._origin):
            self._ping()
        self._protocol.send_text(message)
        self._reader = reader
        try:
            with _within(timeout_s):
                self._flush_protocol()
                self._wait_until(lambda: reader.progress is not Progress.OPEN, "in mid-reply")
            if reader.progress is Progress.FINISHED:
                with suppress(CallError), _within(GRACE_S[Progress.FINISHED]):
                    self._wait_until(lambda: reader.progress is Progress.DONE)
        finally:
            self._reader = None
            if self._ponged and self._undo_discount:  # the server was only slow
                self._undo_discount()
                self._undo_discount = None

    def close(self) -> None:
        """Say goodbye, and wait briefly for the server to do the same."""
        try:
            if self._open and self._failure is None and self._protocol.state is State.OPEN:
                self._protocol.send_close(CloseCode.NORMAL_CLOSURE)
                self._flush_protocol()
                with suppress(CallError), _within(_GOODBYE_S):
                    self._wait_until(lambda: False)
        finally:
            self._drop()
            # These are cycles, which only a full collection would free.
            self._on_unasked = self._undo_discount = None

    def _drop(self) -> None:
        super().close()
        self._unsent = b""

    def _request_upgrade(self, request: Request) -> None:
        scheme, host, port = request.address.origin
        path, _, query = request.address.path.decode().partition("?")
        uri = WebSocketURI(scheme == "https", host.decode(), port or 0, path, query)
        offered = request.headers.pop("sec-websocket-protocol", "").replace(",", " ").split()
        self._protocol = ClientProtocol(
            uri,
            subprotocols=[Subprotocol(each) for each in offered] or None,
            max_size=MAX_REPLY_BYTES,
        )
        try:
            upgrade = self._protocol.connect()
            del upgrade.headers["host"]
            upgrade.headers.update(
                {k: v for k, v in request.headers.items() if k not in upgrade.headers}
            )
            self._protocol.send_request(upgrade)
        except (ValueError, InvalidHeader):
            raise CallError(
                FailureKind.GENERATOR, "a header is not valid in a handshake; nothing was sent"
            ) from None
        self._flush_protocol()

    def _ping(self) -> None:
        if self._failure is None:
            self._pings += 1
            self._pong_due = b"%d" % self._pings
            self._protocol.send_ping(self._pong_due)

    def _flush_protocol(self) -> None:
        if (data := b"".join(self._protocol.data_to_send())) and self._open:
            try:
                self._send(data)
            except OSError as error:
                self._finish(from_os_error(error, connecting=False))

    def _wait_until(self, is_true: Callable[[], bool], when: str = "as it was opened") -> None:
        while not is_true():
            if self._failure:
                raise self._failure_when(when)
            self._changed.clear()
            self._changed.wait()

    def _failure_when(self, when: str) -> Exception:
        """The error for a connection that has ended, with its close code and reason."""
        protocol, failure = self._protocol, self._failure
        assert failure is not None
        if not isinstance(failure, CallError):
            return failure
        if protocol.handshake_exc:
            return CallError(FailureKind.CONNECTION, "the server gave no valid HTTP reply")
        if (close := protocol.close_rcvd) is not None:
            summary = f"the server closed the WebSocket {when}, with code {close.code}"
            return CallError(FailureKind.CONNECTION, summary, close.reason or "no reason was given")
        if protocol.parser_exc and not isinstance(protocol.parser_exc, EOFError):
            summary = "the server sent an invalid WebSocket frame"
            return CallError(FailureKind.MALFORMED, summary, str(protocol.parser_exc))
        summary = f"the WebSocket broke {when}, with code {CloseCode.ABNORMAL_CLOSURE.value}"
        return CallError(failure.kind, summary, str(failure))

    def _handle_read(self, data: bytes, at_s: float, closed: bool) -> None:
        protocol = self._protocol
        if data:
            protocol.receive_data(data)
        if closed:
            protocol.receive_eof()
        for event in protocol.events_received():
            if isinstance(event, Frame):
                self._take_frame(event, at_s)
            elif isinstance(event, http11.Response):
                self._head = event
                self._changed.set()
        self._flush_protocol()
        if closed or protocol.close_rcvd or protocol.parser_exc or protocol.handshake_exc:
            self._finish(CallError(FailureKind.CONNECTION, "it ended with no close frame"))

    def _take_frame(self, frame: Frame, at_s: float) -> None:
        if frame.opcode not in DATA_OPCODES:
            # Any other pong is a heartbeat, and says nothing of what the server has read.
            if frame.opcode is Opcode.PONG and frame.data == b"%d" % self._pings:
                _answers_pings[self._origin] = self._ponged = True
                self._pong_due = None
                self._changed.set()
            return
        if not self._fragments:
            self._fragments_asked = self._reader is not None and self._pong_due is None
        self._fragments.append(bytes(frame.data))
        if not frame.fin:
            return
        message, reader = b"".join(self._fragments), self._reader
        self._fragments.clear()
        if self._fragments_asked and reader is not None:
            reader.feed(message, at_s)
            if not reader.progress:  # it is open, and comparing enums is slow
                return
            if reader.progress is Progress.DONE:
                self._reader = None
        elif self._on_unasked:
            self._on_unasked(message)
        self._changed.set()

    def _finish(self, failure: Exception | None = None, *, keep: bool = False) -> None:
        self._failure = self._failure or failure
        self._drop()
        self._changed.set()


@contextmanager
def _within(
    timeout_s: float, late: str = "no whole reply came in the time allowed"
) -> Iterator[None]:
    """Raise CallError if the block takes longer than this."""
    timer = gevent.get_hub().loop.timer(max(timeout_s, 0), priority=-1)  # after pending reads
    timer.start(gevent.getcurrent().throw, TimeUp, update=True)
    try:
        yield
    except TimeUp:
        raise CallError(FailureKind.TIMEOUT, late) from None
    finally:
        timer.stop()
        timer.close()
