"""What all readers share: telling a stream from a whole body, the size limit, error text."""

import codecs
import json
import re
from abc import ABC, abstractmethod
from email.message import Message
from functools import lru_cache
from http.client import responses
from typing import Any, Protocol, TypeVar

import msgspec

from loadgen.failures import Failure, FailureKind
from loadgen.profile.secrets import HIDDEN, is_credential
from loadgen.wire.core import sse, token_timing
from loadgen.wire.core.reply import Progress, Reply
from loadgen.wire.core.token_timing import Deltas, Read

MAX_REPLY_BYTES = 64 * 2**20
# Far more than a report shows: secrets are masked later, and one cut in two would not be found.
MAX_ERROR_CHARS = 8000

Json = dict[str, Any]
T = TypeVar("T")

_JSON_WORD = re.compile(r'("([\w-]{1,64})": ?"(?:Bearer )?)[^"\s]{8,}(?=")')  # a key, and one word
END_OF_STREAM = b"[DONE]"
NOT_JSON: Any = object()  # None cannot say so, being JSON's null
JSON_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

_GENERIC_TYPES = ("", "text/plain", "application/octet-stream")
_STREAM_OPENINGS = (b"data:", b"event:", b"id:", b"retry:", b":")
_SNIFF_BYTES = 256
_DONE = Progress.DONE  # looked up for every token, and an enum is slow at that
_BEYOND_STANDARD = re.compile(rb"[:,\[]\s*-?(?:NaN|Infinity)|\\u[dD][89a-fA-F]|\xed[\xa0-\xbf]")


@lru_cache(maxsize=64)
def _encoding_of(content_type: str) -> str:
    """The header's charset if Python knows it, or else UTF-8, as in httpx. It guesses nothing."""
    header = Message()
    header["content-type"] = content_type
    encoding = header.get_content_charset() or "utf-8"
    try:
        codecs.lookup(encoding)
    except LookupError:
        return "utf-8"
    return encoding


def parse_json(data: bytes) -> Any:
    """Return the JSON value in the bytes, or NOT_JSON. It also takes what `standard_json` does."""
    try:
        return msgspec.json.decode(data)
    except JSON_ERRORS:
        pass
    try:
        return msgspec.json.decode(standard_json(data))
    except JSON_ERRORS:
        return NOT_JSON


def standard_json(data: bytes) -> bytes:
    """Respell, for msgspec, the JSON that Python and JavaScript servers send beyond the standard.

    NaN and Infinity become null, and half a surrogate pair becomes U+FFFD. Call it only once
    msgspec has refused the bytes. Those that are no JSON at all come back as they are.
    """
    data = data.removeprefix(sse.BOM)
    if not _BEYOND_STANDARD.search(data):
        return data
    try:
        value = json.loads(data, parse_constant=lambda _: None)
        return whole_characters(json.dumps(value, ensure_ascii=False)).encode()
    except (ValueError, RecursionError):
        return data


def whole_characters(text: str) -> str:
    """Join the halves of each surrogate pair, and put U+FFFD for a half that stands alone."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def shaped(value: Any, shape: type[T]) -> T | None:
    """Return a value from `parse_json` as this type, or None if it does not fit.

    It is the second try for an event that a typed decoder refuses, as it does NaN.
    """
    try:
        return None if value is NOT_JSON else msgspec.convert(value, shape)
    except (*JSON_ERRORS, UnicodeEncodeError):
        return None


def as_text(value: Any) -> str:
    try:
        return value if isinstance(value, str) else msgspec.json.encode(value).decode()
    except RecursionError:  # it was decoded higher up the stack
        return "(nested too deeply)"


def object_in(value: Any) -> Json:
    """The value if it is an object, and otherwise an empty one."""
    return value if isinstance(value, dict) else {}


def objects_in(value: Any) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def text_in_parts(content: Any) -> str:
    """The text of a message's content, which is either text or a list of parts."""
    if isinstance(content, str):
        return content
    texts = (part.get("text") or part.get("refusal") for part in objects_in(content))
    return "".join(text for text in texts if isinstance(text, str))


def shown(data: bytes) -> str:
    """The reply as an error quotes it, without any credential that the server put in its JSON."""
    text = data[: 4 * MAX_ERROR_CHARS].decode(errors="replace").strip()
    return _JSON_WORD.sub(_unless_credential, text) or "(empty)"


