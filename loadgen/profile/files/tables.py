"""Reads a table from the text that `read_text` gives, in any of the ways that people save one."""

import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from loadgen.errors import BadInput
from loadgen.profile.files.csv_records import (
    HEADER_WITHIN,
    CsvRecords,
    Record,
    header_rank,
    lines_of,
)
from loadgen.profile.files.json_rows import COMMENT, JsonRows
from loadgen.profile.files.text import Warn, within_memory
from loadgen.profile.files.workbooks import Sheet, is_workbook, sheets_in
from loadgen.profile.models.files import TableKeys
from loadgen.profile.models.values import nearest

T = TypeVar("T")
Row = dict[str, Any]

_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[\[\]{"\d])')
_JSON_LINE = re.compile(r'\s*+(\[\s*+)?(\{\s*+"|[\[{]\s*+$)')
_TOTAL = re.compile(r"((grand )?totals?|sum|average|mean|overall):?", re.IGNORECASE)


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
    """The rows of a file. Cells of CSV or a sheet are text; a row of JSON may lack a column."""

    name: str
    columns: list[str]
    rows: list[Row]
    lines: list[int]
    delimiter: str | None  # None for JSON and for a sheet
    is_sheet: bool = False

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


def read_table(
    name: str,
    text: str,
    wanted: Iterable[str] = (),
    keys: TableKeys | None = None,
    warn: Warn | None = None,
) -> Table:
    """Reads the text of the file `name` as a table.

    `wanted` are names that columns may have. They tell the header from a title above it, and the
    right sheet from the others. `warn` is told of the first doubt about how the file was read.
    """
    reader = _TableReader(name, wanted, keys or TableKeys.model_construct())
    with within_memory(name):
        table = reader.read(text)
    if warn and reader.doubt:
        warn(reader.doubt)
    return table


class _TableReader:
    def __init__(self, name: str, wanted: Iterable[str], keys: TableKeys) -> None:
        self._name, self._wanted, self._keys = name, set(map(fold, wanted)), keys
        self.doubt: str | None = None

    def read(self, text: str) -> Table:
        if is_workbook(text):
            return self._from_sheet(self._choose(sheets_in(text)))
        if self._keys.sheet:
            raise BadInput(f"{self._name}: is not a workbook; remove `sheet`")
        if _JSON.match(text):
            source = JsonRows(self._name, self._count_wanted, self._keys.orient, self._note)
            lines, rows = self._unzipped(source.read(text))
            columns = list(dict.fromkeys(key for row in rows for key in row))
            return Table(self._name, columns, rows, lines, None)
        self._refuse_text_above_json(text)
        if text.startswith("```"):  # its closing line would be read as a row
            raise BadInput(f"{self._name}:1: is in a code fence; remove the lines of ```")
        reader = CsvRecords(self._name, self._count_wanted, self._keys.quoted, self._note)
        return self._from_records(*reader.read(text))

    def _unzipped(self, placed: Iterable[tuple[int, Row]]) -> tuple[list[int], list[Row]]:
        lines, rows = [], []
        for line, row in with_pauses(placed):
            lines.append(line)
            rows.append(row)
        return lines, rows

    def _count_wanted(self, names: Iterable[str]) -> int:
        return len(self._wanted.intersection(map(fold, names)))

    def _note(self, doubt: str) -> None:
        self.doubt = self.doubt or doubt

    def _refuse_text_above_json(self, text: str) -> None:
        """JSON below a comment, a code fence or a sentence would be taken for broken CSV."""
        for number, line in enumerate(islice(lines_of(text), HEADER_WITHIN), 1):
            if number > 1 and _JSON_LINE.match(line):
                raise BadInput(
                    f"{self._name}:1: has a comment, a code fence or other text above the JSON "
                    f"that starts on line {number}; remove it"
                )
            cells = re.split(r"[\t;,|]", line[:10_000])
            is_remark = COMMENT.match(line.lstrip()) or line.rstrip().endswith((":", "."))
            if line.strip() and (not is_remark or self._count_wanted(cells)):
                return

    def _header_of(self, sheet: Sheet) -> Record:
        return max(
            sheet.rows[:HEADER_WITHIN],
            key=lambda record: header_rank(record, self._count_wanted(record[1])),
        )

    def _choose(self, sheets: list[Sheet]) -> Sheet:
        """The sheet that is named, or else the one whose header has most wanted names."""
        if asked := self._keys.sheet:
            names = [sheet.name for sheet in sheets]
            if asked not in names:
                raise BadInput(f'{self._name}: has no sheet "{asked}"; {nearest(asked, names)}')
            sheets = [sheets[names.index(asked)]]
        sheets = [sheet for sheet in sheets if sheet.rows and (asked or not sheet.hidden)]
        if not sheets:
            raise BadInput(f"{self._name}: has no header; start a sheet with the columns' names")
        counts = [self._count_wanted(self._header_of(sheet)[1]) for sheet in sheets]
        most = max(counts)
        best = [sheet for sheet, count in zip(sheets, counts, strict=True) if count == most]
        if len(best) > 1:
            raise BadInput(
                f"{self._name}: the table could be on {len(best)} sheets; add `sheet`, "
                f"with one of: {', '.join(sheet.name for sheet in best)}"
            )
        return best[0]

    def _from_sheet(self, sheet: Sheet) -> Table:
        at, header = self._header_of(sheet)
        for line, place, flaw in sheet.flaws:
            column = header[place] if place < len(header) else ""
            if line > at and column and (not self._wanted or self._count_wanted([column])):
                raise BadInput(f'{self._name}:{line}: "{column}" {flaw}')
        width = len(header)  # what lies beside the table is someone's notes
        padded = ((line, (cells + [""] * width)[:width]) for line, cells in sheet.rows)
        return self._from_records(None, (each for each in padded if each[0] >= at and any(each[1])))

    def _from_records(self, delimiter: str | None, records: Iterator[Record]) -> Table:
        at, cells = next(records, (1, [""]))
        header = [" ".join(cell.split()) for cell in cells]
        while header and not header[-1]:
            header.pop()
        columns = list(filter(None, header))
        if len(set(columns)) < len(columns):
            twice = Counter(columns).most_common(1)[0][0]
            raise BadInput(f'{self._name}:{at}: two columns are named "{twice}"; rename one')
        lines, rows = self._unzipped(self._rows(header, at, records, delimiter))
        if rows and _is_totals_row(*rows[-1].values()):
            raise BadInput(
                f"{self._name}:{lines[-1]}: looks like a row of totals; remove it, "
                "or move it up if it is data"
            )
        return Table(self._name, columns, rows, lines, delimiter, is_sheet=delimiter is None)

    def _rows(
        self, header: list[str], at: int, records: Iterator[Record], delimiter: str | None
    ) -> Iterator[tuple[int, Row]]:
        """Checks each row, as `csv.DictReader` would take a short or a long one without a word."""
        for line, cells in records:
            if any(cells[len(header) :]):
                raise BadInput(
                    f"{self._name}:{line}: has more cells than the header on line {at}; "
                    f"put a cell that holds {delimiter!r} in double quotes"
                )
            if len(cells) < len(header):
                raise BadInput(
                    f"{self._name}:{line}: has {len(cells)} of the {len(header)} cells of the "
                    f"header on line {at}; complete the row or remove it"
                )
            # Files that were joined end to end repeat their header.
            if len(header) == 1 or [cells[0].lstrip("\ufeff"), *cells[1 : len(header)]] != header:
                yield line, {key: cell for key, cell in zip(header, cells, strict=False) if key}


def _is_totals_row(*cells: str) -> bool:
    figures = not any(map(str.isalpha, "".join(cells[1:])))
    return len(cells) > 1 and figures and bool(_TOTAL.fullmatch(cells[0]))
