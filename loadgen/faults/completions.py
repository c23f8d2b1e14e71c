"""Recognises a model's reply in a body, whatever its API, and puts other words into it."""

from typing import NamedTuple

import msgspec

from loadgen.wire.core import sse
from loadgen.wire.core.reply import Finish, Reply
from loadgen.wire.llm.apis import APIS, Api


class Completion(NamedTuple):
    """A model's complete reply, as bytes and as read."""

    api: Api
    body: bytes
    reply: Reply

    @property
    def streamed(self) -> bool:
        return self.reply.data is None

    def rewritten(self, said: Reply, finish: Finish | None = None) -> bytes:
        """Return the body with the text and tool calls of `said` in place of its own."""
        if self.streamed:
            events = sse.events_in(self.body, "text/event-stream") or []
            return self.api.server.reword_stream(events, said, finish)
        return msgspec.json.encode(self.api.server.reword(self.reply.data, said, finish))

    def with_text(self, text: str) -> Reply:
        return msgspec.structs.replace(self.reply, text=text)

    def with_arguments(self, place: int, arguments: str) -> Reply:
        calls = list(self.reply.tool_calls)
        calls[place] = msgspec.structs.replace(calls[place], arguments=arguments)
        return msgspec.structs.replace(self.reply, tool_calls=calls)


def read(body: bytes, content_type: str) -> Completion | None:
    """Read a body as a model's reply. Return None if it is not a complete, good one."""
    for api in APIS.values():
        reader = api.reader()
        reader.start(200, content_type)
        reader.feed(body, 0.0)
        if (reply := reader.finish()).error is None:
            return Completion(api, body, reply)
    return None
