"""Reads a task's data, and checks each row against what the task's templates ask of it."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from loadgen.errors import BadInput
from loadgen.profile.files.cells import is_number, numbers
from loadgen.profile.files.tables import Row, Table, read_table, with_pauses
from loadgen.profile.files.text import Warn
from loadgen.profile.models.calls import calls_in, tools_in
from loadgen.profile.models.tasks import Data
from loadgen.profile.models.turns import TASK_NAMES
from loadgen.profile.models.values import nearest
from loadgen.profile.references import TemplateUse

_KEY = r"""\brow(?:\[\s*"([^"]*)"\s*\]|\[\s*'([^']*)'\s*\]|\.(\w+)\b(?!\())"""
_LONE = re.compile(rf"\{{\{{\s*(?:\w+|{_KEY})\s*\}}\}}")
_OPTIONAL = re.compile(r"\|\s*(default|d)\b|\bis\s+(not\s+)?(un)?defined\b")
_SHAPES: dict[str, Callable[[Any], object]] = {"tools": tools_in, "calls": calls_in}
_NEVER_EMPTY = ("contains", "absent", "regex")  # empty text is found in any answer


@dataclass(frozen=True)
class Dataset:
    table: Table
    spellings: dict[str, str]  # the column meant by each name that a template uses
    numbers: list[int]  # for each row, which of the distinct rows it is; equal rows share a number

    @property
    def rows(self) -> list[Row]:
        return self.table.rows

    def values(self, place: int) -> dict[str, Any]:
        """The variables that a row gives. A null is left out, or it would be sent as "None"."""
        row = {column: cell for column, cell in self.rows[place].items() if cell is not None}
        row |= {name: row[column] for name, column in self.spellings.items() if column in row}
        return {name: cell for name, cell in row.items() if name not in TASK_NAMES} | {"row": row}


def read_dataset(data: Data, text: str, uses: list[TemplateUse], warn: Warn) -> Dataset:
    name = data.file
    table = read_table(name, text, [each for use in uses for each in _asked(use)], data, warn)
    if not table.rows:
        raise BadInput(f"{name}: has no rows; add one under a header that names the columns")
    spellings = {}
    for use in uses:
        for own in _reserved_names(use):
            if own in table.columns:
                raise BadInput(
                    f'{name}: loadgen sets "{own}" itself; write row["{own}"] for the column, '
                    "or rename the column"
                )
        for asked in _asked(use):
            column = table.column(asked)
            if column is None:
                known = nearest(asked, table.columns[:30])
                raise BadInput(f'{name}: has no column "{asked}", nor is it a variable; {known}')
            spellings[asked] = column
            _check(table, column, use)
    return Dataset(table, spellings, _numbered(table.rows))


def _numbered(rows: list[Row]) -> list[int]:
    seen: dict[int, int] = {}
    return [seen.setdefault(hash(repr(row)), len(seen)) for row in with_pauses(rows)]


def _reserved_names(use: TemplateUse) -> list[str]:
    """Names that a task's template reads, and that a column of the same name cannot fill."""
    own = use.names & use.known & {*TASK_NAMES, "trace"} if use.path[0] == "tasks" else set()
    names = sorted(own)
    if "row" in use.undeclared and not re.search(_KEY, use.text):  # it reads the whole row
        names.append("row")
    return names


def _asked(use: TemplateUse) -> Iterator[str]:
    yield from sorted(use.undeclared - {"row"})
    if "row" in use.undeclared:
        yield from map("".join, re.findall(_KEY, use.text))


def _check(table: Table, column: str, use: TemplateUse) -> None:
    """Refuses a cell that this template cannot take, and gives numbers their plain spelling."""
    cells = [row.get(column) for row in table.rows]
    if not _OPTIONAL.search(use.text):
        _refuse_first(table, column, (cell is None for cell in cells))
    purpose, lone = _purpose(use), _LONE.fullmatch(use.text)
    if purpose == "number" and (lone or all(map(is_number, cells))):
        for row, plain in zip(table.rows, numbers(table, column), strict=True):
            if isinstance(row[column], str):
                row[column] = plain
    elif lone and purpose in _NEVER_EMPTY:
        _refuse_first(table, column, (not str(cell).strip() for cell in cells))
    elif lone and purpose in _SHAPES:
        for place, cell in enumerate(with_pauses(cells)):
            try:
                _SHAPES[purpose](cell)
            except ValueError as error:
                raise table.error(place, f'"{column}": {error}') from None


def _purpose(use: TemplateUse) -> str:
    """The key that a template fills: the test of a check, or the task's tools."""
    match use.path:
        case ("tasks", _, "turns" | "setup" | "verify", _, "expect", _, key) | ("tasks", _, key):
            return str(key)
    return ""


def _refuse_first(table: Table, column: str, lacking: Iterable[bool]) -> None:
    for place, lacks in enumerate(lacking):
        if lacks:
            raise table.error(place, f'has no "{column}"; fill it in or remove the row')
