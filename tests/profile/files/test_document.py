import pytest

from loadgen.errors import BadInput
from loadgen.profile.files import document
from loadgen.profile.files.document import Document
from loadgen.profile.load import Source, load
from tests.harness import ROOT


def warnings_for(text):
    return Document("p.yaml", text, {}).warnings


@pytest.mark.parametrize(
    "line",
    [
        "contains: order #123",
        "say: Où est order # 123?",
        "say: Where is order #{{ id }}?",
        "say: I like #python",
        "say: Two\n  lines #1",
        "body: \n  color: #fff\n  size: 1",
        "vars:\n  ids:\n  - ticket #7",
    ],
)
def test_a_value_that_a_comment_cuts_gets_a_warning(line):
    number = 2 + line[: line.index("#")].count("\n")
    [warning] = warnings_for(f"# 😀\n{line}\n")
    assert warning.startswith(f'p.yaml:{number}: " #" starts a comment')


@pytest.mark.parametrize(
    "line",
    [
        "contains: order  #123",
        'contains: "order #123" #why',
        "contains: order#123",
        "say: Hello # the greeting",
        "say: |\n  order #123",
        "duration: 5m #5 minutes",
        "kind: http #or openai",
        "body:\n  max_tokens: 100 #1 page\n  model: small #cheap",
        "body: #what is sent\n  a: 1",
    ],
)
def test_an_ordinary_comment_gets_none(line):
    assert warnings_for(f"{line}\n") == []


def test_the_warning_reaches_the_user_once():
    smoke = (ROOT / "profiles/smoke.yaml").read_text()
    source = Source("p.yaml", smoke.replace("name: smoke", "name: smoke #2", 1), ".")
    load(source)
    assert len(load(source).source.warnings) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"a: &a {'x' * 400}\nb: [{'*a,' * 50}]", ":1: expands to more than 10,000 characters"),
        ("a: &a {b: 1, c: 2, d: 3}\ne: {<<: [" + "*a," * 50 + "]}", "than 10,000 characters"),
        ("a:\n" + "- 1\n" * 200 + "] is never reached", ":100: expands to more than"),
    ],
    ids=["long text", "merges", "values"],
)
def test_a_profile_that_expands_past_a_limit_is_refused(monkeypatch, text, message):
    monkeypatch.setattr(document, "MAX_CHARACTERS", 10_000)
    monkeypatch.setattr(document, "MAX_VALUES", 100)
    with pytest.raises(BadInput, match=message):
        Document("p.yaml", text, {})
