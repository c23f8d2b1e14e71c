"""Seeded inputs for the parsers of profiles and tables: each is read, or refused as bad input."""

import json
import math
from contextlib import suppress
from fractions import Fraction
from random import Random

import pytest
from pydantic import TypeAdapter, ValidationError

from loadgen.errors import BadInput
from loadgen.profile.files.cells import numbers
from loadgen.profile.files.tables import read_table
from loadgen.profile.load import Source, load
from loadgen.profile.models.files import TableKeys
from loadgen.profile.models.values import Duration, format_seconds
from loadgen.profile.template_limits import TemplateTooLarge
from loadgen.profile.templates import render, render_json, variables_in
from loadgen.targets.core.requests import encode_json
from loadgen.workload.checks import Answer, passes

DURATION = TypeAdapter(Duration, config={"allow_inf_nan": False})  # as in every model
UNITS_S = {"d": 86400, "h": 3600, "min": 60, "m": 60, "s": 1, "sec": 1, "ms": Fraction(1, 1000)}
ATOMS = ["q", "n", "items", "row", "0", "2", "-1", "9999999999", "1e308", "none", "'x'"]
ATOMS += ["'%s'", "'\\ud83d'", "[]", "{'a': 1}", "range(3)", "lipsum"]
FILTERS = ["int", "float", "list", "first", "join", "tojson", "length", "sum", "round", "center"]
FILTERS += ["map('int')", "batch(2)", "indent", "default", "random", "items", "nothing"]


def expression(random, depth=3):
    if not depth or random.random() < 0.3:
        return random.choice(ATOMS)
    a, b = expression(random, depth - 1), expression(random, depth - 1)
    name, operator = random.choice(FILTERS), random.choice(["*", "**", "+", "/", "%", "~", "if"])
    shapes = [f"({a} {operator} {b})", f"({a} | {name})", f"({a} | {name}({b}))", f"{a}[{b}]"]
    return random.choice([*shapes, f"{a}({b})", f"range({a})"])


def template(random):
    a, b = expression(random), expression(random)
    shapes = [f"{{{{ {a} }}}}", f"{{{{- {a} -}}}}", f"a {{{{ {a} }}}} {{{{ {b} }}}}"]
    text = random.choice([*shapes, f"{{% for x in {a} %}}{{{{ {b} }}}}{{% endfor %}}"])
    if random.random() < 0.2:
        at = random.randrange(len(text))
        text = text[:at] + random.choice(["", "{{", "}}", "{%", "'", "\\", "("]) + text[at + 1 :]
    return text


def with_check(key, text):
    rows = [{"q": q, "n": n, "items": [n] * n} for q, n in (("3", 2), ("a b", 0))]
    turn = {"say": "{{ q }}", "expect": [{key: text}]}
    profile = {
        "target": {"kind": "http", "url": "http://127.0.0.1:8000/chat"},
        "tasks": [{"name": "t", "data": "r", "turns": [turn]}],
        "stages": [{"name": "s", "users": 1}],
    }
    return load(Source("p.yaml", json.dumps(profile), ".", {"r": json.dumps(rows)}), {})


def try_a_template(random):
    """A profile that loads must then fill in its template with every row."""
    text = template(random)
    try:
        loaded = with_check(random.choice(["contains", "number", "regex", "equals"]), text)
    except BadInput:
        return
    if "random" not in text and "lipsum" not in text and variables_in(text):
        check = loaded.profile.tasks[0].turns[0].expect[0]
        for place in range(2):
            passes(check, Answer("3"), loaded.data["t"].values(place), {})


def try_a_duration(random):
    amounts = {unit: Fraction(random.randrange(10**4), 100) for unit in UNITS_S}
    parts = random.sample(sorted(amounts.items()), random.randint(1, 3))
    gap = random.choice(["", " "])
    text = gap.join(f"{float(amount):g}{gap}{unit}" for unit, amount in parts)
    found_s = DURATION.validate_python(random.choice([text, text.upper()]))
    assert found_s == pytest.approx(sum(amount * UNITS_S[unit] for unit, amount in parts))
    assert DURATION.validate_python(format_seconds(found_s)) == pytest.approx(found_s, abs=1e-6)
    pieces = [*UNITS_S, "1", "0", ".", ",", "-", " ", "e", "\u0663", "\xb2", "9" * 400]
    with suppress(ValidationError):
        assert 0 <= DURATION.validate_python("".join(random.choices(pieces, k=4))) < math.inf


