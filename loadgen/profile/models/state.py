"""`accounts`, and the steps of a task's `setup`, `verify` and `cleanup`."""

from typing import Annotated, Any

from pydantic import Discriminator, Tag

from loadgen.profile.models.files import TableKeys
from loadgen.profile.models.requests import RequestSpec
from loadgen.profile.models.turns import PythonName, Variable
from loadgen.profile.models.values import JmesPath, Model, Name

ACCOUNT = "account"  # the variable that holds a task's account
PHASES = ("setup", "verify", "cleanup")


class FunctionStep(Model):
    """A Python function in place of a request."""

    python: PythonName
    """`file.py:function` or `package.module:function`, called with the variables as a mapping."""
    save: dict[Variable, JmesPath] = {}
    """Values to take from what it returns, by name."""


def _kind_of_step(value: Any) -> str:
    is_function = isinstance(value, FunctionStep) or (isinstance(value, dict) and "python" in value)
    return "<function>" if is_function else "<request>"


Step = Annotated[
    Annotated[RequestSpec, Tag("<request>")] | Annotated[FunctionStep, Tag("<function>")],
    Discriminator(_kind_of_step),
]


class Accounts(TableKeys):
    """The users that the tasks run as."""

    file: Name
    """A table of users. Its columns are `account.NAME`, and the first names the user."""
    login: Step | None = None
    """Run once for each user, and again after a 401. What it saves is `account.NAME` too."""
