"""One request's reply on its way to a reader: decompression, and how long to wait for it."""

import time

import gevent

from loadgen.errors import CallError
from loadgen.failures import FailureKind
from loadgen.targets.core.requests import Response, response_of
from loadgen.wire.core.inflate import Inflater
from loadgen.wire.core.reply import Progress, Reader, Reply

# How long a complete reply may keep its user: for usage to follow the finish reason, and for
# the HTTP message to end so that the connection can be used again.
GRACE_S = {Progress.FINISHED: 1.0, Progress.DONE: 0.05}


class TimeUp(BaseException):
    """Ends a request at its timeout. It is not an Exception, so that no library swallows it."""


class ResponseStream:
    """Passes one reply to its reader, within a timeout.

    A transport calls `start`, then `feed` and `await_more` in turn, then `end`.
    """

    def __init__(self, reader: Reader, timeout_s: float) -> None:
        self.response: Response | None = None
        self.aborted = False
        self._reader = reader
        self._ended = self._chunked = False
        self._inflater: Inflater | None = None
        self._sender = gevent.getcurrent()
        self._deadline_s = time.monotonic() + timeout_s
        self._start_timer(timeout_s)

    @property
    def complete(self) -> bool:
        """Whether the reply stands, whatever becomes of the connection now."""
        return self._ended or self._reader.progress is not Progress.OPEN

    @property
    def can_wait(self) -> bool:
        """Whether the reads to come may be joined, and fed late."""
        return self._reader.can_wait and self._chunked

    def reply_so_far(self) -> Reply:
        return self._reader.so_far()

    def start(self, status: int, headers: list[tuple[bytes, bytes]], at_s: float) -> None:
        response = self.response = response_of(status, headers)
        self._chunked = "transfer-encoding" in response.headers
        encoding = response.headers.get("content-encoding", "").strip().lower()
        if encoding not in ("", "identity", "none", "utf-8"):
            self._inflater = Inflater(encoding)
        self._reader.start(status, response.content_type)
        self._reader.feed(b"", at_s)  # so that a reply with no body has an end time too

    def feed(self, data: bytes, at_s: float) -> None:
        reader = self._reader
        if self._inflater is None:
            reader.feed(data, at_s)
        elif reader.progress is not Progress.DONE:
            for piece in self._inflater.feed(data):
                reader.feed(piece, at_s)
                if reader.progress >= Progress.DONE:  # such as at the reader's size limit
                    break

    def await_more(self, at_s: float) -> None:
        """Wait for more after the read at `at_s`, but only briefly if the reply is complete."""
        if (grace_s := GRACE_S.get(self._reader.progress)) is not None:
            self._wait_until(at_s + grace_s)

    def end(self) -> None:
        if self._inflater and self._inflater.cut_short and not self.complete:
            raise CallError(FailureKind.CONNECTION, "the compressed reply was cut short")
        self._ended = True

    def abort(self) -> None:
        self.aborted = True
        self._wait_until(time.monotonic())

    def close(self) -> None:
        self._timer.stop()
        self._timer.close()

    def _start_timer(self, wait_s: float) -> None:
        self._timer = gevent.get_hub().loop.timer(wait_s, priority=-1)  # after pending reads
        # The loop's clock is stale after a burst of work, which would end the wait early.
        self._timer.start(self._sender.throw, TimeUp, update=True)

    def _wait_until(self, deadline_s: float) -> None:
        if deadline_s < self._deadline_s:
            self._deadline_s = deadline_s
            self.close()
            self._start_timer(max(deadline_s - time.monotonic(), 0.0))
