"""The interface that every kind of target implements."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar

from loadgen.failures import FailureKind
from loadgen.profile.models.targets.base import BaseTarget
from loadgen.profile.models.turns import Check
from loadgen.targets.core.caller import Caller
from loadgen.targets.core.context import Ended
from loadgen.targets.tools.toolbox import Tools
from loadgen.wire.core.reply import Reply

Settings = TypeVar("Settings", bound=BaseTarget)


class Target(ABC, Generic[Settings]):
    """One task's conversation with the system under test. Each task gets a new instance.

    `settings` is the profile's `target`. Requests go through `caller`, which applies timeouts,
    retries and faults, and records each attempt. Raise `Ended` to fail the task.
    """

    def __init__(self, settings: Settings, caller: Caller, tools: Tools) -> None:
        self.settings = settings
        self.caller = caller
        self.tools = tools
        self.saved: dict[str, Any] = {}  # from its replies, for the task's later templates
        self.checks: Sequence[Check] = ()  # of every answer

    def open(self, values: Mapping[str, Any]) -> None:
        """Start the conversation. Called once, on the task's clock, before the first turn."""

    @abstractmethod
    def take_turn(self, message: str, values: Mapping[str, Any]) -> Reply:
        """Send the user's message and return the answer.

        `values` are the variables for the target's templates: the task's, and `message`.
        """

    def resume(self, value: Any, values: Mapping[str, Any]) -> Reply:
        """Answer the approval that the last turn stopped at, and return what the agent says."""
        detail = "a `resume` turn found nothing to answer"
        raise Ended(FailureKind.CHECK, "check failed: the agent asks for approval", detail)

    def unanswered(self) -> Ended | None:
        """The failure of a task that ends now, if the agent is waiting for an approval."""
        return None

    def close(self) -> None:
        """Tidy up, off the clock, however the task ended. Each step gets `caller.CLOSE_S`."""
