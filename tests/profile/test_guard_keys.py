"""What a profile may say under `guards`."""

import pytest

from loadgen.gateway.guards.table import GUARDS
from loadgen.profile.models.guards import Guards
from tests.profile.test_load import read, refusal

PROFILE = """\
target: {kind: http, url: "http://127.0.0.1:8000/chat"}
tasks: [{name: t, turns: [{say: hi}]}]
dependencies:
  model: {kind: openai, listen: 9101, simulate: {}, guards: %s}
  search: {kind: http, listen: 9102, stub: {}}
stages:
  - {name: own, rate: 1, tasks: 1}
  - {name: other, rate: 1, tasks: 1, guards: %s}
"""


@pytest.mark.parametrize(
    ("guards", "words"),
    [
        ("{concurrency: 0}", "concurrency"),
        ("{concurrency: 1.5}", "concurrency"),
        ("{concurrency: .nan}", "concurrency"),
        ("{concurrency: true}", "not true or false"),
        ("{concurrency: 1, queue: -1}", "queue"),
        ("{queue: 5}", "nothing waits without `concurrency`"),
        ("{retry_budget: 1.5}", "not a share"),
        ("{retry_budget: -0.1}", "not a share"),
        ("{retry_budget: .nan}", "not a share"),
        ("{dedupe: true}", "a model has no writes"),
        ("{dedup: true}", 'did you mean "dedupe"'),
    ],
)
def test_an_impossible_guard_is_refused_with_its_line(guards, words):
    own, of_stage = (
        refusal(PROFILE % (guards, "{}")),
        refusal(PROFILE % ("{}", f"{{model: {guards}}}")),
    )
    assert own.startswith("p.yaml:4:") and words in own
    assert of_stage.startswith("p.yaml:8:") and words in of_stage


def test_a_stage_guards_only_what_can_be_guarded():
    assert 'did you mean "model"' in refusal(PROFILE % ("{}", "{modle: {cancel: true}}"))
    assert "no write to dedupe" in refusal(PROFILE % ("{}", "{search: {dedupe: true}}"))


@pytest.mark.parametrize(
    ("of_stage", "in_force"),
    [
        ("{search: {cancel: true}}", Guards(concurrency=2)),
        ("{model: {retry_budget: 0}}", Guards(retry_budget=0)),
        ("{model: {}}", None),
    ],
)
def test_a_stages_guards_stand_in_place_of_the_dependencys(of_stage, in_force):
    profile = read(PROFILE % ("{concurrency: 2}", of_stage)).profile
    found = [profile.guards_in_force(stage, "model") for stage in profile.stages]
    assert found == [Guards(concurrency=2), in_force]


def test_every_key_turns_on_a_guard():
    every = Guards.model_validate(dict.fromkeys(Guards.known_keys(), 1))
    assert set(every.active) == set(GUARDS) == set(Guards.known_keys()) - {"queue"}
