"""A request to any model API, put in Chat Completions' terms."""

from typing import Annotated, Any, Literal

import msgspec

from loadgen.workload.tokens import tokens_in

_Limit = Annotated[int, msgspec.Meta(ge=1)]


class Function(msgspec.Struct):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None


class PromptTool(msgspec.Struct):
    function: Function


class PastFunctionCall(msgspec.Struct):
    name: str
    arguments: str = ""


class PastCall(msgspec.Struct):
    id: str
    function: PastFunctionCall


class PromptPart(msgspec.Struct):
    text: str = ""


class PromptMessage(msgspec.Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[PromptPart] | None = None
    tool_calls: list[PastCall] | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return " ".join(part.text for part in self.content)
        return self.content or ""


class Prompt(msgspec.Struct):
    """A request to a model. Other fields, such as the model's name, are accepted and ignored."""

    messages: Annotated[list[PromptMessage], msgspec.Meta(min_length=1)]
    tools: list[PromptTool] | None = None
    tool_choice: Literal["auto", "none", "required"] | PromptTool | None = None
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None
    max_tokens: _Limit | None = None
    max_completion_tokens: _Limit | None = None

    def input_tokens(self) -> int:
        """Count the tokens of each message's text and tool calls, and of the tools as JSON."""
        texts = [msgspec.json.encode(self.tools).decode()] if self.tools else []
        for message in self.messages:
            texts.append(message.text)
            texts += [c.function.name + c.function.arguments for c in message.tool_calls or ()]
        return sum(map(tokens_in, texts))
