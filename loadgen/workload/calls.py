"""Compares a model's tool calls with the expected ones, as the Berkeley leaderboard (BFCL) does."""

import re
from collections.abc import Sequence
from typing import Any

from loadgen.profile.models.calls import WantedCall

_IGNORED = re.compile(r"[ ,./\-_*^]")


def calls_match(made: Sequence[tuple[str, Any]], wanted: Sequence[WantedCall]) -> bool:
    """Whether the calls made can be paired off with the wanted ones, in any order."""
    if len(made) != len(wanted):
        return False
    fitting = [
        [p for p, (name, args) in enumerate(made) if name == call.name and _fit(args, call.args)]
        for call in wanted
    ]
    partners: dict[int, int] = {}

    def pair(call: int, tried: set[int]) -> bool:
        """Finds a partner for a wanted call, undoing an earlier pair if that frees one."""
        for place in fitting[call]:
            if place not in tried:
                tried.add(place)
                if place not in partners or pair(partners[place], tried):
                    partners[place] = call
                    return True
        return False

    return all(pair(call, set()) for call in range(len(wanted)))


def _fit(args: Any, allowed: dict[str, Any]) -> bool:
    if not isinstance(args, dict) or not args.keys() <= allowed.keys():
        return False
    for name, values in allowed.items():
        values = values if isinstance(values, list) else [values]
        if not (any(_same(args[name], each) for each in values) if name in args else "" in values):
            return False
    return True


def _same(given: Any, allowed: Any) -> bool:
    if isinstance(allowed, dict):  # its keys list their allowed values in turn
        return _fit(given, allowed)
    if isinstance(allowed, list):
        alike = isinstance(given, list) and len(given) == len(allowed)
        return alike and all(map(_same, given, allowed))
    if isinstance(allowed, str) and isinstance(given, str):
        return _plain(given) == _plain(allowed)
    return bool(given == allowed) and isinstance(given, bool) == isinstance(allowed, bool)


def _plain(text: str) -> str:
    return _IGNORED.sub("", text).lower().replace("'", '"')
