"""Which task each draw is, and which row of data it gets, by seed, stage and index alone.

Every worker works out the same answers without asking another. A task's row is the number of
earlier draws that took from the same pool: the task's own, or for `once` the file's. The trials
of one draw share a row, except that `once` gives each its own.
"""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, count
from random import Random
from typing import Any, TypeVar

from loadgen.profile.files.tables import with_pauses
from loadgen.profile.load import Loaded
from loadgen.profile.models.stages import Stage
from loadgen.profile.models.tasks import Task
from loadgen.records import DataFile
from loadgen.workload.arrivals import offsets_s, seeded
from loadgen.workload.probes.arms import Arm, arm_of

T = TypeVar("T")
_Pool = tuple[str, str]  # the order, and the file or the task's name


def draw_task(seed: int, stage: Stage, draw: int, totals: Sequence[float]) -> tuple[int, Random]:
    """Draws a task by weight. Returns its index and its random generator.

    `totals` are the running totals of the tasks' weights.
    """
    random = seeded(seed, stage, draw)
    return random.choices(range(len(totals)), cum_weights=totals)[0], random


class OutOfRows(Exception):
    """A task needs a row of `once` data, and its stage has had them all."""


def _pool(task: Task) -> _Pool | None:
    if task.data is None or task.data.order == "random":
        return None
    order = task.data.order
    return order, os.path.normpath(task.data.file) if order == "once" else task.name


