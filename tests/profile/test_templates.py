"""Templates that skip Jinja give what Jinja gives."""

import re
from urllib.parse import quote

import httpx
import pytest
from jinja2 import Environment, StrictUndefined, UndefinedError

from loadgen.profile.templates import render, render_json, render_pattern, render_url

VALUES = {"a": "x.{{ b }}/é", "b": 1.5, "c": [1, None], "none": "named", "self": "mine"}
TEXTS = [
    "{{ a }}",
    "one {{a}}\r\ntwo {{ b }}{{ c }}\n",
    "trimmed  {{- a -}}  here",
    "{{ none }} {{ true }}",
    "{% raw %}{{ a }}{% endraw %} {{ b }}",
    "{{ a | upper }} {{ b }}",
]


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize(
    ("fill", "finalize"),
    [
        (render, None),
        (render_pattern, lambda value: re.escape(str(value))),
        (render_url, lambda value: quote(str(value), safe="")),
    ],
)
def test_text_is_filled_in_as_jinja_does_it(text, fill, finalize):
    jinja = Environment(undefined=StrictUndefined, keep_trailing_newline=True, finalize=finalize)
    text = f"/{text}"  # a value at the start of a URL is itself a URL
    assert fill(text, VALUES) == jinja.from_string(text).render(VALUES)


def test_a_lone_name_keeps_its_type():
    assert render_json(["{{ c }}", "{{b}}", "{{ none }}"], VALUES) == [[1, None], 1.5, None]


@pytest.mark.parametrize("fill", [render, render_json])
def test_a_name_with_no_value_is_an_error(fill):
    with pytest.raises(UndefinedError, match="'missing' is undefined"):
        fill("{{ missing }}", VALUES)


@pytest.mark.parametrize("value", [".", ".."])
def test_a_value_of_dots_does_not_lead_to_another_path(value):
    url = httpx.URL(render_url("http://127.0.0.1/orders/{{ id }}/refund", {"id": value}))
    assert url.path == f"/orders/{value}/refund"
