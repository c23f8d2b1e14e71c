"""The kinds of value that a profile is made of, and the strict base of its models."""

import difflib
import ipaddress
import math
import re
from collections.abc import Iterable
from random import Random
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

import jmespath
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    PlainSerializer,
    Tag,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import PydanticCustomError

Path = tuple[str | int, ...]


def wrong(message: str, *path: str | int) -> PydanticCustomError:
    """An error at `path` below the model that raises it."""
    return PydanticCustomError("profile", "{message}", {"message": message, "path": path})


def nearest(word: str, known: Iterable[str]) -> str:
    """A hint for an unknown name: the closest known one, or else all of them."""
    known = list(known)
    by_folded = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), by_folded, n=1)
    if close:
        return f'did you mean "{by_folded[close[0]]}"?'
    return f"use one of: {', '.join(known)}" if known else "none is declared"


class NumberAsWritten(float):
    """A YAML number that remembers how it was typed, for where text is wanted: 1.10, not 1.1."""

    text: str

    def __str__(self) -> str:
        return self.text


def added_key(default: Any) -> Any:
    """The field of a key that is newer than its section. At its default, it is not stored.

    A run keeps a hash of its profile, defaults included. A new default in that hash would make
    every stored run look as if it had been given other work.
    """
    return Field(default, exclude_if=lambda value: value == default)


