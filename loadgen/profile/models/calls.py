"""The tools that a task offers and the calls that it expects, which a row of data may supply."""

from typing import Any, TypeVar

import msgspec

T = TypeVar("T")


class _Tool(msgspec.Struct):
    name: str
    description: str = ""
    parameters: dict[str, Any] = msgspec.field(
        default_factory=lambda: {"type": "object", "properties": {}}
    )


class WantedCall(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    args: dict[str, list[Any]] = {}  # the values allowed; "" among them makes it optional


def tools_in(value: Any) -> list[dict[str, Any]]:
    """The tools that a profile's value or a cell lists. Raises ValueError."""
    tools = _listed(value, list[_Tool], "{name, description, parameters}")
    return [msgspec.structs.asdict(tool) for tool in tools]


def calls_in(value: Any) -> list[WantedCall]:
    """The expected calls that a profile's value or a cell lists. Raises ValueError."""
    return _listed(value, list[WantedCall], "{name, args: {argument: [allowed values]}}")


def _listed(value: Any, kind: type[T], shape: str) -> T:
    """The value converted to `kind`. Text, such as a cell of CSV, is read as JSON."""
    try:
        if isinstance(value, str):
            return msgspec.json.decode(value, type=kind)
        return msgspec.convert(value, kind)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise ValueError(f"{error}; write a list of {shape}") from None
