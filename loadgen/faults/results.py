"""Alters the result of an MCP tool so that its text and its structuredContent still agree."""

from collections.abc import Callable
from typing import Any

from loadgen.wire.core.readers import Json, as_text, object_in, parse_json

_WRAPPER = "result"  # under which servers put a value that is not an object
_SAID = ("content", "structuredContent")


def edited(
    result: Json, edit: Callable[[Any], Any], edit_text: Callable[[str], str]
) -> Json | None:
    """Return a tool's result with the edit applied, or None if that changes nothing."""
    blocks, value = result["content"], result.get("structuredContent")
    texts = [block["text"] for block in blocks if _is_text(block)]
    if value is None:
        return _edited_text(result, edit_text)
    # A wrapper that the text does not show is no part of what the tool said.
    shows_all = [parse_json(text.encode()) for text in texts] == [value]
    wrapped = list(object_in(value)) == [_WRAPPER] and not shows_all
    said = value[_WRAPPER] if wrapped else value
    changed = edit_text(said) if isinstance(said, str) else edit(said)
    if as_text(changed) == as_text(said):
        return None
    # A wrapped list is shown as a block for each item.
    itemised = wrapped and isinstance(changed, list) and len(texts) == len(said)
    shown = [{"type": "text", "text": as_text(x)} for x in (changed if itemised else [changed])]
    return result | {
        "content": shown + [block for block in blocks if not _is_text(block)],
        "structuredContent": {_WRAPPER: changed} if wrapped else changed,
    }


def stale(result: Json, earlier: Json) -> Json | None:
    """Return the result with the content of an earlier one, or None if that changes nothing.

    The other keys are kept, as the earlier result may be of another protocol revision.
    """
    kept = {key: value for key, value in result.items() if key not in _SAID}
    changed = kept | {key: earlier[key] for key in _SAID if key in earlier}
    return None if changed == result else changed


def _edited_text(result: Json, edit_text: Callable[[str], str]) -> Json | None:
    blocks = list(result["content"])
    places = [place for place, block in enumerate(blocks) if _is_text(block)]
    for place in sorted(places, key=lambda place: -len(blocks[place]["text"])):
        if (text := edit_text(blocks[place]["text"])) != blocks[place]["text"]:
            blocks[place] = blocks[place] | {"text": text}
            return result | {"content": blocks}
    return None


def _is_text(block: Any) -> bool:
    return isinstance(object_in(block).get("text"), str)
