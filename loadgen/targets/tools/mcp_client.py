"""One task's dealings with one MCP server: its revision, its session, its list and its calls."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from loadgen.failures import Failure, FailureKind
from loadgen.profile.models.targets.mcp import McpServer, McpTarget
from loadgen.profile.templates import render, render_url
from loadgen.targets.core.attempt import AttemptResult, Call, ToolUse
from loadgen.targets.core.caller import Caller
from loadgen.targets.core.context import Once
from loadgen.targets.core.requests import Request, build_request
from loadgen.targets.tools.mcp_stream import ResumingCall
from loadgen.wire.core import jsonrpc
from loadgen.wire.core.body_reader import BodyReader
from loadgen.wire.core.readers import Json
from loadgen.wire.core.reply import Reply, ToolSpec
from loadgen.wire.mcp import client as mcp_client
from loadgen.wire.mcp.reader import McpReader, McpReply

MAX_PAGES = 1000
# The official client's waits before it calls again with a `requestState`, and so its limit too.
_ROUND_WAITS_S = (0.05, 0.1, 0.2, *[0.25] * 7)
_LISTEN_S = 86_400.0  # the task's end stops it long before
_SESSION = "mcp-session-id"
_NOT_UNDERSTOOD = (400, 404, 405, 406, 415, 422)
_INTERNAL_ERROR = -32603

Values = Mapping[str, Any]


class Unready(Exception):
    """A request that must come before any call has failed."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(str(failure))
        self.failure = failure


class Listing(NamedTuple):
    """What a worker learns of a server, once."""

    stateless: bool
    tools: dict[str, ToolSpec]


