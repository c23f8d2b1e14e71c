"""Reads a table's column as numbers, refusing what could be read in two ways."""

import re
from typing import Any

from loadgen.profile.files.tables import Table, with_pauses

_SPACING = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f](?=\d{3}(?!\d))")
# A number as written with each decimal mark; the other mark may group its thousands.
_WRITTEN = {
    mark: re.compile(
        rf"[-+]?(?=\{mark}?\d)(\d*|[1-9]\d{{0,2}}(\{other}\d{{3}})+)(\{mark}\d*)?([eE][-+]?\d\d?)?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}


def _readings(cell: Any) -> dict[str, str]:
    """The cell as a plain number, by each decimal mark with which it is one."""
    text = str(cell)
    if text.isascii() and text.isdigit():
        return {".": text, ",": text}
    if isinstance(cell, float):
        return {".": text, ",": text} if text[-1].isdigit() else {}
    text = _SPACING.sub("", text.strip().replace("\u2212", "-"))
    return {
        mark: text.replace(other, "").replace(mark, ".")
        for mark, other in (".,", ",.")
        if _WRITTEN[mark].fullmatch(text)
    }


def is_number(cell: Any) -> bool:
    return bool(_readings(cell))


def numbers(table: Table, column: str, whole: bool = False) -> list[str]:
    """The column with decimal points and no grouping. A cell such as 1,5 settles what 1,234 is."""
    readings = [_readings(row.get(column)) for row in with_pauses(table.rows)]
    if table.is_sheet and not whole:  # its numbers come with a point, whatever its text cells have
        for each, row in zip(readings, table.rows, strict=True):
            if "." in row[column] and "." in each:
                each.pop(",", None)
    mark = next((next(iter(each)) for each in readings if len(each) == 1), None)
    plain = []
    for place, each in enumerate(with_pauses(readings)):
        cell = table.rows[place].get(column)
        if cell in (None, ""):
            raise table.error(place, f'has no "{column}"; fill it in or remove the row')
        said = f'"{str(cell)[:40]}" in "{column}"'
        if not each:
            raise table.error(place, f"{said} is not a number; write it like 1234.5")
        if mark and mark not in each:
            raise table.error(place, f"{said} has another decimal mark than a row above; use one")
        if mark or each["."] == each[","]:
            plain.append(each[mark or "."])
        elif whole:
            plain.append(min(each.values(), key=lambda text: "." in text))
        elif "." in str(cell) and table.delimiter != ";":  # semicolons go with decimal commas
            plain.append(each["."])
        else:
            raise table.error(
                place,
                f"{said} could be {each['.']} or {each[',']}; write it with no thousands "
                "separator, or with one more decimal",
            )
    return plain
