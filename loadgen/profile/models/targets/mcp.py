"""MCP servers, as the target or as the source of a model's tools."""

from typing import Literal

from loadgen.profile.models.targets.base import TOOLS, Endpoint
from loadgen.profile.models.values import (
    Headers,
    Model,
    Name,
    Url,
)


class McpTools(Model):
    """How an MCP server's tools are used."""

    revision: Literal["auto", "handshake", "stateless"] = "auto"
    """The style of the protocol. `auto` uses the one that the server speaks."""
    writes: list[Name] = []
    """Tools that change something, so that running one twice is a duplicate write."""
    polls: list[Name] = []
    """Tools that it is normal to repeat."""


class McpServer(McpTools):
    """An MCP server whose tools the model may call."""

    url: Url
    """The server's Streamable HTTP endpoint."""
    headers: Headers = {}
    """Sent with every request to this server."""
    only: list[Name] | None = None
    """The tools to offer; all that it lists when left out."""


class McpTarget(Endpoint, McpTools):
    """An MCP server, loaded with `call` turns and no model."""

    records_as = TOOLS
    discovers_tools = True
    takes_messages = False

    kind: Literal["mcp"]
