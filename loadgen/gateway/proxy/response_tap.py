"""Takes note of a reply as it passes, in bounded memory, and says what it came to."""

import hashlib
import json
import time
from collections.abc import Callable
from functools import cached_property
from itertools import islice, pairwise

import msgspec

from loadgen.failures import Failure, FailureKind
from loadgen.wire.core.readers import MAX_REPLY_BYTES, NOT_JSON, parse_json
from loadgen.wire.core.reply import Reader, Reply
from loadgen.wire.core.token_timing import CLOSING_READS, TOGETHER_S, find_token
from loadgen.wire.mcp.reader import McpReply

HELD_BYTES = 2**20
_OPENING_EVENTS = 2
_END_BYTES = 4096
_MAY_BE_UNFINISHED = (FailureKind.ENDED_EARLY, FailureKind.MALFORMED)
_NOT_MODIFIED = 304  # an answer to a conditional request, and no redirect


class ResponseTap:
    """Watches one reply go by.

    Nothing is decoded until the reply has ended or outgrown what is held, so no token waits.
    """

    def __init__(
        self, status: int, content_type: str, make_reader: Callable[[], Reader | None]
    ) -> None:
        self.status = status
        self.content_type = content_type
        self.fed_s = time.monotonic()  # it is fed each part just before the caller is
        self._held = bytearray()
        self._parts: list[tuple[int, float]] = []  # the size and time of `_held` before each gap
        self._tail = b""  # of a body that is too large to hold
        self._overflow: hashlib.blake2b | None = None
        self._make_reader = make_reader

    @cached_property
    def _reader(self) -> Reader | None:
        reader = self._make_reader() if 200 <= self.status < 300 else None
        if reader:
            reader.start(self.status, self.content_type)
        return reader

    def feed(self, data: bytes) -> None:
        before_s, self.fed_s = self.fed_s, time.monotonic()
        if self._overflow is None:
            if self.fed_s - before_s > TOGETHER_S and self._held:
                self._parts.append((len(self._held), before_s))
            self._held += data
            if len(self._held) <= HELD_BYTES:
                return
            self._overflow, data = hashlib.blake2b(), bytes(self._held)
        self._overflow.update(data)
        self._tail = (self._tail + data[-_END_BYTES:])[-_END_BYTES:]
        if self._reader:
            self._reader.feed(data, self.fed_s)

    @property
    def held_bytes(self) -> int:
        """How much memory it holds, roughly."""
        return MAX_REPLY_BYTES if self._overflow else len(self._held)

    @property
    def body(self) -> bytes | None:
        """The whole body, or None where it was too large to hold."""
        return None if self._overflow else bytes(self._held)

    @property
    def ends(self) -> bytes:
        """The start and the end of the body, however large it was."""
        return bytes(self._held[:_END_BYTES] + b"\n" + (self._tail or self._held[-_END_BYTES:]))

    @cached_property
    def completion(self) -> Reply | None:
        """The decoded reply, where it has a reader. What is fed after this goes unseen."""
        if self._reader is None:
            return None
        if body := self.body:
            self._replay(self._reader, body)
        return self._reader.finish()

    def _replay(self, reader: Reader, body: bytes) -> None:
        """Feed the first and last tokens with their times. Those between are faster together."""
        parts, fed = [*self._parts, (len(body), self.fed_s)], 0
        if len(parts) == 1:  # a reader takes its faster way only after the first token
            rest = body.split(b"\n\n", _OPENING_EVENTS)[-1]
            parts.insert(0, (len(body) - len(rest), self.fed_s))
        for size, at_s in parts:
            reader.feed(body[fed:size], at_s)
            fed = size
            if reader.can_wait:
                break
        for (size, at_s), (begins, _) in islice(pairwise(reversed(parts)), CLOSING_READS):
            if begins >= fed and find_token(body, begins, size):
                reader.feed(body[fed:size], at_s)
                fed = size
                break
        if fed < len(body):
            reader.feed(body[fed:], self.fed_s)

    @property
    def told_all(self) -> bool:
        """Whether the caller has its answer or a failure, even if the body has not ended."""
        if self.failure is None:
            return self.completion is not None
        return self.failure.kind not in _MAY_BE_UNFINISHED

    @property
    def resumable(self) -> bool:
        """Whether it is an MCP stream whose client is to fetch the result in another request."""
        return isinstance(self.completion, McpReply) and self.completion.resumable

    @cached_property
    def failure(self) -> Failure | None:
        if self.status >= 300 and self.status != _NOT_MODIFIED:
            return Failure.of_status(self.status)
        if self.completion:
            return self.completion.failure
        return Failure(FailureKind.MALFORMED) if self._is_broken_json() else None

    @property
    def content(self) -> Reply | bytes:
        """What it said, for its digest. A body too large to hold stands as its hash."""
        if self.completion:
            return self.completion
        return self._overflow.digest() if self._overflow else bytes(self._held)

    def readable(self) -> bytes:
        """The body to store. A stream is joined, or a secret split over tokens would escape."""
        if self.completion and self.completion.data is None:
            return msgspec.json.encode(self.completion.message or {"content": self.completion.text})
        return bytes(self._held)

    def _is_broken_json(self) -> bool:
        media_type = self.content_type.partition(";")[0].strip().lower()
        body = self.body
        if not body or not media_type.endswith(("/json", "+json")) or self.status == 206:
            return False
        try:
            if parse_json(body) is NOT_JSON:
                json.loads(body)  # which also takes NaN, as the caller's parser may
        except (ValueError, RecursionError):
            return True
        return False
