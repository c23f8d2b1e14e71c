"""Every kind of `target`, told apart by its `kind`."""

from typing import Annotated

from pydantic import Field

from loadgen.profile.models.targets.agents import A2ATarget, AgUiTarget, PythonTarget
from loadgen.profile.models.targets.http import HttpTarget
from loadgen.profile.models.targets.mcp import McpTarget
from loadgen.profile.models.targets.model import ModelTarget

AnyTarget = Annotated[
    HttpTarget | ModelTarget | McpTarget | A2ATarget | AgUiTarget | PythonTarget,
    Field(discriminator="kind"),
]
