"""The reference agent: a support service with a real tool loop over a model and a shop."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from itertools import chain
from random import Random
from urllib.parse import quote

import msgspec
from aiohttp import web

from loadgen.sandbox.client import DependencyClient, NotRetryable
from loadgen.sandbox.habits import Habits, Turn, assumed, confirmed, within
from loadgen.sandbox.recent import Recent
from loadgen.sandbox.requests import TOOL_DESCRIPTIONS, chat_body, refund_body
from loadgen.targets.core.retry import Retryable
from loadgen.wire.core.readers import JSON_ERRORS
from loadgen.wire.core.reply import ToolCall

_CONVERSATIONS = 10_000
_TURNS = 200  # of each conversation; older ones are forgotten
_MAX_STEPS = 8
_TRACE_HEADERS = ("traceparent", "tracestate")


class _Chat(msgspec.Struct):
    conversation: str | int
    message: str


class _Arguments(msgspec.Struct):
    order: str


class _GaveUp(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Agent:
    """Serves POST /chat, and keeps each conversation's turns."""

    def __init__(
        self, model: DependencyClient, tools: DependencyClient, habits: Habits, random: Random
    ) -> None:
        self._model = model
        self._tools = tools
        self._habits = habits
        self._random = random
        self._conversations = Recent[list[Turn]](_CONVERSATIONS)

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/chat", self._chat), web.get("/ledger", self._show_ledger)]

    async def _show_ledger(self, request: web.Request) -> web.Response:
        counts = {"model": asdict(self._model.counts), "tools": asdict(self._tools.counts)}
        return web.json_response(counts)

    async def _chat(self, request: web.Request) -> web.Response:
        try:
            chat = msgspec.json.decode(await request.read(), type=_Chat)
        except JSON_ERRORS as error:
            mend = 'send {"conversation": "ID", "message": "TEXT"}'
            return web.json_response({"error": f"{mend}: {error}"}, status=400)
        trace = {name: request.headers[name] for name in _TRACE_HEADERS if name in request.headers}
        earlier = self._conversations.get(str(chat.conversation), [])
        turn: Turn = [{"role": "user", "content": chat.message}]
        try:
            answer = await self._take_turn(earlier, turn, trace)
        except _GaveUp as gave_up:
            return web.json_response({"error": str(gave_up)}, status=gave_up.status)
        self._conversations.put(str(chat.conversation), [*earlier, turn][-_TURNS:])
        return web.json_response({"reply": answer})

    async def _take_turn(self, earlier: list[Turn], turn: Turn, trace: Mapping[str, str]) -> str:
        earlier = within(self._habits.window, earlier)
        guess = assumed([*earlier, turn], self._random) if self._habits.guesses else []
        for _ in range(_MAX_STEPS):
            messages = [*guess, *chain.from_iterable(earlier), *turn]
            body = partial(chat_body, messages)
            with _giving_up_on("the model"):
                reply = await self._model.call("/v1/chat/completions", trace, body)
            turn.append(reply.message)
            if not reply.tool_calls:
                return reply.text
            for call in reply.tool_calls:
                with _giving_up_on(f"the tool {call.name}"):
                    result = await self._run(call, messages, trace)
                turn.append({"role": "tool", "tool_call_id": call.id, "content": result})
        raise _GaveUp(502, f"gave up on the model: no answer after {_MAX_STEPS} steps")

    async def _run(self, call: ToolCall, messages: Turn, trace: Mapping[str, str]) -> str:
        """Run a tool call and return its result. The model's own mistakes are returned as text."""
        if call.name not in TOOL_DESCRIPTIONS:
            return f"Error: there is no tool {call.name}"
        try:
            arguments = msgspec.json.decode(call.arguments, type=_Arguments)
        except JSON_ERRORS as error:
            return f"Error: {error}"
        if call.name == "refund":
            if not _user_named(arguments.order, messages):
                return "Error: the customer did not name that order"
            body = partial(refund_body, arguments.order)
            return (await self._tools.call("/refunds", trace, body, writes=True)).text
        path = f"/orders/{quote(arguments.order, safe='')}"

        async def read() -> str:
            return (await self._tools.call(path, trace)).text

        return await (read() if self._habits.trusts else confirmed(read))


def _user_named(order: str, messages: Turn) -> bool:
    """Return whether the user named this order, so that a miscopied id never gets a refund."""
    return any(order in each["content"] for each in messages if each["role"] == "user")


@contextmanager
def _giving_up_on(dependency: str) -> Iterator[None]:
    """Turn a failed call into an error reply: 503 if the retries ran out, or else 502."""
    try:
        yield
    except (Retryable, NotRetryable) as error:
        status = 503 if isinstance(error, Retryable) else 502
        raise _GaveUp(status, f"gave up on {dependency}: {error}") from error
