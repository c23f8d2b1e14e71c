"""Templates in a profile: sandboxed Jinja, in text and in the leaves of JSON values."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache, lru_cache
from typing import Any
from urllib.parse import quote

from jinja2 import StrictUndefined, Undefined, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from loadgen.profile.values import Path


def _environment(finalize: Callable[[Any], Any] | None) -> ImmutableSandboxedEnvironment:
    return ImmutableSandboxedEnvironment(
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        finalize=finalize,
        comment_start_string="\0",  # "{#" is ordinary text in a prompt
    )


_plain = _environment(None)
_patterns = _environment(lambda value: re.escape(str(value)))
_urls = _environment(lambda value: quote(str(value), safe=""))
_urls.filters["urlencode"] = str  # it is done anyway, and must not be done twice
_LONE = re.compile(r"\{\{((?:(?!\{\{|\}\}).)+)\}\}", re.DOTALL)
_compile = lru_cache(maxsize=None)(lambda environment, text: environment.from_string(text).render)


def is_template(text: str) -> bool:
    return "{{" in text or "{%" in text


@cache
def _expression(text: str) -> Callable[[Mapping[str, Any]], Any] | None:
    """For a template that is one expression and nothing else, a function that gives its value."""
    lone = _LONE.fullmatch(text)
    return _plain.compile_expression(lone[1], undefined_to_none=False) if lone else None


def render(text: str, values: Mapping[str, Any]) -> str:
    """Fill in a template from the profile. What `values` hold is never itself a template."""
    return str(_compile(_plain, text)(values)) if is_template(text) else text


def render_pattern(text: str, values: Mapping[str, Any]) -> str:
    """Fill in a regular expression, in which the values match literally."""
    return str(_compile(_patterns, text)(values)) if is_template(text) else text


def render_url(text: str, values: Mapping[str, Any]) -> str:
    """Fill in a URL, in which the values are percent-encoded."""
    return str(_compile(_urls, text)(values)) if is_template(text) else text


def render_json(template: Any, values: Mapping[str, Any]) -> Any:
    """Fill in every leaf. One that is a lone `{{ expression }}` keeps the value's type."""
    if isinstance(template, dict):
        return {key: render_json(item, values) for key, item in template.items()}
    if isinstance(template, list):
        return [render_json(item, values) for item in template]
    if isinstance(template, float):
        return float(template)
    if not isinstance(template, str) or not is_template(template):
        return template
    expression = _expression(template)
    if expression is None:
        return render(template, values)
    value = expression(values)
    if isinstance(value, Undefined):
        return str(value)  # which raises, with the name
    return float(value) if isinstance(value, float) else value


def templates_in(template: Any, path: Path = ()) -> Iterator[tuple[Path, str]]:
    """Each template in a JSON value, with its path."""
    if isinstance(template, dict | list):
        for key, item in template.items() if isinstance(template, dict) else enumerate(template):
            yield from templates_in(item, (*path, key))
    elif isinstance(template, str) and is_template(template):
        yield path, template


def variables_in(text: str) -> set[str]:
    """The names that a template reads. Raises TemplateSyntaxError."""
    return meta.find_undeclared_variables(_plain.parse(text)) - set(_plain.globals)
