"""Server-sent events, framed on bytes by the WHATWG rules.

Framing comes before decoding because `str.splitlines` also splits on U+2028 inside JSON, and
because a read may end in the middle of a character.
"""

import re
from typing import Any

import msgspec

BOM = b"\xef\xbb\xbf"

Event = tuple[str, bytes]  # name and data; a plain tuple because one is made for every token

_CR, _LF = b"\r\n"
_EVENT = re.compile(rb".*?(?:\r\n\r\n|\n\r?\n|\r\r)|.+", re.DOTALL)


class Decoder:
    """Turns reads into events, with the same result wherever the reads are split.

    The standard drops a named event that has no data. Some servers end a stream with one, so
    `keep_bare` delivers it with empty data.
    """

    def __init__(self, *, keep_bare: bool = False) -> None:
        self._keep_bare = keep_bare
        self._line = bytearray()
        self._name = b""
        self._data: list[bytes] = []
        self._first_line = True
        self._after_cr = False
        self._between_events = True

    @property
    def between_events(self) -> bool:
        return self._between_events

    def feed(self, data: bytes) -> list[Event]:
        # Nearly every read of a token stream is whole events of one line each, or one named event.
        if self._between_events and data[:6] == b"data: " and data[-2:] == b"\n\n":
            lines = data[6:-2].split(b"\n\ndata: ")
            if _LF not in b"".join(lines) and _CR not in data:
                self._first_line = False
                return [("message", line) for line in lines]
        elif self._between_events and data[:7] == b"event: " and data[-1] == _LF:
            lines = data.splitlines()
            if len(lines) == 3 and not lines[2] and lines[1][:6] == b"data: ":
                self._first_line = False
                return [(lines[0][7:].decode(errors="replace") or "message", lines[1][6:])]
        events = self._take(self._whole_lines(data)) if data else []
        self._between_events = not (self._after_cr or self._line or self._name or self._data)
        return events

    def unfinished(self) -> bytes | None:
        """The data so far of an event that has begun and not ended; None between events."""
        line = bytes(self._line).removeprefix(BOM if self._first_line else b"")
        if line.startswith(b"data:"):
            return b"\n".join([*self._data, line[5:].removeprefix(b" ")])
        if self._data or self._name or (line.strip() and not line.startswith(b":")):
            return b"\n".join(self._data)
        return None

    def _whole_lines(self, data: bytes) -> list[bytes]:
        if self._after_cr:
            data = data.removeprefix(b"\n")
        self._after_cr = data.endswith(b"\r")
        if _CR in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, rest = data.split(b"\n")
        if lines and self._line:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        if lines and self._first_line:
            lines[0] = lines[0].removeprefix(BOM)
            self._first_line = False
        self._line += rest
        return lines

    def _take(self, lines: list[bytes]) -> list[Event]:
        events = []
        for line in lines:
            if line:
                field, _, value = line.partition(b":")
                if field == b"data":
                    self._data.append(value.removeprefix(b" "))
                elif field == b"event":
                    self._name = value.removeprefix(b" ")
                continue
            if self._data or (self._name and self._keep_bare):
                name = self._name.decode(errors="replace") or "message"
                events.append((name, b"\n".join(self._data)))
                self._data.clear()
            self._name = b""
        return events


def encode(data: bytes, event: str | None = None) -> bytes:
    """Encode one event. Any line break in `data` is read back as a line feed."""
    lines = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n").replace(b"\n", b"\ndata: ")
    name = b"event: %b\n" % event.encode() if event else b""
    return b"%bdata: %b\n\n" % (name, lines)


def encode_typed(event: dict[str, Any]) -> bytes:
    """Encode an event named after its `type`, as Anthropic's SDK drops one with no name."""
    return encode(msgspec.json.encode(event), event["type"])


def events_in(body: bytes, content_type: str) -> list[bytes] | None:
    """Split a stream into its raw events, which join to give it back. None for other bodies."""
    streamed = "event-stream" in content_type.lower() or body.startswith((b"data:", b"event:"))
    return _EVENT.findall(body) if streamed else None


def decoded(event: bytes) -> Event:
    """Return the name and the data of a raw event. Both are empty for a comment."""
    return next(iter(Decoder().feed(event + b"\n\n")), ("", b""))


def object_of(event: bytes) -> dict[str, Any]:
    """Return a raw event's data as a JSON object, or an empty one if it is not one."""
    try:
        return msgspec.json.decode(decoded(event)[1], type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return {}


def with_data(event: bytes, data: bytes) -> bytes:
    """Return a raw event with the same name and other data."""
    name = decoded(event)[0]
    return encode(data, None if name == "message" else name)
