"""How many tasks each objective needs before it can pass, and why no number may be enough."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple

from loadgen.analysis import words
from loadgen.analysis.stats.intervals import BATCHES
from loadgen.analysis.stats.shares import count_to_pass, rows_to_pass
from loadgen.profile.models.objectives import Objectives, PercentileLimit, Slo
from loadgen.profile.models.tasks import Task
from loadgen.records import DataFile
from loadgen.workload.depth import turns_at

FAULT_SHARE = 0.1  # of the attempts, which a fault of the standard suite hits
# Times what a flawless agent needs. One that fails a fifth as often as it may then passes about
# nine times in ten.
_SPARE = 1.75
_RAREST = 1e-4  # below this share, the count is in proportion and is not worked out
_UNSEEN_RETRIES = 3  # no retry in n calls leaves room for 3 in n

NeededIn = Literal["production", "fault", "depth"]


class Need(NamedTuple):
    """What one objective asks of each stage that it is judged on."""

    objective: str  # its path under `slo`
    part: NeededIn
    tasks: int  # for an agent that never fails
    ample: int  # for one that fails now and then
    obstacle: str | None = None  # why no number of tasks would do


class _Mix(NamedTuple):
    """The tasks that an objective covers, among all that are run. A locustfile's are not known."""

    own: Sequence[Task]
    every: Sequence[Task]

    def share(self, wanted: Callable[[Task], object] = lambda task: True) -> float:
        if not self.own:
            return 1.0
        weight = sum(task.weight for task in self.own if wanted(task))
        return weight / sum(task.weight for task in self.every)

    def share_of(self, task: Task) -> float:
        return task.weight / sum(each.weight for each in self.every)

    def turns(self) -> float:
        """How many of its turns there are, for each task that is run."""
        if not self.own:
            return 1.0
        turns = sum(task.weight * task.depth for task in self.own)
        return turns / sum(task.weight for task in self.every)

    def probes(self, kind: str) -> float:
        """The share of tasks that are scored for this probe. As many again are their controls."""
        return self.share(lambda task: task.probe == kind) / 2


def needs_of(
    slo: Slo, tasks: Sequence[Task], data: Mapping[str, DataFile], depths: Sequence[int]
) -> list[Need]:
    """Return the needs of the objectives that rest on a count of tasks.

    A task is taken to make one call to each dependency, as only a run can tell how many it makes.
    """
    mix = _Mix(tasks, tasks)
    needs = list(_of_stage(slo, "", "production", mix, data))
    for name, own in slo.tasks.items():
        named = _Mix([task for task in tasks if task.name == name], tasks)
        needs += _of_stage(own, f"tasks.{name}.", "production", named, data)
    if slo.faults:
        needs += _of_stage(slo.faults, "faults.", "fault", mix, data)
    if slo.fault_recovery is not None:
        needs.append(_of_share("fault_recovery", "fault", 1 - slo.fault_recovery, FAULT_SHARE))
    for key in slo.given("fault_recovery_time", "cascade_length"):
        needs.append(_of_count(key, "fault", BATCHES, FAULT_SHARE))
    if slo.holds_to_depth:
        needs += _of_depth(slo, mix, depths)
    return needs


def _of_stage(
    wanted: Objectives, prefix: str, part: NeededIn, mix: _Mix, data: Mapping[str, DataFile]
) -> Iterator[Need]:
    for key, limit in wanted.limits().items():
        path = prefix + key
        if (allowed := _allowed_tasks(key, limit)) is not None:
            need = _of_share(path, part, allowed, mix.share())
            yield _with_rows(need, allowed, mix, data)
        elif isinstance(limit, PercentileLimit):
            yield _of_share(path, part, 1 - limit.share, mix.turns())
        elif key in ("tool_failures", "churn"):
            yield _of_share(path, part, limit, mix.share())
        elif key == "process":
            yield _of_share(path, part, 1 - limit, mix.share(lambda task: task.expect_order))
        elif key == "probes":
            for kind, level in limit.items():
                yield _of_share(f"{path}.{kind}", part, 1 - level, mix.probes(kind))
        elif key == "fixed_gap":
            yield _of_gap(path, part, limit, mix)
        elif key == "amplification":
            yield _of_amplification(path, part, limit, mix)
        elif key in Objectives.model_fields:  # a mean, whose interval comes from batches
            yield _of_count(path, part, BATCHES, mix.share())


