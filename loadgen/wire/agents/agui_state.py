"""Applies the JSON Patch (RFC 6902) of an AG-UI STATE_DELTA."""

from typing import Any

import jsonpatch

# The library lets built-in errors through for some malformed patches.
_DOES_NOT_FIT = (
    jsonpatch.JsonPatchException,
    jsonpatch.JsonPointerException,
    LookupError,
    TypeError,
    ValueError,
    RecursionError,
)


def patched(state: Any, patch: Any, *, in_place: bool = False) -> Any:
    """Return the patched state. A patch that does not fit changes nothing, as in AG-UI's client.

    With `in_place` the state itself is altered, which saves copying all of it for each event.
    """
    try:
        return jsonpatch.JsonPatch(patch).apply(state, in_place=in_place, atomic=True)
    except _DOES_NOT_FIT:
        return state
