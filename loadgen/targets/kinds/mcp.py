"""An MCP server as the target. Its tasks are `call` turns, which `Tools` makes."""

from collections.abc import Mapping
from typing import Any

from loadgen.profile.models.targets.mcp import McpTarget
from loadgen.targets.core.target import Target
from loadgen.wire.core.reply import Reply


class McpToolServer(Target[McpTarget]):
    def take_turn(self, message: str, values: Mapping[str, Any]) -> Reply:
        # A profile is refused when it loads, so only a workflow written in Python gets here.
        raise TypeError("an MCP server cannot be spoken to; use `call`")
