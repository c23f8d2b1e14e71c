"""Reads a request: which tool it calls, with what, and for which task."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import quote, unquote

import msgspec
from multidict import CIMultiDictProxy

from loadgen.errors import CallError
from loadgen.gateway.proxy.upstream_connection import ReplyDelays
from loadgen.profile.models.dependencies import Dependency, Route
from loadgen.recording.digests import FORM, folded, pairs_in, request_key, without_boundary
from loadgen.records import ReplayResult
from loadgen.wire.core.headers import UNRECORDED
from loadgen.wire.core.inflate import ENCODINGS, Inflater
from loadgen.wire.core.readers import NOT_JSON, object_in, parse_json
from loadgen.wire.core.reply import Reader
from loadgen.wire.llm import openai_server
from loadgen.wire.llm.apis import Api, api_at
from loadgen.wire.mcp import server as mcp_server
from loadgen.wire.mcp.reader import McpReader
from loadgen.workload.marks import Marks, Owner

MAX_REQUEST_BYTES = 64 * 2**20
_FREE_PATHS = ("/count_tokens", "/input_tokens", "/tokenize", "/moderations", "/cancel", "/files")
_UNDECLARED = Route()
_PARAMETER = re.compile(r"\{([^{}/]+)\}")


class Routes:
    def __init__(self, dependency: Dependency) -> None:
        self._routes = []
        for name, tool in dependency.tools.items():
            if tool.route is None:
                continue
            method, _, path = tool.route.partition("?")[0].partition(" ")
            parts = _PARAMETER.split(path.rstrip("/"))
            literals = [re.escape(quote(part, safe="/%:@!$&'()*+,;=")) for part in parts[::2]]
            pattern = re.compile(f"{method} {'([^/]+)'.join(literals)}/?")
            self._routes.append((name, pattern, parts[1::2]))
        # /orders/search is not an order named "search", whichever comes first in the profile.
        self._routes.sort(key=lambda route: len(route[2]))

    def match(self, method: str, target: str) -> tuple[str | None, dict[str, str]]:
        """The tool, and the parameters in the path."""
        line = f"{method} {target.partition('?')[0]}"
        for name, pattern, parameters in self._routes:
            if found := pattern.fullmatch(line):
                return name, dict(zip(parameters, map(unquote, found.groups()), strict=True))
        return None, {}


@dataclass
class ProxiedRequest:
    name: str
    dependency: Dependency
    method: str
    target: str  # path and query as they were sent
    headers: CIMultiDictProxy[str]
    body: bytes
    route: str | None  # the tool whose route it matches
    parameters: dict[str, str]
    arrived_s: float | None = None  # by the kernel's stamp, on the monotonic clock
    # These are set by what answers it.
    replay: ReplayResult | None = None
    why_missed: str = ""
    turned_away: bool = False  # loadgen refused it, so nothing was done or billed
    reply_delays: ReplyDelays | None = None

    @property
    def path(self) -> str:
        return self.target.partition("?")[0].rstrip("/")

    @property
    def readable_target(self) -> str:
        """`target`, with any byte that is not UTF-8 as an escape."""
        return self.target.encode(errors="backslashreplace").decode()

    @property
    def content_type(self) -> str:
        return self.headers.get("content-type", "")

    @cached_property
    def invocation(self) -> mcp_server.Invocation | None:
        is_mcp = self.dependency.kind == "mcp" and self.method == "POST"
        return mcp_server.invocation_in(parse_json(self.content)) if is_mcp else None

    @property
    def rpc_method(self) -> str | None:
        """The method of an MCP request that wants an answer."""
        if self.dependency.kind != "mcp" or self.method != "POST":
            return None
        message = object_in(self.value)
        return str(message["method"]) if "id" in message and "method" in message else None

    @property
    def counts(self) -> bool:
        """Whether it is recorded and may meet a fault.

        The rest of MCP would dilute a tool's amplification, and a failed probe makes a client
        fall back to another revision.
        """
        if UNRECORDED in self.headers:
            return False
        return self.dependency.kind != "mcp" or self.invocation is not None

    @property
    def tool(self) -> str | None:
        return self.invocation.name if self.invocation else self.route

    @property
    def declared(self) -> Route:
        """What the profile says of its tool."""
        return self.dependency.tools.get(self.tool or "", _UNDECLARED)

    @cached_property
    def api(self) -> Api | None:
        """The model API that it asks for a reply. Frameworks choose one whatever the `kind`."""
        if not self.dependency.is_model or self.method != "POST":
            return None
        # A background job is only accepted here; its reply is fetched later.
        job = b'"background"' in self.content and self.args.get("background")
        return None if job and not self.args.get("stream") else api_at(self.path)

    @property
    def billable(self) -> bool:
        """Whether it asks a model for work, unlike a list of models or a count of tokens."""
        is_free = self.method != "POST" or self.path.endswith(_FREE_PATHS)
        return self.dependency.is_model and not is_free

    def reader(self) -> Reader | None:
        """For a protocol whose failures can come inside HTTP 200."""
        if self.invocation:
            return McpReader(tool_call=True)
        return self.api.reader() if self.api else None

    def error_body(self, status: int, message: str) -> bytes:
        if self.invocation:
            return self.invocation.error(message)
        return (self.api.server if self.api else openai_server).error(status, message)

    @cached_property
    def content(self) -> bytes:
        """The body, unpacked if it was sent compressed."""
        if (encoding := self.headers.get("content-encoding", "").lower()) not in ENCODINGS:
            return self.body
        content = bytearray()
        try:
            for piece in Inflater(encoding).feed(self.body):
                content += piece
                if len(content) >= MAX_REQUEST_BYTES:
                    break
        except CallError:
            return self.body
        return bytes(content)

    @cached_property
    def args(self) -> dict[str, Any]:
        if self.invocation:
            return self.invocation.arguments
        fields: dict[str, Any] = parse_json(self.content)
        if not isinstance(fields, dict):
            is_form = self.content_type.lower().startswith(FORM)
            fields = _fields(self.content.decode(errors="replace")) if is_form else {}
        query = _fields(_bytes(self.target.partition("?")[2]).decode(errors="replace"))
        # The path's parameters come first, as only so many are recorded, and also win.
        return self.parameters | query | fields | self.parameters

    @cached_property
    def value(self) -> Any:
        """The body as a recording holds it: JSON, a form's fields, or else text."""
        if (value := parse_json(self.content)) is not NOT_JSON:
            return value
        if self.content_type.lower().startswith(FORM):
            return _fields(self.content.decode(errors="replace"))
        return without_boundary(self.content, self.content_type).decode(errors="replace") or None

    def other_body(self) -> Any:
        """The body, where it is neither a JSON object nor a form and so is not in `args`."""
        value = parse_json(self.content)
        if isinstance(value, dict) or self.content_type.lower().startswith(FORM):
            return None
        if value is NOT_JSON:
            return without_boundary(self.content, self.content_type).decode("latin-1") or None
        return value

    @property
    def user_messages(self) -> list[str]:
        return self.api.user_texts(self.args) if self.api else []

    def key(self, marks: Marks) -> str:
        """The same for every attempt at one call."""
        ignore = [*self.dependency.ignore, self.dependency.idempotency_key]
        if self.invocation:  # whose id and _meta are new each time
            arguments = msgspec.json.encode(self.args)
            return request_key(marks, self.invocation.name, self.path, arguments, ignore)
        return request_key(marks, self.method, self.target, self.content, ignore, self.content_type)

    @property
    def sdk_retry(self) -> int | None:
        """How many attempts came before this one, where the caller's SDK says."""
        count = self.headers.get("x-stainless-retry-count", "")
        return int(count) if count.isascii() and count.isdigit() and len(count) < 10 else None

    def idempotency_key(self) -> Any:
        name = self.dependency.idempotency_key
        arguments = self.args.items() if self.tool else ()
        given = (value for key, value in arguments if folded(key) == folded(name))
        return self.headers.get(name) or next(given, None)

    def attribute(self, marks: Marks, last_stage: int) -> tuple[Owner | None, list[str]]:
        """The task that the call is for, and the ids of other tasks whose marks it holds."""

        def owners(data: bytes) -> list[Owner]:
            # About one mark-shaped run in 500 MB of base64 checks out by chance; nearly all of
            # those name a stage that the run does not have.
            return [owner for owner in marks.owners(data) if owner.stage <= last_stage]

        head = _bytes("\n".join([self.target, *self.headers.values()]))
        seen = list(dict.fromkeys(owners(head) + owners(self.content)))
        # One MCP connection serves many tasks, so the call's own trace comes before the header.
        owner = marks.owner_of_trace(self.invocation.traceparent) if self.invocation else None
        owner = owner or marks.owner_of_trace(self.headers.get("traceparent", ""))
        if owner is None and len(seen) > 1:
            # Within a message, pasted context tends to come before the question.
            asked = [each for text in self.user_messages for each in owners(text.encode())]
            owner = asked[-1] if asked else None
        owner = owner or next(iter(seen), None)
        return owner, [other.id for other in seen if other != owner]


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _fields(query: str) -> dict[str, Any]:
    """A name that is repeated has a list of values."""
    values: dict[str, list[str]] = {}
    for name, value in pairs_in(query):
        values.setdefault(name, []).append(value)
    return {name: each[0] if len(each) == 1 else each for name, each in values.items()}
