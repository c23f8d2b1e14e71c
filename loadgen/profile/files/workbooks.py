"""Turns an .xlsx workbook into text that holds the cells of its sheets, and back.

It calls openpyxl, which pandas reads workbooks with. `read_excel` drops the zeros of 007, takes a
formula with no value for an empty cell, and fills a sheet out to its furthest cell.
"""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from datetime import datetime, time
from decimal import Decimal
from itertools import islice
from typing import Any

import msgspec

from loadgen.errors import BadInput

MAX_BYTES = 32 * 2**20  # unpacked; openpyxl is slow, so this holds for any kind of table
MAX_CELLS = 5_000_000  # with the empty ones that lie before a row's last
_MARK = "\0"  # which no text file is allowed
_ESCAPED = re.compile(
    r"_x00(0[1-9A-F]|1[0-9A-F]|5F)_"
)  # control characters, and the _ of such text
_MERGED = re.compile(rb"""mergeCell\s+ref=["']([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})""")


class Sheet(msgspec.Struct):
    name: str
    hidden: bool
    rows: list[tuple[int, list[str]]]  # those that are not empty, each with its number
    flaws: list[tuple[int, int, str]]  # the row, the column from 0, and why that cell has no value


def is_workbook(text: str) -> bool:
    return text.startswith(_MARK)


def sheets_in(text: str) -> list[Sheet]:
    return msgspec.json.decode(text.removeprefix(_MARK), type=list[Sheet])


def workbook_text(name: str, data: bytes, max_bytes: int) -> str:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and extensions that it would not save
            sheets = _WorkbookReader(name, data, min(max_bytes, MAX_BYTES)).sheets()
    except (BadInput, MemoryError):
        raise
    except Exception as error:  # openpyxl has no error of its own for a damaged file
        raise BadInput(f"{name}: is a damaged workbook ({error}); save it again") from None
    return _MARK + msgspec.json.encode(sheets).decode()


class _WorkbookReader:
    def __init__(self, name: str, data: bytes, max_bytes: int) -> None:
        self._name, self._data, self._max_bytes = name, data, max_bytes
        self._cells = self._characters = 0
        self._archive = zipfile.ZipFile(io.BytesIO(data))
        if "xl/workbook.xml" not in self._archive.namelist():
            raise BadInput(
                f"{name}: is an archive, but no .xlsx workbook; unpack it, or save it as .xlsx"
            )
        # zipfile unpacks no more than the size that a part declares.
        self._refuse_over_limit(sum(part.file_size for part in self._archive.infolist()))
        # XlsxWriter stores 0 for each formula, and asks Excel to work them out.
        settings = self._archive.read("xl/workbook.xml")
        self._uncalculated = (None, 0) if b'fullCalcOnLoad="1"' in settings else (None,)

    def sheets(self) -> list[Sheet]:
        import openpyxl  # slow to import, and seldom needed
        from openpyxl.reader.workbook import WorkbookParser

        book, formulas = (
            openpyxl.load_workbook(
                io.BytesIO(self._data), read_only=True, data_only=data_only, keep_links=False
            )
            for data_only in (True, False)
        )
        parser = WorkbookParser(self._archive, "xl/workbook.xml", keep_links=False)
        parser.parse()
        parts = {sheet.name: link.target for sheet, link in parser.find_sheets()}
        return [
            self._sheet(sheet, formulas[sheet.title], self._archive.read(parts[sheet.title]))
            for sheet in book.worksheets
        ]

    def _refuse_over_limit(self, size: int) -> None:
        if size > self._max_bytes:
            raise BadInput(
                f"{self._name}: unpacks to more than the limit of {self._max_bytes // 2**20} MiB; "
                "keep fewer rows or sheets, or save it as CSV"
            )

    def _sheet(self, source: Any, with_formulas: Any, xml: bytes) -> Sheet:
        from openpyxl.utils import column_index_from_string

        # In its read-only mode, openpyxl does not tell of merged cells.
        merged_to = {
            (int(top), column_index_from_string(column.decode()) - 1): int(bottom)
            for column, top, bottom in _MERGED.findall(xml)
        }
        formulas = set(self._formulas(with_formulas)) if re.search(rb"[<:]f[\s>/]", xml) else set()
        sheet = Sheet(source.title, source.sheet_state != "visible", [], [])
        carried: dict[int, tuple[int, str]] = {}  # by column: a merged cell's last row and text
        for number, row in self._rows(source):
            texts = {}
            for column, cell in enumerate(row):
                if flaw := self._flaw(cell, (number, column) in formulas):
                    sheet.flaws.append((number, column, flaw))
                if cell.value is not None and (text := _cell_text(cell)):
                    texts[column] = text
                    if (number, column) in merged_to:
                        carried[column] = merged_to[number, column], text
            if texts:
                carried = {column: each for column, each in carried.items() if each[0] >= number}
                texts |= {column: text for column, (_, text) in carried.items()}
                sheet.rows.append((number, [texts.get(at, "") for at in range(max(texts) + 1)]))
                self._characters += sum(map(len, texts.values())) + 3 * max(texts)
                self._refuse_over_limit(self._characters)  # one text may stand in many cells
        return sheet

    def _flaw(self, cell: Any, is_formula: bool) -> str | None:
        if cell.data_type == "e":
            return f"is the error {cell.value}; mend that cell"
        if is_formula and cell.data_type == "n" and cell.value in self._uncalculated:
            return "is a formula with no saved value; open the file in a spreadsheet and save it"
        return None

    def _formulas(self, source: Any) -> Iterator[tuple[int, int]]:
        before = self._cells
        for number, row in self._rows(source):
            yield from ((number, at) for at, cell in enumerate(row) if cell.data_type == "f")
        self._cells = before

    def _rows(self, source: Any) -> Iterator[tuple[int, Any]]:
        source.reset_dimensions()  # the range that a sheet declares is often wrong, or huge
        for number, row in enumerate(islice(source.rows, 2**20), 1):  # Excel has no more
            self._cells += len(row)
            if self._cells > MAX_CELLS:
                raise BadInput(
                    f"{self._name}: has more than the limit of {MAX_CELLS:,} cells; delete the "
                    "columns to the right of the table, or save it as CSV"
                )
            if row:
                yield number, row


def _cell_text(cell: Any) -> str:
    """A cell's value as text. Of its format, only the zeros in front of an id are kept."""
    value = cell.value
    if isinstance(value, str):
        text = _ESCAPED.sub(lambda found: chr(int(found[1], 16)), value)
        return text.replace("\r\n", "\n").strip()
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, datetime):
        shows_time = value.time() != time() or "h" in cell.number_format.lower()
        return str(value if shows_time else value.date())
    if isinstance(value, float):  # a spreadsheet shows 15 digits, so 0.1 + 0.2 is 0.3
        value = int(value) if value.is_integer() else format(Decimal(f"{value:.15g}"), "f")
    if isinstance(value, int) and re.fullmatch("0{2,40}", cell.number_format):
        return str(value).zfill(len(cell.number_format))
    return str(value)
