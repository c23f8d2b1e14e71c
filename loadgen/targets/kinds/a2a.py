"""An A2A agent: one message a turn, streamed, waited for or polled."""

from collections.abc import Mapping
from functools import partial
from itertools import count
from typing import Any, cast

import httpx

from loadgen.failures import FailureKind
from loadgen.profile.models.targets.agents import A2ATarget
from loadgen.profile.models.targets.base import AGENT
from loadgen.profile.templates import render, render_url
from loadgen.targets.core.attempt import Call
from loadgen.targets.core.caller import Caller
from loadgen.targets.core.context import Ended
from loadgen.targets.core.requests import build_request
from loadgen.targets.core.target import Target
from loadgen.targets.tools.toolbox import Tools
from loadgen.wire.agents.a2a import INPUT_REQUIRED, A2AReader, A2AReply
from loadgen.wire.agents.a2a_client import CARD_PATH, Card, Mode, read_card
from loadgen.wire.core import jsonrpc
from loadgen.wire.core.body_reader import BodyReader
from loadgen.wire.core.reply import Reply


class A2AAgent(Target[A2ATarget]):
    def __init__(self, settings: A2ATarget, caller: Caller, tools: Tools) -> None:
        super().__init__(settings, caller, tools)
        self._numbers = count(1)
        self._last = A2AReply()

    def take_turn(self, message: str, values: Mapping[str, Any]) -> Reply:
        target, caller, last = self.settings, self.caller, self._last
        base = httpx.URL(render_url(target.url, values))
        headers = {name: render(value, values) for name, value in target.headers.items()}
        card = caller.fetch_once("the agent card", partial(self._fetch_card, base, headers))
        usual: Mode = "stream" if card.streams else "wait"
        mode = usual if target.mode == "auto" else target.mode
        resumed = last if last.state == INPUT_REQUIRED else None
        ids = {"messageId": caller.new_id(), "contextId": last.context}
        ids["taskId"] = resumed.task if resumed else None
        url, headers = str(_endpoint(base, card)), card.headers | headers

        def ask(method: str, params: dict[str, Any], polls: bool) -> A2AReply:
            body = jsonrpc.request(method, params, next(self._numbers))
            reader = partial(A2AReader, resumed, waited=mode == "wait" and not polls)
            request = build_request("POST", url, headers, body)
            reply = caller.answer(Call(AGENT, request, reader, target.url, polls=polls))
            return cast(A2AReply, reply)

        reply = ask(*card.send(mode, message, {k: v for k, v in ids.items() if v}), polls=False)
        while reply.pending and reply.task:
            caller.pause(target.poll, f"while the agent's task was still {reply.state}")
            reply = ask(*card.get(reply.task), polls=True)
        reply.context = reply.context or last.context
        self._last = reply
        return reply

    def _fetch_card(self, base: httpx.URL, headers: dict[str, str]) -> Card:
        if not base.path.endswith(".json"):
            base = base.copy_with(path=base.path.rstrip("/") + CARD_PATH)
        request = build_request("GET", str(base), headers, None)
        call = Call(AGENT, request, BodyReader, self.settings.url, preparatory=True)
        reply = self.caller.call(call).reply
        if failure := reply.failure:
            reason = f"no agent card, {failure.reason}"
            raise Ended(failure.kind, reason, f"GET {base.path}: {failure}")
        card = read_card(reply.data)
        if card is None or not _is_url(card.url):
            reason = "the agent card has no JSON-RPC interface of A2A 1.0 or 0.3"
            raise Ended(FailureKind.MALFORMED, reason, reply.text)
        return card


def _is_url(text: str) -> bool:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        return False
    # In "localhost:9999/a2a" the host reads as a scheme, and what follows it is no path.
    return not url.scheme or url.raw_path.startswith(b"/")


def _endpoint(base: httpx.URL, card: Card) -> httpx.URL:
    """The card's path at the profile's origin.

    A card may name production, or an address behind a proxy. Neither the profile's credentials
    nor its load may go to a host that it does not name.
    """
    named = base.join(card.url)
    path = named.raw_path
    if base.query and not named.query:
        path += b"?" + base.query
    return base.copy_with(raw_path=path)
