"""Prints docs/reference/keys.md from the profile's models. `make schema` runs it."""

import inspect
import json
from collections.abc import Iterator
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic.fields import FieldInfo

from loadgen.profile.models import values
from loadgen.profile.models.profile import Profile
from loadgen.profile.models.values import Model
from loadgen.profile.schema import key_descriptions

INTRODUCTION = """\
<!-- Written by `make schema` from loadgen/profile/models. Change the docstrings there. -->
# Profile keys

This page lists every key of a profile. [Profiles](profiles.md) explains how they work together, and
[how to write](profiles.md#values) durations and shares. In a path, `[]` is an item of a list, and
`NAME` is a name that you choose.
"""
# The page that explains each part, by the start of its path. The longest match is used.
EXPLAINED_IN = {
    "": "profiles.md",
    "target": "targets.md",
    "tasks[].data": "data.md",
    "tasks[].expect_calls": "side-effects.md",
    "tasks[].wording": "probes.md",
    "dependencies": "gateway.md",
    "dependencies.NAME.guards": "guards.md",
    "stages[].arrivals": "data.md",
    "stages[].faults": "faults.md",
    "signoff": "signoff.md",
    "benchmark": "signoff.md",
    "slo": "objectives.md",
    "cost": "cost.md",
}
NAMED_TYPES = [
    ("duration", values.Duration),
    ("share", values.Share),
    ("URL", values.Url),
    ("URL", values.UrlTemplate),
    ("JMESPath", values.JmesPath),
]
PLAIN_TYPES = {str: "text", int: "whole number", float: "number", bool: "true or false", Any: "any"}


def is_model(kind: Any) -> bool:
    return inspect.isclass(kind) and issubclass(kind, Model)


def keys_of(model: type[Model]) -> Iterator[tuple[str, Any, FieldInfo]]:
    """Each key with its type and its field, the required ones first."""
    hints = get_type_hints(model, include_extras=True)
    fields = sorted(model.model_fields.items(), key=lambda item: not item[1].is_required())
    for name, field in fields:
        yield field.alias or name, hints[name], field


def models_in(kind: Any, path: str) -> Iterator[tuple[type[Model], str]]:
    """Every model at or below this type, with its path in a profile."""
    if is_model(kind):
        yield kind, path
        for key, inner, _ in keys_of(kind):
            yield from models_in(inner, f"{path}.{key}".lstrip("."))
    else:
        step = {list: "[]", dict: ".NAME"}.get(get_origin(kind), "")
        for inner in get_args(kind):
            yield from models_in(inner, path + step)


def type_text(kind: Any) -> str:
    origin, args = get_origin(kind), get_args(kind)
    if origin is Annotated:
        for name, named in NAMED_TYPES:
            if all(each in args for each in get_args(named)):
                return name
        return type_text(args[0])
    if origin in (Union, UnionType):
        return " or ".join(type_text(each) for each in args if each is not NoneType)
    if origin is Literal:
        return ", ".join(f"`{each}`" for each in args)
    if origin is list:
        return f"list of {type_text(args[0])}"
    if origin is tuple:
        return f"[{', '.join(map(type_text, args))}]"
    if origin is dict:
        return f"map of {type_text(args[1])}"
    if is_model(kind):
        return f"[{kind.__name__}](#{kind.__name__.lower()})"
    return PLAIN_TYPES[kind]


def default_text(kind: Any, field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    default = field.get_default(call_default_factory=True)
    if default in (None, "", [], {}) or isinstance(default, Model):
        return ""
    if type_text(kind).startswith("duration"):
        return f"`{values.format_seconds(default)}`"
    return f"`{default if isinstance(default, str) else json.dumps(default)}`"


def cell(text: str | None) -> str:
    return " ".join((text or "").split()).replace("|", "\\|")


def section(model: type[Model], paths: list[str]) -> str:
    page = EXPLAINED_IN[max(filter(paths[0].startswith, EXPLAINED_IN), key=len)]
    places = ", ".join(f"`{path}`" if path else "the top level" for path in dict.fromkeys(paths))
    lines = [
        f"## {model.__name__}",
        "",
        cell(f"{model.__doc__ or ''} Used at {places}. Explained in [{page}]({page})."),
        "",
        "| Key | Value | Default | Meaning |",
        "|---|---|---|---|",
    ]
    descriptions = key_descriptions(model)
    for key, kind, field in keys_of(model):
        cells = [f"`{key}`", type_text(kind), default_text(kind, field), descriptions.get(key)]
        lines.append(f"| {' | '.join(map(cell, cells))} |")
    return "\n".join(lines) + "\n"


def page_text() -> str:
    paths: dict[type[Model], list[str]] = {}
    for model, path in models_in(Profile, ""):
        paths.setdefault(model, []).append(path)
    return "\n".join([INTRODUCTION, *(section(*each) for each in paths.items())])


if __name__ == "__main__":
    print(page_text(), end="")
