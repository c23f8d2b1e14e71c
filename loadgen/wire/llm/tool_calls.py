"""Puts Chat Completions tool calls together from deltas, however the provider numbers them."""

from dataclasses import dataclass, field
from typing import Any

from loadgen.wire.core.readers import NOT_JSON, as_text, parse_json
from loadgen.wire.core.reply import ToolCall


@dataclass
class _Call:
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    fields: dict[str, Any] = field(default_factory=dict)
    function_fields: dict[str, Any] = field(default_factory=dict)
    # It repeats the id and name of a complete call, so it is real only if arguments follow.
    echo_of: "_Call | None" = None

    def has_whole_arguments(self) -> bool:
        return (
            bool(self.pieces)
            and self.pieces[-1].rstrip().endswith("}")
            and parse_json("".join(self.pieces).encode()) is not NOT_JSON
        )


class ToolCalls:
    """Collects the tool calls of one reply."""

    def __init__(self) -> None:
        self._calls: list[_Call] = []
        self._by_index: dict[int, _Call] = {}

    def add(self, delta: dict[str, Any], position: int | None = None) -> bool:
        """Take one delta, or the whole call at `position`; say whether it held anything."""
        function = delta.get("function")
        if not isinstance(function, dict):
            function = {}
        call_id = as_text(delta.get("id") or "")
        name = as_text(function.get("name") or "")
        arguments = function.get("arguments")
        piece = "" if arguments is None else as_text(arguments)
        index = delta.get("index") if position is None else position
        if not isinstance(index, int):
            index = None

        call = self._call_for(index, call_id, name)
        if index is not None:
            self._by_index[index] = call
        call.id = call.id or call_id
        if name != call.name:  # some providers repeat it, and a few send it in pieces
            call.name += name
        if piece:
            call.pieces.append(piece)
        owner = call.echo_of if call.echo_of and not call.pieces else call
        _keep(owner.fields, delta, but=("index", "id", "function"))
        _keep(owner.function_fields, function, but=("name", "arguments"))
        return bool(call_id or name or piece)

    def finish(self) -> tuple[list[ToolCall], list[dict[str, Any]]]:
        """The calls to run, and the same calls as they are to be sent back."""
        calls: list[ToolCall] = []
        sent_back = []
        for call in self._calls:
            if not call.pieces and (call.echo_of or not (call.id or call.name)):
                continue
            # A result must name its call, so one that came without an id is given one.
            made = ToolCall(call.id or f"call_{len(calls)}", call.name, "".join(call.pieces))
            function = {"name": made.name, "arguments": made.arguments, **call.function_fields}
            calls.append(made)
            sent_back.append(
                {"id": made.id, **call.fields, "function": function}
                | {"type": call.fields.get("type") or "function"}
            )
        return calls, sent_back

    def _call_for(self, index: int | None, call_id: str, name: str) -> _Call:
        latest = self._calls[-1] if self._calls else None
        call = latest if index is None else self._by_index.get(index)
        if call is None:
            return self._begin()
        if call_id and call.id and call_id != call.id:
            # With no name, an id seen before resumes its call; with one, the id is being reused.
            earlier = (each for each in reversed(self._calls) if each.id == call_id)
            return (None if name else next(earlier, None)) or self._begin()
        if name and call.name and call.has_whole_arguments():
            return self._begin(echo_of=call if name == call.name else None)
        return call

    def _begin(self, echo_of: _Call | None = None) -> _Call:
        self._calls.append(_Call(echo_of=echo_of))
        return self._calls[-1]


def _keep(kept: dict[str, Any], fields: dict[str, Any], but: tuple[str, ...]) -> None:
    for key, value in fields.items():
        if key not in but and (value is not None or key not in kept):
            kept[key] = value
