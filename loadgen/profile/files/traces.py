"""Reads a recorded trace: when each request came, how long it was and which prefix it had."""

import json
import re
from bisect import bisect_left
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from pydantic import ValidationError

from loadgen.errors import BadInput
from loadgen.profile.files.cells import is_number, moments_s, numbers
from loadgen.profile.files.tables import Table, read_table, with_pauses
from loadgen.profile.models.stages import Replay, Stage
from loadgen.profile.models.values import format_seconds, nearest

BLOCK_TOKENS = 512  # as in Mooncake's traces
MAX_TOKENS = 10_000_000
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_STEMS = ["timestamp", "arrival time", "arrival", "start time", "datetime", "created at", "ts"]
_STEMS += ["time", "offset", "date"]
_TIMES = [f"{stem} {unit}".strip() for stem in _STEMS for unit in ("", *_PER_SECOND, "utc")]
_INPUT = ["input_tokens", "ContextTokens", "input_length", "Request tokens", "prompt_tokens"]
_OUTPUT = ["output_tokens", "GeneratedTokens", "output_length", "Response tokens"]
_OUTPUT += ["completion_tokens"]
_EPOCH_S = (10**9, 4 * 10**9)  # 2001 to 2096: no two units overlap, and no offset is so large


@dataclass(frozen=True)
class Trace:
    """A trace's columns, in order of time. One that the file lacks is None."""

    offsets_s: list[float]  # from the first row, as recorded
    input_tokens: list[int] | None
    output_tokens: list[int] | None
    blocks: list[list[int | str]] | None

    @property
    def fields(self) -> list[str]:
        """What a task can read as `trace.NAME`."""
        fields = []
        if self.input_tokens:
            fields += ["input_tokens", "prompt"]
        if self.output_tokens:
            fields.append("output_tokens")
        return fields


def read_trace(replay: Replay, text: str) -> Trace:
    names = [replay.column] if replay.column else _TIMES
    table = read_table(replay.trace, text, [*names, *_INPUT, *_OUTPUT])
    column = table.column(*names)
    if column is None:
        known = nearest(replay.column or "timestamp", table.columns)
        raise BadInput(f"{table.name}: has no column of times; name it with `column`: {known}")
    times_s = _times_s(table, column, replay)
    if len(set(times_s)) < 2:
        raise BadInput(f'{table.name}: has no pace to replay; "{column}" needs two different times')
    order = sorted(range(len(times_s)), key=times_s.__getitem__)
    inputs = _tokens(table, _INPUT)
    columns: list[Any] = [inputs, _tokens(table, _OUTPUT), _blocks(table, inputs)]
    return Trace(
        [float(times_s[place] - times_s[order[0]]) for place in with_pauses(order)],
        *(cells and [cells[place] for place in order] for cells in columns),
    )


def timed(stage: Stage, replay: Replay, trace: Trace) -> Stage:
    """The stage with the tasks, duration and mean rate that its trace gives it.

    With these it reads as any open stage does, so a stored run has no need of the file.
    """
    due_s = [offset_s / replay.speed for offset_s in trace.offsets_s]
    due_s.append(due_s[-1] * len(due_s) / (len(due_s) - 1))  # the last row gets the mean gap
    tasks = min(stage.tasks or len(due_s), len(due_s) - 1)
    duration_s = next(each for each in due_s[tasks:] if each > due_s[tasks - 1])
    if stage.duration and stage.duration < duration_s:
        duration_s, tasks = stage.duration, min(tasks, bisect_left(due_s, stage.duration))
    spec = stage.model_dump(mode="json", exclude_none=True)
    spec |= {"tasks": tasks, "duration": format_seconds(duration_s), "rate": tasks / duration_s}
    try:
        return Stage.model_validate(spec)
    except ValidationError as error:
        raise BadInput(
            f"{replay.trace}: at this speed it sends {tasks:,} tasks in {duration_s:g} s, which "
            f"does not suit the stage ({error.errors()[0]['msg']})"
        ) from None


