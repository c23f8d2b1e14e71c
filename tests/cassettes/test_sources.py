"""A recording that cannot be replayed is refused with its cause, and the line that names it."""

import json

import pytest

from loadgen.cassettes.sources import recordings_of
from loadgen.errors import BadInput
from loadgen.profile.load import load
from tests.gateway.rig import source

HEADER = {"format": 1, "recorded": "", "dependencies": {"model": "model"}, "calls": 1, "tasks": {}}
CALL = {"dependency": "model", "method": "POST", "target": "/"}


def lines(*values):
    return "".join(f"{json.dumps(value)}\n" for value in values)


def opened(**dependency):
    return recordings_of(load(source({"model": {"kind": "openai", "listen": 1} | dependency})))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "holds no recording"),
        ("", "is empty"),
        ("\x00\x01", "line 1 is damaged"),
        (lines(HEADER, CALL)[:-9], "line 2 is damaged"),
        (lines(HEADER), "it has 0 of 1 calls"),
        (lines(HEADER, CALL | {"task": "x"}), "line 2 is damaged"),
        (lines(HEADER, CALL | {"headers": {"link": "a\r\nb"}}), "line 2 is damaged"),
        (lines(HEADER, CALL | {"binary": True, "parts": [[0, "?"]]}), "not base64"),
        (lines({"format": 2, "all": "else is new"}), "format 2 is from a newer loadgen"),
        (lines(HEADER | {"calls": 0}), "holds no call;"),
        (lines(HEADER | {"dependencies": {"model": "mcp"}}, CALL), "recorded as an MCP server"),
        (
            lines(HEADER | {"dependencies": {"llm": "model"}}, CALL | {"dependency": "llm"}),
            'no call to "model", only to llm',
        ),
    ],
)
def test_a_bad_recording_is_refused(tmp_path, text, cause):
    if text is not None:
        (tmp_path / "recording.jsonl").write_text(text)
    with pytest.raises(BadInput, match=rf"^p\.yaml:\d+: replay: .*{cause}"):
        opened(replay=str(tmp_path))


def test_a_field_that_a_later_release_adds_is_passed_over(tmp_path):
    (tmp_path / "recording.jsonl").write_text(lines(HEADER | {"new": 1}, CALL | {"new": 1}))
    assert len(opened(replay=str(tmp_path))["model"].calls) == 1


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"replay": "r", "upstream": "http://127.0.0.1:2"}, "on_miss: upstream"),
        ({"replay": {"recording": "r", "on_miss": "upstream"}}, "no `upstream`"),
        ({"replay": {"recording": "r", "queue": 1}}, "without a `capacity`"),
        ({"replay": "r", "simulate": {}}, "do not go together"),
    ],
)
def test_keys_that_do_not_go_with_replay_are_refused(keys, cause):
    with pytest.raises(BadInput, match=cause):
        opened(**keys)
