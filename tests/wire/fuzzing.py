"""Seeded damage to bytes and to JSON values. LOADGEN_FUZZ multiplies the rounds of each test."""

import os
import re
import sys
import traceback
from random import Random

_ODD_VALUES = [
    None, True, 0, -1.5, 10**30, float("nan"), "", "m", "\ud83d", [], [None], [[]], {},
    {"text": {}}, {"type": []},
]  # fmt: skip
_ODD_BYTES = [
    b"\n", b"\r", b"\r\n", b"\n\n", b"\x00", b"\xff", b":", b'"', b"[" * 1500, b"9" * 30, b"%ff",
    b"\\ud83d", b"NaN", b"1e999", b"\xed\xa0\xbd", b"\xef\xbb\xbf",
]  # fmt: skip


def rounds(name, count):
    """A generator for each round. A failing round's seed is in the test's output."""
    for number in range(count * int(os.environ.get("LOADGEN_FUZZ", "1"))):
        print(seed := f"{name}/{number}")
        yield Random(seed)


def warped(value, random, chance=0.06):
    if random.random() < chance:
        return random.choice(_ODD_VALUES)
    if isinstance(value, dict):
        kept = (item for item in value.items() if random.random() > chance / 2)
        return {key: warped(item, random, chance) for key, item in kept}
    return [warped(item, random, chance) for item in value] if isinstance(value, list) else value


def damaged(data, random):
    if random.random() < 0.1 and (texts := list(re.finditer(rb'(?<=: )"\w*"', data))):
        # Around Python's limit, where a value can be decoded and yet not encoded again.
        text, depth = random.choice(texts), random.randrange(300, 1000)
        return data[: text.start()] + b"[" * depth + b"]" * depth + data[text.end() :]
    for _ in range(random.randrange(3)):
        at, other = (random.randrange(len(data) + 1) for _ in range(2))
        filling = random.choice([b"", data[other : other + 40], random.choice(_ODD_BYTES)])
        data = data[:at] + filling + data[at + random.choice([0, 1, 9]) :]
    return data


def deepest_values():
    """JSON of each depth from some way under what is left of the stack, to beyond it."""
    left = sys.getrecursionlimit() - len(traceback.extract_stack())
    return (b"[" * depth + b"]" * depth for depth in range(left - 50, left))


def pieces_of(data, random):
    cuts = sorted(random.choices(range(len(data) + 1), k=random.choice([1, 3, 12])))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]
