"""Templates in a profile: sandboxed Jinja, in text and in the leaves of JSON values."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any
from urllib.parse import quote, unquote

from jinja2 import StrictUndefined, Undefined, meta, nodes

from loadgen.profile.models.values import Path
from loadgen.profile.template_limits import LimitedEnvironment

_Values = Mapping[str, Any]


def _environment(finalize: Callable[[Any], Any] | None) -> LimitedEnvironment:
    return LimitedEnvironment(
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        finalize=finalize,
        comment_start_string="\0",  # "{#" is ordinary text in a prompt
    )


def _url_part(value: Any) -> str:
    """A value, percent-encoded. So is "..", or it would send the request to another path."""
    part = quote(str(value), safe="")
    return part.replace(".", "%2E") if part in (".", "..") else part


_plain = _environment(None)
_patterns = _environment(lambda value: re.escape(str(value)))
_urls = _environment(_url_part)
_urls.filters["urlencode"] = str  # it is done anyway, and must not be done twice
_LONE = re.compile(r"\{\{((?:(?!\{\{|\}\}).)+)\}\}", re.DOTALL)
_HOST = re.compile(r"\w+://(?:[^/?#]*@)?([^/?#]*)")


@cache
def _compile(environment: LimitedEnvironment, text: str) -> Callable[[_Values], str]:
    """A function that fills in the template.

    Text with bare names in it is filled in here, which saves building Jinja's context.
    """
    by_jinja, body = environment.from_string(text).render, environment.parse(text).body
    parts = body[0].nodes if len(body) == 1 and isinstance(body[0], nodes.Output) else []
    if not parts or not all(isinstance(part, nodes.TemplateData | nodes.Name) for part in parts):
        return by_jinja
    finalize: Callable[..., Any] = environment.finalize or str
    pieces = [(getattr(part, "name", None), getattr(part, "data", "")) for part in parts]

    def fill(values: _Values) -> str:
        try:
            return "".join([finalize(values[name]) if name else data for name, data in pieces])
        except KeyError:
            return by_jinja(values)  # which knows its own names, and the words for the rest

    return fill


def is_template(text: str) -> bool:
    return "{{" in text or "{%" in text


@cache
def _expression(text: str) -> Callable[[_Values], Any] | None:
    """For a template that is one expression and nothing else, a function that gives its value."""
    lone = _LONE.fullmatch(text)
    if not lone:
        return None
    name = re.sub(r"\A[-+]|-\Z", "", lone[1]).strip()  # {{- and -}} only trim spaces
    by_jinja = _plain.compile_expression(name, undefined_to_none=False)
    if variables_in(text) != {name}:
        return by_jinja
    return lambda values: values[name] if name in values else by_jinja(values)


def render(text: str, values: _Values) -> str:
    """Fill in a template from the profile. What `values` hold is never itself a template."""
    return _compile(_plain, text)(values) if is_template(text) else text


def render_pattern(text: str, values: _Values) -> str:
    """Fill in a regular expression, in which the values match literally."""
    return _compile(_patterns, text)(values) if is_template(text) else text


def render_url(text: str, values: _Values) -> str:
    """Fill in a URL, in which the values are percent-encoded.

    A value at the very start is itself a URL, and one in the host may hold a port.
    """
    if not is_template(text):
        return text
    if start := _LONE.match(text):
        return render(start[0], values) + _compile(_urls, text[start.end() :])(values)
    url = _compile(_urls, text)(values)
    if "%" in url and (host := _HOST.match(url)):
        plain = re.sub("%3A|%5B|%5D", lambda escape: unquote(escape[0]), host[1])
        return url[: host.start(1)] + plain + url[host.end(1) :]
    return url


def render_json(template: Any, values: _Values) -> Any:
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


def computed_from(text: str) -> set[str]:
    """The names that a template works on, rather than only copying them into its text."""
    tree = _plain.parse(text)
    copied = {id(part) for output in tree.find_all(nodes.Output) for part in output.nodes}
    return {name.name for name in tree.find_all(nodes.Name) if id(name) not in copied}


def only_copies(text: str) -> bool:
    """Whether a template is nothing but text and bare names."""
    plain = nodes.Output | nodes.TemplateData | nodes.Name
    return all(isinstance(node, plain) for node in _plain.parse(text).find_all(nodes.Node))


def compile_template(text: str) -> None:
    """Raises for a template that parses but cannot be run. Jinja works out constants here."""
    _compile(_plain, text)
    _expression(text)
