import json
from random import Random

import pytest
from jsonschema import Draft202012Validator

from loadgen.errors import BadInput
from loadgen.importers.detect import draft_from
from loadgen.profile.load import load_file
from tests.harness import lines_of
from tests.importers.exports import EXPORTS, SAID, sessions
from tests.importers.mutation import ROUNDS, mutated
from tests.importers.test_import import imported, jaeger

ANSWERS = [{"id": "t", "ground_truth": [{"maps.route": {"stops": [["a"]]}}]}]


def bfcl(**properties):
    function = {"name": "maps.route", "parameters": {"type": "dict", "properties": properties}}
    return [{"id": "t", "question": [[{"role": "user", "content": SAID}]], "function": [function]}]


def imported_bfcl(tmp_path, tasks):
    (tmp_path / "source_answers.json").write_text(json.dumps(ANSWERS))
    imported(tmp_path, json.dumps(tasks))
    return lines_of(tmp_path / "p.tasks.jsonl")[0]


def test_a_languages_types_become_json_schemas_at_any_depth(tmp_path):
    tasks = bfcl(
        stops={"type": "ArrayList", "items": {"type": "String"}},
        type={"anyOf": [{"type": "long"}, {"type": ["double", "float", "None"]}]},
        tolls={
            "type": "HashMap",
            "additionalProperties": {"type": "Boolean"},
            "default": {"type": "x"},
        },
    )
    assert imported_bfcl(tmp_path, tasks)["tools"][0]["parameters"]["properties"] == {
        "stops": {"type": "array", "items": {"type": "string"}},
        "type": {"anyOf": [{"type": "integer"}, {"type": ["number", "null"]}]},
        "tolls": {
            "type": "object",
            "additionalProperties": {"type": "boolean"},
            "default": {"type": "x"},
        },
    }


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        (
            bfcl(stops={"type": "Route"}),
            r"\"t\" .* not JSON Schema \('Route' at \$.properties.stops",
        ),
        (bfcl(stops={"type": "dict", "required": True}), "not JSON Schema"),
        ([bfcl()[0] | {"function": []}], 'expects a call of "maps.route", which it does not offer'),
        ([{"conversations": [{"from": "human", "value": ["a"]}]}], "conversation 1 is not text"),
        ([{"simulations": []}], "results of tau2-bench; name it in `benchmark.results`"),
    ],
)
def test_what_would_not_run_is_refused_with_the_cause(tmp_path, tasks, message):
    with pytest.raises(BadInput, match=message):
        imported_bfcl(tmp_path, tasks)
    assert list(tmp_path.glob("p.*")) == []


def test_one_conversation_stays_one_row_whatever_its_profile_is_named(tmp_path):
    chat = [{"from": "human", "value": text} for text in (SAID, "two")]
    (tmp_path / "chat.json").write_text(json.dumps({"conversations": chat}))
    out = tmp_path / "${HOME} {{ x }}.yaml"
    draft_from(tmp_path / "chat.json", out, None).write()
    assert [row["said"] for row in load_file(out).data["depth 2"].rows] == [[SAID, "two"]]


def sources():
    yield json.loads(EXPORTS["OTLP"](sessions(1)))
    yield json.loads(EXPORTS["Phoenix API"](sessions(10)))
    yield json.loads(EXPORTS["Phoenix OTLP API"](sessions(1)))
    yield json.loads(EXPORTS["frame as JSON"](sessions(1)))
    yield {"data": [{"spans": json.loads(jaeger())["data"][0]["spans"][:5]}]}
    yield [{"conversations": [{"from": "human", "value": SAID}] * n} for n in (1, 2)]
    yield bfcl(stops={"type": "tuple", "items": {"type": "any"}}, fast={"type": "bool"})


def test_a_damaged_source_gives_a_valid_profile_or_is_refused(tmp_path):
    (tmp_path / "source_answers.json").write_text(json.dumps(ANSWERS))
    source, valid, cases = tmp_path / "source.json", 0, list(sources()) * 10 * ROUNDS
    for seed, whole in enumerate(cases):
        source.write_text(json.dumps(mutated(whole, Random(seed))))
        try:
            draft = draft_from(source, tmp_path / "p.yaml", None)
        except BadInput as error:
            assert str(error).startswith(str(source)), seed
            continue
        written = draft.write()
        loaded = load_file(tmp_path / "p.yaml")
        assert loaded.document.variables == {}, seed
        for row in (row for data in loaded.data.values() for row in data.rows):
            for tool in row.get("tools", ()):
                Draft202012Validator.check_schema(tool["parameters"])
        valid += 1
        for path in written:
            path.unlink()
    assert 0.1 < valid / len(cases) < 0.9
