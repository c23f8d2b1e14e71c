"""Reads a span as Arize Phoenix exports it, or as OpenTelemetry's console exporter prints it."""

import ast
import json
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

from loadgen.importers.draft import NotImportable
from loadgen.profile.files.cells import is_number
from loadgen.profile.files.dates import read_moment, since_1970_s
from loadgen.profile.files.times import PER_SECOND, epoch_unit

COLUMNS = ("context.trace_id", "context.span_id", "start_time", "end_time")
# The columns that are needed and hold lists or objects. In CSV each is the text that Python prints.
_NESTED = ("llm.input_messages", "llm.prompts", "llm", "gen_ai", "openinference", "session")


def is_span(row: dict[str, Any]) -> bool:
    context = row.get("context")
    return COLUMNS[0] in row or (isinstance(context, dict) and "trace_id" in context)


def fields_of(row: dict[str, Any]) -> dict[str, Any]:
    """Every value of the row under a dotted name, as in `attributes.llm.prompts.0`."""
    row = dict(row)
    for column in (f"attributes.{name}" for name in _NESTED):
        if isinstance(row.get(column), str):
            row[column] = _literal(row[column])
    return dict(_flattened("", row))


def time_ns(fields: dict[str, Any], name: str) -> int:
    """A date, or a number as pandas writes one: since 1970, in any unit."""
    text = str(fields[name])
    if is_number(text):
        with suppress(ArithmeticError):
            if unit := epoch_unit(Decimal(text)):
                return int(Decimal(text) * 10**9 / PER_SECOND[unit])
    elif text[:4].isdigit() and text.count(":") > 1:
        with suppress(ValueError):
            return int(since_1970_s(read_moment(text)[0]) * 10**9)
    raise NotImportable(f'"{text[:40]}" in "{name}" is not a time like 2024-01-31T12:00:05.25Z')


def _literal(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
        return ast.literal_eval(text)
    return text


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flattened(f"{name}.{key}" if name else str(key), item)
    elif value not in (None, ""):
        yield name, value
