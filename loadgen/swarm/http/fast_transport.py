"""The tuned transport: one HTTP/1.1 connection, read in the event loop's own callback.

The sending greenlet sleeps until the reply ends, so a token costs no greenlet switch and its time
includes no wait for one. Once the reader has the times that it needs, the reads of a stream are
held and decoded together, which takes less CPU time. A busy worker goes further, and defers the
reads themselves: see `deferred_reads.py`.
"""

import _socket
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gevent
from gevent.hub import Waiter
from gevent.socket import wait_read

from loadgen.errors import CallError
from loadgen.packet_stamps import ANCILLARY_BYTES, ask_for_stamps
from loadgen.swarm.http.deferred_reads import WAKE_BYTES, OpenRequests, ReadPlan
from loadgen.swarm.http.dial import dial
from loadgen.swarm.http.polling import SWEEP_S, polls
from loadgen.swarm.http.response_stream import ResponseStream, TimeUp
from loadgen.swarm.http.socket_errors import from_os_error
from loadgen.targets.core.requests import Origin, Request
from loadgen.wire.core.http_parser import ResponseParser
from loadgen.wire.core.token_timing import find_token, joined_reads

_READ_BYTES = 65536
_READABLE, _WRITABLE = 1, 2
# A JSON event's end and then a chunk's. The message cannot have ended, so such a read can wait.
_MID_STREAM = (b"}\n\n\r\n", b"}\r\n\r\n\r\n")
# A read whose time counts goes first, before the next token can join it and move its stamp.
TIMED, _HOLDING = 1, 0
_MOST_HELD = 64  # reads, so that decoding them is no stall
_MOST_HELD_BYTES = 8192  # in one read


def _encode(request: Request) -> bytes:
    fields = "".join([f"{name}: {value}\r\n" for name, value in request.headers.items()])
    parts = request.method.encode(), request.address.path, fields.encode(), request.content
    return b"%b %b HTTP/1.1\r\n%b\r\n%b" % parts


