"""The user classes of a locustfile: their tasks, and how many users each gets."""

import hashlib
import inspect
import math
from collections.abc import Callable, Iterator
from itertools import accumulate
from random import Random
from typing import Any

from loadgen.errors import BadInput
from loadgen.profile.models.stages import Stage
from loadgen.records import Note
from loadgen.swarm.engine.users import AgentUser, ProfileUser, TaskOption, tasks_of
from loadgen.swarm.ordinary.locustfile import Locustfile
from loadgen.swarm.ordinary.task_tree import source_digest
from loadgen.swarm.ordinary.user import adapted
from loadgen.targets.core.context import Shared
from loadgen.targets.state.end_state import unused_steps

UserClass = type[AgentUser]


class UserClasses:
    """The classes that one run's engine makes users of. Raises BadInput."""

    def __init__(self, environment: Any, shared: Shared, void: Callable[[str], None]) -> None:
        self.tasks: dict[UserClass, list[TaskOption]] = {}
        given = environment.user_classes
        ordinary = [each for each in given if not issubclass(each, AgentUser)]
        self.all_ordinary = ordinary == given
        if ordinary and not self.all_ordinary:
            own = next(each for each in given if each not in ordinary)
            raise BadInput(
                f"{own.__name__} is an AgentUser and {ordinary[0].__name__} is not, so Locust's "
                "statistics would add tasks to requests; put them in separate files"
            )
        if not any(issubclass(each, ProfileUser) for each in given):
            shared.notes += unused_steps(shared.loaded.profile)
        self._shared = shared
        self._locustfile = None
        if ordinary:
            self._locustfile = Locustfile(environment, shared, ordinary, void)
        for each in given:
            if self._locustfile:
                adapter, tasks = adapted(each, self._locustfile)
                self.tasks[adapter] = tasks
            else:
                self.tasks[each] = tasks_of(each, shared.loaded)
        self.task_totals = {  # the running totals of the tasks' weights
            each: list(accumulate(task.weight for task in tasks))
            for each, tasks in self.tasks.items()
        }
        fixed = [each for each in self.tasks if ordinary and each.fixed_count]  # not an AgentUser's
        by_weight = {each: each.weight for each in self.tasks if each not in fixed}
        by_count = {each: float(each.fixed_count) for each in fixed}
        self._weights = by_weight if any(by_weight.values()) else by_count
        if not self._weights:
            raise BadInput("every user class has a weight of 0; give one of them a weight")
        self._numbered = [each for each in by_count for _ in range(each.fixed_count)]
        self._counts = dict.fromkeys(self._weights, 0)

    @property
    def all_tasks(self) -> list[TaskOption]:
        return [task for tasks in self.tasks.values() for task in tasks]

    def places(self) -> Iterator[tuple[UserClass, Iterator[int]]]:
        """Each class, with the places of its tasks in `all_tasks`."""
        start = 0
        for each, tasks in self.tasks.items():
            yield each, iter(range(start, start + len(tasks)))
            start += len(tasks)

    def review(self, stage: Stage) -> None:
        """Note what the stage cannot do with these classes."""
        if self._locustfile:
            self._locustfile.review(stage)
        if stage.rate or stage.role == "warmup" or self._shared.checking or len(self.tasks) == 1:
            return
        users = min(math.ceil(max(stage.load)), stage.tasks or math.inf)
        present = {self.for_user(number) for number in range(int(users))}
        for each in self.tasks:
            if each.weight and each not in present:
                text = f'"{stage.name}" has too few users for any to be a {each.__name__}.'
                self._shared.notes.append(Note(text, False))

    def for_user(self, number: int) -> UserClass:
        """The class of a closed stage's user. Fixed counts come first, and then exact shares."""
        while len(self._numbered) <= number:
            owed = max(self._counts, key=self._claim)
            self._counts[owed] += 1
            self._numbered.append(owed)
        return self._numbered[number]

    def for_task(self, seeded: Callable[[], Random]) -> UserClass:
        """The class that does one task of an open stage, where there is no count of users."""
        classes = list(self._weights)
        if len(classes) == 1:
            return classes[0]
        return seeded().choices(classes, list(self._weights.values()))[0]

    def _claim(self, user_class: UserClass) -> float:
        """Webster's method, which keeps each class's count near its share at every total."""
        return self._weights[user_class] / (self._counts[user_class] + 0.5)


def workflow_hash(environment: Any) -> str | None:
    """Return a hash of the locustfile's Python tasks, or None if it has none."""
    sources = []
    for each in environment.user_classes:
        if not issubclass(each, AgentUser):
            sources.append(source_digest(each))
        elif not issubclass(each, ProfileUser):
            sources += map(inspect.getsource, each.tasks)
    return hashlib.sha256("".join(sources).encode()).hexdigest()[:16] if sources else None
