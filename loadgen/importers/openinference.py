"""Restates a span's OpenInference attributes as OpenTelemetry's GenAI attributes."""

import json
import re
from collections import defaultdict
from dataclasses import replace
from typing import Any

from loadgen.importers.spans import Span

_KIND = "openinference.span.kind"
_REDACTED = "__REDACTED__"  # in place of what the instrumentation was told to hide
_MESSAGE = re.compile(
    r"llm\.input_messages\.(\d+)\.message\.(role|content|contents\.(\d+)\.message_content\.text)"
)


def as_genai(span: Span) -> Span:
    """The span with GenAI attributes. Those that it has already are kept."""
    if _KIND not in span.attributes:
        return span
    own = {name: value for name, value in span.attributes.items() if value != _REDACTED}
    kind = str(own.get(_KIND)).upper()
    added = {"gen_ai.conversation.id": own.get("session.id")}
    if kind == "LLM":
        added |= {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": _requested_model(own),
            "gen_ai.usage.input_tokens": own.get("llm.token_count.prompt"),
            "gen_ai.usage.output_tokens": own.get("llm.token_count.completion"),
            "gen_ai.input.messages": _messages(own),
        }
    elif kind == "TOOL":
        added |= {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": own.get("tool.name") or span.name,
            "gen_ai.tool.description": own.get("tool.description"),
        }
    elif kind == "AGENT":
        added["gen_ai.agent.name"] = own.get("agent.name") or span.name
    if own.get("input.mime_type", "text/plain") != "text/plain":
        own.pop("input.value", None)
    return replace(span, attributes={name: each for name, each in added.items() if each} | own)


def _requested_model(own: dict[str, Any]) -> Any:
    """The model that was asked for. `llm.model_name` is often the dated one that answered."""
    try:
        asked = json.loads(own["llm.invocation_parameters"])["model"]
    except (ValueError, LookupError, TypeError, RecursionError):
        asked = own.get("llm.invocation_parameters.model")
    return own.get("llm.request.model_name") or asked or own.get("llm.model_name")


def _messages(own: dict[str, Any]) -> list[dict[str, Any]]:
    roles: dict[int, Any] = {}
    texts: defaultdict[int, dict[int, Any]] = defaultdict(dict)
    for name, value in own.items():
        if found := _MESSAGE.fullmatch(name):
            if found[2] == "role":
                roles[int(found[1])] = value
            else:
                texts[int(found[1])][int(found[3] or -1)] = value
    prompt = own.get("llm.prompts.0.prompt.text") or own.get("llm.prompts.0")
    prompt = prompt or next(iter(own.get("llm.prompts") or ()), None)
    if prompt and not roles:
        roles[0], texts[0] = "user", {0: prompt}
    return [
        {
            "role": role,
            "parts": [{"type": "text", "content": texts[number][n]} for n in sorted(texts[number])],
        }
        for number, role in sorted(roles.items())
    ]
