"""The tools of all a profile's MCP servers, under names that a model's API accepts."""

import re
import time
from collections import Counter
from collections.abc import Iterable
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from loadgen.failures import Failure, FailureKind
from loadgen.profile.models.targets.mcp import McpServer, McpTarget
from loadgen.profile.models.values import nearest
from loadgen.targets.core.caller import CLOSE_S, Caller
from loadgen.targets.core.context import Ended
from loadgen.targets.tools.mcp_client import McpClient, Unready, Values
from loadgen.wire.core.reply import Reply, ToolSpec

_NAME_CHARS = 64
NOT_AN_OBJECT = Failure(FailureKind.BAD_ARGUMENTS, detail="they are not a JSON object")


class _Catalogue(NamedTuple):
    offered: list[ToolSpec]
    places: dict[str, tuple[str, str]]  # each name that may be called, to its server and tool


class McpToolbox:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._profile = caller.shared.loaded.profile
        servers = self._profile.mcp_servers
        self._clients = {name: McpClient(name, servers[name], caller) for name in servers}
        self._catalogue = None if servers else _Catalogue([], {})

    def offered(self, values: Values) -> list[ToolSpec]:
        return self._known(values).offered

    def polls(self, name: str) -> bool:
        place = self._catalogue.places.get(name) if self._catalogue else None
        return place is not None and place[1] in self._clients[place[0]].server.polls

    def call(self, name: str, args: Any, values: Values) -> Reply | None:
        """None if no server has such a tool."""
        place = self._known(values).places.get(name)
        if place is None and isinstance(self._profile.target, McpTarget):
            place = next(iter(self._clients)), name  # the server may have tools that it hides
        if place is None:
            return None
        server, tool = place
        if not isinstance(args, dict):
            return self._refuse(server, tool, NOT_AN_OBJECT)
        try:
            return self._clients[server].call(tool, args, values)
        except Unready as error:
            return self._refuse(server, None, error.failure)

    def close(self) -> None:
        until_s = time.monotonic() + CLOSE_S
        for client in self._clients.values():
            client.close(until_s)

    def _refuse(self, server: str, tool: str | None, failure: Failure) -> Reply:
        if self._caller.shared.is_own(server, tool):
            self._caller.record_invalid(tool, failure, server)
        return Reply(failure=failure)

    def _known(self, values: Values) -> _Catalogue:
        if self._catalogue is None:
            self._catalogue = self._caller.fetch_once(
                "the MCP tools", partial(self._collect, values)
            )
        return self._catalogue

    def _collect(self, values: Values) -> _Catalogue:
        specs: dict[tuple[str, str], ToolSpec] = {}
        for name, client in self._clients.items():
            try:
                specs |= {(name, spec.name): spec for spec in _chosen(client, values)}
            except Unready as error:
                # Going on without these tools would test another agent than the one described.
                raise Ended.by(error.failure, f"{name}: ") from None
        places = names_for(list(specs), self._profile.own_tools)
        offered = [
            ToolSpec(alias, specs[place].description, specs[place].parameters)
            for alias, place in places.items()
        ]
        # A `call` turn may use the server's own spelling, where only one server has it.
        counts = Counter(tool for _, tool in specs)
        return _Catalogue(offered, {p[1]: p for p in specs if counts[p[1]] == 1} | places)


def _chosen(client: McpClient, values: Values) -> list[ToolSpec]:
    server, tools = client.server, client.listing(values).tools
    only = server.only if isinstance(server, McpServer) else None
    # A slip in `writes` would otherwise show as a run with no duplicate writes.
    for name in (*server.writes, *server.polls, *(only or ())):
        if name not in tools:
            summary = f'the server lists no tool "{name}"'
            raise Unready(Failure(FailureKind.UNKNOWN_TOOL, summary, nearest(name, tools)))
    return [spec for name, spec in tools.items() if only is None or name in only]


def names_for(places: list[tuple[str, str]], taken: Iterable[str]) -> dict[str, tuple[str, str]]:
    """A name for each server and tool: the tool's own if it can be, or else `server_tool`."""
    used = set(taken)
    counts = Counter([*used, *(tool for _, tool in places)])
    names = {p: p[1] for p in places if counts[p[1]] == 1 and _acceptable(p[1]) == p[1]}
    used |= counts.keys()
    for server, tool in places:
        if (server, tool) not in names:
            name = stem = _acceptable(tool if counts[tool] == 1 else f"{server}_{tool}")
            endings = (f"_{number}" for number in count(2))
            while name in used:
                ending = next(endings)
                name = stem[: _NAME_CHARS - len(ending)] + ending
            names[server, tool] = name
            used.add(name)
    return {names[place]: place for place in places}


def _acceptable(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:_NAME_CHARS] or "_"
