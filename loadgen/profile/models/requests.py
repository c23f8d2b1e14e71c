"""An HTTP request as a profile describes it. It has this one shape wherever it stands."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, model_validator

from loadgen.profile.models.turns import Check, Variable
from loadgen.profile.models.values import (
    Headers,
    Model,
    Name,
    Path,
    Text,
    UrlTemplate,
    added_key,
    valid_jmespath,
    wrong,
)

HEADER_PREFIX = "header:"


def _source(value: str) -> str:
    if not value.startswith(HEADER_PREFIX):
        return valid_jmespath(value)
    if not re.fullmatch(r"[\w-]+", value.removeprefix(HEADER_PREFIX).strip()):
        raise wrong(f'"{value}" names no header; write it like header:Location')
    return value


Saves = dict[Variable, Annotated[Text, AfterValidator(_source)]]


class RequestSpec(Model):
    """One HTTP request, and what to take from its reply."""

    method: Literal["POST", "PUT", "PATCH", "GET", "DELETE"] = "POST"
    """GET sends no body."""
    url: UrlTemplate
    """Where the request goes."""
    headers: Headers = {}
    """Sent with the request."""
    body: Any = None
    """Sent as JSON."""
    form: dict[str, Any] | None = None
    """Form fields, sent in place of `body`. A list repeats its field."""
    files: dict[str, Name] = added_key({})
    """Files to upload beside `form`, by field name. Their paths start from the profile's folder."""
    save: Saves = added_key({})
    """Values to take from the reply, by name: JMESPath, or `header:NAME`."""
    expect: list[Check] = added_key([])
    """Checks of the reply."""

    @property
    def sends_form(self) -> bool:
        return self.form is not None or bool(self.files)

    def templates(self) -> dict[str, Any]:
        """The keys that are filled in before the request is sent."""
        return self.model_dump(include={"url", "headers", "body", "form"}, exclude_none=True)

    @model_validator(mode="after")
    def _has_one_body(self) -> Self:
        if self.sends_form:
            key = "files" if self.form is None else "form"
            if self.body is not None:
                raise wrong(f'"body" and "{key}" do not go together; put the fields in `form`', key)
            if self.method == "GET":
                raise wrong("GET sends no form; put the fields in the url", key)
            for name in self.headers:
                if name.lower() == "content-type":
                    raise wrong("a form sets this header itself; remove it", "headers", name)
        return self

    @model_validator(mode="after")
    def _get_has_no_body(self) -> Self:
        # A body that is only a default is not sent, and a stored profile spells its defaults out.
        if self.method == "GET" and self.body not in (
            None,
            type(self).model_fields["body"].default,
        ):
            raise wrong("GET sends no body; put its values in the url", "body")
        return self

    @model_validator(mode="after")
    def _checks_only_the_reply(self) -> Self:
        for place, check in enumerate(self.expect):
            if check.calls is not None:
                raise wrong("`calls` checks a model's turn, not a request", "expect", place)
        return self


def requests_in(value: Any, path: Path = ()) -> Iterator[tuple[Path, RequestSpec]]:
    """Each request in a profile, or in a part of one, with its path."""
    if isinstance(value, RequestSpec):
        yield path, value
    if isinstance(value, BaseModel):
        for name, field in type(value).model_fields.items():
            yield from requests_in(getattr(value, name), (*path, field.alias or name))
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from requests_in(item, (*path, key))
