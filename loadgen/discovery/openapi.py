"""Learns how to send a message from a server's openapi.json, or from FastAPI's HTTP 422."""

import re
from typing import Any

from loadgen.discovery.message_field import (
    CONVERSATION,
    FRESH_UUID,
    HISTORY,
    MESSAGE,
    message_rank,
    names_the_conversation,
)
from loadgen.discovery.variables import literal
from loadgen.wire.core.readers import Json, object_in, objects_in

_CHAT_ROUTE = re.compile(r"(?i).*/(chat|ask|messages?|invoke|invocations|query|run|agent|stream)/?")
_SAFE_PATH = re.compile(r"(/[\w.~-]*|/\{\w+\})+", re.ASCII)
_ENCODINGS = {
    "application/json": "body",
    "application/x-www-form-urlencoded": "form",
    "multipart/form-data": "form",
}
_BLANKS: Json = {"string": "loadgen", "object": {}, "array": [], "boolean": False}
_MAX_DEPTH = 4


class OpenApi:
    """The routes of a server. It has none if the document is no OpenAPI."""

    def __init__(self, document: Any) -> None:
        self._document = object_in(document)
        paths = object_in(self._document.get("paths"))
        self._paths = {path: object_in(paths[path]) for path in paths if _SAFE_PATH.fullmatch(path)}

    def message_routes(self) -> list[str]:
        """The routes that take a message."""
        return [path for path in self._paths if self.request_for(path)]

    def chat_routes(self) -> list[str]:
        """Those of them that can be called as they stand, and whose names say that they chat."""
        routes = self.message_routes()
        return [path for path in routes if "{" not in path and _CHAT_ROUTE.fullmatch(path)]

    def request_for(self, path: str) -> Json | None:
        """The `body` or `form` of a POST to this path."""
        routes = [each for each in self._paths if re.fullmatch(_pattern(each), path.rstrip("/"))]
        route = self._paths.get(path) or (self._paths[routes[0]] if routes else {})
        content = self._resolved(object_in(route.get("post")).get("requestBody")).get("content")
        for media_type, key in _ENCODINGS.items():
            schema = object_in(object_in(content).get(media_type)).get("schema")
            if fields := self._fields(schema, 0):
                return {key: fields}
        return None

    def closing_path(self, fields: Json) -> str | None:
        """The path that deletes the conversation whose id these fields make up."""
        for name, value in fields.items():
            for path, route in self._paths.items():
                owns = path.endswith(f"/{{{name}}}") and path.count("{") == 1
                if value in (CONVERSATION, FRESH_UUID) and owns and "delete" in route:
                    return path.replace(f"{{{name}}}", value)
        return None

    def _fields(self, schema: Any, depth: int) -> Json | None:
        """A value for the message, the conversation and each required field; None if no message."""
        schema = self._resolved(schema)
        known = {name: self._resolved(s) for name, s in object_in(schema.get("properties")).items()}
        required = schema.get("required")
        needed = [name for name in known if isinstance(required, list) and name in required]
        fields = self._message(known, needed, depth)
        if fields is None:
            return None
        for name, field in known.items():
            if names_the_conversation(name) and field.get("type") == "string":
                fields[name] = FRESH_UUID if "uuid" in str(field.get("format")) else CONVERSATION
            elif name in needed and name not in fields:
                choices = field.get("enum")
                first = choices[0] if isinstance(choices, list) and choices else None
                fields[name] = literal(first or _BLANKS.get(str(field.get("type")), 1))
        return fields

    def _message(self, known: dict[str, Json], needed: list[str], depth: int) -> Json | None:
        if known.get("messages", {}).get("type") == "array" and "message" not in known:
            return {"messages": HISTORY}
        texts = [name for name, field in known.items() if field.get("type") == "string"]
        if name := _likeliest(texts, needed):
            return {name: MESSAGE}
        for name in needed:
            if depth < _MAX_DEPTH and (inner := self._fields(known[name], depth + 1)):
                return {name: inner}
        return None

    def _resolved(self, schema: Any) -> Json:
        """The schema behind any `$ref`, and the first choice of an optional one."""
        for _ in range(2 * _MAX_DEPTH):
            schema = object_in(schema)
            if isinstance(reference := schema.get("$ref"), str):
                schema = self._document
                for part in reference.split("/")[1:]:
                    schema = object_in(schema.get(part))
            elif choices := objects_in(schema.get("anyOf") or schema.get("allOf")):
                schema = choices[0]
            else:
                break
        return object_in(schema)


def _pattern(route: str) -> str:
    return "/".join(
        "[^/]+" if "{" in part else re.escape(part) for part in route.rstrip("/").split("/")
    )


def _likeliest(names: list[str], needed: list[str]) -> str | None:
    """The field for the message: by its name, or else the only text that is required."""
    ranked = [name for name in names if message_rank(name) is not None]
    if ranked:
        return min(ranked, key=lambda name: (name not in needed, message_rank(name)))
    rest = [
        n for n in names if n in needed and not names_the_conversation(n) and "id" not in n.lower()
    ]
    return rest[0] if len(rest) == 1 else None


def body_for_missing(refusal: Any) -> Json | None:
    """A body with the fields that FastAPI's HTTP 422 says are missing."""
    places = [
        error.get("loc")
        for error in objects_in(object_in(refusal).get("detail"))
        if "missing" in str(error.get("type"))
    ]
    names = [str(p[1]) for p in places if isinstance(p, list) and len(p) == 2 and p[0] == "body"]
    if not names:
        return None
    body = {name: CONVERSATION if names_the_conversation(name) else "loadgen" for name in names}
    if "messages" in body:
        return body | {"messages": HISTORY}
    return body | {_likeliest(names, names) or "message": MESSAGE}
