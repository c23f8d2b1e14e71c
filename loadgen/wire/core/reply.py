"""What every protocol is read into, and the interface of the readers that do it."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, Literal, NamedTuple, Protocol

import msgspec

from loadgen.failures import Failure


class ToolCall(msgspec.Struct, frozen=True):
    id: str
    name: str
    arguments: str  # JSON text as the model wrote it, which may be invalid


class ToolResult(msgspec.Struct, frozen=True):
    id: str  # of its call
    text: str
    failed: bool


class ToolSpec(msgspec.Struct, frozen=True):
    """A tool as a model is told of it."""

    name: str
    description: str
    parameters: dict[str, Any]  # JSON Schema


class Usage(msgspec.Struct, frozen=True):
    """Token counts as the server gave them; None is unknown."""

    input: int | None = None
    output: int | None = None
    cached: int | None = None  # the part of `input` that came from a prompt cache
    cache_write: int | None = None  # the part of `input` that was written to one


class Reply(msgspec.Struct):
    """One decoded reply. Times are `time.monotonic()` at the read that brought the bytes."""

    text: str = ""
    tool_calls: list[ToolCall] = []
    usage: Usage = Usage()
    failure: Failure | None = None  # a status of 300 or more, an error in a 200, a stream cut short
    data: Any = None  # the JSON body of a reply that was not streamed
    message: dict[str, Any] | None = None  # the model's turn, to send back unchanged
    first_token_s: float | None = None  # first text, reasoning or tool-call delta of a stream
    first_answer_s: float | None = None  # first text delta
    last_token_s: float | None = None  # or that of the closing events, if read along with it
    deltas: int = 0  # how many non-empty deltas came
    token_ms: float | None = None  # the time per output token, where that can be known
    timed_tokens: int | None = None  # the count that it rests on
    ended_s: float | None = None  # the last read that held part of the reply
    paused: bool = False  # the server goes on when it is asked again

    @property
    def error(self) -> str | None:
        """The failure in words."""
        return None if self.failure is None else str(self.failure)


Finish = Literal["stop", "tool_calls", "length"]  # why a model stopped writing


def finish_of(tool_calls: Sequence[ToolCall]) -> Finish:
    return "tool_calls" if tool_calls else "stop"


class Stream(NamedTuple):
    """A model's events, ready to send. They are kept apart so that a server can pace them."""

    opening: bytes  # what comes before any token
    tokens: list[bytes]  # one for each piece of text, then one for each tool call
    closing: bytes  # the reason for ending, and the usage if any

    def joined(self) -> bytes:
        return b"".join([self.opening, *self.tokens, self.closing])


class Progress(IntEnum):
    OPEN = 0
    FINISHED = 1  # complete if it ends here, though usage may follow
    DONE = 2  # nothing more is due


class Reader(Protocol):
    """Decodes one reply: `start` once, `feed` for each read, then `finish`. None of them raises."""

    progress: Progress
    can_wait: bool  # only the last read's time still matters, so those before it may be joined

    def start(self, status: int, content_type: str) -> None: ...

    def feed(self, data: bytes, at_s: float) -> None: ...

    def so_far(self) -> Reply:
        """The reply that is being filled in. Only its times, deltas and failure are kept up."""

    def finish(self) -> Reply: ...

    def received(self) -> bytes:
        """All that came, however it ended. A stream's text follows, joined up."""
