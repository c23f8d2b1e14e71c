"""A deployed agent behind a WebSocket: one connection for each conversation."""

import time
from functools import partial

from loadgen.failures import Failure
from loadgen.profile.models.targets.base import AGENT
from loadgen.profile.models.targets.http import WebSocketTarget
from loadgen.profile.templates import render, render_json, render_url
from loadgen.targets.core.attempt import Call
from loadgen.targets.core.caller import Caller
from loadgen.targets.core.context import Ended
from loadgen.targets.core.described_agent import DescribedAgent, Values, without_unsaved
from loadgen.targets.core.requests import Request, Response, address_of, encode_json, http_url
from loadgen.targets.tools.toolbox import Tools
from loadgen.wire.agents.websocket import MessageReader, UnaskedReader
from loadgen.wire.core.body_reader import BodyReader
from loadgen.wire.core.reply import Progress, Reader, Reply

_NOT_OPENED = "could not open the WebSocket: "


class WebSocketAgent(DescribedAgent[WebSocketTarget]):
    """Sends each turn as one message, and reads messages until the reply is done."""

    def __init__(self, settings: WebSocketTarget, caller: Caller, tools: Tools) -> None:
        super().__init__(settings, caller, tools)
        self._socket = caller.websocket(self._read_unasked)
        self._address = address_of("")
        self._greeted = settings.greeting is None
        self._unasked_failure: Failure | None = None

    def open(self, values: Values) -> None:
        super().open(values)
        target, values = self.settings, self._values()
        unsaved = self._unsaved(values)
        values |= dict.fromkeys(unsaved, "")
        with self._exchange(_NOT_OPENED):
            self._address = address_of(http_url(render_url(target.url, values)))
            headers = without_unsaved(target.headers, unsaved)
            filled = {name.lower(): render(text, values) for name, text in headers.items()}
            request = Request("GET", self._address, filled)
            call = Call(AGENT, request, BodyReader, target.url, stub=self._open, preparatory=True)
            if failure := self.caller.call(call).reply.failure:
                raise Ended.by((self._unasked_failure or failure).prefixed(_NOT_OPENED))

    def take_turn(self, message: str, values: Values) -> Reply:
        target = self.settings
        values, unsaved = self._begin_turn(message, values)
        with self._exchange():
            body = render_json(without_unsaved(target.body, unsaved), values)
            content = body.encode(errors="replace") if isinstance(body, str) else encode_json(body)
            self._refuse_unasked_failure()
            reader = partial(self._reader, MessageReader, target.done)
            request = Request("GET", self._address, {}, content)
            call = Call(
                AGENT, request, reader, target.url, stub=self._ask, on_reader=self._keep_from
            )
            result = self.caller.call(call)
            self._refuse_unasked_failure()
            return self._end_turn(self.caller.answer_in(result))

    def close(self) -> None:
        try:
            self._socket.close()
        finally:
            super().close()

    def _open(self, request: Request, reader: Reader, timeout_s: float) -> Response:
        until_s = time.monotonic() + timeout_s
        response = self._socket.open(request, reader, timeout_s)
        if response.status == 101:  # Switching Protocols
            left_s = until_s - time.monotonic()
            self._socket.wait_for_greeting(self._has_greeted, left_s, self.caller.discount)
        return response

    def _has_greeted(self) -> bool:
        return self._greeted or self._unasked_failure is not None

    def _ask(self, request: Request, reader: Reader, timeout_s: float) -> Response:
        reader.start(200, "")
        self._socket.ask(request.content, reader, timeout_s)
        return Response(200, {})

    def _read_unasked(self, data: bytes) -> None:
        """Read a greeting, or a message that came after its turn had ended."""
        self.caller.note_leaks(data)
        target = self.settings
        reader = self._reader(UnaskedReader, target.greeting)
        reader.feed(data, 0.0)
        if target.tokens == "sum":
            self.caller.agent_usage.add_counts(reader.usage)
        self._keep_from(reader)
        self._greeted |= reader.progress is Progress.DONE
        self._unasked_failure = self._unasked_failure or reader.failure

    def _refuse_unasked_failure(self) -> None:
        if self._unasked_failure:
            raise Ended.by(self._unasked_failure)