def json_value(random, depth=3):
    if not depth or random.random() < 0.2:
        return random.choice(["q", "id", "1,5", "\ud83d", 1, 1e300, math.nan, None, True])
    parts = [json_value(random, depth - 1) for _ in range(random.randrange(4))]
    keys = random.sample(["q", "id", "0", "1", "data", "columns", "index", "schema"], len(parts))
    return random.choice([parts, dict(zip(keys, parts, strict=True))])


def try_a_table(random):
    pieces = ["q", "id", "1", "1,5", *',;\t|"\n\n\n#{}[]: \\\x1f\ufeff', "sep=", "```", "Total"]
    text = random.choice(
        [json.dumps(json_value(random)), "".join(random.choices(pieces, k=random.randrange(25)))]
    )
    keys = TableKeys.model_construct(
        quoted=random.choice([None, None, True, False]),
        orient=random.choice([None, None, None, "records", "columns", "index"]),
    )
    try:
        table = read_table("t", text, random.choice([["q", "id"], []]), keys)
        assert len(table.rows) == len(table.lines)
        assert all(set(row) <= set(table.columns) for row in table.rows)
        encode_json(table.rows)
        for column in table.columns:
            numbers(table, column)
    except BadInput as error:
        assert str(error).startswith("t:")


@pytest.mark.parametrize(
    ("attempt", "seeds"), [(try_a_template, 100), (try_a_duration, 1000), (try_a_table, 3000)]
)
def test_no_input_crashes_or_hangs(attempt, seeds):
    for seed in range(seeds):
        try:
            attempt(Random(seed))
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise


@pytest.mark.parametrize(
    "text",
    [
        "{{ 9 ** (9 ** 9) }}",
        "{{ 'x' * 10 ** 12 }}",
        "{{ 10 ** 12 * [0] }}",
        "{{ ['x' * 10 ** 6] * 10 ** 6 }}",
        "{{ 'x' | center(10 ** 12) }}",
        "{{ 'x'.zfill(10 ** 12) }}",
        "{{ [1] | slice(10 ** 12) | list }}",
        "{{ 1 | round(-(10 ** 12)) }}",
        "{{ lipsum(10 ** 12) }}",
        "{% set r = range(10 ** 5) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
        "{% for a in range(999) %}{{ 'x' * 10 ** 6 }}{% endfor %}",
        "{% macro f(n) %}{{ n and [f(n - 1), f(n - 1)] and 0 }}{% endmacro %}{{ f(60) }}",
    ],
)
def test_a_template_that_asks_for_too_much_is_an_error(text, monkeypatch):
    monkeypatch.setattr("loadgen.profile.template_limits.MAX_STEPS", 1000)
    with pytest.raises(TemplateTooLarge):
        render_json(text, {})


@pytest.mark.parametrize(
    "text",
    [
        "{{ (1 if 'a'[2]) | indent }} {{ q }}",
        "{% for x in none[2] ~ q %}{% endfor %}",
        "{% for x in q %}" * 30 + "{% endfor %}" * 30,
        "{{ " + "9" * 5000 + " }}",
    ],
    ids=range(4),
)
def test_a_template_that_fails_while_it_is_compiled_is_refused(text):
    with pytest.raises(BadInput, match=r"p.yaml:1: "):
        with_check("contains", text)


def test_the_limits_leave_ordinary_templates_as_they_are():
    loop = "{% for x in xs if x %}{{ loop.index }}/{{ loop.length }}:{{ x * 2 ** 3 }} {% endfor %}"
    assert render(loop, {"xs": [1, 0, "a"]}) == "1/2:8 2/2:aaaaaaaa "
    assert render("{{ 123456.7 | round | int }} {{ 'a' | center(3) }}", {}) == "123457  a "
    assert render_json(["{{- n -}}", "{{- n }}"], {"n": 5}) == [5, 5]


def test_long_inputs_do_not_make_a_pattern_backtrack():
    """Each would take hours if a pattern's time grew with the square of its length."""
    size = 300_000
    for text in ("1" * size, "1s " * (size // 3) + "x", "1" + " " * size + "x"):
        with pytest.raises(ValidationError):
            DURATION.validate_python(text)
    for cell in ("1" * size + "x", "1" + ",000" * (size // 4) + "x", "[" + " " * size + "x"):
        with pytest.raises(BadInput):
            numbers(read_table("t", f'q\n"{cell}"', ["q"]), "q")
