"""Seeded damage to a JSON value."""

import copy
import os

ROUNDS = int(os.environ.get("LOADGEN_FUZZ_ROUNDS", "1"))
_ODD = [None, True, 0, -1, 0.5, 10**30, 1e308, float("inf"), float("nan"), "", " ", "\n", "\ud83d"]
_ODD += [[], {}, [[]], [{}], {"a": {}}, "{{ x }}", "{% if", "${HOME}", "a: b # c", "1e999", "查"]


def _places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def mutated(value, random):
    """A copy with up to three parts removed, or replaced by an odd value or by another part."""
    value = copy.deepcopy(value)
    for _ in range(random.randint(1, 3)):
        if places := list(_places(value)):
            (holder, key), (other, other_key) = random.choices(places, k=2)
            if random.random() < 0.2:
                del holder[key]
            else:
                holder[key] = copy.deepcopy(random.choice([*_ODD, *[other[other_key]] * 6]))
    return value
