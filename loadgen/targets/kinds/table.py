"""The class that drives each `target.kind` of a profile."""

from functools import cache
from pkgutil import resolve_name
from typing import Any

from loadgen.targets.core.target import Target

# Named and not imported, so that a kind's libraries load only where it is used.
TARGETS = {
    "http": "http:DeployedAgent",
    "websocket": "websocket:WebSocketAgent",
    "openai": "model:ModelLoop",
    "responses": "model:ModelLoop",
    "anthropic": "model:ModelLoop",
    "a2a": "a2a:A2AAgent",
    "ag-ui": "agui:AgUiAgent",
    "langgraph": "langgraph:LangGraphAgent",
    "adk": "adk:AdkAgent",
    "ai-sdk": "ai_sdk:AiSdkAgent",
    "mcp": "mcp:McpToolServer",
    "python": "python:PythonAgent",
}


@cache
def target_class(kind: str) -> type[Target[Any]]:
    found: type[Target[Any]] = resolve_name(f"{__package__}.{TARGETS[kind]}")
    return found
