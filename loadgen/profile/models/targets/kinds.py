"""Every kind of `target`, told apart by its `kind`."""

from typing import Annotated, get_args

from pydantic import Field

from loadgen.profile.models.targets.agents import A2ATarget, AgUiTarget, PythonTarget
from loadgen.profile.models.targets.base import BaseTarget
from loadgen.profile.models.targets.http import HttpTarget, WebSocketTarget
from loadgen.profile.models.targets.mcp import McpTarget
from loadgen.profile.models.targets.model import ModelTarget
from loadgen.profile.models.targets.served import AdkTarget, AiSdkTarget, LangGraphTarget

AnyTarget = Annotated[
    HttpTarget
    | WebSocketTarget
    | ModelTarget
    | McpTarget
    | A2ATarget
    | AgUiTarget
    | LangGraphTarget
    | AdkTarget
    | AiSdkTarget
    | PythonTarget,
    Field(discriminator="kind"),
]

TARGET_MODELS: dict[str, type[BaseTarget]] = {
    kind: model
    for model in get_args(get_args(AnyTarget)[0])
    for kind in get_args(model.model_fields["kind"].annotation)
}
