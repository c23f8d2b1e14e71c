"""A deployed agent behind HTTP: one request a turn."""

from collections.abc import Mapping
from typing import Any

from loadgen.profile.models.targets import AGENT, HttpTarget
from loadgen.profile.templates import render, render_json, render_url
from loadgen.targets.core.attempt import Call
from loadgen.targets.core.caller import Caller
from loadgen.targets.core.requests import build_request
from loadgen.wire.agents.http import AgentReader
from loadgen.wire.core.reply import Reply


class DeployedAgent:
    def __init__(self, target: HttpTarget, caller: Caller) -> None:
        self._target = target
        self._caller = caller
        self._history: list[dict[str, str]] = []

    def say(self, message: str, values: Mapping[str, Any]) -> Reply:
        target = self._target
        self._history.append({"role": "user", "content": message})
        values = {**values, "message": message, "history": self._history}
        request = build_request(
            target.method,
            render_url(target.url, values),
            {name: render(value, values) for name, value in target.headers.items()},
            None if target.method == "GET" else render_json(target.body, values),
        )
        reply = self._caller.answer(Call(AGENT, request, self._reader, target.url))
        self._history.append({"role": "assistant", "content": reply.text})
        return reply

    def _reader(self) -> AgentReader:
        target = self._target
        return AgentReader(
            target.answer, target.error, target.done, target.input_tokens, target.output_tokens
        )
