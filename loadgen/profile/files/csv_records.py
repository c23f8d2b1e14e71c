"""Splits CSV and TSV into records of cells, each with its line.

The `csv` module does the splitting. It is used rather than pandas because it gives each row's line
for error messages, and because workers read tables and do not load pandas.
"""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from loadgen.errors import BadInput

Record = tuple[int, list[str]]
HEADER_WITHIN = 50  # rows of the top
_ONE_COLUMN = "\x1f"  # a delimiter that text does not hold: its commas are then part of the cell
_DELIMITERS = ("\t", ";", ",", "|")
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


def lines_of(text: str) -> Iterator[str]:
    return (line[0] for line in _LINE.finditer(text))


def header_rank(record: Record, named: int) -> tuple[int, bool, int, int, int]:
    """The header is the first row with most wanted names, or else with most cells."""
    line, cells = record
    return named, len(cells) > 1, 0 if named else sum(map(bool, cells)), -line, len(cells)


@dataclass(frozen=True)
class CsvRecords:
    name: str
    count_wanted: Callable[[Iterable[str]], int]  # how many of these name a column that is needed
    quoted: bool | None
    warn: Callable[[str], None]

    def read(self, text: str) -> tuple[str, Iterator[Record]]:
        """The delimiter, and the records from the header on."""
        csv.field_size_limit(max(csv.field_size_limit(), len(text)))
        delimiter, at = self._find_header(text)
        return delimiter, self._checked(text, delimiter, at)

    def _find_header(self, text: str) -> tuple[str, int]:
        """The delimiter, and the header's line.

        This is written by hand because `csv.Sniffer`, which pandas also uses, cannot skip a title
        or follow a `sep=` line. It missed the delimiter in 45 of 400 tables made by the tests'
        `saved_as_csv`.
        """
        declared = re.match(r'"?sep=(.)"?[;,\t]*\r?\n', text, re.IGNORECASE)
        top, candidates = text[: 2**20], []
        for delimiter in [declared[1]] if declared else _DELIMITERS:
            with suppress(csv.Error, ValueError):
                for record in islice(self._split(top, delimiter, 1, False), HEADER_WITHIN):
                    line, cells = _trimmed(record)
                    if not (declared and line == 1):
                        rank = header_rank((line, cells), self.count_wanted(cells))
                        candidates.append((rank, delimiter, line))
        if not candidates:
            raise BadInput(
                f"{self.name}: has no header; start it with a line that names its columns"
            )
        rank, delimiter, line = max(candidates, key=lambda candidate: candidate[0])
        return delimiter if rank[1] else _ONE_COLUMN, line

    def _split(self, text: str, delimiter: str, first: int, strict: bool) -> Iterator[Record]:
        """The records that are not empty, from the line `first` on. An error holds its line."""
        reader = csv.reader(
            islice(lines_of(text), first - 1, None),
            delimiter=delimiter,
            skipinitialspace=True,
            strict=strict,
            quoting=csv.QUOTE_NONE if self.quoted is False else csv.QUOTE_MINIMAL,
        )
        line = first
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield line, cells
                line = first + reader.line_num
        except csv.Error:
            raise csv.Error(line) from None

    def _checked(self, text: str, delimiter: str, at: int) -> Iterator[Record]:
        watching = self.quoted is None and '"' in text
        try:
            # A title may hold a stray quote, so the strict reading starts below it.
            for record in self._split(text, delimiter, at, True):
                if watching and record[0] > at and (rows := _joined_rows(record[1], delimiter)):
                    self._doubt(record[0], rows, delimiter)
                    watching = delimiter != _ONE_COLUMN
                yield _trimmed(record)
        except csv.Error as error:
            raise BadInput(
                f"{self.name}:{error}: a quote is not closed at the end of its cell; put the whole "
                'cell in double quotes and write each quote inside it as "", or add '
                "`quoted: false` if no cell is quoted"
            ) from None

    def _doubt(self, line: int, rows: list[str], delimiter: str) -> None:
        """Refuse lines that two stray quotes seem to have joined, or warn where that is unsure."""
        said = f"{self.name}:{line}: quotes join {len(rows)} lines that could each be a row"
        mend = "`quoted: false` if they are rows, or `quoted: true` if they are one"
        # Prose has commas, but seldom tabs, and its lines seldom start like the row's id.
        ids = {re.sub(r"\d+", "0", row.partition(delimiter)[0].strip()) for row in rows}
        numbered = delimiter != _ONE_COLUMN and len(ids) == 1 and "0" in ids.pop()
        if delimiter == "\t" or numbered:
            raise BadInput(f"{said}; add {mend}")
        self.warn(f"{said}. They were read as one. Add {mend}.")


def _trimmed(record: Record) -> Record:
    return record[0], [cell.strip() for cell in record[1]]


def _joined_rows(cells: list[str], delimiter: str) -> list[str]:
    """The lines of a record, if it has several and each has a row's worth of delimiters."""
    if "\n" not in "".join(cells):
        return []
    # In a cell of one line, a delimiter was quoted on purpose.
    whole = delimiter.join(cell if "\n" in cell else cell.replace(delimiter, "") for cell in cells)
    rows = [row for row in whole.split("\n") if row.strip()]
    fits = len(rows) > 1 and all(row.count(delimiter) == len(cells) - 1 for row in rows)
    return rows if fits else []
