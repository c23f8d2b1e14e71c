"""A chat route of the Vercel AI SDK. loadgen is its `useChat`, and so keeps the history."""

from functools import partial
from typing import Any

from loadgen.profile.models.targets.served import AiSdkTarget
from loadgen.targets.core.caller import Caller
from loadgen.targets.kinds.served import ServedAgent
from loadgen.targets.tools.toolbox import Tools
from loadgen.wire.core.readers import Json
from loadgen.wire.core.reply import Reply
from loadgen.wire.served.ai_sdk import AiSdkReader
from loadgen.wire.served.run import AgentCall

_REQUESTED = "approval-requested"


class AiSdkAgent(ServedAgent[AiSdkTarget, AiSdkReader]):
    """The protocol has no sessions, and no way to cancel a run."""

    def __init__(self, settings: AiSdkTarget, caller: Caller, tools: Tools) -> None:
        super().__init__(settings, caller, tools)
        self._chat_id = caller.new_id()
        self._history: list[Json] = []  # all but the assistant's last message

    def say(self, message: str) -> Reply:
        if self.last:
            self._history.append(self.last.message)
        parts = [{"type": "text", "text": message}]
        self._history.append({"id": self.caller.new_id(), "role": "user", "parts": parts})
        answer = {"id": self.caller.new_id(), "role": "assistant", "parts": []}
        return self._run({"messages": self._history}, answer, [])

    def decide(self, paused: AiSdkReader, value: Any, calls: list[AgentCall]) -> Reply:
        message = paused.message
        for part in message["parts"]:
            if part["type"].startswith(("tool-", "dynamic-")) and part["state"] == _REQUESTED:
                part["state"] = "approval-responded"
                part["approval"]["approved"] = value == "approve"
        fields = {"messages": [*self._history, message], "messageId": message["id"]}
        return self._run(fields, message, calls)

    def _run(self, fields: Json, answer: Json, calls: list[AgentCall]) -> Reply:
        body = {"id": self._chat_id, "trigger": "submit-message"} | self.body() | fields
        if self.settings.history == "last":
            body["message"] = body.pop("messages")[-1]
        return self.run("", body, partial(AiSdkReader, answer, calls))