class McpClient:
    def __init__(self, name: str, server: McpServer | McpTarget, caller: Caller) -> None:
        self.name = name
        self.server = server
        self._caller = caller
        self._numbers = count(1)
        self._session: Once[dict[str, str]] = Once()  # the headers that name it
        self._closing_requests: list[Request] = []
        self._stops: list[Callable[[], None]] = []  # of the streams that it listens to

    def listing(self, values: Values) -> Listing:
        """Raises Unready."""
        return self._caller.fetch_once(f"the tools of {self.name}", partial(self._discover, values))

    def call(self, tool: str, args: dict[str, Any], values: Values) -> Reply:
        """Raises Unready."""
        params = {"name": tool, "arguments": args}
        reply = self._call_once(params, values)
        for wait_s in _ROUND_WAITS_S:
            if not (reply.paused and isinstance(reply, McpReply) and reply.result):
                return reply
            self._caller.pause(wait_s, f"while {self.name} had no result yet")
            reply = self._call_once(params | {"requestState": reply.result["requestState"]}, values)
        if reply.paused:
            summary = f"no result after {len(_ROUND_WAITS_S)} rounds of input_required"
            reply.failure = Failure(FailureKind.MALFORMED, summary)
            if self._caller.shared.is_own(self.name, tool):
                self._caller.record_invalid(tool, reply.failure, self.name)
        return reply

    def close(self, until_s: float) -> None:
        try:
            while self._closing_requests:
                self._caller.send_unrecorded(self._closing_requests.pop(), until_s)
        finally:
            while self._stops:
                self._stops.pop()()

    def _call_once(self, params: Json, values: Values) -> Reply:
        listing, server, caller = self.listing(values), self.server, self._caller
        tool, args = params["name"], params["arguments"]
        session = None if listing.stateless else self._open_session(values)
        schema = listing.tools[tool].parameters if tool in listing.tools else None
        stream = ResumingCall(partial(self._reader, session, values, tool_call=True))
        # An id may not be used twice in a session, or a late reply would be taken for the retry's.
        build = partial(self._request, "tools/call", params, session, values, schema)
        call = Call(
            self.name,
            build(),
            stream.reader,
            server.url,
            tool,
            ToolUse(args, tool in server.writes),
            polls=tool in server.polls,
            renew=build,
            carrier=stream.send,
        )
        result = caller.call(call)
        if _status(result) == 404 and session is self._session.value:
            self._session.value = None  # the server has forgotten it; the next call starts anew
        return result.reply

    def _reader(
        self, session: dict[str, str] | None, values: Values, tool_call: bool = False
    ) -> McpReader:
        def answer(asked: Json) -> None:
            request = self._http("POST", session or {}, mcp_client.answer_to(asked), values)
            self._caller.send_aside(request, BodyReader(), self._caller.left_s)

        return McpReader(tool_call=tool_call, on_request=answer)

    def _discover(self, values: Values) -> Listing:
        revision = self.server.revision
        stateless = self._probe(values) if revision == "auto" else revision == "stateless"
        session = None if stateless else self._open_session(values)
        tools: dict[str, ToolSpec] = {}
        params: dict[str, Any] = {}
        for _ in range(MAX_PAGES):
            page = _result_of("tools/list", self._ask("tools/list", params, session, values))
            if not isinstance(page.get("tools"), list):
                raise _malformed("tools/list", "the result has no list of tools")
            tools |= {spec.name: spec for spec in map(_spec_of, page["tools"]) if spec}
            if not page.get("nextCursor"):
                return Listing(stateless, tools)
            params = {"cursor": page["nextCursor"]}
        raise _malformed("tools/list", f"it has more than {MAX_PAGES} pages")

    def _probe(self, values: Values) -> bool:
        """Whether the server is stateless. A failure that may pass decides nothing."""
        for _ in range(2):
            result = self._ask("server/discover", {}, None, values)
            reply, status = result.reply, _status(result)
            code = reply.code if isinstance(reply, McpReply) else None
            if reply.failure is None:
                versions = _result_of("server/discover", result).get("supportedVersions")
                return isinstance(versions, list) and mcp_client.STATELESS_VERSION in versions
            if code not in (None, _INTERNAL_ERROR) and status in (200, *_NOT_UNDERSTOOD):
                return False
            if status not in _NOT_UNDERSTOOD:
                failure = reply.failure
                if status >= 500:
                    mend = "to skip this request, set `revision`"
                    failure = failure._replace(detail=f"{failure.detail}; {mend}")
                raise _failed("server/discover", failure)
        # Some servers refuse in plain text, but so may a proxy, once.
        return False

    def _open_session(self, values: Values) -> dict[str, str]:
        shake = partial(self._shake_hands, values)
        return self._session.get(shake, self._caller.left_s, f"a session with {self.name}")

    def _shake_hands(self, values: Values) -> dict[str, str]:
        result = self._ask("initialize", mcp_client.INITIALIZE, {}, values)
        version = _result_of("initialize", result).get("protocolVersion")
        session = {"mcp-protocol-version": str(version)}
        if result.response and _SESSION in result.response.headers:
            session[_SESSION] = result.response.headers[_SESSION]
        if not version or not all(v.isascii() and v.isprintable() for v in session.values()):
            raise _malformed("initialize", "its protocolVersion or session id is not valid")
        if _SESSION in session:
            self._closing_requests.append(self._http("DELETE", session, None, values))
            # A tool may wait for the answer to a request that its server sends on this stream.
            listen, reader = self._http("GET", session, None, values), self._reader(session, values)
            self._stops.append(self._caller.send_aside(listen, reader, _LISTEN_S))
        method = "notifications/initialized"
        request = self._http("POST", session, jsonrpc.request(method, {}, None), values)
        result = self._caller.call(
            Call(self.name, request, BodyReader, self.server.url, preparatory=True)
        )
        # Its empty body is often labelled as JSON, so only the status counts.
        if result.reply.failure and not 200 <= _status(result) < 300:
            raise _failed(method, result.reply.failure)
        return session

    def _ask(
        self, method: str, params: dict[str, Any], session: dict[str, str] | None, values: Values
    ) -> AttemptResult:
        build = partial(self._request, method, params, session, values)
        stream = ResumingCall(partial(self._reader, session, values))
        call = Call(self.name, build(), stream.reader, self.server.url, preparatory=True)
        return self._caller.call(call._replace(renew=build, carrier=stream.send))

    def _request(
        self,
        method: str,
        params: dict[str, Any],
        session: dict[str, str] | None,
        values: Values,
        schema: Any = None,
    ) -> Request:
        """Without a session it is stateless."""
        meta: dict[str, Any] = {"traceparent": self._caller.traceparent}
        if (headers := session) is None:
            headers = mcp_client.stateless_headers(method, params, schema)
            meta |= mcp_client.STATELESS_META
        body = jsonrpc.request(method, params | {"_meta": meta}, next(self._numbers))
        return self._http("POST", headers, body, values)

    def _http(self, verb: str, headers: dict[str, str], body: Any, values: Values) -> Request:
        given = {name: render(value, values) for name, value in self.server.headers.items()}
        merged = {"accept": mcp_client.ACCEPT} | given | headers
        return build_request(verb, render_url(self.server.url, values), merged, body)


def _status(result: AttemptResult) -> int:
    return result.response.status if result.response else 0


def _result_of(method: str, result: AttemptResult) -> dict[str, Any]:
    reply = result.reply
    if reply.failure or not isinstance(reply, McpReply) or reply.result is None:
        raise _failed(method, reply.failure or Failure(FailureKind.MALFORMED))
    return reply.result


def _failed(method: str, failure: Failure) -> Unready:
    return Unready(failure.prefixed(f"{method} failed, "))


def _malformed(method: str, summary: str) -> Unready:
    return _failed(method, Failure(FailureKind.MALFORMED, summary))


def _spec_of(tool: Any) -> ToolSpec | None:
    if not isinstance(tool, dict) or not isinstance(tool.get("name"), str):
        return None
    schema = tool.get("inputSchema")
    # Model APIs refuse an object schema that has no `properties`, which MCP allows.
    parameters = {"type": "object", "properties": {}} | (schema if isinstance(schema, dict) else {})
    return ToolSpec(tool["name"], str(tool.get("description") or ""), parameters)
