"""Tells JSON lines from one JSON document by the reply itself, as labels cannot be trusted."""

from loadgen.wire.core import json_lines
from loadgen.wire.core.json_lines import PADDING, LineDecoder
from loadgen.wire.core.readers import NOT_JSON, StreamReader, parse_json
from loadgen.wire.core.reply import Progress
from loadgen.wire.core.sse import BOM

_OPENINGS = (b"{", b"[", b'"')


class LineStreamReader(StreamReader):
    """A `Reader` of replies that may come whole, as server-sent events or as JSON lines.

    A reply is JSON lines if its first line is whole JSON, and more follows or its label says so.
    That is never true of one indented document.
    """

    _expects_json = True  # if not, only a label that names JSON leads to JSON lines

    def __init__(self) -> None:
        super().__init__()
        self._may_be_lines = False
        self._labelled = False
        self._opened = False  # its first line has begun
        self._line_start = 0
        self._line_end: int | None = None
        self._line_s = 0.0  # when the first line was whole

    def start(self, status: int, content_type: str) -> None:
        super().start(status, content_type)
        self._labelled = bool(json_lines.MEDIA_TYPE.search(self._media_type))
        if status < 300:
            self._may_be_lines = self._labelled or self._expects_json or self._claims_json()

    def _take_opening(self, data: bytes, at_s: float) -> bytes:
        if not (self._may_be_lines and self._shows_lines(data, at_s)):
            return super()._take_opening(data, at_s)
        body = bytes(self._body) + data
        self._decoder, self._had_event = LineDecoder(), True
        first = self._decoder.feed(body[self._line_start : self._line_end])
        self._read_events(first, self._line_s)
        return b"" if self.progress is Progress.DONE else body[self._line_end :]

    def _shows_lines(self, data: bytes, at_s: float) -> bool:
        """Whether this read proves the reply to be JSON lines. `_body` holds the reads before."""
        at = 0
        if not self._opened:
            # Blank lines may come first, to keep the connection open.
            at = len(data) - len(data.lstrip(PADDING + BOM))
            if at == len(data):
                return False
            self._opened, self._line_start = True, len(self._body) + at
            self._may_be_lines = data.startswith(_OPENINGS, at)
        if self._may_be_lines and self._line_end is None and (at := data.find(b"\n", at) + 1):
            self._line_end, self._line_s = len(self._body) + at, at_s
        if self._line_end is None or not (self._labelled or data[at:].strip(PADDING)):
            return False
        self._may_be_lines = False
        first = (bytes(self._body) + data)[self._line_start : self._line_end]
        return parse_json(first) is not NOT_JSON

    def _conclude(self) -> None:
        if isinstance(self._decoder, LineDecoder) and self.progress is not Progress.DONE:
            last = self._decoder.unfinished()
            # The last line needs no line break. But 12 may be the start of 123.
            if last and last.startswith(_OPENINGS) and parse_json(last) is not NOT_JSON:
                self._take(b"\n", self._reply.ended_s or 0.0)
        super()._conclude()
