"""Reads one MCP reply to its end, over as many connections as its server asks for."""

import time
from collections.abc import Callable

from loadgen.errors import CallError
from loadgen.failures import FailureKind
from loadgen.targets.core.attempt import Send, wait
from loadgen.targets.core.requests import Request, Response
from loadgen.wire.core.reply import Progress, Reader
from loadgen.wire.mcp.reader import McpReader

_STREAM = "text/event-stream"
# These two are the official client's.
_DEFAULT_WAIT_S = 1.0
_MAX_FAILED_RESUMES = 2


class ResumingCall:
    """Makes the readers of one call's attempts, and resumes a stream that closes early."""

    def __init__(self, new_reader: Callable[[], McpReader]) -> None:
        self._new_reader = new_reader

    def reader(self) -> McpReader:
        self._reader = self._new_reader()
        return self._reader

    def send(self, send: Send, request: Request, reader: Reader, timeout_s: float) -> Response:
        """Send as `send` does. `reader` is the latest from `self.reader`, or one that feeds it."""
        until_s = time.monotonic() + timeout_s
        try:
            response = send(request, reader, timeout_s)
        except CallError as error:
            if error.kind is not FailureKind.CONNECTION or not self._reader.resume_point:
                raise
            self._resume(send, request, reader, until_s)
            if reader.progress is Progress.OPEN:
                raise
            return Response(200, {"content-type": _STREAM})
        if self._reader.resume_point:
            if session := response.headers.get("mcp-session-id"):
                request.headers.setdefault("mcp-session-id", session)
            self._resume(send, request, reader, until_s)
        return response

    def _resume(self, send: Send, request: Request, reader: Reader, until_s: float) -> None:
        headers = {name: value for name, value in request.headers.items() if name != "content-type"}
        failures = 0
        while failures < _MAX_FAILED_RESUMES and (point := self._reader.resume_point):
            wait(_DEFAULT_WAIT_S if point.wait_s is None else point.wait_s, until_s)
            self._reader.resume()
            rest = _Rest(reader)
            again = Request("GET", request.address, headers | {"last-event-id": point.event_id})
            try:
                send(again, rest, until_s - time.monotonic())
            except CallError as error:
                if error.kind not in (FailureKind.CONNECTION, FailureKind.UNREACHABLE):
                    raise
                failures += 1
            else:
                failures = 0 if rest.is_stream else failures + 1


class _Rest:
    """Passes a resumed stream to the reader of its first part. Any other reply is left unread."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self.so_far, self.finish, self.received = reader.so_far, reader.finish, reader.received
        self.progress = Progress.OPEN
        self.can_wait = self.is_stream = False

    def start(self, status: int, content_type: str) -> None:
        self.is_stream = status < 300 and content_type.lower().startswith(_STREAM)

    def feed(self, data: bytes, at_s: float) -> None:
        if self.is_stream:
            self._reader.feed(data, at_s)
            self.progress = self._reader.progress
