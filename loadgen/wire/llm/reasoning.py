"""Puts a Chat Completions reply's reasoning together, as its provider needs it back."""

from itertools import chain
from typing import Any

from loadgen.wire.core.readers import Json, objects_in

_PIECE_KEYS = ("text", "summary", "thinking")


class Reasoning:
    """Collects the fields of one message that hold reasoning or its signatures."""

    def __init__(self) -> None:
        self._texts: dict[str, list[str]] = {}
        self._blocks: dict[str, list[list[Json]]] = {}  # the fragments of each block
        self._others: Json = {}

    def add(self, key: str, value: Any, *, streamed: bool) -> None:
        """Take a field of a delta, or of a whole message."""
        if isinstance(value, str):
            self._texts.setdefault(key, []).append(value)
        elif isinstance(value, list):
            for fragment in objects_in(value):
                blocks = self._blocks.setdefault(key, [])
                if streamed and blocks and _continues(blocks[-1], fragment):
                    blocks[-1].append(fragment)
                else:
                    blocks.append([fragment])
        elif value:
            self._others[key] = value

    def fields(self) -> Json:
        """Return the fields as a whole message would have had them."""
        texts = {key: "".join(pieces) for key, pieces in self._texts.items()}
        blocks = {key: list(map(_joined, each)) for key, each in self._blocks.items()}
        return self._others | texts | blocks


def _continues(block: list[Json], fragment: Json) -> bool:
    """Whether a fragment is part of a block. A signature covers the whole text, and ends it."""
    first = block[0]
    if block[-1].get("signature") or not any(key in first for key in _PIECE_KEYS):
        return False
    if fragment.get("id") and first.get("id") and fragment["id"] != first["id"]:
        return False
    return all(fragment.get(key) == first.get(key) for key in ("type", "index"))


def _joined(fragments: list[Json]) -> Json:
    block: Json = {}
    for fragment in fragments:
        block |= {key: value for key, value in fragment.items() if value or key not in block}
    for key in _PIECE_KEYS:
        pieces = [each[key] for each in fragments if each.get(key)]
        if pieces and all(isinstance(piece, str) for piece in pieces):
            block[key] = "".join(pieces)
        elif pieces and all(isinstance(piece, list) for piece in pieces):
            block[key] = list(chain.from_iterable(pieces))
    return block
