"""An AG-UI agent: one run a turn, with the thread's messages and state carried between them."""

import time
from collections.abc import Mapping
from typing import Any

from loadgen.failures import FailureKind
from loadgen.profile.models.targets.agents import AgUiTarget
from loadgen.profile.models.targets.base import AGENT
from loadgen.profile.templates import render, render_json, render_url
from loadgen.targets.core.attempt import Call
from loadgen.targets.core.caller import Caller
from loadgen.targets.core.requests import build_request
from loadgen.targets.core.target import Target
from loadgen.targets.tools.toolbox import Tools
from loadgen.wire.agents.agui import AgUiReader
from loadgen.wire.agents.agui_thread import ThreadMessage
from loadgen.wire.core.readers import parse_json
from loadgen.wire.core.reply import Reply

# Servers from before version 1.0 require them.
_EMPTY_FIELDS: dict[str, Any] = {"state": {}, "tools": [], "context": [], "forwardedProps": {}}


class AgUiAgent(Target[AgUiTarget]):
    def __init__(self, settings: AgUiTarget, caller: Caller, tools: Tools) -> None:
        super().__init__(settings, caller, tools)
        self._thread_id = caller.new_id()
        self._last: AgUiReader | None = None

    def take_turn(self, message: str, values: Mapping[str, Any]) -> Reply:
        target, caller, last = self.settings, self.caller, self._last
        asked: ThreadMessage = {"id": caller.new_id(), "role": "user", "content": message}
        earlier = last.thread.messages if last else []
        # Activity is only for showing, and AG-UI's client does not send it back.
        messages = [*(each for each in earlier if each.get("role") != "activity"), asked]
        body = _EMPTY_FIELDS | render_json(target.body, values)
        body |= {"threadId": self._thread_id, "runId": caller.new_id(), "messages": messages}
        if last:
            body["state"] = last.state
        headers = {"accept": "text/event-stream"}
        headers |= {name: render(value, values) for name, value in target.headers.items()}
        request = build_request("POST", render_url(target.url, values), headers, body)

        def reader() -> AgUiReader:
            self._last = AgUiReader(messages, body["state"])
            return self._last

        return caller.answer(Call(AGENT, request, reader, target.url, on_reader=self._reveal))

    def _reveal(self, reader: AgUiReader) -> None:
        """The calls of a run that failed, or whose reply was lost, were made all the same."""
        for call in reader.thread.calls:
            name, text = call.function["name"], call.function["arguments"]
            args = parse_json(text.encode() or b"{}")
            self.caller.reveal(
                name,
                args if isinstance(args, dict) else {"arguments": text},
                call.started_s,
                time.monotonic() if call.ended_s is None else call.ended_s,
                FailureKind.ENDED_EARLY if call.result is None else call.failure,
                call.result,
                name in self.settings.writes,
            )
