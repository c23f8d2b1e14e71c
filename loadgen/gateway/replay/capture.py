"""Copies requests and replies as they pass, for `loadgen record`.

The copies stay in memory until the run is over, as they are not yet masked.
"""

import base64
import codecs
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from itertools import accumulate

from loadgen.cassettes.format import KEPT_HEADERS, Ending, RecordedCall
from loadgen.cassettes.masking import credentials_in_headers
from loadgen.errors import CallError
from loadgen.failures import FailureKind
from loadgen.gateway.proxy.request import ProxiedRequest
from loadgen.gateway.proxy.response_tap import ResponseTap
from loadgen.gateway.proxy.run_state import RunState
from loadgen.gateway.proxy.sources import Responder
from loadgen.gateway.proxy.upstream import StreamedResponse
from loadgen.wire.core import sse
from loadgen.wire.core.readers import object_in

MAX_BYTES = 512 * 2**20  # in each process
_MOST_HANDSHAKES = 64
_Chunks = list[tuple[float, bytes]]


@dataclass
class Captured:
    """What one process has copied."""

    calls: list[RecordedCall] = field(default_factory=list)
    credentials: set[str] = field(default_factory=set)  # from headers, which are not kept
    faulted_tasks: set[str | None] = field(default_factory=set)


class Capture:
    """One process's copies of the calls of one run."""

    def __init__(self, run: RunState) -> None:
        self.captured = Captured(faulted_tasks=run.faulted_tasks)
        self._run = run
        self._bytes = 0

    def around(self, source: Responder) -> Responder:
        def answer(call: ProxiedRequest) -> AbstractAsyncContextManager[StreamedResponse]:
            is_mcp = call.dependency.kind == "mcp"
            if is_mcp and (not call.rpc_method or is_handshake(call)):
                return source(call)
            return _copying(source, call, self._keep)

        return answer

    def _keep(self, call: ProxiedRequest, copy: RecordedCall, credentials: set[str]) -> None:
        self._bytes += len(call.content) + sum(len(part) for _, part in copy.parts)
        if self._bytes > MAX_BYTES:
            limit = f"{MAX_BYTES // 2**20} MiB"
            self._run.problem(f"the recording outgrew its limit of {limit}; record fewer tasks")
        elif call.replay != "missed":
            owner = self._run.owner_of(call)
            copy.task, copy.at_s = owner and owner.id, self._run.run_time_s(copy.at_s)
            self.captured.calls.append(copy)
            self.captured.credentials |= credentials


class Handshakes:
    """The latest answers of MCP servers about themselves and their tools.

    They are kept at all times, as an agent may ask once when it starts, long before a recording.
    """

    def __init__(self) -> None:
        self._latest: dict[tuple[str, ...], tuple[RecordedCall, set[str]]] = {}

    def around(self, source: Responder) -> Responder:
        def answer(call: ProxiedRequest) -> AbstractAsyncContextManager[StreamedResponse]:
            if call.invocation or not is_handshake(call):
                return source(call)
            return _copying(source, call, self._keep)

        return answer

    def add_to(self, captured: Captured) -> Captured:
        return Captured(
            [*(copy for copy, _ in self._latest.values()), *captured.calls],
            captured.credentials.union(*(found for _, found in self._latest.values())),
            captured.faulted_tasks,
        )

    def _keep(self, call: ProxiedRequest, copy: RecordedCall, credentials: set[str]) -> None:
        cursor = object_in(object_in(copy.request).get("params")).get("cursor")
        key = call.name, call.path, str(call.rpc_method), str(cursor)
        has_room = key in self._latest or len(self._latest) < _MOST_HANDSHAKES
        # A client may hang up once it has read its answer.
        if has_room and copy.status == 200 and copy.parts and call.replay != "missed":
            copy.at_s, copy.ending = 0.0, "complete"
            self._latest[key] = copy, credentials


def is_handshake(call: ProxiedRequest) -> bool:
    method = call.rpc_method or ""
    return method in ("initialize", "server/discover") or method.endswith("/list")


@asynccontextmanager
async def _copying(
    source: Responder,
    call: ProxiedRequest,
    keep: Callable[[ProxiedRequest, RecordedCall, set[str]], None],
) -> AsyncIterator[StreamedResponse]:
    started_s, chunks = time.monotonic(), _Chunks()
    credentials = set(credentials_in_headers(call.headers.items()))
    copy = RecordedCall(
        dependency=call.name,
        at_s=started_s,
        method=call.method,
        target=call.target.encode(errors="backslashreplace").decode(),
        request=call.value,
        writes=call.declared.writes,
        ending="abandoned",
    )

    def elapsed_s() -> float:
        return round(time.monotonic() - started_s, 4)

    def end(ending: Ending) -> None:
        if not copy.ended_s:
            copy.ending, copy.ended_s = ending, max(elapsed_s(), 0.0001)

    async def copied(body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        try:
            async for chunk in body:
                chunks.append((elapsed_s(), chunk))
                yield chunk
        except CallError:
            end("broken")
            raise
        end("complete")

    is_own_failure = False
    try:
        async with source(call) as response:
            _note_head(copy, response, elapsed_s())
            credentials.update(credentials_in_headers(response.headers.items()))
            yield response.with_chunks(copied(response.chunks))
    except CallError as error:
        is_own_failure = error.kind is FailureKind.GENERATOR
        end("broken")
        raise
    finally:
        end("complete" if _told_all(call, copy, chunks) else "abandoned")
        _note_body(copy, chunks)
        if not (is_own_failure or call.turned_away):
            keep(call, copy, credentials)


def _note_head(copy: RecordedCall, response: StreamedResponse, at_s: float) -> None:
    headers = response.headers
    copy.status, copy.head_s = response.status, at_s
    copy.streamed = "content-length" not in headers
    for name in KEPT_HEADERS:
        if name in headers:
            copy.headers[name] = headers[name].encode(errors="replace").decode()


def _told_all(call: ProxiedRequest, copy: RecordedCall, chunks: _Chunks) -> bool:
    """Whether the caller had its whole answer when it left, as SDKs do after [DONE]."""
    if copy.status is None or copy.ended_s:
        return False
    tap = ResponseTap(copy.status, copy.headers.get("content-type", ""), call.reader())
    for _, chunk in chunks:
        tap.feed(chunk)
    return tap.told_all


def _note_body(copy: RecordedCall, chunks: _Chunks) -> None:
    """Keep the body as events or lines, each with the time at which it was whole."""
    body = b"".join(chunk for _, chunk in chunks)
    if not body:
        return
    content_type = copy.headers.get("content-type", "").lower()
    parts = sse.events_in(body, content_type)
    if parts is None and any(kind in content_type for kind in ("ndjson", "jsonl", "json-seq")):
        parts = body.splitlines(keepends=True)
    elif parts is None and copy.streamed and content_type.startswith("text/plain"):
        parts = [chunk for _, chunk in chunks]
    elif parts is None:
        parts = [body]
    try:
        texts = list(map(codecs.getincrementaldecoder("utf-8")().decode, parts))
    except UnicodeDecodeError:
        copy.binary, copy.parts = True, [(chunks[-1][0], base64.b64encode(body).decode())]
        return
    arrivals = zip(accumulate(len(c) for _, c in chunks), (at_s for at_s, _ in chunks), strict=True)
    arrived, at_s = 0, 0.0
    for end, text in zip(accumulate(map(len, parts)), texts, strict=True):
        while arrived < end:
            arrived, at_s = next(arrivals)
        copy.parts.append((at_s, text))