class Model(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        serialize_by_alias=True,
        defer_build=True,
    )

    @classmethod
    def knows(cls, key: str) -> bool:
        return key in cls.known_keys()

    @classmethod
    def known_keys(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_and_empty_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        for key in data:
            if not cls.knows(key):
                raise wrong(f'unknown key "{key}"; {nearest(key, cls.known_keys())}', key)
            # Half-written, it would quietly switch off an objective or a check.
            if data[key] is None and key not in ("body", "reply"):
                raise wrong("has no value; give it one or remove the key", key)
        return data

    def given(self, *names: str) -> list[str]:
        return [name for name in names if getattr(self, name) is not None]

    def one_of(self, *names: str) -> None:
        given = self.given(*names)
        if not given:
            raise wrong(f"needs one of: {', '.join(names)}")
        if len(given) > 1:
            raise wrong(f'"{given[0]}" and "{given[1]}" do not go together; keep one', given[1])


def as_text(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise wrong("expected a number, not true or false")
    return value


_UNITS_S = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_PART = r"(\d+(?:\.\d+)?|\.\d+)\s*(ms|sec|s|min|m|h|d)\s*"


def seconds(value: Any) -> float:
    """Read `30s`, `250ms` or `1m30s`. A bare number is refused: 800 might be either unit."""
    text = str(as_text(value)).strip().lower()
    if text == "0":
        return 0.0
    if not re.fullmatch(f"(?:{_PART})+", text):
        raise wrong(f'"{as_text(value)}" is not a duration; write it like 30s, 250ms or 1m30s')
    return sum(float(amount) * _UNITS_S[unit] for amount, unit in re.findall(_PART, text))


def format_seconds(value_s: float) -> str:
    return f"{value_s:.6f}".rstrip("0").rstrip(".") + "s"


def _share(value: Any) -> float:
    text = str(as_text(value)).strip()
    try:
        share = round(float(text[:-1]) / 100, 12) if text.endswith("%") else float(text)
    except ValueError:
        share = math.nan
    if not 0 <= share <= 1:
        raise wrong(f'"{text}" is not a share; write it like 0.95 or 95%')
    return share


def _above_zero(value: float) -> float:
    if value <= 0:
        raise wrong("must be more than 0")
    return value


def _url(value: str, schemes: tuple[str, ...] = ("http", "https")) -> str:
    try:
        parts = urlsplit(value)
        sound = parts.scheme in schemes and parts.hostname and parts.port != 0
        if re.fullmatch(r"(\d+\.){3}\d+", parts.hostname or ""):
            ipaddress.IPv4Address(parts.hostname)
    except ValueError:
        sound = False
    if not sound or re.search(r"[\s\0-\x1f\x7f]", re.sub(r"\{\{.*?\}\}", "", value)):
        raise wrong(f"not a URL; write it like {schemes[0]}://127.0.0.1:8000/chat")
    return value


def check_url_template(value: str, schemes: tuple[str, ...] = ("http", "https")) -> str:
    """Check a URL in which any part, or the whole, may be a template."""
    example = re.sub(r"\{\{.*?\}\}", "1", re.sub(r"\{%.*?%\}", "\0", value))
    if value.startswith(("{{", "{%")):
        example = f"{schemes[0]}://host/{example}"
    elif "\0" in "/".join(
        example.split("/")[:3]
    ):  # which host it names is known only when it is run
        example = example.replace("://", "://host/", 1)
    _url(example.replace("\0", ""), schemes)
    return value


def valid_jmespath(value: str) -> str:
    try:
        jmespath.compile(value)
    except (jmespath.exceptions.JMESPathError, RecursionError):
        raise wrong(f'"{value}" is not JMESPath; write it like choices[0].text') from None
    return value


def _headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise wrong(f'"{name}" is not a header name; use letters, digits and hyphens', name)
        if not (value.isascii() and value.isprintable()):
            raise wrong("a header is one line of ASCII; look for a stray line break", name)
    return {name: value.strip() for name, value in headers.items()}


def _schema(*types: str, **more: Any) -> WithJsonSchema:
    return WithJsonSchema({"type": list(types), **more})


# Numbers may be strings in the schema because any value can be written as "${NAME}".
Text = Annotated[str, BeforeValidator(as_text), _schema("string", "number", "boolean")]
Name = Annotated[str, Field(min_length=1), BeforeValidator(as_text), _schema("string", "number")]
Number = Annotated[float, BeforeValidator(_number), _schema("number", "string")]
Amount = Annotated[Number, Field(ge=0)]
Positive = Annotated[Number, AfterValidator(_above_zero)]
Whole = Annotated[int, BeforeValidator(_number), _schema("integer", "string")]
Count = Annotated[Whole, Field(ge=1)]
Share = Annotated[float, BeforeValidator(_share), _schema("number", "string", minimum=0, maximum=1)]
Duration = Annotated[
    float,
    BeforeValidator(seconds),
    PlainSerializer(format_seconds),
    _schema("string", "integer", minimum=0, maximum=0),
]
Span = Annotated[Duration, AfterValidator(_above_zero)]
Url = Annotated[str, AfterValidator(_url)]
UrlTemplate = Annotated[str, AfterValidator(check_url_template)]
JmesPath = Annotated[Text, AfterValidator(valid_jmespath)]
Headers = Annotated[dict[str, Text], AfterValidator(_headers)]


def _shape(value: Any) -> str:
    return "<mapping>" if isinstance(value, dict | BaseModel) else "<value>"


# Picks a union's branch by the input's shape, so that an error speaks of that branch alone.
BY_SHAPE = Discriminator(_shape)
VALUE, MAPPING = Tag("<value>"), Tag("<mapping>")


class Spread(Model):
    """A random duration: uniform (min, max), exponential (mean) or log-normal (median, p95)."""

    min: Duration | None = None
    """The shortest. It goes with `max`."""
    max: Duration | None = None
    """The longest."""
    mean: Span | None = None
    """The mean. It stands alone."""
    median: Span | None = None
    """The median. It goes with `p95`."""
    p95: Span | None = None
    """The 95th percentile."""

    @model_validator(mode="after")
    def _is_one_distribution(self) -> Self:
        given = self.given("min", "max", "mean", "median", "p95")
        if given not in (["min", "max"], ["mean"], ["median", "p95"]):
            raise wrong("give min and max, or mean, or median and p95")
        if getattr(self, given[0]) > getattr(self, given[-1]):
            raise wrong(f"{given[0]} is above {given[-1]}; swap them")
        return self


Delay = Annotated[Annotated[Duration, VALUE] | Annotated[Spread, MAPPING], BY_SHAPE]
_Z95 = 1.6448536269514722


def draw_s(delay: float | Spread, random: Random) -> float:
    if not isinstance(delay, Spread):
        return delay
    if delay.mean:
        return random.expovariate(1 / delay.mean)
    if delay.median and delay.p95:
        sigma = math.log(delay.p95 / delay.median) / _Z95
        return random.lognormvariate(math.log(delay.median), sigma)
    return random.uniform(delay.min or 0, delay.max or 0)
