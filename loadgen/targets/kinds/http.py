"""A deployed agent behind HTTP: one request a turn."""

from collections.abc import Mapping
from typing import Any

from loadgen.profile.models.targets.base import AGENT
from loadgen.profile.models.targets.http import HttpTarget
from loadgen.profile.templates import render, render_json, render_url
from loadgen.targets.core.attempt import Call
from loadgen.targets.core.caller import Caller
from loadgen.targets.core.requests import build_request
from loadgen.targets.core.target import Target
from loadgen.targets.tools.toolbox import Tools
from loadgen.wire.agents.http import AgentReader
from loadgen.wire.core.reply import Reply


class DeployedAgent(Target[HttpTarget]):
    """Sends each turn as the request that the profile describes, and keeps the history."""

    def __init__(self, settings: HttpTarget, caller: Caller, tools: Tools) -> None:
        super().__init__(settings, caller, tools)
        self._history: list[dict[str, str]] = []

    def take_turn(self, message: str, values: Mapping[str, Any]) -> Reply:
        target = self.settings
        self._history.append({"role": "user", "content": message})
        values = {**values, "history": self._history}
        request = build_request(
            target.method,
            render_url(target.url, values),
            {name: render(value, values) for name, value in target.headers.items()},
            None if target.method == "GET" else render_json(target.body, values),
        )
        reply = self.caller.answer(Call(AGENT, request, self._reader, target.url))
        self._history.append({"role": "assistant", "content": reply.text})
        return reply

    def _reader(self) -> AgentReader:
        target = self.settings
        return AgentReader(
            target.answer, target.error, target.done, target.input_tokens, target.output_tokens
        )