def _allowed_tasks(key: str, limit: Any) -> float | None:
    """The share of tasks that may miss this objective. None if it counts something else."""
    if isinstance(limit, PercentileLimit):
        return None if limit.prefix else 1 - limit.share
    if key == "success":
        return 1 - float(limit)
    return float(limit) if key == "silent_failures" else None


def _of_share(path: str, part: NeededIn, allowed: float, for_each_task: float) -> Need:
    if allowed <= 0:
        why = "no number of tasks can show that none ever fails; allow 0.1%, for example"
        return Need(path, part, 0, 0, why)
    return _of_count(path, part, _flawless_count(round(allowed, 12)), for_each_task)


@cache
def _flawless_count(allowed: float) -> float:
    if allowed >= 1:
        return 1
    if allowed < _RAREST:
        return count_to_pass(_RAREST) * _RAREST / allowed
    return count_to_pass(allowed)


def _of_count(path: str, part: NeededIn, count: float, for_each_task: float) -> Need:
    """The need for `count` observations, of which a task gives `for_each_task` on average."""
    if not for_each_task:
        return Need(path, part, 0, 0, "no task is of the kind that it measures")
    tasks = math.ceil(round(count / for_each_task, 6))
    return Need(path, part, tasks, math.ceil(_SPARE * tasks))


def _of_amplification(path: str, part: NeededIn, limit: float, mix: _Mix) -> Need:
    if limit <= 1:
        why = "no number of tasks can show that no call is ever retried; allow 1.01, for example"
        return Need(path, part, 0, 0, why)
    return _of_count(path, part, max(BATCHES, _UNSEEN_RETRIES / (limit - 1)), mix.share())


def _of_gap(path: str, part: NeededIn, limit: float, mix: _Mix) -> Need:
    """With no failure, the gap may be as wide as the failures that the fresh tasks could hide."""
    if not 0 < limit < 1:
        return _of_share(path, part, limit, mix.share())
    fresh = sum(mix.share_of(task) * (1 - task.fixed) for task in mix.own if task.fixed)
    return _of_count(path, part, rows_to_pass(limit), fresh if mix.own else 1.0)


def _with_rows(need: Need, allowed: float, mix: _Mix, data: Mapping[str, DataFile]) -> Need:
    """Allow for data files: a pass needs enough distinct rows, and must reach the last of them."""
    read = [(task, data[task.name]) for task in mix.own if task.name in data]
    if need.obstacle or not read or allowed >= 1:
        return need
    # Kish's effective number of rows, as the interval has it after any number of tasks.
    shares = [mix.share_of(task) / mix.share() for task, _ in read]
    rows = 1 / sum(share**2 / file.rows for share, (_, file) in zip(shares, read, strict=True))
    if round(rows) < (wanted := rows_to_pass(allowed)):
        files = " and ".join(dict.fromkeys(file.file for _, file in read))
        why = (
            f"it needs {wanted:,} distinct rows, and the tasks have the worth of "
            f"{words.counted(round(rows), 'row')} in {files}; add rows, or set "
            "`interchangeable: true` if no row is harder than another"
        )
        return need._replace(obstacle=why)
    in_order = [file.rows / mix.share_of(task) for task, file in read if file.order == "sequential"]
    to_the_end = math.ceil(max(in_order, default=0))
    return need._replace(tasks=max(need.tasks, to_the_end), ample=max(need.ample, to_the_end))


def _of_depth(slo: Slo, mix: _Mix, depths: Sequence[int]) -> Iterator[Need]:
    """Each number of turns is judged by itself, in the production stage and in each depth's."""
    sweeps: dict[NeededIn, Sequence[int | None]] = {"production": [None], "depth": depths}
    for part, stages in sweeps.items():
        needs = [
            _of_share("holds_to_depth", part, 1 - level, mix.probes(kind))
            for kind, level in (slo.probes or {}).items()
        ]
        if slo.success is not None:
            rarest = min((_rarest_depth(mix, depth) for depth in stages), default=1.0)
            needs.append(_of_share("holds_to_depth", part, 1 - slo.success, rarest))
        yield max(needs, key=lambda need: (bool(need.obstacle), need.tasks))


def _rarest_depth(mix: _Mix, depth: int | None) -> float:
    """The share of the tasks that have the least common number of turns, probes apart."""
    shares = defaultdict[int, float](float)
    for task in mix.own:
        if not task.probe:
            turns = task.depth if depth is None else turns_at(task, depth)
            shares[turns] += mix.share_of(task)
    return min(shares.values(), default=1.0)
