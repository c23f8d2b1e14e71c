"""Reads a table's column as numbers or as times, refusing what could be read in two ways."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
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
_DAY_AND_MONTH = re.compile(r"(?<![\d:./-])(\d\d?)([./-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)")
_EPOCH = datetime(1970, 1, 1)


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


def moments_s(table: Table, cells: list[str], dates: str | None) -> list[Decimal]:
    """Dates with times, as seconds since 1970. `dates` is day-first or month-first, if known."""
    day_first = _day_comes_first(table, cells, dates)
    moments, zones = [], []
    for place, cell in enumerate(with_pauses(cells)):
        try:
            moment, zone = _moment(cell, day_first)
        except (ValueError, ArithmeticError):
            raise table.error(
                place, f'"{cell[:40]}" is not a date and time; write it like 2024-01-31 12:00:05.25'
            ) from None
        zones.append(zone)
        if zone != zones[0]:
            raise table.error(
                place,
                f'"{cell[:40]}" gives its time zone in another way than the first row; '
                "end every time with its offset, like +01:00",
            )
        since = moment - (_EPOCH.replace(tzinfo=UTC) if moment.tzinfo else _EPOCH)
        moments.append(since.days * 86400 + since.seconds + Decimal(since.microseconds) / 10**6)
    return moments


def _moment(cell: str, day_first: bool) -> tuple[datetime, str]:
    """The parsed time and its zone: "offset" if that is known, or else its name, if any."""
    with suppress(ValueError):
        moment = datetime.fromisoformat(cell)
        return moment, "offset" if moment.tzinfo else ""
    from dateutil import parser  # type: ignore[import-untyped]  # slow to import, and seldom needed

    names = []

    def zone(name: str | None, offset_s: int | None) -> int | None:
        names.append(name or "")
        return offset_s

    if found := _DAY_AND_MONTH.search(cell):  # dateutil would swap the two where that fits better
        day, month = (found[1], found[3]) if day_first else (found[3], found[1])
        year = found[4] if len(found[4]) == 4 else f"20{found[4]}"
        datetime(int(year), int(month), int(day))
        cell = cell.replace(found[0], f"{year}-{month:0>2}-{day:0>2}")
    moment = parser.parse(cell, default=datetime.min, tzinfos=zone)
    # A spreadsheet shows 18:17:03.9 as 17:03.9, which would pass for a time of day.
    if moment.year == datetime.min.year:
        raise ValueError(cell)
    return moment, "offset" if moment.tzinfo else "".join(names)


def _day_comes_first(table: Table, cells: list[str], dates: str | None) -> bool:
    if dates:
        return dates == "day-first"
    days: dict[tuple[int, int, str], int] = {}
    for place, cell in enumerate(with_pauses(cells)):
        if found := _DAY_AND_MONTH.search(cell):
            days.setdefault((int(found[1]), int(found[3]), found[4]), place)
    shown = [first > 12 for first, second, year in days if max(first, second) > 12]
    # Within one day the order moves every time alike, unless other rows spell that day otherwise.
    if len(days) == 1 and all(map(_DAY_AND_MONTH.search, cells)):
        return any(shown)
    # With a short year, 23-11-16 may also start with the year.
    if days and not (shown and all(len(year) == 4 for _, _, year in days)):
        place = min(days.values())
        raise table.error(
            place,
            f'"{cells[place][:40]}" could start with the day or the month; add `dates: day-first` '
            "or `dates: month-first` to arrivals, or write it like 2024-01-31",
        )
    return any(shown)
