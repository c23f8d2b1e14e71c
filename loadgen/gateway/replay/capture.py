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
        self._captured = Captured(faulted_tasks=run.faulted_tasks)
        self._run = run
        self._bytes = 0
        self._open: set[_Copy] = set()

    def captured(self) -> Captured:
        """All so far. A reply that is still due is kept as one that never came."""
        for copy in list(self._open):
            self._keep(copy)
        return self._captured

    def around(self, source: Responder) -> Responder:
        def answer(call: ProxiedRequest) -> AbstractAsyncContextManager[StreamedResponse]:
            is_mcp = call.dependency.kind == "mcp"
            if is_mcp and (not call.rpc_method or is_handshake(call)):
                return source(call)
            copy = _Copy(call)
            self._open.add(copy)
            return copy.answer(source, self._keep)

        return answer

    def _keep(self, copy: "_Copy") -> None:
        if copy not in self._open:
            return
        self._open.remove(copy)
        call, recorded = copy.call, copy.finish()
        self._bytes += len(call.content) + sum(len(part) for _, part in recorded.parts)
        if self._bytes > MAX_BYTES:
            limit = f"{MAX_BYTES // 2**20} MiB"
            self._run.problem(f"the recording outgrew its limit of {limit}; record fewer tasks")
        elif not (copy.is_loadgens_failure or call.turned_away):
            owner = self._run.owner_of(call)
            recorded.task, recorded.at_s = owner and owner.id, self._run.run_time_s(copy.started_s)
            self._captured.calls.append(recorded)
            self._captured.credentials |= copy.credentials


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
            return _Copy(call).answer(source, self._keep)

        return answer

    def add_to(self, captured: Captured) -> Captured:
        return Captured(
            [*(copy for copy, _ in self._latest.values()), *captured.calls],
            captured.credentials.union(*(found for _, found in self._latest.values())),
            captured.faulted_tasks,
        )

    def _keep(self, copy: "_Copy") -> None:
        call, recorded = copy.call, copy.finish()
        cursor = object_in(object_in(recorded.request).get("params")).get("cursor")
        key = call.name, call.path, str(call.rpc_method), str(cursor)
        has_room = key in self._latest or len(self._latest) < _MOST_HANDSHAKES
        # A client may hang up once it has read its answer.
        if has_room and recorded.status == 200 and recorded.parts and not call.turned_away:
            recorded.ending = "complete"
            self._latest[key] = recorded, copy.credentials


def is_handshake(call: ProxiedRequest) -> bool:
    method = call.rpc_method or ""
    return method in ("initialize", "server/discover") or method.endswith("/list")


class _Copy:
    """One call while it is being copied."""

    def __init__(self, call: ProxiedRequest) -> None:
        self.call = call
        self.credentials = set(credentials_in_headers(call.headers.items()))
        self.recorded = RecordedCall(
            dependency=call.name,
            method=call.method,
            target=call.readable_target,
            request=call.value,
            writes=call.declared.writes,
        )
        self.started_s = time.monotonic()
        self.is_loadgens_failure = False
        self._chunks: _Chunks = []

    @asynccontextmanager
    async def answer(
        self, source: Responder, on_end: Callable[["_Copy"], None]
    ) -> AsyncIterator[StreamedResponse]:
        try:
            async with source(self.call) as response:
                _note_head(self.recorded, response, self._elapsed_s())
                self.credentials.update(credentials_in_headers(response.headers.items()))
                yield response.with_chunks(self._copied(response.chunks))
        except CallError as error:
            self.is_loadgens_failure = error.kind is FailureKind.GENERATOR
            self._end("broken")
            raise
        finally:
            on_end(self)

    def finish(self) -> RecordedCall:
        """The call as it stands. One that has not ended is abandoned. Call this only once."""
        told_all = _told_all(self.call, self.recorded, self._chunks)
        self._end("complete" if told_all else "abandoned")
        _note_body(self.recorded, self._chunks)
        return self.recorded

    async def _copied(self, body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        try:
            async for chunk in body:
                self._chunks.append((self._elapsed_s(), chunk))
                yield chunk
        except CallError:
            self._end("broken")
            raise
        self._end("complete")

    def _elapsed_s(self) -> float:
        return max(round(time.monotonic() - self.started_s, 4), 0.0001)

    def _end(self, ending: Ending) -> None:
        if not self.recorded.ended_s:
            self.recorded.ending, self.recorded.ended_s = ending, self._elapsed_s()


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
    tap = ResponseTap(copy.status, copy.headers.get("content-type", ""), call.reader)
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
