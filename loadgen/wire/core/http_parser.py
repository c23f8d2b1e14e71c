"""Parses one HTTP/1.1 reply with httptools, for the swarm's transport and for the gateway."""

from typing import Protocol

import httptools

from loadgen.errors import CallError
from loadgen.failures import FailureKind

CUT_SHORT = "the connection closed before the reply was whole"
NOT_HTTP = "the reply is not valid HTTP"
_MAX_HEAD_BYTES = 2**20


class Receiver(Protocol):
    """What a `ResponseParser` passes a reply to."""

    def start(self, status: int, headers: list[tuple[bytes, bytes]], at_s: float) -> None: ...

    def feed(self, data: bytes, at_s: float) -> None: ...

    def end(self) -> None: ...


class ResponseParser:
    """Passes a reply to its receiver. The `on_` methods are httptools' callbacks."""

    def __init__(self, receiver: Receiver, method: str) -> None:
        self.ended = False
        self.keep_alive = False
        self._receiver = receiver
        self._bodiless = method == "HEAD"
        self._status = 0
        self._headers: list[tuple[bytes, bytes]] = []
        self._head_bytes = 0
        self._started = False
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append  # no Python frame for each token
        self._parser = httptools.HttpResponseParser(self)
        self._parser.set_dangerous_leniencies(lenient_optional_cr_before_lf=True)  # as httpx is

    def feed(self, data: bytes, at_s: float) -> None:
        valid = True
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            # What came before the bad bytes still counts, and may be the whole reply.
            valid = self.keep_alive = False
        if not self._started:
            self._start(len(data), at_s)
        if self._pieces:
            if not self._bodiless:
                self._receiver.feed(b"".join(self._pieces), at_s)
            else:
                self.keep_alive = False
            self._pieces.clear()
        if self.ended:
            self._receiver.end()
        elif not valid:
            raise CallError(FailureKind.CONNECTION, NOT_HTTP)

    def feed_eof(self) -> None:
        """Handle an orderly close by the peer, which ends only a body of no stated length."""
        headers = {name.lower(): value.lower() for name, value in self._headers}
        chunked = b"chunked" in headers.get(b"transfer-encoding", b"")
        if not self._started or chunked or b"content-length" in headers:
            raise CallError(FailureKind.CONNECTION, CUT_SHORT)
        self._receiver.end()

    def close(self) -> None:
        del self._parser  # it refers back to this object, and collecting cycles pauses the loop

    def _start(self, size_bytes: int, at_s: float) -> None:
        if self._status:
            self._started = True
            self._receiver.start(self._status, self._headers, at_s)
            return
        self._head_bytes += size_bytes
        if self._head_bytes > _MAX_HEAD_BYTES:
            raise CallError(FailureKind.CONNECTION, NOT_HTTP)

    def on_message_begin(self) -> None:
        if self.ended:
            raise httptools.HttpParserError("a second reply to one request")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._status:  # later ones are trailers
            self._headers.append((name, value.rstrip()))

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status < 200:
            self._headers.clear()
            return
        self._status = status
        if self._bodiless:
            self.on_message_complete()

    def on_message_complete(self) -> None:
        if self._status:
            self.ended = True
            self.keep_alive = self._parser.should_keep_alive()
