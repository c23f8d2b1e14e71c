"""Makes recordings of a scripted model, in each API, and plays live tasks against them."""

import json
from random import Random
from uuid import UUID

import msgspec

from loadgen.cassettes.format import RecordedCall, RecordedTask, Recording, RecordingHeader
from loadgen.cassettes.player import Miss, Player, ReplayQuery
from loadgen.wire.core import sse
from loadgen.wire.core.reply import ToolCall, ToolResult, ToolSpec, Usage
from loadgen.wire.llm.apis import APIS
from loadgen.workload.marks import Marks

OLD, NEW = Marks("recorded"), Marks("live")
TOOLS = [ToolSpec("lookup", "Look up an order.", {"type": "object"})]
IDS = Random()  # conftest.py seeds it for each test


def uuid4():
    return UUID(int=IDS.getrandbits(128), version=4)


def owner(place):
    return NEW.owners(NEW.mark(0, place).encode())[0]


class Chat:
    """The requests and replies of one API."""

    def __init__(self, api="openai", stream=True):
        self.api, self.stream = APIS[api], stream
        self.content_type = "text/event-stream" if stream else "application/json"

    def request(self, turns, system="Be brief."):
        turns = [{"role": "user", "content": t} if isinstance(t, str) else t for t in turns]
        asked = self.api.client.request(system, turns, TOOLS, self.stream)
        return json.loads(msgspec.json.encode({"model": "m"} | asked))

    def parts(self, text, args=None):
        """A reply whose text comes three characters at a time."""
        calls = [ToolCall(f"call_{uuid4().hex}", "lookup", json.dumps(args))] if args else []
        if not self.stream:
            return [self.api.server.completion("m", text, calls, Usage(7, 3)).decode()]
        pieces = [text[at : at + 3] for at in range(0, len(text), 3)]
        body = self.api.server.stream("m", pieces, calls, Usage(7, 3)).joined()
        return [event.decode() for event in sse.events_in(body, self.content_type)]

    def call(self, number, turns, text, args=None, **more):
        return RecordedCall(
            dependency="model",
            task=None if number is None else OLD.mark(0, number),
            method="POST",
            target=self.api.client.PATH,
            request=self.request(turns, **more),
            status=200,
            headers={"content-type": self.content_type},
            parts=[(0.0, part) for part in self.parts(text, args)],
        )

    def read(self, parts):
        reader = self.api.reader()
        reader.start(200, self.content_type)
        for _, part in parts:
            reader.feed(part if isinstance(part, bytes) else part.encode(), 0.0)
        reply = reader.finish()
        assert reply.failure is None
        return reply

    def with_result(self, turns, reply, text):
        result = ToolResult(reply.tool_calls[0].id, text, False)
        client = self.api.client
        return [*turns, *client.sent_back(reply.message), *client.results([result])]

    def play(self, player, place, turns, **more):
        asker = None if place is None else owner(place)
        request = self.request(turns, **more)
        return player.play(ReplayQuery("model", "POST", self.api.client.PATH, request, asker))

    def ask(self, player, place, turns, **more):
        """The decoded reply, or None for a miss."""
        played = self.play(player, place, turns, **more)
        return None if isinstance(played, Miss) else self.read(played.parts)


def tool_call(number, method, target, reply, request=None, **more):
    more = {"status": 200, "headers": {"content-type": "application/json"}} | more
    return RecordedCall(
        dependency="shop",
        task=OLD.mark(0, number),
        method=method,
        target=target,
        request=request,
        parts=[(0.0, json.dumps(reply))],
        **more,
    )


def player_of(calls, failed=(), names=None):
    tasks = {}
    for id_ in {call.task for call in calls} - {None}:
        place = OLD.owners(id_.encode())[0].place
        marks = {OLD.mark(0, place, slot): slot for slot in range(3)}
        name = names[place] if names else "task"
        tasks[id_] = RecordedTask(name, place not in failed, marks=marks)
    kinds = {"model": "model", "shop": "http"}
    header = RecordingHeader(format=1, recorded="", dependencies=kinds, calls=0, tasks=tasks)
    player = Player(Recording(header, calls), dict.fromkeys(kinds, ()))
    player.begin(NEW, 0)
    return player
