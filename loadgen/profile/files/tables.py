"""Reads a table from the text of a CSV, TSV, JSON or JSON Lines file, as people save them.

The `csv` module splits the cells and handles quotes. It is used rather than pandas because it gives
each row's line for error messages, and because workers read tables and do not load pandas.
"""

import csv
import io
import json
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from loadgen.errors import BadInput
from loadgen.profile.files.document import MAX_NESTING

T = TypeVar("T")
Row = dict[str, Any]
_Placed = Iterator[tuple[int, Row]]  # each row with its line
_ONE_COLUMN = "\x1f"  # a delimiter that text does not hold: its commas are then part of the cell
_DELIMITERS = ("\t", ";", ",", "|")
_HEADER_WITHIN = 50  # rows of the top
_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[\[\]{"\d])')
_TOTAL = re.compile(r"((grand )?totals?|sum|average|mean|overall):?", re.IGNORECASE)
_BLANK = re.compile(r"[\s\ufeff]*")


def fold(name: str) -> str:
    """What is left of a column's name without its letter case, spacing and punctuation."""
    return re.sub(r"[\W_]", "", name).casefold() or name


def with_pauses(rows: Iterable[T]) -> Iterator[T]:
    """Yields the rows with short pauses, in which a worker can send its heartbeats."""
    for number, row in enumerate(rows, 1):
        if not number % 2000:
            time.sleep(0.001)
        yield row


@dataclass(frozen=True)
class Table:
    """The rows of a file. Cells of CSV are text; a row of JSON may lack some of the columns."""

    name: str
    columns: list[str]
    rows: list[Row]
    lines: list[int]
    delimiter: str | None  # None for JSON

    def column(self, *names: str) -> str | None:
        """The column that has the first of these names, however the file spells it."""
        for name in names:
            if name in self.columns:
                return name
            alike = [column for column in self.columns if fold(column) == fold(name)]
            if len(alike) > 1:
                raise BadInput(
                    f'{self.name}: both "{alike[0]}" and "{alike[1]}" could be {name}; rename one'
                )
            if alike:
                return alike[0]
        return None

    def error(self, place: int, message: str) -> BadInput:
        line = self.lines[place]
        if self.lines.count(line) > 1:
            message = f"row {place + 1}: {message}"
        return BadInput(f"{self.name}:{line}: {message}")


def read_table(name: str, text: str, wanted: Iterable[str] = ()) -> Table:
    """Reads the text of the file `name` as a table.

    `wanted` are names that columns may have. They tell the header from a title above it.
    """
    folded = set(map(fold, wanted))
    delimiter = None
    if _JSON.match(text):
        placed = list(_json_rows(name, text, folded))
        columns = list(dict.fromkeys(key for _, row in placed for key in row))
    else:
        delimiter, columns, rows = _csv_rows(name, text, folded)
        placed = list(with_pauses(rows))
        if placed and _is_totals_row(*placed[-1][1].values()):
            raise BadInput(
                f"{name}:{placed[-1][0]}: looks like a row of totals; remove it, "
                "or move it up if it is data"
            )
    return Table(name, columns, [row for _, row in placed], [line for line, _ in placed], delimiter)


def _is_totals_row(*cells: str) -> bool:
    figures = not any(map(str.isalpha, "".join(cells[1:])))
    return len(cells) > 1 and figures and bool(_TOTAL.fullmatch(cells[0]))


def _records(text: str, delimiter: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """The records that are not empty, each with its first line. An error holds that line too."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(
        io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    line = 1
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            if any(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise csv.Error(line) from None


def _find_header(text: str, wanted: set[str]) -> tuple[str, int]:
    """The delimiter, and the line of the first row with most wanted names, or else most cells.

    This is written by hand because `csv.Sniffer`, which pandas also uses, cannot skip a title or
    follow a `sep=` line. It missed the delimiter in 45 of 400 tables made by the tests'
    `saved_as_csv`.
    """
    declared = re.match(r'"?sep=(.)"?[;,\t]*\r?\n', text, re.IGNORECASE)
    top, candidates = text[: 2**20], []
    for delimiter in [declared[1]] if declared else _DELIMITERS:
        with suppress(csv.Error, ValueError):
            for line, cells in islice(_records(top, delimiter, False), _HEADER_WITHIN):
                if not (declared and line == 1):
                    named = len(wanted & set(map(fold, cells)))
                    filled = 0 if named else sum(map(bool, cells))
                    rank = named, len(cells) > 1, filled, -line, len(cells)
                    candidates.append((rank, delimiter, line))
    if not candidates:
        return ",", 0
    rank, delimiter, line = max(candidates, key=lambda candidate: candidate[0])
    return delimiter if rank[1] else _ONE_COLUMN, line


def _csv_rows(name: str, text: str, wanted: set[str]) -> tuple[str, list[str], _Placed]:
    """The delimiter, the columns and the rows of CSV text.

    Rows are checked here because `csv.DictReader` accepts short rows, long rows and repeated column
    names, which would send wrong values without a word.
    """
    delimiter, at = _find_header(text, wanted)
    if not at:
        raise BadInput(f"{name}: has no header; start it with a line that names its columns")
    # A title may hold a stray quote, so the strict reading starts below it.
    body = "\n" * (at - 1) + re.split(r"\r\n?|\n", text, maxsplit=max(at - 1, 1))[-1]
    records = _strict_records(name, body if at > 1 else text, delimiter)
    header = next(records, (at, [""]))[1]
    header = [" ".join(cell.split()) for cell in header]
    while header and not header[-1]:
        header.pop()
    columns = list(filter(None, header))
    if len(set(columns)) < len(columns):
        twice = next(column for column in columns if columns.count(column) > 1)
        raise BadInput(f'{name}:{at}: two columns are named "{twice}"; rename one')

    def rows() -> _Placed:
        for line, cells in records:
            if any(cells[len(header) :]):
                raise BadInput(
                    f"{name}:{line}: has more cells than the header on line {at}; "
                    f"put a cell that holds {delimiter!r} in double quotes"
                )
            if len(cells) < len(header):
                raise BadInput(
                    f"{name}:{line}: has {len(cells)} of the {len(header)} cells of the header "
                    f"on line {at}; complete the row or remove it"
                )
            # Files that were joined end to end repeat their header.
            if len(header) == 1 or [cells[0].lstrip("\ufeff"), *cells[1 : len(header)]] != header:
                yield line, {key: cell for key, cell in zip(header, cells, strict=False) if key}

    return delimiter, columns, rows()


def _strict_records(name: str, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    try:
        yield from _records(text, delimiter, True)
    except csv.Error as error:
        raise BadInput(
            f"{name}:{error}: a quote is not closed at the end of its cell; put the whole cell "
            'in double quotes, and write each quote inside it as ""'
        ) from None


def _object(pairs: list[tuple[str, Any]]) -> Row:
    row = dict(pairs)
    if len(row) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f'"{next(key for key in keys if keys.count(key) > 1)}" is repeated')
    return row


def _json_values(name: str, text: str) -> Iterator[tuple[int, Any]]:
    """Each JSON value with its line, which `json.loads` would not give.

    The items of one array, or one value after another.
    """
    decoder = json.JSONDecoder(object_pairs_hook=_object)

    def past_blanks(position: int) -> int:
        blank = _BLANK.match(text, position)
        return blank.end() if blank else position

    start, counted, line = past_blanks(0), 0, 1
    in_array = text.startswith("[", start)
    if in_array:
        start = past_blanks(start + 1)
    while start < len(text):
        if in_array and text[start] == "]":
            in_array, start = False, past_blanks(start + 1)
            continue
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except RecursionError:
            raise _too_deep(name, line) from None
        except ValueError as error:
            place, cause = getattr(error, "lineno", line), getattr(error, "msg", error)
            raise BadInput(f"{name}:{place}: is not JSON ({cause}); mend that row") from None
        brackets = text.count("[", start, end) + text.count("{", start, end)
        if brackets > MAX_NESTING and _nested_too_deep(value):
            raise _too_deep(name, line)
        yield line, value
        start = past_blanks(end)
        if text.startswith(",", start):
            start = past_blanks(start + 1)
    if in_array:
        raise BadInput(f"{name}:{line}: is not JSON (no closing ]); the file may be cut short")


def _too_deep(name: str, line: int) -> BadInput:
    return BadInput(f"{name}:{line}: nested more than {MAX_NESTING} deep; flatten it")


def _nested_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        level = [
            item
            for holder in level
            for item in (holder.values() if isinstance(holder, dict) else holder)
            if isinstance(item, dict | list)
        ]
    return bool(level)


def _json_rows(name: str, text: str, wanted: set[str]) -> _Placed:
    values = list(with_pauses(_json_values(name, text)))
    if len(values) == 1 and isinstance(only := values[0][1], dict):
        lists = [v for v in only.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
        if len(lists) == 1 and len(wanted & set(map(fold, lists[0][0]))) > len(
            wanted & set(map(fold, only))
        ):  # the rows are wrapped, as in {"data": [...]}
            values = [(values[0][0], item) for item in lists[0]]
    for line, value in values:
        if not isinstance(value, dict):
            raise BadInput(f'{name}:{line}: a row is not an object; write it like {{"name": 1}}')
        yield line, value
