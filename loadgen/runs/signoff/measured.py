"""What an earlier run or a recording shows of one task: its length, its calls and its spend."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from loadgen.analysis.data.tables import read_run
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics.cost import spend_gaps, total_spend
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.slo.backlog import task_length_s
from loadgen.errors import BadInput
from loadgen.profile.load import Loaded
from loadgen.profile.models.stages import Stage
from loadgen.records import RunFolder

_RESULTS = Path("results")
_BUILT_UP = 0.9  # of the tasks that a steady load keeps in flight


class FaultedStage(NamedTuple):
    """A stage with a fault, in an earlier sign-off."""

    name: str
    load: float
    rate: float  # tasks begun a second


class MeasuredTask(NamedTuple):
    source: Path
    tasks: int
    long_s: float
    mean_s: float
    attempts: dict[tuple[str, str | None], float]  # for each task, by dependency and tool
    spend: float | None  # at the profile's prices; None where some of it could not be priced
    loaded_s: float = 0.0  # the mean with the sign-off's `users`, if the run had as many
    build_up_s: float = 0.0
    faulted: tuple[FaultedStage, ...] = ()  # if the run was a sign-off

    def rate_in(self, stage: Stage) -> float | None:
        """The tasks a second that the earlier sign-off began in this stage, at the same load."""
        alike = (s.rate for s in self.faulted if (s.name, s.load) == (stage.name, stage.load[1]))
        return next(alike, None)


def task_times_s(scope: Scope) -> tuple[float, float]:
    """Return how long a long task lasts, and the mean one."""
    return task_length_s(scope), float(scope.lifetimes_s.mean())


def build_up_s(scope: Scope) -> float:
    """Return how long a steady rate of these tasks takes to put nine tenths of its load in flight.

    A few long tasks can make most of the load, and no percentile shows that. After a time t, the
    tasks in flight are the rate times the mean of min(length, t).
    """
    lengths_s = np.sort(scope.lifetimes_s[scope.answered].to_numpy())
    if not len(lengths_s):
        return 0.0
    begun_s = np.cumsum(lengths_s) + lengths_s * np.arange(len(lengths_s))[::-1]
    return float(np.interp(_BUILT_UP * lengths_s.sum(), [0, *begun_s], [0, *lengths_s]))


def attempts_in(scope: Scope) -> Counter[tuple[str, str | None]]:
    """Count attempts by dependency and tool. The tool None counts all of a dependency's."""
    pairs = list(zip(scope.of_calls("dependency"), scope.of_calls("tool"), strict=True))
    return Counter((name, None) for name, _ in pairs) + Counter(p for p in pairs if p[1])


def measure(loaded: Loaded, path: Path) -> MeasuredTask:
    """Measure a task in this run folder. Raises BadInput if it has none that would do."""
    return measure_in(loaded, Evidence(read_run(RunFolder(path))), path)


def measure_in(loaded: Loaded, evidence: Evidence, path: Path) -> MeasuredTask:
    """Measure a task in the evidence of the run at `path`."""
    ordinary = evidence.where(
        lambda stage: (
            stage.spec.role in ("baseline", "load") and not (stage.spec.faults or stage.spec.depth)
        )
    )
    if not ordinary.answered.any():
        raise BadInput(
            f"{path}: no task was answered in a load or baseline stage without faults or `depth`; "
            "name another run"
        )
    count, cost, spend = len(ordinary.tasks), loaded.profile.cost, None
    if cost and cost.prices and not spend_gaps(ordinary, cost):
        spend = total_spend(ordinary, cost) / count
    # A sign-off sizes its stages by its unloaded tasks.
    timed = evidence.unloaded if evidence.unloaded.answered.any() else ordinary
    attempts = {key: seen / count for key, seen in attempts_in(ordinary).items()}
    users = loaded.profile.signoff.users if loaded.profile.signoff else None
    alike = evidence.where(
        lambda s: s.spec.role == "load" and s.spec.load == (users, users) and not s.spec.rate
    )
    loaded_s = task_times_s(alike)[1] if len(alike.tasks) else 0.0
    production = evidence.where(lambda stage: stage.purpose == "production")
    built_up_s = build_up_s(production if len(production.tasks) else timed)
    faulted = tuple(
        FaultedStage(stage.spec.name, stage.spec.load[1], len(evidence.of(stage).tasks) / lasted_s)
        for stage in evidence.run.stages
        if stage.purpose in ("early", "fault", "outage") and not evidence.run.was_cut(stage)
        if (lasted_s := stage.end_s - stage.start_s) > 0
    )
    return MeasuredTask(
        path, count, *task_times_s(timed), attempts, spend, loaded_s, built_up_s, faulted
    )


def find_measured(loaded: Loaded) -> MeasuredTask | None:
    """Measure a task in a recording that the profile replays, or else in a run under results/.

    That is the newest run which had this target and these tasks.
    """
    for path in _candidates(loaded):
        with suppress(BadInput):
            return measure(loaded, path)
    return None


def _candidates(loaded: Loaded) -> Iterator[Path]:
    for dependency in loaded.profile.dependencies.values():
        if dependency.replayed:
            yield Path(loaded.source.directory, dependency.replayed.recording)
    stored, found = loaded.stored(), []
    simulated = loaded.profile.simulated or any(
        each.simulate or each.replay for each in loaded.profile.dependencies.values()
    )
    for file in _RESULTS.glob("*/run.json"):
        with suppress(BadInput):
            info = RunFolder(file.parent).read_info()
            same = all(info.profile.get(key) == stored.get(key) for key in ("target", "tasks"))
            if same and not info.workflows and info.simulated == simulated:
                found.append((info.started, file.parent))
    yield from (path for _, path in sorted(found, reverse=True))
