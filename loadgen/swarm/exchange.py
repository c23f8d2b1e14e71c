"""One request's reply on its way to a reader: decompression, and how long to wait for it."""

import time

import gevent
import httpx

from loadgen.errors import CallError
from loadgen.wire.inflate import Inflater
from loadgen.wire.reply import Progress, Reader

# How long a complete reply may keep its user: for usage to follow the finish reason, and for
# the HTTP message to end so that the connection can be used again.
_GRACE_S = {Progress.FINISHED: 1.0, Progress.DONE: 0.05}


class TimeUp(BaseException):
    """Thrown into the sending greenlet. Not an Exception, so that no library swallows it."""


class Exchange:
    """A transport calls `start`, `feed` and `end`, from the sending greenlet or from the hub."""

    def __init__(self, reader: Reader, timeout_s: float) -> None:
        self.response: httpx.Response | None = None
        self.aborted = False
        self._reader = reader
        self._progress = Progress.OPEN
        self._ended = False
        self._inflater: Inflater | None = None
        self._sender = gevent.getcurrent()
        self._deadline_s = time.monotonic() + timeout_s
        self._start_timer(timeout_s)

    @property
    def complete(self) -> bool:
        """Whether the reply stands, whatever becomes of the connection now."""
        return self._ended or self._progress is not Progress.OPEN

    def start(
        self, status: int, headers: list[tuple[bytes, bytes]], version: bytes, at_s: float
    ) -> httpx.Response:
        response = self.response = httpx.Response(
            status,
            headers=headers,
            stream=httpx.ByteStream(b""),
            extensions={"http_version": version},
        )
        response.close()
        encoding = response.headers.get("content-encoding", "").strip().lower()
        if encoding not in ("", "identity", "none", "utf-8"):
            self._inflater = Inflater(encoding)
        self._reader.start(status, response.headers.get("content-type", ""))
        self._reader.feed(b"", at_s)  # so that a reply with no body has an end time too
        return response

    def feed(self, data: bytes, at_s: float) -> None:
        reader = self._reader
        if self._inflater is None:
            reader.feed(data, at_s)
        elif reader.progress is not Progress.DONE:
            for piece in self._inflater.feed(data):
                reader.feed(piece, at_s)
                if reader.progress >= Progress.DONE:  # such as at the reader's size limit
                    break
        if reader.progress is not self._progress:
            self._progress = reader.progress
            self._wait_at_most(_GRACE_S[self._progress])

    def end(self) -> None:
        if self._inflater and self._inflater.cut_short and not self.complete:
            raise CallError("connection", "the compressed reply was cut short")
        self._ended = True

    def abort(self) -> None:
        self.aborted = True
        self._wait_at_most(0)

    def close(self) -> None:
        self._timer.stop()
        self._timer.close()

    def _start_timer(self, wait_s: float) -> None:
        self._timer = gevent.get_hub().loop.timer(wait_s, priority=-1)  # after pending reads
        # The loop's clock is stale after a burst of work, which would end the wait early.
        self._timer.start(self._sender.throw, TimeUp, update=True)

    def _wait_at_most(self, wait_s: float) -> None:
        deadline_s = time.monotonic() + wait_s
        if deadline_s < self._deadline_s:
            self._deadline_s = deadline_s
            self.close()
            self._start_timer(wait_s)
