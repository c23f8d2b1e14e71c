"""The objects that a `python` target can name, known by shape: no framework is imported."""

import inspect
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from loadgen.failures import FailureKind
from loadgen.wire.core.readers import parse_json
from loadgen.wire.core.reply import Usage


class Said(NamedTuple):
    value: Any
    usage: Usage = Usage()
    state: Any = None  # the framework's own messages, for the next turn


@dataclass
class Conversation:
    """One task's. It changes only once a turn is answered, so a retry starts where it did."""

    task_id: str
    # Takes a tool's name, arguments, monotonic start and end, failure and result.
    reveal: Callable[[str, dict[str, Any], float, float, FailureKind | None, str | None], None]
    history: list[dict[str, str]] = field(default_factory=list)
    state: Any = None


class Kind(NamedTuple):
    take_turn: Callable[[str, Conversation], Any]  # gives a `Said` or the answer, or awaits one
    is_async: bool
    reveals_calls: bool


class Misfit(Exception):
    """The object cannot be used as it is written. That is no failure of the agent under load."""


class NoAnswer(Exception):
    """The agent ended its turn without answering."""


def kind_of(agent: Any) -> Kind:
    """Raises Misfit."""
    if hasattr(agent, "astream") and hasattr(agent, "checkpointer"):
        if "messages" not in getattr(agent, "channels", ["messages"]):
            raise Misfit("its state has no `messages`; name a function that runs the graph")
        return Kind(lambda *turn: _graph(agent, *turn), is_async=True, reveals_calls=True)
    if hasattr(agent, "iter") and hasattr(agent, "run_sync"):
        return Kind(lambda *turn: _pydantic_ai(agent, *turn), is_async=True, reveals_calls=True)
    if not callable(agent):
        raise Misfit(
            f"it is a {type(agent).__name__}, and no function, compiled LangGraph graph or "
            "pydantic-ai agent; name a function that takes the message and returns the answer"
        )
    return _function(agent)


def _function(function: Callable[..., Any]) -> Kind:
    try:
        signature = inspect.signature(function)
        wanted = [name for name in ("history", "task_id") if name in signature.parameters]
        signature.bind("", **dict.fromkeys(wanted))
    except (TypeError, ValueError) as error:
        raise Misfit(
            f"{error}; it must take the message first, and may name `history` and `task_id`"
        ) from None

    def take_turn(message: str, conversation: Conversation) -> Any:
        # A copy, as functions often append to what they are given.
        history = [dict(entry) for entry in conversation.history]
        given = {"history": history, "task_id": conversation.task_id}
        return function(message, **{name: given[name] for name in wanted})

    return Kind(take_turn, inspect.iscoroutinefunction(function), reveals_calls=False)


def _get(message: Any, name: str) -> Any:
    return message.get(name) if isinstance(message, Mapping) else getattr(message, name, None)


def _role(message: Any) -> str | None:
    role: str | None = _get(message, "role") or _get(message, "type")
    return "assistant" if role == "ai" else role


def _text(message: Any) -> str:
    content = _get(message, "content") or ""
    if isinstance(content, str):
        return content
    return "".join(part if isinstance(part, str) else part.get("text", "") for part in content)


class _Calls:
    """The tool calls of one turn, each revealed when its result is seen or the turn ends."""

    def __init__(self, conversation: Conversation) -> None:
        self._reveal = conversation.reveal
        self._open: dict[str, tuple[str, dict[str, Any], float]] = {}

    def asked(self, call_id: str, tool: str, args: Any) -> None:
        args = parse_json(args.encode(errors="replace")) if isinstance(args, str) else args
        self._open[call_id] = tool, args if isinstance(args, dict) else {}, time.monotonic()

    def ended(self, call_id: str | None, failure: FailureKind | None, result: str | None) -> None:
        if call_id in self._open:
            self._reveal(*self._open.pop(call_id), time.monotonic(), failure, result)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """A tool that raised was called all the same, though a retry may yet save the task."""
        if kind is None or kind is NoAnswer:
            return
        failure = FailureKind.ENDED_EARLY if issubclass(kind, Exception) else FailureKind.TIMEOUT
        for call_id in list(self._open):
            self.ended(call_id, failure, None)


async def _graph(graph: Any, message: str, conversation: Conversation) -> Said:
    # With an id, a retried message replaces the one that a checkpointer has kept.
    said = {"role": "user", "content": message}
    if graph.checkpointer:
        messages = [said | {"id": f"{conversation.task_id}-{len(conversation.history)}"}]
    else:
        messages = [*(conversation.state or ()), said]
    config = {"configurable": {"thread_id": conversation.task_id}}
    seen: list[Any] | None = None
    new: list[Any] = []
    with _Calls(conversation) as calls:
        async for state in graph.astream({"messages": messages}, config, stream_mode="values"):
            if _get(state, "__interrupt__"):
                raise NoAnswer("the graph was interrupted to wait for a person")
            messages = list(_get(state, "messages") or ())
            # The first state is the input. What was seen is kept, so that no `id()` is used again.
            known = {_get(each, "id") or id(each) for each in (messages if seen is None else seen)}
            for each in messages:
                if (_get(each, "id") or id(each)) not in known:
                    new.append(each)
                    _note_calls(each, calls)
            seen = messages
    # Anything else at the end may be the user's own words, which would pass a check for them.
    if not new or _role(new[-1]) != "assistant" or _get(new[-1], "tool_calls"):
        raise NoAnswer("the graph's last message is not the assistant's answer")
    counts = [_get(each, "usage_metadata") for each in new if _role(each) == "assistant"]
    usage = Usage()
    if all(counts):
        usage = Usage(*(sum(c[name] for c in counts) for name in ("input_tokens", "output_tokens")))
    return Said(_text(new[-1]), usage, messages)


def _note_calls(message: Any, calls: _Calls) -> None:
    """A graph's messages are LangChain's, or plain ones in the form of Chat Completions."""
    for call in _get(message, "tool_calls") or ():
        named = _get(call, "function") or call
        args = _get(named, "args") or _get(named, "arguments")
        calls.asked(_get(call, "id"), _get(named, "name"), args)
    if call_id := _get(message, "tool_call_id"):
        failed = _get(message, "status") == "error"
        calls.ended(call_id, FailureKind.TOOL_ERROR if failed else None, _text(message))


async def _pydantic_ai(agent: Any, message: str, conversation: Conversation) -> Said:
    with _Calls(conversation) as calls:
        async with agent.iter(message, message_history=conversation.state) as run:
            async for node in run:
                step = getattr(node, "model_response", None) or getattr(node, "request", None)
                if step is None:
                    continue
                for part in step.parts:
                    if part.part_kind == "tool-call":
                        calls.asked(part.tool_call_id, part.tool_name, part.args)
                    elif part.part_kind in ("tool-return", "retry-prompt"):
                        outcome = getattr(part, "outcome", "success")
                        good = part.part_kind == "tool-return" and outcome == "success"
                        failure = None if good else FailureKind.TOOL_ERROR
                        calls.ended(part.tool_call_id, failure, str(part.content))
    result = run.result
    used = result.usage() if inspect.ismethod(result.usage) else result.usage  # by version
    # It counts from 0 where the model reports nothing.
    usage = Usage(used.input_tokens or None, used.output_tokens or None)
    return Said(result.output, usage, result.all_messages())
