"""The tasks of an ordinary user class, however deep in its TaskSets they are."""

import hashlib
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from locust import TaskSet, User

from loadgen.errors import BadInput
from loadgen.swarm.engine.users import RUN_NOTHING_WHEN_CALLED

PLAIN = "write each task as a plain function, with no async or yield"


class Leaf(NamedTuple):
    """A task function, and the TaskSets that lead to it from the user."""

    path: tuple[type[TaskSet], ...]
    function: Callable[..., object]

    @property
    def name(self) -> str:
        function = getattr(self.function, "func", self.function)  # a partial has no name
        own = getattr(function, "__name__", type(function).__name__)
        return f"{self.path[-1].__name__}.{own}" if self.path else own


def is_task_set(task: object) -> bool:
    return inspect.isclass(task) and issubclass(task, TaskSet)


def leaves_of(user_class: type[User]) -> list[Leaf]:
    """Each task once, in the order written. Raises BadInput for one that could never run."""
    if user_class.run is not User.run:
        raise BadInput(
            f"{user_class.__name__} has a `run` of its own, which loadgen's schedule would "
            "replace; write its work as methods with @task"
        )
    return list(_leaves(user_class, ()))


def _leaves(holder: Any, path: tuple[type[TaskSet], ...]) -> Iterator[Leaf]:
    # A MarkovTaskSet marks its tasks with their transitions, and does not list them.
    chain = [task for _, task in inspect.getmembers(holder) if hasattr(task, "transitions")]
    tasks = dict.fromkeys(holder.tasks or chain)
    if not tasks:
        raise BadInput(f"{holder.__name__} has no tasks; mark a method with @task")
    for task in tasks:
        if not is_task_set(task):
            if any(is_kind(task) for is_kind in RUN_NOTHING_WHEN_CALLED):
                raise BadInput(f"{holder.__name__}.{task.__name__} would never run; {PLAIN}")
            yield Leaf(path, task)
        elif task not in path:
            yield from _leaves(task, (*path, task))


def source_digest(user_class: type[User]) -> str:
    """A digest of the modules that hold the class and its tasks, logins and helpers included."""
    tasks = [leaf.function for leaf in leaves_of(user_class)]
    digest = hashlib.sha256(user_class.__name__.encode())
    for name in dict.fromkeys(getattr(each, "__module__", "") for each in (user_class, *tasks)):
        with suppress(KeyError, OSError, TypeError):  # it has no source
            digest.update(inspect.getsource(sys.modules[name]).encode())
    return digest.hexdigest()