class FastTransport:
    """Serves one origin, one request at a time, and never sends a request twice."""

    _socket: _socket.socket
    _origin: Origin

    def __init__(self, ssl_context: Callable[[], ssl.SSLContext]) -> None:
        self._ssl_context = ssl_context
        self._polls = polls()
        self._open = self._stamped = False
        self._tls: ssl.SSLObject | None = None
        self._read_watcher: Any = None
        self._write_watcher: Any = None
        self._unsent: bytes | memoryview = b""
        self._waiter: Any = None
        self._exchange: ResponseStream | None = None  # these two while a reply is due
        self._message: ResponseParser | None = None
        self._held: list[bytes] | None = None  # None while each read is decoded at once
        self._held_times_s: list[float] = []  # when each of them came
        self._plan: ReadPlan | None = None  # for a stream that began while the worker was busy
        self._last_read_s = 0.0
        self._tls_delay_s = 0.0  # the worker's part of a handshake, until a reply takes it

    def send(self, request: Request, exchange: ResponseStream) -> None:
        """Send a request, and wait until its reply has ended. Raises CallError or TimeUp."""
        if not self._open:
            try:
                self._connect(request.address.origin)
            except OSError as error:
                raise from_os_error(error, connecting=True) from None
        message = self._message = ResponseParser(exchange, request.method)
        self._exchange, self._waiter = exchange, Waiter()
        self._watch(TIMED)
        OpenRequests.count += 1
        try:
            self._send(_encode(request))
            failure = self._waiter.get()
        except OSError as error:
            failure = from_os_error(error, connecting=False)
        except TimeUp:
            self._read_the_rest()
            raise
        finally:
            OpenRequests.count -= 1
            self._stop_reading()
            message.close()
            if exchange.response is not None:
                exchange.response.tls_delay_s = self._tls_delay_s
            self._tls_delay_s = 0.0
        if failure is not None:
            raise failure

    def watch_idle(self) -> None:
        """Do nothing: the read watcher stays on, and closes an idle connection on any input."""

    def is_reusable(self) -> bool:
        if self._open:
            self._on_readable()  # the loop may not have seen a close yet
        return self._open

    def close(self) -> None:
        self._drop_plan()
        for watcher in (self._read_watcher, self._write_watcher):
            if watcher is not None:
                watcher.stop()
                watcher.close()
        self._read_watcher = self._write_watcher = None
        if self._open:
            self._open = False
            self._socket.close()

    def _connect(self, origin: Origin) -> None:
        scheme, host, port = origin
        context = self._ssl_context() if scheme == "https" else None
        self._socket = dial(host, port or (443 if context else 80))
        self._open, self._origin = True, origin
        ask_for_stamps(self._socket)
        if context is not None:
            self._handshake(context, host.decode())
        self._read_watcher = gevent.get_hub().loop.io(self._socket.fileno(), _READABLE, ref=False)

    def _watch(self, priority: int) -> None:
        self._read_watcher.stop()
        self._read_watcher.priority = priority
        self._read_watcher.start(self._on_readable)

    def _handshake(self, context: ssl.SSLContext, host: str) -> None:
        # TLS runs on memory buffers, so that no decrypted byte can hide from the read watcher.
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        began_s, servers_s = time.monotonic(), 0.0
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        while True:
            try:
                self._tls.do_handshake()
            except ssl.SSLWantReadError:
                asked_s = time.monotonic()
                self._write(self._outgoing.read())
            else:
                self._tls_delay_s = time.monotonic() - began_s - servers_s
                return  # its last bytes leave with the request
            wait_read(self._socket.fileno())
            with suppress(BlockingIOError):
                data, ancillary, _, _ = self._socket.recvmsg(_READ_BYTES, ANCILLARY_BYTES)
                servers_s += max(self._polls.arrival_s(ancillary) - asked_s, 0.0)
                if data:
                    self._incoming.write(data)
                else:
                    self._incoming.write_eof()

    def _send(self, data: bytes) -> None:
        if self._tls is not None:
            self._tls.write(data)
            data = self._outgoing.read()
        self._write(data)

    def _write(self, data: bytes) -> None:
        self._unsent = memoryview(bytes(self._unsent) + data if self._unsent else data)
        self._flush()
        if self._unsent and self._write_watcher is None:
            self._write_watcher = gevent.get_hub().loop.io(self._socket.fileno(), _WRITABLE)
        if self._unsent:
            self._write_watcher.start(self._on_writable)

    def _flush(self) -> None:
        try:
            # An empty view would keep the whole request in memory.
            self._unsent = self._unsent[self._socket.send(self._unsent) :] or b""
        except BlockingIOError:
            pass
        except ConnectionError:
            # The server may have answered early and hung up: the read will tell.
            self._unsent = b""

    def _on_writable(self) -> None:
        try:
            self._flush()
        except OSError as error:
            self._finish(from_os_error(error, connecting=False))
            return
        if not self._unsent:
            self._write_watcher.stop()

    def _on_readable(self) -> None:
        held, plan = self._held, self._plan
        try:
            data, ancillary, _, _ = self._socket.recvmsg(_READ_BYTES, ANCILLARY_BYTES)
            if plan is not None and plan.deferring and data:
                at_s = plan.arrival_s(ancillary)
                if len(data) >= WAKE_BYTES or plan.lost_stamp:  # it cannot be left waiting
                    self._stop_deferring(plan)
            else:
                at_s, self._stamped = self._polls.arrival_s(ancillary), bool(ancillary)
                if plan is not None:
                    plan.unread_s = None
            closed, self._last_read_s = not data, at_s
            if self._tls is not None and data:
                data, closed = self._decrypt(self._tls, data)
            can_hold = len(data) < _MOST_HELD_BYTES and data.endswith(_MID_STREAM)
            # An error event ends the reply even if the stream goes on, so it needs its own time.
            if held is not None and can_hold and not closed and b"error" not in data:
                held.append(data)
                self._held_times_s.append(at_s)
            else:
                self._handle_read(data, at_s, closed)
        except BlockingIOError:
            pass
        except OSError as error:
            self._finish(from_os_error(error, connecting=False))
        except Exception as error:  # raised here, it would reach the hub and not the sender
            self._finish(error)

    def _handle_read(self, data: bytes, at_s: float, closed: bool) -> None:
        message, exchange = self._message, self._exchange
        if message is None or exchange is None:
            if data or closed:
                self.close()
            return
        if self._held and self._plan is not None and find_token(data):
            # Neither the opening burst nor the last token is among the held reads.
            data = b"".join([*self._held, data])
            self._held, self._held_times_s = [], []
        elif self._held:
            self._feed_held(message, self._held)
        if data:
            message.feed(data, at_s)
        if message.ended:
            self._finish(keep=message.keep_alive and not closed and not self._unsent)
        elif closed:
            message.feed_eof()
            self._finish()
        else:
            exchange.await_more(at_s)
            if self._held is None and exchange.can_wait:
                self._read_more_cheaply(exchange, at_s)
            if self._plan is not None and self._plan.deferring and exchange.complete:
                self._stop_deferring(self._plan)  # the wait for what follows is short

    def _read_more_cheaply(self, exchange: ResponseStream, at_s: float) -> None:
        """Defer or hold the reads to come, now that the reader has the times that it needs."""
        plan = self._plan
        if plan is None and self._stamped and OpenRequests.is_busy():
            self._plan = ReadPlan(self._socket, self._origin, exchange.reply_so_far(), at_s)
            return
        if plan is not None:
            if plan.in_opening_burst(at_s):
                return
            plan.begin(self._read_deferred)
        self._held, self._held_times_s = [], []
        if plan is None or not plan.deferring:
            self._read_as_it_comes()

    def _read_as_it_comes(self) -> None:
        self._watch(_HOLDING)
        self._polls.follow(self, self._check_quiet_stream)

    def _stop_deferring(self, plan: ReadPlan) -> None:
        plan.stop_deferring()
        self._read_as_it_comes()

    def _read_deferred(self) -> None:
        self._on_readable()
        self._check_quiet_stream(now_s := time.monotonic())
        plan = self._plan
        if plan is not None and plan.deferring and not plan.set_timer(self._read_deferred, now_s):
            self._stop_deferring(plan)

    def _read_the_rest(self) -> None:
        """At the timeout, take in what has come by now, as it may complete the reply."""
        self._waiter = None  # the sender is awake
        if self._plan is not None and self._plan.deferring:
            self._on_readable()
        self._flush_held()
        self._note_end()

    def _feed_held(self, message: ResponseParser, held: list[bytes]) -> None:
        joined = list(joined_reads(held, self._held_times_s))
        held.clear()
        self._held_times_s.clear()
        for data, at_s in joined:
            message.feed(data, at_s)

    def _check_quiet_stream(self, now_s: float) -> None:
        """Decode the held reads of a quiet stream, which may be complete or have failed."""
        if not self._held:
            return
        last_s = self._held_times_s[-1]
        if now_s - last_s >= SWEEP_S or len(self._held) >= _MOST_HELD:
            try:
                self._handle_read(b"", last_s, closed=False)
            except Exception as error:
                self._finish(error)

    def _flush_held(self) -> None:
        """Give the reader what is held, on the way to a failure that it may make harmless."""
        if self._held and self._message:
            with suppress(CallError):
                self._feed_held(self._message, self._held)

    def _decrypt(self, tls: ssl.SSLObject, data: bytes) -> tuple[bytes, bool]:
        """Return the plain bytes, and whether the peer has closed the session."""
        self._incoming.write(data)
        plain = b""
        with suppress(ssl.SSLWantReadError):
            while self._incoming.pending or tls.pending():
                if not (piece := tls.read(_READ_BYTES)):
                    return plain, True
                plain += piece
        if self._outgoing.pending:
            self._write(self._outgoing.read())
        return plain, False

    def _finish(self, failure: Exception | None = None, *, keep: bool = False) -> None:
        """End the exchange and wake the sender. With `keep` the connection stays open."""
        self._flush_held()
        self._note_end()
        if self._waiter is not None:
            # The sender runs after the other reads that are due, so it does not delay them.
            gevent.get_hub().loop.run_callback(self._waiter.switch, failure)
        self._stop_reading()
        if not keep:
            self.close()

    def _note_end(self) -> None:
        plan, exchange, message = self._plan, self._exchange, self._message
        if exchange is None or message is None or exchange.response is None:
            return
        exchange.response.stamped = self._stamped
        if plan is not None:
            exchange.response.unread_s = plan.unread_s
            if exchange.complete:
                plan.note_end(self._last_read_s, whole_message=message.ended)

    def _drop_plan(self) -> None:
        if self._plan is not None:
            self._plan.stop_deferring()
            self._plan = None

    def _stop_reading(self) -> None:
        self._drop_plan()
        if self._held is not None:
            self._polls.forget(self)
        self._message = self._exchange = self._held = self._waiter = None
