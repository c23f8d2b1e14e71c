"""Reads a trace's column of times as seconds, and refuses a time that is not like the rest."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise

from loadgen.profile.files.cells import is_number, numbers
from loadgen.profile.files.dates import moments_s
from loadgen.profile.files.tables import Table, with_pauses
from loadgen.profile.files.text import Warn
from loadgen.profile.models.stages import Replay

PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
DAY_S = 86_400
_WEEK_S, _YEAR_S = 7 * DAY_S, 366 * DAY_S
_EPOCH_S = (10**9, 4 * 10**9)  # 2001 to 2096: no two units overlap, and no offset is so large
_SPREADSHEET_DAYS = (36_526, 73_051)  # 2000 to 2100
_COMPACT = re.compile(r"(20\d\d[01]\d[0-3]\d)([0-2]\d[0-5]\d[0-5]\d)(\d{3})?")
# A length of time as pandas writes it: 0 days 00:00:01.25, or P0DT0H0M1.25S
_ELAPSED = re.compile(r"(\d{1,6}) days?(?: (\d\d):(\d\d):(\d\d(?:\.\d+)?))?")
_ISO_ELAPSED = re.compile(r"P(\d{1,6})DT(\d\d?)H(\d\d?)M(\d\d?(?:\.\d+)?)S")
_NO_TIME = re.compile(r"0|-1|-9{2,}|9{4,}|65535|2147483647|4294967295")  # usual for "unknown"
_MOONCAKE_USUAL_PER_S, _MOONCAKE_MOST_PER_S = 10, 400  # rows; its conversation trace has 3


def times_s(
    table: Table, column: str, replay: Replay, block_tokens: int | None, warn: Warn | None
) -> list[Decimal]:
    """Each row's time in seconds. `block_tokens` is the size of the file's `hash_ids`, if any."""
    cells = [str(row.get(column, "")).strip() for row in table.rows]
    if not cells:
        return []
    if not replay.unit and all(map(_COMPACT.fullmatch, cells)):  # 20240331015959
        cells = [_COMPACT.sub(r"\1T\2.\g<3>0", cell) for cell in cells]
    sample = cells[:: len(cells) // 20 + 1]
    if all(map(_elapsed, sample)):
        times = _elapsed_s(table, cells)
    elif 2 * sum(map(is_number, sample)) > len(sample):
        times = _counted_s(table, column, replay.unit, block_tokens, warn)
    else:
        cells = _with_dates(table, column, cells)
        times = _dated_s(table, cells, replay.dates)
    _refuse_stray(table, cells, times)
    return times


def epoch_unit(count: Decimal) -> str | None:
    """The unit in which this number is a time since 1970, between the years 2001 and 2096."""
    low, high = _EPOCH_S
    return next((unit for unit, per in PER_SECOND.items() if low * per <= count < high * per), None)


def stray_in(times: Sequence[Decimal]) -> tuple[Decimal, Decimal] | None:
    """A time in seconds that does not belong with the rest, and the nearest on their side.

    No recording has a year without a request. One with a quiet week has many times on each side
    of it, or few anywhere.
    """
    distinct = sorted(set(times))
    gaps = [p for p, (a, b) in enumerate(pairwise(distinct), 1) if b - a > _WEEK_S]
    if not gaps:
        return None

    def weight(bounds: tuple[int, int]) -> tuple[int, bool]:
        return bounds[1] - bounds[0], epoch_unit(distinct[bounds[0]]) == "s"

    start, end = max(pairwise([0, *gaps, len(distinct)]), key=weight)
    bulk = distinct[start:end]
    few = len(bulk) > 1 and len(distinct) - len(bulk) <= max(2, len(distinct) // 100)
    for gap in gaps:
        before, after = distinct[gap - 1], distinct[gap]
        beside_bulk = few and gap in (start, end)
        if after - before > _YEAR_S or (beside_bulk and _dwarfs(after - before, bulk)):
            return (before, after) if gap <= start else (after, before)
    return None


def _dwarfs(gap_s: Decimal, times: list[Decimal]) -> bool:
    """Whether a gap is longer than these sorted times last, and than 100 of their mean gaps."""
    span_s = times[-1] - times[0]
    return gap_s > max(span_s, 100 * span_s / (len(times) - 1))


def _refuse_stray(table: Table, cells: list[str], times: list[Decimal]) -> None:
    if found := stray_in(times):
        place, nearest = map(times.index, found)
        days = abs(found[0] - found[1]) / DAY_S
        far = f"{days:,.0f} days" if days < 1000 else f"{days / Decimal('365.25'):,.0f} years"
        side = "before" if found[0] < found[1] else "after"
        raise table.error(
            place,
            f'"{cells[place][:40]}" is {far} {side} the nearest of the other times, '
            f'"{cells[nearest][:40]}"; mend the row or remove it',
        )


def _elapsed(cell: str) -> re.Match[str] | None:
    return _ELAPSED.fullmatch(cell) or _ISO_ELAPSED.fullmatch(cell)


def _elapsed_s(table: Table, cells: list[str]) -> list[Decimal]:
    times = []
    for place, cell in enumerate(with_pauses(cells)):
        found = _elapsed(cell)
        if not found:
            raise table.error(place, f'"{cell[:40]}" is not a time like "{cells[0]}"; mend the row')
        days, hours, minutes, seconds = map(Decimal, found.groups("0"))
        times.append(days * DAY_S + hours * 3600 + minutes * 60 + seconds)
    return times


def _with_dates(table: Table, column: str, cells: list[str]) -> list[str]:
    """The cells, with times of day joined to the dates of a `date` column."""
    date = table.column("date")
    if not date or date == column or not re.match(r"\d\d?:", cells[0]):
        return cells
    days = (re.sub(r"[ T]00:00:00(\.0+)?$", "", str(row.get(date))) for row in table.rows)
    return [f"{day} {cell}" if cell else "" for day, cell in zip(days, cells, strict=True)]


def _dated_s(table: Table, cells: list[str], dates: str | None) -> list[Decimal]:
    times = moments_s(table, cells, dates)
    seconds = re.compile(r"\d:\d\d:\d|[T ]\d{6}|[ T]\d\d?\.\d\d\.\d\d")
    if len(set(times)) < len(cells) and not any(map(seconds.search, cells)):
        raise table.error(
            0,
            f'"{cells[0]}" has no seconds, so whole minutes would arrive at once; '
            "export the times in full, as a spreadsheet cuts them",
        )
    return times


def _counted_s(
    table: Table, column: str, unit: str | None, block_tokens: int | None, warn: Warn | None
) -> list[Decimal]:
    counts = [Decimal(text) for text in numbers(table, column)]
    for place, row in enumerate(with_pauses(table.rows)):
        if re.fullmatch(r"\d[.,]\d{1,5}E\+(09|1\d)", str(row[column])):
            raise table.error(
                place, f'"{row[column]}" was rounded by a spreadsheet; export the times in full'
            )
        if abs(counts[place]) > 10**24:
            raise table.error(place, f'"{str(row[column])[:40]}" is too large to be a time')
    _refuse_placeholder(table, counts)
    unit = unit or _unit(table, column, counts, block_tokens, warn)
    if unit == "d":  # a spreadsheet keeps milliseconds, and the digits after them are noise
        times = [Decimal(round(count * DAY_S * 1000)) / 1000 for count in counts]
    else:
        times = [count / PER_SECOND[unit] for count in counts]
    if min(times) > _EPOCH_S[1] * 100 and (likely := epoch_unit(min(counts))):
        raise table.error(0, f'"{counts[0]}" is no time in "{unit}"; write `unit: {likely}`')
    return times


def _refuse_placeholder(table: Table, counts: list[Decimal]) -> None:
    """Refuses a number such as -1 or 99999 that stands apart from the times, in whatever unit."""
    distinct = sorted(set(counts))
    if len(distinct) < 3:
        return
    for count, rest in ((distinct[0], distinct[1:]), (distinct[-1], distinct[:-1])):
        if not _NO_TIME.fullmatch(f"{count.normalize():f}"):
            continue
        gap = min(abs(count - rest[0]), abs(count - rest[-1]))
        apart = _dwarfs(gap, rest) or count < 0 <= rest[0]
        # Offsets start from 0, and a quiet night may follow the first.
        starts = count in (0, -1) and count == counts[0] and not epoch_unit(rest[0])
        if apart and not starts:
            raise table.error(
                counts.index(count),
                f'"{count}" looks like a missing time, as the others run from {rest[0]} to '
                f"{rest[-1]}; mend the row or remove it",
            )


def _unit(
    table: Table, column: str, counts: list[Decimal], block_tokens: int | None, warn: Warn | None
) -> str:
    if named := re.search(r"[\W_](s|ms|us|ns)\W*$", column.lower()):
        return named[1]
    ordered = sorted(counts)
    low, high = ordered[0], ordered[-1]
    if unit := epoch_unit(ordered[len(ordered) // 2]):
        start, end = (bisect_left(ordered, bound * PER_SECOND[unit]) for bound in _EPOCH_S)
        within_a_year = ordered[end - 1] - ordered[start] < _YEAR_S * PER_SECOND[unit]
        # With most rows close together, the others are strays, and are named as such later.
        if end - start == len(ordered) or (within_a_year and 2 * (end - start) > len(ordered)):
            return unit
    if unit := _published_unit(table, counts, block_tokens):
        if warn and unit == "ms" and (_per_s(counts) > _MOONCAKE_USUAL_PER_S or not _whole(counts)):
            warn(
                f'{table.name}: "{column}" was read as milliseconds, as in Mooncake\'s traces, '
                f"which makes {float(_per_s(counts)):.3g} rows a second. Add `unit` to arrivals."
            )
        return unit
    mend = "add `unit: s` (or ms, us, ns) to arrivals, or write dates like 2024-01-31 12:00:05.25"
    if _SPREADSHEET_DAYS[0] <= ordered[len(ordered) // 2] < _SPREADSHEET_DAYS[1]:
        mend = "add `unit: d` to arrivals if these are a spreadsheet's dates, or else `unit: s`"
        mend += " (or ms, us, ns)"
    raise table.error(0, f'"{column}" runs from {low} to {high} in an unknown unit; {mend}')


def _published_unit(table: Table, counts: list[Decimal], block_tokens: int | None) -> str | None:
    """The unit of the public trace that this file is laid out as, if there is one."""
    if table.column("Request tokens") and table.column("Response tokens"):  # BurstGPT
        return "s"
    if not (table.column("hash_ids") and table.column("input_length")):
        return None
    whole = _whole(counts)
    if table.column("parent_chat_id"):  # Bailian, which gives three decimals
        return None if whole else "s"
    # Others have borrowed Mooncake's columns, so its blocks and pace must show too. Decimals hint
    # at seconds, unless there would then be minutes between rows.
    most_per_s = _MOONCAKE_MOST_PER_S if whole else _MOONCAKE_USUAL_PER_S
    return "ms" if block_tokens == 512 and _per_s(counts) <= most_per_s else None


def _whole(counts: list[Decimal]) -> bool:
    return all(count == count.to_integral_value() for count in counts)


def _per_s(counts_ms: list[Decimal]) -> Decimal:
    return (len(counts_ms) - 1) * 1000 / (max(counts_ms) - min(counts_ms) or Decimal(1))
