"""Applies the JSON Patch (RFC 6902) of an AG-UI STATE_DELTA, and never alters its argument."""

import re
from typing import Any


def patched(state: Any, patch: Any) -> Any:
    """A patch that does not fit changes nothing, as in AG-UI's own client."""
    changed = state
    try:
        for step in patch:
            changed = _applied(changed, step)
    except (LookupError, TypeError, ValueError, RecursionError):
        return state
    return changed


def _applied(state: Any, step: Any) -> Any:
    op, path = step["op"], _path(step["path"])
    if op in ("add", "replace"):
        return _edited(state, path, op, step["value"])
    if op == "remove":
        return _edited(state, path, op)
    if op in ("copy", "move"):
        source = _path(step["from"])
        value = _found(state, source)
        return _edited(
            state if op == "copy" else _edited(state, source, "remove"), path, "add", value
        )
    if op == "test" and _found(state, path) == step["value"]:
        return state
    raise ValueError(op)


def _path(pointer: Any) -> list[str]:
    first, *names = str.split(pointer, "/")
    if first:
        raise ValueError(pointer)
    return [name.replace("~1", "/").replace("~0", "~") for name in names]


def _key(holder: Any, name: str) -> Any:
    if isinstance(holder, dict):
        return name
    if not isinstance(holder, list) or not re.fullmatch(r"-|0|[1-9][0-9]*", name):
        raise LookupError(name)
    return len(holder) if name == "-" else int(name)


def _found(state: Any, path: list[str]) -> Any:
    for name in path:
        state = state[_key(state, name)]
    return state


def _edited(holder: Any, path: list[str], op: str, value: Any = None) -> Any:
    if not path:
        return value
    key = _key(holder, path[0])
    copy = holder.copy()
    if len(path) > 1 or op == "replace":
        copy[key] = _edited(holder[key], path[1:], op, value)
    elif op == "remove":
        del copy[key]
    elif isinstance(copy, list) and key <= len(copy):
        copy.insert(key, value)
    else:
        copy[key] = value
    return copy
