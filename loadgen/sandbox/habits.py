"""Weaknesses that the reference agent can be given: a short memory, guessing and blind trust."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from random import Random
from typing import Any

from loadgen.sandbox.client import NotRetryable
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
    """Return the latest whole turns that fit in a window of this many tokens."""
    if window is None:
        return turns
    room = window * TOKEN_CHARS
    for place in reversed(range(len(turns))):
        room -= sum(len(message.get("content") or "") for message in turns[place])
        if room < 0:
            return turns[place + 1 :]
    return turns


def assumed(turns: list[Turn], random: Random) -> Turn:
    """Return a made-up user message with an id, if none of the user's own holds one."""
    if any(ids_in(turn[0]["content"]) for turn in turns):
        return []
    return [{"role": "user", "content": f"It is about A-{random.randrange(10_000, 100_000)}."}]


async def confirmed(read: Callable[[], Awaitable[str]]) -> str:
    """Read until two replies agree, and return that reply."""
    seen = set()
    for _ in range(_MAX_READS):
        if (reply := await read()) in seen:
            return reply
        seen.add(reply)
    raise NotRetryable(f"no two of {_MAX_READS} replies agree")
