"""Parses the HTTP/1.1 requests of one connection with httptools."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import httptools
from multidict import CIMultiDict, CIMultiDictProxy

from loadgen.gateway.proxy.request import MAX_REQUEST_BYTES

HTTP_TEXT = "utf-8", "surrogateescape"  # so that any bytes are passed on as they came
_MAX_HEAD_BYTES = 2**20


class ParsedRequest(NamedTuple):
    method: str
    target: str
    headers: CIMultiDictProxy[str]
    body: bytes
    version: str
    keep_alive: bool
    arrived_s: float | None  # when its last bytes reached the machine


class BadRequest(NamedTuple):
    """What a request that cannot be served is answered with. Nothing after it is read."""

    status: int
    reason: str


class RequestParser:
    """Puts each whole request in `requests`. The `on_` methods are httptools' callbacks."""

    def __init__(self, on_too_large: Callable[[], None]) -> None:
        self.requests: deque[ParsedRequest | BadRequest] = deque()
        self.expects_continue = False  # the caller waits for leave to send its body
        self._on_too_large = on_too_large
        self._parser: httptools.HttpRequestParser | None = httptools.HttpRequestParser(self)
        self._arrived_s: float | None = None
        self._begin()

    def _begin(self) -> None:
        self._target = b""
        self._headers: CIMultiDict[str] = CIMultiDict()
        self._body = bytearray()
        self._head_bytes = 0
        self._in_head = True
        self._too_large = self.expects_continue = False

    def feed(self, data: bytes, arrived_s: float | None) -> None:
        if (parser := self._parser) is None:
            return
        self._arrived_s = arrived_s
        self._head_bytes += len(data)
        try:
            parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(parser, data[upgrade.args[0] :])
        except httptools.HttpParserError as error:
            self._refuse(400, f"the request is not valid HTTP/1.1 ({error})")
        if self._head_bytes > _MAX_HEAD_BYTES:
            self._refuse(431, "the request's headers are too large")

    def close(self) -> None:
        self._parser = None  # it refers back to this object, and collecting cycles pauses the loop

    def _refuse(self, status: int, reason: str) -> None:
        if self._parser:
            self.requests.append(BadRequest(status, reason))
        self.expects_continue = False
        self.close()

    def _decline_upgrade(self, parser: httptools.HttpRequestParser, rest: bytes) -> None:
        """Parse the request again without its `Upgrade`, at which httptools skips the body."""
        if self._parser is None:
            return
        line = b"%b %b HTTP/" % (parser.get_method(), self._target)
        self._headers.popall("upgrade", None)
        fields = [f"{name}: {value}" for name, value in self._headers.items()]
        head = "\r\n".join([parser.get_http_version(), *fields, "", ""]).encode(*HTTP_TEXT)
        self._parser = httptools.HttpRequestParser(self)
        self._begin()
        self.feed(line + head + rest, self._arrived_s)

    def on_url(self, part: bytes) -> None:
        self._target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._in_head:  # later ones are trailers
            self._headers.add(name.decode(*HTTP_TEXT), value.rstrip().decode(*HTTP_TEXT))

    def on_headers_complete(self) -> None:
        self._in_head = False
        if self._parser is None:
            return
        self.expects_continue = self._headers.get("expect", "").lower() == "100-continue"
        if self._target[:1] != b"/" or self._parser.get_method() == b"CONNECT":
            self._refuse(400, "loadgen's gateway is a base URL, not a forward proxy")

    def on_body(self, part: bytes) -> None:
        self._head_bytes = 0
        if self._too_large:  # it is read to its end, or the caller might not see the answer
            return
        self._body += part
        if len(self._body) > MAX_REQUEST_BYTES:
            self._too_large, self._body = True, bytearray()
            self._on_too_large()

    def on_message_complete(self) -> None:
        if (parser := self._parser) is None or parser.should_upgrade():
            return
        if self._too_large:
            self._refuse(413, f"the request is over {MAX_REQUEST_BYTES // 2**20} MiB")
            return
        request = ParsedRequest(
            parser.get_method().decode(),
            self._target.decode(*HTTP_TEXT),
            CIMultiDictProxy(self._headers),
            bytes(self._body),
            parser.get_http_version(),
            parser.should_keep_alive(),
            self._arrived_s,
        )
        self.requests.append(request)
        self._begin()