def _unless_credential(field: re.Match[str]) -> str:
    return field[1] + HIDDEN if is_credential(field[2]) else field[0]


def message_in(error: Any) -> str | None:
    """The sentence in an error, in any of the shapes that servers give it."""
    while isinstance(error, dict):
        error = error.get("error") or error.get("message") or error.get("detail")
        if isinstance(error, dict) and isinstance(error.get("message"), str):
            error = error["message"]
    return error if isinstance(error, str) and error else None


def server_message(data: bytes) -> str:
    value = parse_json(data)
    # Beside a "message", an "error" is most often only the name of the status.
    beside = message_in(value.get("message")) if isinstance(value, dict) else None
    return beside or message_in(value) or shown(data)


def token_count(value: Any) -> int | None:
    """Return the value if it is a whole number from 0 up, and otherwise None for unknown."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if type(value) is int and 0 <= value < 2**53 else None


class WholeReader(ABC):
    """A `Reader` that collects the body and decodes it at the end."""

    def __init__(self) -> None:
        self.progress = Progress.OPEN
        self.can_wait = False
        self._reply = Reply()
        self._status = 0
        self._content_type = ""
        self._media_type = ""
        self._body = bytearray()
        self._size_bytes = 0
        self._received: list[bytes] = []

    def start(self, status: int, content_type: str) -> None:
        self._status = status
        self._content_type = content_type.lower()
        self._media_type = self._content_type.partition(";")[0].strip()

    def feed(self, data: bytes, at_s: float) -> None:
        if self.progress is _DONE:
            return
        self._size_bytes += len(data)
        if self.progress is Progress.OPEN:
            self._reply.ended_s = at_s
        if self._size_bytes > MAX_REPLY_BYTES:
            self._body.clear()
            self._fail(
                FailureKind.MALFORMED, f"the reply is larger than {MAX_REPLY_BYTES // 2**20} MiB"
            )
        else:
            self._received.append(data)
            self._take(data, at_s)

    def received(self) -> bytes:
        return b"".join(self._received)

    def so_far(self) -> Reply:
        return self._reply

    def finish(self) -> Reply:
        self._conclude()
        return self._reply

    @abstractmethod
    def _read_whole(self, body: bytes, value: Any) -> None:
        """Fill in the reply from a successful body, whose JSON value may be NOT_JSON."""

    def _take(self, data: bytes, at_s: float) -> None:
        self._body += data

    def _conclude(self) -> None:
        if self._reply.failure is not None:
            return
        body = bytes(self._body)
        value = parse_json(body)
        if value is not NOT_JSON:
            self._reply.data = value
        if self._status >= 300:
            message = server_message(body) if body.strip() else responses.get(self._status)
            self._fail_with(Failure.of_status(self._status, message or "(empty)"))
        else:
            self._read_whole(body, value)

    def _fail(self, kind: FailureKind, summary: str | None, detail: str | None = None) -> None:
        self._fail_with(Failure(kind, summary, detail))

    def _fail_with(self, failure: Failure) -> None:
        """End the reply. The first failure is kept, since later ones follow from it."""
        if self._reply.failure is None:
            room = max(0, MAX_ERROR_CHARS - len(failure.reason) - len(": "))
            self._reply.failure = failure._replace(
                summary=failure.summary and failure.summary[:MAX_ERROR_CHARS],
                detail=failure.detail and failure.detail[:room],
            )
        self.progress = Progress.DONE

    def _claims_json(self) -> bool:
        return self._media_type.endswith(("/json", "+json"))

    def _text(self) -> str:
        try:
            return self._body.decode(_encoding_of(self._content_type), "replace")
        except (LookupError, ValueError):  # it names a codec such as hex
            self._fail(FailureKind.MALFORMED, "the charset is not one of text", self._content_type)
            return ""


class EventDecoder(Protocol):
    """Splits the reads of a stream into events."""

    def feed(self, data: bytes) -> list[sse.Event]: ...

    def unfinished(self) -> bytes | None:
        """The data so far of an event that has begun and not ended."""


class StreamReader(WholeReader):
    """A `Reader` of replies that may come whole or as server-sent events."""

    # No JSON event follows the end of the reply, and none between needs its own time.
    _ends_plainly = False

    def __init__(self) -> None:
        super().__init__()
        self._decoder: EventDecoder | None = None
        self._sniffing = False
        self._had_event = False
        self._pieces: list[str] = []
        self._reads: list[Read] = []  # each that held a delta, but for the last
        self._reasoning_tokens: int | None = 0  # as `model_token_ms` takes them
        # After each model call that was counted by itself: deltas and pieces so far, its tokens.
        self._model_calls: list[tuple[int, int, int | None]] = []

    def start(self, status: int, content_type: str) -> None:
        super().start(status, content_type)
        if status < 300 and self._media_type == "text/event-stream":
            self._decoder = sse.Decoder(keep_bare=True)
        self._sniffing = status < 300 and self._media_type in _GENERIC_TYPES

    def received(self) -> bytes:
        return super().received() + b"\n" + "".join(self._pieces).encode(errors="replace")

    @abstractmethod
    def _read_event(self, name: str, data: bytes, at_s: float) -> None: ...

    @abstractmethod
    def _end_stream(self, unfinished: bytes | None) -> None:
        """Complete the reply. `unfinished` is the data of an event that was cut short."""

    def _take(self, data: bytes, at_s: float) -> None:
        if not self._had_event:
            data = self._take_opening(data, at_s)
        if self._decoder is not None and (events := self._decoder.feed(data)):
            self._had_event = True
            self._read_events(events, at_s)

    def _take_opening(self, data: bytes, at_s: float) -> bytes:
        """Take a read that comes before any event, and return what the decoder should get."""
        # Kept until an event proves it a stream: it may yet have to be read whole, or shown.
        self._body += data
        return bytes(self._body) if self._sniffing and self._sniff() else data

    def _read_events(self, events: list[sse.Event], at_s: float) -> None:
        for name, payload in events:
            if name == "error":
                self._fail(FailureKind.REPORTED, "error in the stream", server_message(payload))
            elif name == "ping":
                continue
            else:
                self._read_event(name, payload, at_s)
            self._reply.ended_s = at_s
            if self.progress is _DONE:
                break

    def _sniff(self) -> bool:
        opening = bytes(self._body[:_SNIFF_BYTES]).removeprefix(sse.BOM).lstrip(b"\r\n")
        if opening.startswith(_STREAM_OPENINGS):
            self._decoder = sse.Decoder(keep_bare=True)
        self._sniffing = self._decoder is None and len(self._body) < _SNIFF_BYTES
        return self._decoder is not None

    def _conclude(self) -> None:
        if self._decoder is not None and self._had_event:
            self._reply.text = "".join(self._pieces)
            self._end_stream(None if self.progress is Progress.DONE else self._decoder.unfinished())
            self._time_tokens()
        elif self._decoder is not None and self._media_type not in _GENERIC_TYPES:
            self._fail(
                FailureKind.ENDED_EARLY,
                "the stream ended before its first event",
                shown(bytes(self._body)),
            )
        else:
            super()._conclude()

    def _end_model_call(self, tokens: int | None) -> None:
        """Note the output tokens of the model call whose deltas have just ended."""
        self._model_calls.append((self._reply.deltas, len(self._pieces), tokens))

    def _time_tokens(self) -> None:
        """Set `token_ms`: of the last model call if each has its own count, or else of them all."""
        reply, tokens = self._reply, self._reply.usage.output
        if reply.failure or reply.last_token_s is None:
            return
        last = reply.last_token_s, reply.deltas, len(self._pieces)
        deltas = Deltas([*self._reads, last], self._pieces)
        if self._model_calls:
            *_, before, (ended_at, _, tokens) = [(0, 0, None), *self._model_calls]
            if ended_at != reply.deltas:
                return
            deltas = deltas.after(*before[:2])
        if tokens and len(deltas.reads) > 1 and (token_ms := self._token_ms(deltas, tokens)):
            reply.token_ms, reply.timed_tokens = token_ms, tokens

    def _token_ms(self, deltas: Deltas, tokens: int) -> float | None:
        return token_timing.model_token_ms(deltas, tokens, self._reasoning_tokens)

    def _count_delta(self, text: str | None, at_s: float) -> None:
        """Note one non-empty delta, with the part of the answer that it holds, if any."""
        reply = self._reply
        if not reply.deltas:
            reply.first_token_s = at_s
        elif at_s != reply.last_token_s:
            self._reads.append((reply.last_token_s or 0.0, reply.deltas, len(self._pieces)))
        reply.deltas += 1
        reply.last_token_s = at_s
        if text:
            if not self._pieces:
                reply.first_answer_s, self.can_wait = at_s, self._ends_plainly
            self._pieces.append(text)
