"""How many tasks are in flight now, from health records that are up to a second old."""

from collections import Counter, deque
from collections.abc import Iterable, Sequence

from loadgen.profile.models.stages import Stage
from loadgen.records import Health, StageStarted, TaskRecord

_KEPT_S = 5.0  # of task endings: longer than a health record stays the newest


class InFlight:
    """Counts the tasks that the workers last reported, less those that have ended since."""

    def __init__(self) -> None:
        self._newest: dict[int, Health] = {}
        self._ended: deque[TaskRecord] = deque()
        self._ended_in_stage: Counter[int] = Counter()

    def add(self, health: Iterable[Health], tasks: Sequence[TaskRecord], now_s: float) -> None:
        self._newest |= {each.worker: each for each in health if each.source == "generator"}
        self._ended += tasks
        self._ended_in_stage.update(task.stage for task in tasks)
        while self._ended and self._ended[0].ended_s < now_s - _KEPT_S:
            self._ended.popleft()

    def known(self) -> int:
        """The tasks that were reported in flight, and of which no record has come."""
        count = sum(health.in_flight for health in self._newest.values())
        for task in self._ended:
            health = self._newest.get(task.worker)
            if health and task.scheduled_s <= health.at_s < task.ended_s:
                count -= 1
        return max(count, 0)

    def unreported(self, stages: Sequence[StageStarted], until_s: float) -> float:
        """How many more tasks may have begun by `until_s`. It is 0 once the last has begun."""
        since_s = min((health.at_s for health in self._newest.values()), default=0.0)
        tasks = 0.0
        for stage in stages:
            end_s = until_s if stage.end_s is None else min(stage.end_s, until_s)
            if (length_s := end_s - max(stage.start_s, since_s)) > 0:
                tasks += self._begun_within(stage, since_s, length_s)
        return tasks

    def _begun_within(self, stage: StageStarted, since_s: float, length_s: float) -> float:
        spec = Stage.model_validate(stage.spec)
        if spec.rate:
            rate, at_once = max(spec.load), 1.0
        else:  # users may all end their tasks together, and begin the next
            rate = len(self._ended) / min(max(since_s - stage.start_s, 1.0), _KEPT_S)
            at_once = max(spec.load)
        ended = sum(task.scheduled_s > since_s for task in self._ended if task.stage == stage.index)
        tasks = max(rate * length_s - ended, 0.0) + at_once
        if spec.tasks:
            left = spec.tasks - self._ended_in_stage[stage.index] - self.known()
            tasks = min(tasks, max(left, 0))
        return tasks
