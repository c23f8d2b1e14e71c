"""What a row would break in mid-run is refused when the profile loads."""

import json

import pytest

from loadgen.errors import BadInput
from loadgen.profile.load import Source, load

GOOD_ROW = {"q": "Hi", "a": "#### 7", "host": "127.0.0.1:81", "meta": {"n": 2}, "ok": [1]}
URL = "http://127.0.0.1:8000/chat"


def loaded(bad, target=None, **task):
    turn = {"say": "{{ q }}"} | task.pop("turn", {})
    profile = {
        "target": {"kind": "http", "url": URL} | (target or {}),
        "tasks": [{"name": "t", "data": "r.jsonl", "turns": [turn]} | task],
        "stages": [{"name": "s", "users": 1}],
    }
    rows = "\n".join(map(json.dumps, [GOOD_ROW, GOOD_ROW, GOOD_ROW | bad]))
    return load(Source("p.yaml", json.dumps(profile, indent=1), ".", {"r.jsonl": rows}), {})


def expect(**check):
    return {"turn": {"expect": [check]}}


LAST = "{{ a.split('####')[-1] }}"
MODEL = {"kind": "openai", "model": "m"}
CALLS = [{"name": "f", "args": {"x": "{{ ok }}"}}]


@pytest.mark.parametrize(
    ("bad", "profile", "cause"),
    [
        ({"a": "#### 1,000"}, expect(number=LAST), '" 1,000", which is not a number'),
        ({"a": "#### nan"}, expect(number=LAST), "not a number"),
        ({"a": "x"}, expect(number="{{ n }}") | {"vars": {"n": LAST}}, "not a number"),
        ({"a": "#### "}, expect(contains=LAST), "empty text"),
        ({"a": "####"}, expect(regex=LAST), "empty pattern"),
        ({"q": "z"}, expect(regex="[{{ q[0] }}-y]"), "bad character range"),
        ({"meta": {}}, expect(equals={"n": "{{ meta.n }}"}), "no attribute 'n'"),
        ({"meta": {"n": 0}}, {"turn": {"say": "{{ 1 / meta.n }} {{ turn }}"}}, "division by zero"),
        ({"meta": {"n": 10**9}}, {"turn": {"say": "{{ q * meta.n }}"}}, "limit of 50,000,000"),
        ({"a": None}, {"turn": {"say": "{{ q | default('') }} {{ a }}"}}, "'a' is undefined"),
        ({"q": "a\nb"}, {"target": {"headers": {"X-Q": "{{ q }}"}}}, "line break"),
        ({"host": "my host"}, {"target": {"url": "http://{{ host }}/"}}, "no valid scheme, host"),
        ({"host": "h:99999"}, {"target": {"url": "http://{{ host }}/"}}, "out of range"),
        ({"q": "é" * 20_000}, {"target": {"url": URL + "?q={{ q }}"}}, "65,536 characters"),
        ({"ok": 1}, expect(calls=CALLS) | {"target": MODEL, "tools": [{"name": "f"}]}, "array"),
    ],
    ids=range(15),
)
def test_a_row_that_would_fail_in_mid_run_is_refused_with_its_line(bad, profile, cause):
    loaded({}, **profile)
    with pytest.raises(BadInput, match=rf"p.yaml:\d+: \w+: fails with r.jsonl:3: .*{cause}"):
        loaded(bad, **profile)


def test_a_template_that_fails_beside_a_plain_cell_is_refused():
    with pytest.raises(BadInput, match=r"say: fails with r.jsonl:1: .*not callable"):
        loaded({}, turn={"say": "{{ q }} {{ 0(1) }}"})


def test_what_only_the_run_can_know_is_not_guessed_at():
    turns = [
        {"say": "{{ q }}", "save": {"n": {"regex": "[0-9]+"}}},
        {"say": "{{ meta.n / (n | int) }} {{ 6 / (turn - 1) }}", "vars": {"m": "{{ n }}"}},
        {"say": "{{ ok[m | int - 5] }}", "expect": [{"number": "{{ meta.n }}{{ n }}"}]},
    ]
    assert len(loaded({}, turns=turns, vars={"n": 0}).data["t"].rows) == 3


def test_a_key_of_a_body_is_not_taken_for_a_check():
    assert loaded({}, {"body": {"number": "{{ q | upper }}", "headers": {"a": "{{ q }}\n"}}})


def test_half_an_emoji_is_sent_as_the_replacement_character_with_a_warning():
    result = loaded({"q": "cut \ud83d, whole 😀"})
    assert result.data["t"].values(2)["q"] == "cut \ufffd, whole 😀"
    assert [each[:36] for each in result.source.warnings] == [
        "r.jsonl:3: holds half of a character"
    ]


def test_a_template_past_a_limit_is_refused_whatever_the_row():
    with pytest.raises(BadInput, match=r"p.yaml:\d+: say: it goes past the limit .*; ask for less"):
        loaded({}, turn={"say": "{{ 9 ** (9 ** 9) }}"})


def test_an_account_that_no_header_can_carry_is_refused_and_not_quoted():
    profile = {
        "target": {"kind": "http", "url": URL, "headers": {"X-Key": "{{ account.key }}"}},
        "accounts": {"file": "a.csv"},
        "tasks": [{"name": "t", "turns": [{"say": "Hi"}]}],
        "stages": [{"name": "s", "users": 1, "tasks": 1}],
    }
    files = {"a.csv": 'user,key\nann,one\nbob,"wrapped\nsecret"\n'}
    with pytest.raises(BadInput, match=r'a.csv:3: "key" holds a line break') as caught:
        load(Source("p.yaml", json.dumps(profile), ".", files), {})
    assert "wrapped" not in str(caught.value)
