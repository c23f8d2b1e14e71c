"""Answers a dependency's calls from a recording, at the recorded pace."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import anyio
import msgspec
from multidict import CIMultiDict

from loadgen.cassettes.player import Miss, Player, ReplayedReply, ReplayQuery
from loadgen.cassettes.sources import recordings_of
from loadgen.errors import CallError
from loadgen.failures import FailureKind
from loadgen.faults.stubs import JSON
from loadgen.gateway.proxy.request import ProxiedRequest
from loadgen.gateway.proxy.run_state import RunState
from loadgen.gateway.proxy.sources import Responder, refusal, whole
from loadgen.gateway.proxy.upstream import StreamedResponse
from loadgen.profile.load import Loaded
from loadgen.profile.models.dependencies import RecordedService
from loadgen.sandbox.label import SIMULATED
from loadgen.sandbox.slots import Slots
from loadgen.wire.core.readers import object_in
from loadgen.workload.marks import Marks

Play = Callable[[ReplayQuery], Awaitable[ReplayedReply | Miss | None]]
# No SDK retries it, and no agent takes it for "not found" or for an MCP session that has expired.
MISS_STATUS = 424
_MISS = "loadgen: the recording has no reply to this request"
_NO_SUCH_METHOD = -32601


class Players:
    """The recordings of a profile. The gateway's first process has them, and the others ask it."""

    def __init__(self, loaded: Loaded) -> None:
        """Raises BadInput."""
        recordings, dependencies = recordings_of(loaded), loaded.profile.dependencies
        self._players: dict[str, Player] = {}
        for name, recording in recordings.items():
            if name not in self._players:  # one for each recording, so that a task follows one task
                ignored = {
                    other: [*dependencies[other].ignore, dependencies[other].idempotency_key]
                    for other in recordings
                    if recordings[other] is recording
                }
                self._players |= dict.fromkeys(ignored, Player(recording, ignored))

    def begin(self, marks: Marks | None, seed: int) -> None:
        for player in self._players.values():
            player.begin(marks, seed)

    def play(self, query: ReplayQuery) -> ReplayedReply | Miss:
        return self._players[query.dependency].play(query)


class Replayer:
    """Stands in for one dependency. `upstream` is for misses, where the profile asks for that."""

    def __init__(
        self,
        settings: RecordedService,
        play: Play,
        current_run: Callable[[], RunState | None],
        upstream: Responder,
    ) -> None:
        self._play = play
        self._current_run = current_run
        self._upstream = upstream if settings.on_miss == "upstream" else None
        self._slots = Slots(settings.capacity, settings.queue) if settings.capacity else None

    @asynccontextmanager
    async def answer(self, call: ProxiedRequest) -> AsyncIterator[StreamedResponse]:
        started_s = anyio.current_time()
        if call.dependency.kind == "mcp" and not call.invocation:
            if self._upstream:  # a miss will need a session that the real server knows
                async with self._upstream(call) as response:
                    yield response
                return
            if plain := _mcp_housekeeping(call):
                yield plain
                return
        slots = self._slots if call.counts else None
        if slots and slots.is_full:
            call.turned_away = True
            yield refusal(call, 503, "loadgen: the queue of `replay` is full")
            return
        reply = await self._play(self._query(call))
        if reply is None:  # the first process has failed, and has voided the run
            raise CallError(FailureKind.CONNECTION, "the recording could not be asked")
        if isinstance(reply, Miss) and self._upstream:
            call.replay = "forwarded"
            async with self._upstream(call) as response:
                yield response
            return
        if isinstance(reply, Miss):
            yield self._miss(call, reply)
            return
        call.replay = "adapted" if reply.adapted else "matched"
        if slots and (ticket := slots.join(reply.ended_s)):
            await ticket.started.wait()
            started_s = ticket.started_s
        yield await _paced(reply, started_s)

    def _query(self, call: ProxiedRequest) -> ReplayQuery:
        run, key = self._current_run(), call.idempotency_key()
        return ReplayQuery(
            call.name,
            call.method,
            call.readable_target,
            call.value,
            run.owner_of(call) if run else None,
            tuple(call.parameters.values()),
            None if key is None else str(key),
        )

    def _miss(self, call: ProxiedRequest, miss: Miss) -> StreamedResponse:
        run, method = self._current_run(), call.rpc_method
        if method == "server/discover":  # the client then tries the handshake
            return _rpc_reply(call, error={"code": _NO_SUCH_METHOD, "message": _MISS})
        call.replay, call.turned_away = "missed", True
        call.why_missed = miss.why
        if run and method in ("initialize", "tools/list"):
            run.problem(
                f"The recording of {call.name} has no reply to {method}. Record again, and start "
                "the agent after `loadgen gateway`, so that the gateway sees it connect."
            )
        elif run and not call.counts:
            run.count_miss(call)
        if method:
            return _rpc_reply(call, error={"code": -32603, "message": _MISS})
        headers = {"content-type": JSON, "x-should-retry": "false", **SIMULATED}
        return whole(MISS_STATUS, headers, call.error_body(MISS_STATUS, _MISS))


def _mcp_housekeeping(call: ProxiedRequest) -> StreamedResponse | None:
    """The answer of an MCP server with no sessions, where any server's would do."""
    if call.method == "DELETE":
        return whole(200, SIMULATED, b"")
    if call.method != "POST":  # it has no stream of its own to offer
        return whole(405, SIMULATED, b"")
    if not call.rpc_method:  # a notification, or the client's answer
        return whole(202, SIMULATED, b"")
    return _rpc_reply(call, result={}) if call.rpc_method in ("ping", "logging/setLevel") else None


def _rpc_reply(call: ProxiedRequest, **outcome: object) -> StreamedResponse:
    message = {"jsonrpc": "2.0", "id": object_in(call.value).get("id"), **outcome}
    return whole(200, {"content-type": JSON, **SIMULATED}, msgspec.json.encode(message))


async def _paced(reply: ReplayedReply, started_s: float) -> StreamedResponse:
    """Wait until the head is due, and return the reply. Raises CallError where it broke."""

    async def end() -> None:
        # Its caller had left, and when it would have ended is not known. So it outlasts as patient
        # a caller, and is never taken for a reply that came.
        factor = 2 if reply.ending == "abandoned" else 1
        await anyio.sleep_until(started_s + factor * reply.ended_s)
        raise CallError(FailureKind.CONNECTION, "the recorded reply broke off here")

    async def chunks() -> AsyncIterator[bytes]:
        due: list[bytes] = []
        for at_s, part in reply.parts:
            if started_s + at_s > anyio.current_time():
                if any(due):
                    yield b"".join(due)
                due = []
                await anyio.sleep_until(started_s + at_s)
            due.append(part)
        if any(due):
            yield b"".join(due)
        if reply.ending != "complete":
            await end()

    if reply.status is None:
        await end()
    await anyio.sleep_until(started_s + reply.head_s)
    headers = CIMultiDict(reply.headers | SIMULATED)
    if reply.ending == "complete" and not reply.streamed:
        headers["content-length"] = str(sum(len(part) for _, part in reply.parts))
    return StreamedResponse(reply.status or 0, headers, chunks())
