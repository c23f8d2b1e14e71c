"""The file recording.jsonl: a line that describes it, and then a line for each call.

Fields are only ever added, each with a default, so that every later release can replay it. It holds
what was seen and nothing derived, so that a later release may also match requests better.
"""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from loadgen.errors import BadInput

FORMAT = 1
FILE_NAME = "recording.jsonl"
# Of a reply's headers only these are kept, as any other may hold a credential.
KEPT_HEADERS = (
    "content-type", "location", "link", "retry-after", "retry-after-ms", "x-should-retry",
)  # fmt: skip

DependencyKind = Literal["model", "mcp", "http"]
# `broken`: the connection broke. `abandoned`: the caller stopped waiting.
Ending = Literal["complete", "broken", "abandoned"]
_Seconds = Annotated[float, msgspec.Meta(ge=0)]
_Slot = Annotated[int, msgspec.Meta(ge=0, le=255)]
_HeaderValue = Annotated[str, msgspec.Meta(pattern=r"\A[^\r\n\x00]*\Z")]
_AGAIN = "make it again with `loadgen record`"


class RecordedTask(msgspec.Struct, omit_defaults=True):
    """A task that made some of the calls."""

    name: str
    succeeded: bool = False  # as the generator saw it
    leaked: bool = False  # another task's mark was in its answers or requests
    marks: dict[str, _Slot] = {}  # each of its marks that the calls hold, to its number


class RecordedCall(msgspec.Struct, omit_defaults=True, kw_only=True):
    """One request, and the reply that the upstream gave before any fault."""

    dependency: str
    task: str | None = None
    at_s: float = 0.0  # from the start of the run; other times are from this one
    method: str
    target: str  # path and query
    request: Any = None  # JSON, a form's fields, or else text
    writes: bool = False
    status: Annotated[int, msgspec.Meta(ge=100, le=999)] | None = None  # None if no head came
    headers: dict[str, _HeaderValue] = {}
    head_s: _Seconds = 0.0
    parts: list[tuple[_Seconds, str]] = []  # a stream's events, or the one whole body
    streamed: bool = False
    binary: bool = False  # then the parts are in base64
    ending: Ending = "complete"
    ended_s: _Seconds = 0.0


class RecordingHeader(msgspec.Struct, kw_only=True):
    """The first line."""

    format: int
    recorded: str  # ISO 8601, UTC
    dependencies: dict[str, DependencyKind]
    calls: int  # how many lines follow, so that a shortened file shows
    tasks: dict[str, RecordedTask]  # by id


class RecordingFacts(msgspec.Struct, frozen=True):
    """What a replayed run keeps, in run.json, of the recording of one dependency."""

    recording: str  # as the profile names it
    recorded: str
    tasks: int
    leaky_tasks: int = 0


class Recording(NamedTuple):
    header: RecordingHeader
    calls: list[RecordedCall]


def write_recording(folder: Path, header: RecordingHeader, calls: Sequence[RecordedCall]) -> None:
    """Write the file whole or not at all. Raises OSError."""
    unfinished = folder / f".{FILE_NAME}"
    unfinished.write_bytes(msgspec.json.Encoder().encode_lines([header, *calls]))
    unfinished.replace(folder / FILE_NAME)


def read_recording(folder: Path) -> Recording:
    """Read the recording in a folder, or the file itself. Raises BadInput."""
    path = folder
    try:
        if not folder.is_file():
            path = folder / FILE_NAME
        lines = [line for line in path.read_bytes().split(b"\n") if line.strip()]
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise BadInput(
            f"{folder}: holds no recording ({FILE_NAME}: {cause}); "
            "name a folder that `loadgen record` wrote"
        ) from None
    if not lines:
        raise BadInput(f"{path}: is empty; {_AGAIN}")
    version = _decoded(path, 1, lines[0], _Versioned).format
    if version > FORMAT:
        raise BadInput(f"{path}: format {version} is from a newer loadgen; upgrade")
    header: RecordingHeader = _decoded(path, 1, lines[0], RecordingHeader)
    calls = [_decoded(path, n, line, RecordedCall) for n, line in enumerate(lines[1:], 2)]
    if len(calls) != header.calls:
        raise BadInput(
            f"{path}: is damaged (it has {len(calls)} of {header.calls} calls); {_AGAIN}"
        )
    for number, call in enumerate(calls, 2):
        if flaw := _flaw(call, header):
            raise BadInput(f"{path}: line {number} is damaged ({flaw}); {_AGAIN}")
    return Recording(header, calls)


class _Versioned(msgspec.Struct):
    format: Annotated[int, msgspec.Meta(ge=1)]


def _decoded(path: Path, number: int, line: bytes, kind: Any) -> Any:
    try:
        return msgspec.json.decode(line, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadInput(f"{path}: line {number} is damaged ({error}); {_AGAIN}") from None


def _flaw(call: RecordedCall, header: RecordingHeader) -> str | None:
    if call.dependency not in header.dependencies:
        return "its dependency is not in the first line"
    if call.task is not None and call.task not in header.tasks:
        return "its task is not in the first line"
    if call.binary:
        try:
            for _, part in call.parts:
                base64.b64decode(part, validate=True)
        except ValueError:
            return "its body is not base64"
    return None
