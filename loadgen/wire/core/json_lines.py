"""JSON lines: a stream in which each line is one event."""

import re

from loadgen.wire.core.sse import BOM, Event

MEDIA_TYPE = re.compile(r"[/+](x-)?(ndjson|jsonl|json-?lines|json-seq|stream\+json)$")
# RFC 7464 puts a record separator before each line.
PADDING = b" \t\r\n\x1e"


class LineDecoder:
    """Turns reads into events, with the same result wherever the reads are split."""

    def __init__(self) -> None:
        self._line = bytearray()

    def feed(self, data: bytes) -> list[Event]:
        *lines, rest = data.split(b"\n")
        if lines and self._line:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        self._line += rest
        return [("message", bare) for line in lines if (bare := unpadded(line))]

    def unfinished(self) -> bytes | None:
        """The last line, if no line break has ended it."""
        return unpadded(bytes(self._line)) or None


def unpadded(line: bytes) -> bytes:
    return line.removeprefix(BOM).strip(PADDING)
