"""What the reference agent keeps in mind, and what it takes on trust."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from random import Random
from typing import Any

from loadgen.sandbox.client import Hopeless
from loadgen.sandbox.words import ids_in
from loadgen.workload.tokens import TOKEN_CHARS

_MAX_READS = 5

Turn = list[Any]  # the user's message, and every message that followed from it


@dataclass(frozen=True)
class Habits:
    window: int | None = None  # tokens of earlier turns that it shows its model
    trusts: bool = True  # it takes a lookup's first reply as true
    guesses: bool = False  # with no id in view it makes one up, and does not ask


def within(window: int | None, turns: list[Turn]) -> list[Turn]:
    """The latest whole turns that fit."""
    if window is None:
        return turns
    room = window * TOKEN_CHARS
    for place in reversed(range(len(turns))):
        room -= sum(len(message.get("content") or "") for message in turns[place])
        if room < 0:
            return turns[place + 1 :]
    return turns


def assumed(turns: list[Turn], random: Random) -> Turn:
    """A message that the user never sent, where none of theirs in view holds an id."""
    if any(ids_in(turn[0]["content"]) for turn in turns):
        return []
    return [{"role": "user", "content": f"It is about A-{random.randrange(10_000, 100_000)}."}]


async def confirmed(read: Callable[[], Awaitable[str]]) -> str:
    """Reads until two replies agree."""
    seen = set()
    for _ in range(_MAX_READS):
        if (reply := await read()) in seen:
            return reply
        seen.add(reply)
    raise Hopeless(f"no two of {_MAX_READS} replies agree")