class DataFeeder:
    """The data of one run. Raises BadInput where the profile's stages need more than there is."""

    def __init__(self, loaded: Loaded) -> None:
        self._loaded = loaded
        self._tasks = loaded.profile.tasks
        self._sizes = {
            pool: len(loaded.data[task.name].rows) for task in self._tasks if (pool := _pool(task))
        }
        self._once = {pool: size for pool, size in self._sizes.items() if pool[0] == "once"}
        self._reserved: Counter[_Pool] = Counter()
        self._needs: dict[str, Counter[_Pool] | None] = {}
        self._shares = self._split_spare_rows()

    def with_end(self, stage: Stage) -> Stage:
        """The stage, given an end if it has none: just before the first task with no new row."""
        if stage.duration or stage.tasks:
            return stage
        left = self._sizes | self._shares
        for draw, pool in enumerate(self._pools(stage)):
            if pool:
                rows = stage.trials if pool in self._once else 1
                if left[pool] < rows:
                    return stage.model_copy(update={"tasks": draw * stage.trials})
                left[pool] -= rows
        raise AssertionError("the draws never end")

    def require_rows(self, stages: Iterable[Stage], key: str) -> None:
        """Raise BadInput, at the profile's `key`, unless the `once` data lasts for these stages."""
        need = Counter[_Pool]()
        for stage in stages:
            need.update(self._need(stage))
        for pool, size in self._once.items():
            if need[pool] > size:
                mistake = (
                    f"{key}: it may need {need[pool]:,} rows or more, and {pool[1]} has {size:,}, "
                    "which `order: once` never repeats; add rows, plan less load or choose "
                    "another order"
                )
                raise self._loaded.document.error((key,), self._loaded.secrets.mask(mistake))

    def shard_for(self, stage: Stage) -> "DataShard":
        """Reserves the stage's rows. Every worker must call this for each stage, in order."""
        quotas: dict[_Pool, int] | None = self._need(stage)
        if quotas is None:
            planned = any(stage.name == other.name for other in self._loaded.profile.stages)
            quotas = self._shares if planned else self._once
        spans = {}
        for pool, size in self._once.items():
            first = self._reserved[pool]
            self._reserved[pool] = min(first + quotas[pool], size)
            spans[pool] = range(first, self._reserved[pool])
        names = self._drawn(stage, [task.name for task in self._tasks])
        return DataShard(
            self._loaded, stage, spans, _DrawCounter(self._pools(stage)), _DrawCounter(names)
        )

    def _pools(self, stage: Stage) -> Iterator[_Pool | None]:
        return self._drawn(stage, [_pool(task) for task in self._tasks])

    def _drawn(self, stage: Stage, pools: Sequence[T]) -> Iterator[T]:
        """The pool that each draw takes from."""
        weights = list(accumulate(task.weight for task in self._tasks))
        for draw in count():
            if len(set(pools)) == 1:
                yield pools[0]
            else:
                yield pools[draw_task(self._loaded.profile.seed, stage, draw, weights)[0]]

    def _need(self, stage: Stage) -> Counter[_Pool] | None:
        """Rows of `once` data, counted until there are too few. None where they cannot be known."""
        key = stage.model_dump_json()
        if key not in self._needs:
            self._needs[key] = self._count(stage) if self._once else Counter()
        return self._needs[key]

    def _count(self, stage: Stage) -> Counter[_Pool] | None:
        if not (stage.tasks or (stage.rate and stage.duration)):
            return None
        seed, need = self._loaded.profile.seed, Counter[_Pool]()
        tasks = offsets_s(stage, seed) if stage.rate and stage.duration else range(stage.tasks or 0)
        pools = (pool for pool in self._pools(stage) for _ in range(stage.trials))
        for _, pool in zip(with_pauses(tasks), pools, strict=False):
            if pool and pool in self._once:
                need[pool] += 1
                if need[pool] > self._once[pool]:
                    break
        return need

    def _split_spare_rows(self) -> dict[_Pool, int]:
        """The rows of `once` data for each stage whose need cannot be known.

        Such stages get equal shares of what the others leave.
        """
        stages, left = self._loaded.profile.stages, dict(self._once)
        unknown = [place for place, stage in enumerate(stages) if self._need(stage) is None]
        needs = [(place, self._need(stage)) for place, stage in enumerate(stages)]
        for place, need in sorted(needs, key=lambda each: each[1] is None):
            for pool in left:
                left[pool] -= stages[place].trials if need is None else need[pool]
                if left[pool] < 0:
                    raise self._loaded.document.error(
                        ("stages", place),
                        self._loaded.secrets.mask(
                            f'with "{stages[place].name}" the run needs more than the '
                            f"{self._once[pool]:,} rows of {pool[1]}, which `order: once` never "
                            "repeats; add rows, send fewer tasks or choose another order"
                        ),
                    )
        held = sum(stages[place].trials for place in unknown)
        return {pool: (held + rest) // max(len(unknown), 1) for pool, rest in left.items()}


class _DrawCounter:
    """Counts the earlier draws from the same pool. Draws must be asked for in rising order."""

    def __init__(self, pools: Iterator[object]) -> None:
        self._pools = pools
        self._taken: Counter[object] = Counter()
        self._draw, self._number = -1, 0

    def of(self, draw: int) -> int:
        while self._draw < draw:
            pool = next(self._pools)
            self._draw, self._number = self._draw + 1, self._taken[pool]
            self._taken[pool] += 1
        return self._number


@dataclass
class DataShard:
    """The rows of one stage, and the arms of its probes."""

    _loaded: Loaded
    _stage: Stage
    _spans: dict[_Pool, range]
    _rows: _DrawCounter
    _occurrences: _DrawCounter

    def arm(self, task: Task, draw: int, checking: bool = False) -> Arm | None:
        """The probe arm of this draw, or None for a task that is no probe.

        `loadgen check` takes the tasks in turn, not by draw, so each is its own first occurrence.
        """
        if not task.probe:
            return None
        occurrence = 0 if checking else self._occurrences.of(draw)
        return arm_of(task, self._stage, self._loaded.profile.seed, occurrence, checking)

    def values(self, task: Task, draw: int, trial: int = 0) -> dict[str, Any]:
        """The variables from this draw's row. Draws must be asked for in rising order."""
        if task.data is None:
            return {}
        return self._loaded.data[task.name].values(self._place(task, draw, trial))

    def row(self, task: Task, draw: int, trial: int = 0) -> int | None:
        """Which of the file's distinct rows this draw has. None where that does not matter."""
        if task.rows_are_alike:
            return None
        return self._loaded.data[task.name].numbers[self._place(task, draw, trial)]

    def _place(self, task: Task, draw: int, trial: int) -> int:
        size, pool = len(self._loaded.data[task.name].rows), _pool(task)
        if pool is None:
            return seeded(self._loaded.profile.seed, self._stage, f"row {draw}").randrange(size)
        number = self._rows.of(draw)
        if pool not in self._spans:
            return number % size
        number = number * self._stage.trials + trial
        if number >= len(self._spans[pool]):
            raise OutOfRows(
                f'The stage "{self._stage.name}" used up its {len(self._spans[pool]):,} rows of '
                f"{pool[1]}, which `order: once` never repeats; add rows or send fewer tasks."
            )
        return self._spans[pool][number]


def data_files(loaded: Loaded) -> dict[str, DataFile]:
    """Each task's file as run.json holds it, by the task's name as its records hold it."""
    return {
        loaded.secrets.excerpt(task.name): DataFile(
            loaded.secrets.mask(os.path.normpath(task.data.file)),
            task.data.order,
            max(loaded.data[task.name].numbers) + 1,
        )
        for task in loaded.profile.tasks
        if task.data and not task.rows_are_alike
    }
