"""Works out the target for any HTTP agent, by sending it one message."""

from collections.abc import Iterator

from loadgen.discovery.message_field import CONVERSATION, HISTORY, MESSAGE, without_conversation
from loadgen.discovery.openapi import OpenApi, body_for_missing
from loadgen.discovery.reading import keys_for, prove
from loadgen.discovery.server import Heard, Server
from loadgen.profile.models.targets.served import AiSdkTarget
from loadgen.wire.agents.http import AgentReader
from loadgen.wire.core.readers import Json, object_in
from loadgen.wire.finder.fields import kind_of
from loadgen.wire.finder.keys import SampleReply

_USER = {"id": "loadgen-1", "role": "user"}
_PLAIN = {"conversation": CONVERSATION, "message": MESSAGE}
_AI_SDK = {
    "id": CONVERSATION,
    "trigger": "submit-message",
    "messages": [_USER | {"parts": [{"type": "text", "text": MESSAGE}]}],
}
_AG_UI: Json = {
    "threadId": CONVERSATION,
    "runId": CONVERSATION,
    "messages": [_USER | {"content": MESSAGE}],
    "tools": [],
    "context": [],
    "state": {},
    "forwardedProps": {},
}
_USUAL_PATHS = ("/", "/api/chat", "/chat")
_WRONG_SHAPE = (400, 415, 422, 500)  # a handler that checks nothing answers 500
_NO_ROUTE = (404, 405)


def from_url(server: Server) -> Json:
    """Try the shapes that the server describes, or else the usual ones, until it takes one."""
    api = OpenApi(server.look("/openapi.json"))
    refused: list[tuple[str, Heard]] = []
    for path in _paths(server, api):
        shapes = list(_shapes(path, api))
        tried: list[Json] = []
        while shapes and len(tried) < 6:
            tried.append(shape := shapes.pop(0))
            request = {"url": server.url(path)} | shape
            heard = server.send(request)
            _refuse_mcp(server, heard)
            if heard.ok:
                return _target(server, request, heard, api)
            refused.append((f"POST {server.filled_url(request['url'])}", heard))
            if heard.status not in _WRONG_SHAPE:
                break
            told = body_for_missing(heard.json)
            if told and "threadId" in told:
                told = _AG_UI
            if told and {"body": told} not in tried:
                shapes.insert(0, {"body": told})
        if heard.status not in _NO_ROUTE:
            break
    raise server.refusal(*min(refused, key=lambda each: each[1].status in _NO_ROUTE))


def from_request(server: Server, request: Json) -> Json:
    """Send the user's own request, with the sample question in a new conversation."""
    heard = server.send(request)
    plainer = without_conversation(request)
    if heard.status in (400, 404, 422) and plainer != request:
        request, heard = plainer, server.send(plainer)
        if heard.ok:
            server.say("It makes its own conversation ids. For a second turn, add `save`.")
    _refuse_mcp(server, heard)
    if not heard.ok:
        raise server.refusal("The request", heard)
    makes_an_id = without_conversation(request) != request
    return _target(server, request, heard, OpenApi(makes_an_id and server.look("/openapi.json")))


def _paths(server: Server, api: OpenApi) -> list[str]:
    if server.path.strip("/") or api.request_for("/"):
        return [server.path or "/"]
    if chat := api.chat_routes():
        return [min(chat, key=lambda path: ("chat" not in path, len(path)))]
    if routes := api.message_routes():
        listed = server.shown(", ".join(routes[:10]))
        raise server.error(f"Give --url the whole path of the route that takes a message: {listed}")
    return list(_USUAL_PATHS)


def _shapes(path: str, api: OpenApi) -> Iterator[Json]:
    described = api.request_for(path)
    if described and "threadId" in described.get("body", ()):
        yield {"body": _AG_UI}
    elif described:
        yield described
    usual = [_PLAIN, _AI_SDK] if not path.endswith("/api/chat") else [_AI_SDK, _PLAIN]
    for body in (*usual, {"messages": HISTORY}, _AG_UI):
        yield {"body": body}


def _refuse_mcp(server: Server, heard: Heard) -> None:
    if "jsonrpc" in object_in(heard.json):
        raise server.error(
            "This server speaks JSON-RPC, as MCP does, and takes tool calls and no messages; "
            "write the profile by hand, with `kind: mcp` and a `call` of one of its tools"
        )


def _target(server: Server, request: Json, heard: Heard, api: OpenApi) -> Json:
    closing = _close(server, request, api)
    content_type = heard.headers.get("content-type", "")
    sample = SampleReply.of_body(heard.body, content_type)
    kinds = {kind[1] for event in sample.events if (kind := kind_of(event.value))}
    body = object_in(request.get("body"))
    if "x-vercel-ai-ui-message-stream" in heard.headers or {"text-start", "text-delta"} <= kinds:
        target = {"kind": "ai-sdk", "url": request["url"]}
        if "message" in body and "messages" not in body:
            target["history"] = "last"
        return target | _more_fields(body, ("id", "trigger", *AiSdkTarget.own_fields))
    if "RUN_STARTED" in kinds:
        own = ("threadId", "runId", "messages")
        return {"kind": "ag-ui", "url": request["url"]} | _more_fields(body, own)
    keys = keys_for(server, sample, heard.status)
    keys = prove(server, keys, AgentReader, [heard.body], content_type)
    if not closing and without_conversation(request) != request:
        server.say(
            "If the server stores conversations, it keeps this one; add `close` to end each."
        )
    return {"kind": "http"} | request | keys | closing


def _close(server: Server, request: Json, api: OpenApi) -> Json:
    """Delete the sample's conversation where the server says how, and return the key for that."""
    path = api.closing_path(object_in(request.get("body") or request.get("form")))
    if path is None:
        return {}
    closing = {"method": "DELETE", "url": server.url(path)}
    return {"close": [closing]} if server.send(closing, required=False).ok else {}


def _more_fields(body: Json, filled_in: tuple[str, ...]) -> Json:
    more = {key: value for key, value in body.items() if key not in filled_in and value}
    return {"body": more} if more else {}