def _times_s(table: Table, column: str, replay: Replay) -> list[Decimal]:
    cells = [str(row.get(column, "")).strip() for row in table.rows]
    if not cells or is_number(cells[0]):
        return _counted_s(table, column, replay.unit)
    date = table.column("date")
    if date and date != column and re.match(r"\d\d?:", cells[0]):
        cells = [f"{row.get(date)} {cell}" for row, cell in zip(table.rows, cells, strict=True)]
    times_s = moments_s(table, cells, replay.dates)
    if len(set(times_s)) < len(cells) and not any(re.search(r":\d\d:\d|T\d{6}", c) for c in cells):
        raise table.error(
            0,
            f'"{cells[0]}" has no seconds, so whole minutes would arrive at once; '
            "export the times in full, as a spreadsheet cuts them",
        )
    return times_s


def _counted_s(table: Table, column: str, unit: str | None) -> list[Decimal]:
    counts = [Decimal(text) for text in numbers(table, column)]
    for place, row in enumerate(with_pauses(table.rows)):
        if re.fullmatch(r"\d[.,]\d{1,5}E\+(09|1\d)", str(row[column])):
            raise table.error(
                place, f'"{row[column]}" was rounded by a spreadsheet; export the times in full'
            )
    if not counts:
        return []
    per_second = _PER_SECOND[unit or _unit(table, column, counts)]
    if max(counts) >= _EPOCH_S[0] * per_second > 2 * min(counts):
        place = counts.index(min(counts))
        raise table.error(place, f'"{counts[place]}" is decades before other rows; mend the row')
    return [count / per_second for count in counts]


def _unit(table: Table, column: str, counts: list[Decimal]) -> str:
    if named := re.search(r"[\W_](s|ms|us|ns)\W*$", column.lower()):
        return named[1]
    low, high = min(counts), max(counts)
    for unit, per_second in _PER_SECOND.items():
        if _EPOCH_S[0] * per_second <= low and high < _EPOCH_S[1] * per_second:
            return unit
    if table.column("hash_ids") and table.column("input_length"):  # Mooncake
        return "ms"
    if table.column("Request tokens") and table.column("Response tokens"):  # BurstGPT
        return "s"
    raise table.error(
        0,
        f'"{column}" runs from {low} to {high} in an unknown unit; '
        "add `unit: s` (or ms, us, ns) to arrivals, or write dates like 2024-01-31 12:00:05.25",
    )


def _tokens(table: Table, names: list[str]) -> list[int] | None:
    column = table.column(*names)
    if column is None:
        return None
    counts = list(map(float, numbers(table, column, whole=True)))
    for place, count in enumerate(counts):
        if not (count.is_integer() and 0 <= count <= MAX_TOKENS):
            raise table.error(
                place, f'"{column}" is {count:g}; give a whole number from 0 to {MAX_TOKENS:,}'
            )
    return list(map(int, counts))


def _blocks(table: Table, inputs: list[int] | None) -> list[list[int | str]] | None:
    column = table.column("hash_ids")
    if column is None or inputs is None:
        return None
    blocks = []
    for place, (row, tokens) in enumerate(zip(with_pauses(table.rows), inputs, strict=True)):
        ids = row.get(column) or []
        try:
            ids = json.loads(ids) if isinstance(ids, str) else ids
        except (ValueError, RecursionError):
            ids = None
        if not isinstance(ids, list) or not all(isinstance(each, int | str) for each in ids):
            raise table.error(place, f'"{column}" is not a list; write it like [0, 1, 2]')
        if len(ids) > tokens // BLOCK_TOKENS + 1:
            raise table.error(
                place,
                f"{len(ids)} blocks of {BLOCK_TOKENS} tokens are more than its {tokens} tokens; "
                f'give one id for each {BLOCK_TOKENS} tokens, or remove "{column}"',
            )
        blocks.append(ids)
    return blocks
