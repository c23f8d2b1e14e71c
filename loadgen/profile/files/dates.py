"""Reads dates with times as programs print them, refusing what could be read in two ways."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

from loadgen.profile.files.cells import is_number
from loadgen.profile.files.tables import Table, with_pauses

_LONGEST = 120  # characters
_EPOCH = datetime(1970, 1, 1)
_KNOWN = "offset"  # in place of a zone's name, for a time whose offset from UTC is known
_DAY_AND_MONTH = re.compile(r"(?<![\d:./-])(\d\d?)([./-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)")
_PLACE = re.compile(r"[ \[(]([A-Z][A-Za-z]+(?:/[A-Z][\w+-]+){1,2})[\])]?$")  # Europe/Paris
_OFFSET = r"[+-]\d\d?(?::?\d\d)?"

# Rewritten in this order, into what dateutil reads rightly.
_RESPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"^\[(.*)\]$", r"\1"),
        (r"^(\d\d?/[A-Za-z]{3}/\d{4}):", r"\1 "),  # web servers: 31/Mar/2024:01:59:59
        (r"^(\d{4})年(\d\d?)月(\d\d?)日", r"\1-\2-\3 "),
        (r"^([^:]+[ T]\d\d?)\.(\d\d)\.(\d\d)(?![^ ]*:)(?!.*\d:\d\d:)", r"\1:\2:\3"),  # 01.59.59
        (r" @ ", " "),  # Kibana
        (r" m=[+-][\d.]+$", ""),  # Go's monotonic clock
        (r"\u2212", "-"),
        (rf"({_OFFSET}|GMT|UTC|Z) ?(\(.*\)|\[UTC\])$", r"\1"),  # JavaScript's name for the zone
        (r"[()]", " "),
        # dateutil takes GMT+1 as POSIX does, for an hour behind. Whatever prints it means ahead.
        (r"(?<![A-Za-z])(GMT|UTC|UT) ?(?=[+-]\d)", " "),
        (r"( [+-]\d\d:?\d\d) ([A-Z]{2,5}|[+-]\d+)$", r"\1"),  # Go: +0100 CET
    )
]

# Hours ahead of UTC. CST, IST and BST each name several zones, so they are not here.
_ZONES_H = {"WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2, "EEST": 3}
_ZONES_H |= {"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "JST": 9, "KST": 9}
_ZONES_H |= {"AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13}
# In a file that has just one of these pairs, the two are winter and summer in one place.
_SEASONS_H = [{"CST": -6, "CDT": -5}, {"GMT": 0, "BST": 1}]


class UnclearTime(ValueError):
    """A time that can be read, but not as one moment. The message says why."""


def moments_s(table: Table, cells: list[str], dates: str | None) -> list[Decimal]:
    """Dates with times, as seconds since 1970. `dates` is day-first or month-first, if known."""
    day_first = _day_comes_first(table, cells, dates)
    moments, zones = [], []
    for place, cell in enumerate(with_pauses(cells)):
        try:
            moment, zone = read_moment(cell, day_first)
        except UnclearTime as error:
            raise table.error(place, f'"{cell[:60]}" {error}') from None
        except ValueError:
            raise table.error(
                place, f'"{cell[:40]}" is not a date and time; write it like 2024-01-31 12:00:05.25'
            ) from None
        moments.append(since_1970_s(moment))
        zones.append(zone)
    if len(set(zones)) < 2:
        return moments
    ahead_h = next((pair for pair in _SEASONS_H if pair.keys() == set(zones)), None)
    ahead_h = ahead_h or _ZONES_H | {_KNOWN: 0, "GMT": 0}
    if not ahead_h.keys() >= set(zones):
        place = next(
            place
            for place, zone in enumerate(zones)
            if zone != zones[0] and not ahead_h.keys() >= {zone, zones[0]}
        )
        raise table.error(
            place,
            f'"{cells[place][:40]}" gives its time zone in another way than the first row; '
            "end every time with its offset, like +01:00",
        )
    return [each - ahead_h[zone] * 3600 for each, zone in zip(moments, zones, strict=True)]


def since_1970_s(moment: datetime) -> Decimal:
    """Seconds since 1970. A time with no zone is taken as UTC."""
    since = moment - (_EPOCH.replace(tzinfo=UTC) if moment.tzinfo else _EPOCH)
    return since.days * 86400 + since.seconds + Decimal(since.microseconds) / 10**6


def read_moment(cell: str, day_first: bool = False) -> tuple[datetime, str]:
    """The time, and its zone: "offset" if the time has one, or else the zone's name, if any.

    Raises ValueError.
    """
    if len(cell) > _LONGEST or (":" not in cell and is_number(cell)):
        raise ValueError(cell)
    with suppress(ValueError):
        moment = datetime.fromisoformat(cell)
        return moment, _KNOWN if moment.tzinfo else ""
    try:
        if place := _PLACE.search(cell):
            moment, _ = _parse(cell[: place.start()], day_first)
            return moment if moment.tzinfo else _in_place(moment, place[1]), _KNOWN
        return _parse(cell, day_first)
    except (ArithmeticError, LookupError, OSError) as error:  # a huge number, or an unknown place
        raise ValueError(cell) from error


def _parse(cell: str, day_first: bool) -> tuple[datetime, str]:
    from dateutil import parser  # type: ignore[import-untyped]  # slow to import, and seldom needed

    names = []

    def zone(name: str | None, offset_s: int | None) -> timezone | None:
        if name and offset_s:  # as in EST+5
            raise UnclearTime("could be ahead of UTC or behind it; keep only an offset like +01:00")
        names.append(name or "")
        return None if offset_s is None else timezone(timedelta(seconds=offset_s))

    for pattern, replacement in _RESPELLINGS:
        cell = pattern.sub(replacement, cell.strip())
    if found := _DAY_AND_MONTH.search(cell):  # dateutil would swap the two where that fits better
        day, month = (found[1], found[3]) if day_first else (found[3], found[1])
        year = found[4] if len(found[4]) == 4 else f"20{found[4]}"
        datetime(int(year), int(month), int(day))
        cell = cell.replace(found[0], f"{year}-{month:0>2}-{day:0>2}")
    elif found := re.match(r"(\d{4})([./-])(\d\d?)\2(\d\d?)(?!\d)", cell):
        datetime(int(found[1]), int(found[3]), int(found[4]))
    moment: datetime = parser.parse(cell, default=datetime.min, tzinfos=zone)
    # A spreadsheet shows 18:17:03.9 as 17:03.9, which would pass for a time of day.
    if moment.year == datetime.min.year:
        raise ValueError(cell)
    name = "".join(names)
    return moment, _KNOWN if moment.tzinfo and name != "GMT" else name


def _in_place(moment: datetime, place: str) -> datetime:
    first, second = (moment.replace(tzinfo=ZoneInfo(place), fold=fold) for fold in (0, 1))
    if first.utcoffset() != second.utcoffset():
        raise UnclearTime("is in the hour when the clocks change; add its offset, like +01:00")
    return first


def _day_comes_first(table: Table, cells: list[str], dates: str | None) -> bool:
    if dates:
        return dates == "day-first"
    written = [_date_in(cell) for cell in with_pauses(cells)]
    days: dict[tuple[int, int, str], int] = {}
    for place, found in enumerate(written):
        if found:
            days.setdefault((int(found[1]), int(found[3]), found[4]), place)
    shown = [first > 12 for first, second, year in days if max(first, second) > 12]
    # Within one day the order moves every time alike, unless other rows spell that day otherwise.
    if len(days) == 1 and all(written):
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


def _date_in(cell: str) -> re.Match[str] | None:
    """The cell's date, if that is in numbers and does not start with a year of four digits."""
    return None if cell[:4].isdigit() else _DAY_AND_MONTH.search(cell[:_LONGEST])
