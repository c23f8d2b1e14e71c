import json
from random import Random

import pytest

from loadgen.profile.models.turns import Check
from loadgen.workload.checks import Answer, passes


def matches(made, wanted):
    calls = [(name, args if isinstance(args, str) else json.dumps(args)) for name, args in made]
    truth = [{"name": name, "args": args} for name, args in wanted]
    return passes(Check(calls="{{ truth }}"), Answer("", calls=calls), {"truth": truth}, {})


@pytest.mark.parametrize(
    ("args", "allowed", "right"),
    [
        ({"a": 5.0}, {"a": [5]}, True),
        ({"a": "5"}, {"a": [5]}, False),
        ({"a": True}, {"a": [1]}, False),
        ({"a": "new-york, NY"}, {"a": ["Boston", "New York NY"]}, True),
        ({"a": "York"}, {"a": ["New York"]}, False),
        ("", {"a": [1, ""]}, True),
        ({}, {"a": [1]}, False),
        ({"a": 2}, {"a": [1, ""]}, False),
        ({"a": 1, "b": 1}, {"a": [1]}, False),
        ({"a": [2, 1]}, {"a": [[1, 2]]}, False),
        ({"a": {"b": "X"}}, {"a": [{"b": ["x"], "c": ["", 1]}]}, True),
        ('{"a": 1', {"a": [1, ""]}, False),
    ],
)
def test_arguments(args, allowed, right):
    assert matches([("f", args)], [("f", allowed)]) is right


def test_calls_pair_off_one_to_one_in_any_order():
    one, two = ("f", {"a": 1}), ("f", {"a": 2})
    wanted = [("f", {"a": [1, 2]}), ("f", {"a": [1]})]
    assert matches([one, two], wanted)
    assert not matches([two, two], wanted)
    assert not matches([one], wanted)
    assert not matches([one, two, two], wanted)
    assert not matches([one, ("g", {"a": 2})], wanted)
    assert not matches([one], [])


def test_bfcl_answers_pass_their_own_tasks_and_no_other(public_data):
    random, before = Random(0), []

    def pick(allowed):
        if isinstance(allowed, dict):
            chosen = {name: random.choice(values) for name, values in allowed.items()}
            return {name: pick(value) for name, value in chosen.items() if value != ""}
        return list(map(pick, allowed)) if isinstance(allowed, list) else allowed

    for line in (public_data / "bfcl_v4_parallel_answers.json").read_text().splitlines():
        wanted = [pair for call in json.loads(line)["ground_truth"] for pair in call.items()]
        made = [(name, pick(args)) for name, args in random.sample(wanted, len(wanted))]
        assert matches(made, wanted)
        assert not matches(before, wanted)
        before = made
