"""What the GenAI attributes of one trace say: its model calls, tool calls, tokens and prompt."""

import json
import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from loadgen.importers.spans import Span

_MODEL_OPERATIONS = ("chat", "generate_content", "text_completion")
_MERGED = "(merged tools)"  # ADK's span for the joined results of parallel calls, which is no call
_INPUT = ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens")
_OUTPUT = ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens")


@dataclass(frozen=True)
class TracedTurn:
    """One trace, taken as one turn of a conversation."""

    conversation: str
    agent: str
    start_ns: int
    end_ns: int
    model_calls: list[Span]
    tool_calls: list[Span]
    input_tokens: int
    output_tokens: int
    system: str
    said: str | None


def traced_turn_of(spans: Sequence[Span]) -> TracedTurn:
    spans = sorted(spans, key=lambda span: span.start_ns)

    def earliest(name: str) -> str | None:
        return next(
            (str(span.attributes[name]) for span in spans if span.attributes.get(name)), None
        )

    model_calls = _innermost(spans, _is_model_call)
    counted = _innermost(spans, lambda span: span.first(*_INPUT, *_OUTPUT) is not None)
    messages = list(_messages(model_calls[0])) if model_calls else []
    said = next((text for role, text in reversed(messages) if role == "user" and text), None)
    return TracedTurn(
        conversation=earliest("gen_ai.conversation.id") or spans[0].trace,
        agent=earliest("gen_ai.agent.name") or "agent",
        start_ns=spans[0].start_ns,
        end_ns=max(span.end_ns for span in spans),
        model_calls=model_calls,
        tool_calls=_tool_calls(spans),
        input_tokens=sum(_count(span, _INPUT) for span in counted),
        output_tokens=sum(_count(span, _OUTPUT) for span in counted),
        system="\n".join(text for role, text in messages if role in ("system", "developer")),
        said=said or _request_of(spans),
    )


def without_echoes(spans: Sequence[Span]) -> list[Span]:
    """The spans, less each model call that a second instrumentation recorded as a trace of its own.

    LangChain's and OpenAI's do that when both are on. The echo has another name, the same prompt
    and tokens, and lies within the time of the call that it repeats.
    """
    sizes = Counter(span.trace for span in spans)
    alike: defaultdict[object, list[Span]] = defaultdict(list)
    for span in sorted(filter(_is_model_call, spans), key=lambda s: (s.start_ns, -s.end_ns)):
        tokens = _count(span, _INPUT), _count(span, _OUTPUT)
        said = tuple(text for role, text in _messages(span) if role == "user")
        if said or any(tokens):
            alike[str(span.first("gen_ai.conversation.id")), tokens, said].append(span)
    echoes = set()
    for calls in alike.values():
        unpaired: deque[Span] = deque(maxlen=100)
        for call in calls:
            lone = sizes[call.trace] == 1 and not call.parent
            around = (s for s in unpaired if s.name != call.name and s.end_ns >= call.end_ns)
            if lone and (outer := next(around, None)):
                unpaired.remove(outer)
                echoes.add(call.trace)
            else:
                unpaired.append(call)
    return [span for span in spans if span.trace not in echoes]


def _count(span: Span, names: tuple[str, ...]) -> int:
    return int(float(span.first(*names) or 0))  # pandas writes 16 as 16.0


def _request_of(spans: Sequence[Span]) -> str | None:
    """What the agent was asked, if OpenInference recorded it as plain text."""
    root = next((span for span in spans if not span.parent), None)
    said = root.first("input.value") if root and not tool_of(root) else None
    return said if isinstance(said, str) and not said.startswith(('{"', "[{")) else None


def tool_of(span: Span) -> str | None:
    if span.attributes.get("gen_ai.operation.name", "execute_tool") != "execute_tool":
        return None
    name = span.attributes.get("gen_ai.tool.name")
    return str(name) if name and name != _MERGED else None


def _tool_calls(spans: Sequence[Span]) -> list[Span]:
    """The spans of tool calls, in order of time.

    A tool may run an agent that calls other tools, so nested spans count as one call only where
    they name the same tool.
    """
    names = {name for span in spans if (name := tool_of(span))}
    calls = [s for name in names for s in _innermost(spans, lambda s, n=name: tool_of(s) == n)]  # type: ignore[misc]
    return sorted(calls, key=lambda span: span.start_ns)


def _is_model_call(span: Span) -> bool:
    operation = span.attributes.get("gen_ai.operation.name")
    return (
        operation in _MODEL_OPERATIONS if operation else "gen_ai.request.model" in span.attributes
    )


def _innermost(spans: Sequence[Span], wanted: Callable[[Span], bool]) -> list[Span]:
    """The wanted spans that have no wanted span below them.

    Each layer of instrumentation wraps a call in its own span, and repeats its token counts.
    """
    parents = {span.id: span.parent for span in spans}
    chosen = [span for span in spans if wanted(span)]
    outer: set[str] = set()
    for span in chosen:
        above = span.parent
        while above is not None and above not in outer:
            outer.add(above)
            above = parents.get(above)
    return [span for span in chosen if span.id not in outer]


def _messages(span: Span) -> Iterator[tuple[str, str]]:
    """The role and text of each message sent, in either of the ways that they are recorded."""
    for part in _listed(span.attributes.get("gen_ai.system_instructions")):
        yield "system", _text([part])
    for message in _listed(span.attributes.get("gen_ai.input.messages")):
        yield str(message.get("role")), _text(_listed(message.get("parts")))
    numbered = (re.fullmatch(r"gen_ai\.prompt\.(\d+)\.role", name) for name in span.attributes)
    for number in sorted(int(found[1]) for found in numbered if found):
        role, text = (
            span.attributes.get(f"gen_ai.prompt.{number}.{key}") for key in ("role", "content")
        )
        yield str(role), str(text or "")


def _listed(value: Any) -> list[dict[str, Any]]:
    try:
        value = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):  # exporters cut long attributes short
        return []
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _text(parts: list[dict[str, Any]]) -> str:
    return "".join(str(part.get("content", "")) for part in parts if part.get("type") == "text")
