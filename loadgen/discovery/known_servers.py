"""Recognises the servers that have a `kind` of their own, without sending them a message."""

import re
from collections.abc import Callable
from typing import Any

from loadgen.discovery.server import Server
from loadgen.discovery.variables import unexpanded
from loadgen.profile.models.targets.served import AdkTarget, LangGraphTarget
from loadgen.profile.templates import is_template
from loadgen.wire.agents.a2a_client import CARD_PATH, read_card
from loadgen.wire.core.readers import Json, object_in, objects_in

_LANGGRAPH_ROUTE = re.compile(r"(/threads(/[^/]+)?)?(/runs(/stream|/wait)?)?/?$|/docs$")
_ADK_ROUTE = re.compile(r"(/run(_sse)?|/apps/.*|/list-apps|/dev-ui|/docs)?/?$")
_MODEL_ROUTES = {
    "/chat/completions": "openai",
    "/responses": "responses",
    "/v1/messages": "anthropic",
}
_FILLED_IN = ("model", "messages", "input", "tools", "tool_choice", "stream", "stream_options")
_LISTED = 10


def recognise(server: Server, body: Json) -> Json | None:
    """The target, if the server is of a known kind. `body` is that of the user's own request."""
    return next(filter(None, (recogniser(server, body) for recogniser in _RECOGNISERS)), None)


def _model_api(server: Server, body: Json) -> Json | None:
    path = server.path.rstrip("/")
    route = next((each for each in _MODEL_ROUTES if path.endswith(each)), None)
    if route is None and (body or not re.fullmatch(r"(.*/v1)?", path)):
        return None
    base = path.removesuffix(route) if route else path or "/v1"
    model = body.get("model")
    if not isinstance(model, str):
        listed = objects_in(object_in(server.look(f"{base}/models")).get("data"))
        if not (names := [each["id"] for each in listed if isinstance(each.get("id"), str)]):
            return None
        model = _choose(server, "model", names, None)
    target = {"kind": _MODEL_ROUTES[route] if route else "openai", "url": server.url(base)}
    target["model"] = model
    system = [
        m.get("content") for m in objects_in(body.get("messages")) if m.get("role") == "system"
    ]
    if isinstance(prompt := body.get("system", next(iter(system), None)), str):
        target["system"] = prompt
    return target | _more_fields(body, (*_FILLED_IN, "system"))


def _langgraph(server: Server, body: Json) -> Json | None:
    base = _LANGGRAPH_ROUTE.sub("", server.path, count=1)
    if "ok" not in object_in(server.look(f"{base}/ok")):
        return None
    request = {"url": server.url(f"{base}/assistants/search"), "body": {"limit": 100}}
    heard = server.send(request)
    if heard.status in (401, 403):
        raise server.refusal("The list of assistants", heard)
    graphs = [each.get("graph_id") for each in objects_in(heard.json)]
    if not heard.ok or not (names := sorted({name for name in graphs if isinstance(name, str)})):
        return None
    assistant = _choose(server, "assistant", names, body.get("assistant_id"))
    kept: Json = {key: body[key] for key in ("config", "context") if key in body}
    if state := {k: v for k, v in object_in(body.get("input")).items() if k != "messages"}:
        kept["input"] = state
    target = {"kind": "langgraph", "url": server.url(base), "assistant": assistant}
    return target | _more_fields(kept, LangGraphTarget.own_fields)


def _adk(server: Server, body: Json) -> Json | None:
    base = _ADK_ROUTE.sub("", server.path, count=1)
    names = server.look(f"{base}/list-apps")
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        return None
    if not names:
        raise server.error(
            "This ADK server lists no app; start it in the folder above your agent's"
        )
    in_path = re.search(r"/apps/([^/]+)", server.path)
    asked = body.get("appName") or body.get("app_name") or (in_path and in_path[1])
    target = {"kind": "adk", "url": server.url(base), "app": _choose(server, "app", names, asked)}
    return target | _more_fields(body, (*AdkTarget.own_fields, "streaming"))


def _a2a(server: Server, body: Json) -> Json | None:
    path = server.path.rstrip("/")
    card = server.look(path if path.endswith(".json") else path + CARD_PATH)
    return {"kind": "a2a", "url": server.url(path)} if read_card(card) else None


def _choose(server: Server, key: str, names: list[str], asked: Any) -> str:
    """The name that the user's request gave, or else one from the server's list."""
    if isinstance(asked, str):
        return asked
    if not (names := [name for name in names if name and not is_template(name)]):
        raise server.error(
            f"The server lists no {key} that a profile can name; give one with --curl"
        )
    chosen = "agent" if "agent" in names else names[0]
    if others := [name for name in names if name != chosen][:_LISTED]:
        server.say(f'Chose the {key} "{chosen}". Others: {server.shown(", ".join(others))}.')
    return unexpanded(chosen)


def _more_fields(body: Json, filled_in: tuple[str, ...]) -> Json:
    more = {key: value for key, value in body.items() if key not in filled_in}
    return {"body": more} if more else {}


_RECOGNISERS: tuple[Callable[[Server, Json], Json | None], ...] = (
    _langgraph,
    _adk,
    _a2a,
    _model_api,
)
