"""The only module that uses Locust's private names. Check it when Locust is upgraded."""

from typing import Any

from locust import TaskSet, User
from locust.argument_parser import get_empty_argument_parser, setup_parser_arguments
from locust.event import EventHook
from locust.runners import WorkerRunner
from locust.user.task import LOCUST_STATE_RUNNING, LOCUST_STATE_STOPPING


def send_stats(runner: WorkerRunner) -> None:
    """Send a worker's statistics to the master now, without waiting for Locust's timer."""
    runner._send_stats()


def own_variables() -> set[str]:
    """The names of the environment variables that set Locust's own options."""
    parser = get_empty_argument_parser()
    setup_parser_arguments(parser)  # type: ignore[no-untyped-call]
    return {getattr(action, "env_var", "") for action in parser._actions}


def listeners_of(event: EventHook) -> list[Any]:
    return list(event._handlers)


def mark_running(user: User) -> None:
    """Make `user.stop()` ask the user to stop after its task, as it does in Locust."""
    user._state = LOCUST_STATE_RUNNING


def was_asked_to_stop(user: User) -> bool:
    return user._state == LOCUST_STATE_STOPPING


def body_of(fast_response: Any) -> Any:
    """The object from whose `read` a FastHttpUser's response takes its body."""
    return fast_response._response


def take_scheduled_task(task_set: TaskSet) -> Any:
    """The next task that `schedule_task` has queued, or None."""
    return task_set._task_queue.popleft() if task_set._task_queue else None
