"""Reads a recorded trace: when each request came, how long it was and which prefix it had."""

import json
from bisect import bisect_left
from dataclasses import dataclass
from typing import TypeVar

from pydantic import ValidationError

from loadgen.errors import BadInput
from loadgen.profile.files.cells import numbers
from loadgen.profile.files.tables import Table, read_table, with_pauses
from loadgen.profile.files.text import Warn
from loadgen.profile.files.times import PER_SECOND, times_s
from loadgen.profile.models.stages import Replay, Stage
from loadgen.profile.models.values import format_seconds, nearest

T = TypeVar("T")
BLOCK_TOKENS = 512  # as in Mooncake's traces
_SMALLER_BLOCKS = (256, 128, 64, 32, 16, 8)  # Bailian's have 16
MAX_TOKENS = 10_000_000
_STEMS = ["timestamp", "arrival time", "arrival", "start time", "datetime", "created at", "ts"]
_STEMS += ["time", "offset", "date"]
_TIMES = [f"{stem} {unit}".strip() for stem in _STEMS for unit in ("", *PER_SECOND, "utc")]
_INPUT = ["input_tokens", "ContextTokens", "input_length", "Request tokens", "prompt_tokens"]
_OUTPUT = ["output_tokens", "GeneratedTokens", "output_length", "Response tokens"]
_OUTPUT += ["completion_tokens"]


@dataclass(frozen=True)
class Trace:
    """A trace's columns, in order of time. One that the file lacks is None."""

    offsets_s: list[float]  # from the first row, as recorded
    input_tokens: list[int] | None
    output_tokens: list[int] | None
    blocks: list[list[int | str]] | None
    block_tokens: int = BLOCK_TOKENS

    @property
    def fields(self) -> list[str]:
        """What a task can read as `trace.NAME`."""
        fields = []
        if self.input_tokens:
            fields += ["input_tokens", "prompt"]
        if self.output_tokens:
            fields.append("output_tokens")
        return fields


def read_trace(replay: Replay, text: str, warn: Warn | None = None) -> Trace:
    names = [replay.column] if replay.column else _TIMES
    table = read_table(replay.trace, text, [*names, *_INPUT, *_OUTPUT], replay, warn)
    column = table.column(*names)
    if column is None:
        known = nearest(replay.column or "timestamp", table.columns)
        raise BadInput(f"{table.name}: has no column of times; name it with `column`: {known}")
    inputs = _tokens(table, _INPUT)
    blocks = _blocks(table) if inputs else None
    block_tokens = _block_tokens(table, blocks, inputs) if blocks and inputs else None
    times = times_s(table, column, replay, block_tokens, warn)
    order = sorted(range(len(times)), key=times.__getitem__)
    offsets_s = [float(times[place] - times[order[0]]) for place in with_pauses(order)]
    if not any(offsets_s):
        raise BadInput(f'{table.name}: has no pace to replay; "{column}" needs two different times')

    def in_order(cells: list[T] | None) -> list[T] | None:
        return cells and [cells[place] for place in order]

    outputs = in_order(_tokens(table, _OUTPUT))
    return Trace(
        offsets_s, in_order(inputs), outputs, in_order(blocks), block_tokens or BLOCK_TOKENS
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


def _blocks(table: Table) -> list[list[int | str]] | None:
    column = table.column("hash_ids")
    if column is None:
        return None
    blocks = []
    for place, row in enumerate(with_pauses(table.rows)):
        ids = row.get(column) or []
        try:
            ids = json.loads(ids) if isinstance(ids, str) else ids
        except (ValueError, RecursionError):
            ids = None
        if isinstance(ids, list):  # pandas writes 3 as 3.0
            ids = [int(i) if isinstance(i, float) and i.is_integer() else i for i in ids]
        if not isinstance(ids, list) or not all(isinstance(each, int | str) for each in ids):
            raise table.error(place, f'"{column}" is not a list; write it like [0, 1, 2]')
        blocks.append(ids)
    return blocks


def _block_tokens(table: Table, blocks: list[list[int | str]], inputs: list[int]) -> int:
    """How many tokens an id stands for: 512, or the smaller size that the rows' lengths show.

    Blocks of 512 may cover just the start of a prompt. Smaller ones must cover all of it.
    """
    rows = list(zip(map(len, blocks), inputs, strict=True))
    misfits = {
        BLOCK_TOKENS: [p for p, (n, tokens) in enumerate(rows) if n > tokens // BLOCK_TOKENS + 1]
    }
    if not misfits[BLOCK_TOKENS]:
        return BLOCK_TOKENS
    for spare in (1, 0):  # the last block of a prompt has an id though it is not full, or has none
        for size in _SMALLER_BLOCKS:
            wrong = [p for p, (n, t) in enumerate(rows) if n != (t + spare * (size - 1)) // size]
            if not wrong:
                return size
            misfits[size] = min(misfits.get(size, wrong), wrong, key=len)
    size = min(misfits, key=lambda size: len(misfits[size]))
    place = misfits[size][0]
    raise table.error(
        place,
        f"{rows[place][0]} blocks of {size} tokens do not fit its {rows[place][1]} tokens; "
        f'give one id for each {size} tokens, or remove "hash_ids"',
    )
