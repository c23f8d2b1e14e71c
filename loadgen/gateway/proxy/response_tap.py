"""Takes note of a reply as it passes, in bounded memory, and says what it came to."""

import hashlib
import json
import time
from functools import cached_property

import msgspec

from loadgen.faults.digests import reply_digest
from loadgen.wire.core.readers import NOT_JSON, parse_json
from loadgen.wire.core.reply import Reader, Reply, Usage
from loadgen.wire.mcp.reader import McpReply
from loadgen.workload.marks import Marks

HELD_BYTES = 2**20
_OPENING_EVENTS = 2
_EARLY, _MALFORMED = "stream ended early", "malformed reply"


class ResponseTap:
    """Nothing is decoded until the reply has ended or outgrown what is held, so no token waits."""

    def __init__(self, status: int, content_type: str, reader: Reader | None) -> None:
        self.status = status
        self.content_type = content_type
        self.fed_s = time.monotonic()  # it is fed each part just before the caller is
        self._held = bytearray()
        self._overflow: hashlib.blake2b | None = None
        self._reader = reader if 200 <= status < 300 else None
        if self._reader:
            self._reader.start(status, content_type)

    def feed(self, data: bytes) -> None:
        self.fed_s = time.monotonic()
        if self._overflow is None:
            self._held += data
            if len(self._held) <= HELD_BYTES:
                return
            self._overflow, data = hashlib.blake2b(), bytes(self._held)
        self._overflow.update(data)
        if self._reader:
            self._reader.feed(data, 0.0)

    @property
    def body(self) -> bytes | None:
        """None where it was too large to hold."""
        return None if self._overflow else bytes(self._held)

    @cached_property
    def completion(self) -> Reply | None:
        """Where it has a reader. What is fed once this or `error` has been read goes unseen."""
        if self._reader is None:
            return None
        # In two parts, as a reader has a faster way through the tokens that follow the first.
        body = self.body or b""
        rest = body.split(b"\n\n", _OPENING_EVENTS)[-1]
        self._reader.feed(body[: len(body) - len(rest)], 0.0)
        self._reader.feed(rest, 0.0)
        return self._reader.finish()

    @property
    def told_all(self) -> bool:
        """The caller has what it came for, or a failure, whether or not the body has ended."""
        if self.status >= 400 or (self.completion and self.error is None):
            return True
        return self.error not in (None, _EARLY, _MALFORMED)

    @property
    def usage(self) -> Usage:
        return self.completion.usage if self.completion else Usage()

    @cached_property
    def error(self) -> str | None:
        """In fixed words, since the upstream's own may hold anything."""
        if self.status >= 400:
            return f"HTTP {self.status}"
        if self.completion is None:
            return _MALFORMED if self._is_broken_json() else None
        if (error := self.completion.error) is None:
            return None
        if isinstance(reply := self.completion, McpReply):
            if reply.code is not None:
                return f"JSON-RPC error {reply.code}"
            if reply.result and reply.result.get("isError"):
                return "the tool reported an error"
        if error.startswith("the stream ended"):
            return _EARLY
        return "error in the reply" if error.startswith("error in") else _MALFORMED

    def digest(self, marks: Marks) -> str:
        if self.completion:
            return reply_digest(marks, self.completion)
        return reply_digest(marks, self._overflow.digest() if self._overflow else bytes(self._held))

    def readable(self) -> bytes:
        """A stream is put together, as a secret split over its tokens could not be masked."""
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
