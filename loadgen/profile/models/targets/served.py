"""The `target` for an agent on LangGraph's, ADK's or the Vercel AI SDK's own server."""

from typing import Any, ClassVar, Literal, Self

from pydantic import model_validator

from loadgen.profile.models.targets.base import Endpoint, refuse_fields
from loadgen.profile.models.values import JmesPath, Name, wrong

DECISIONS = ("approve", "deny")


class ServedTarget(Endpoint):
    discovers_tools = True
    takes_resume = True
    own_fields: ClassVar[tuple[str, ...]]  # of a run's body, which loadgen fills in

    body: dict[str, Any] = {}
    """More fields for each run."""
    writes: list[Name] = []
    """Tools that change something, so that running one twice is a duplicate write."""

    @property
    def revealed_writes(self) -> list[str]:
        return self.writes

    @model_validator(mode="after")
    def _leaves_loadgen_its_fields(self) -> Self:
        refuse_fields(self.body, *self.own_fields)
        return self


class LangGraphTarget(ServedTarget):
    """A graph on a LangGraph Agent Server. `url` is the server's base."""

    own_fields = ("assistant_id", "stream_mode", "command")

    kind: Literal["langgraph"]
    assistant: Name = "agent"
    """A graph's name in langgraph.json, or an assistant's id."""
    answer: JmesPath | None = None
    """Picks the answer from the graph's final state. The default is its last message."""
    input_interrupt: Name | None = None
    """Text in the interrupt at which a chat loop waits for the user's next message."""

    @model_validator(mode="after")
    def _input_leaves_loadgen_the_messages(self) -> Self:
        given = self.body.get("input", {})
        if not isinstance(given, dict):
            raise wrong("expected a mapping of more keys of the graph's state", "body", "input")
        if "messages" in given:
            raise wrong('loadgen fills in "messages"; take it out', "body", "input", "messages")
        return self


class AdkTarget(ServedTarget):
    """An app on Google ADK's API server. `url` is the server's base."""

    own_fields = (
        "appName", "userId", "sessionId", "newMessage",
        "app_name", "user_id", "session_id", "new_message",
    )  # fmt: skip

    kind: Literal["adk"]
    app: Name
    """The agent's folder, as `/list-apps` names it."""
    user: Name = "loadgen"
    """The user id that sessions belong to. It may be a template."""


class AiSdkTarget(ServedTarget):
    """A chat route that answers with the Vercel AI SDK's UI message stream."""

    own_fields = ("messages", "message", "messageId")

    kind: Literal["ai-sdk"]
    history: Literal["all", "last"] = "all"
    """last sends only the newest message, as `message`, to an app that stores the chat itself."""
