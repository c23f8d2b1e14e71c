"""Turns a profile's request into one that can be sent, and applies its `save` and `expect`."""

import mimetypes
from collections.abc import Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Any, NamedTuple
from urllib.parse import urlencode, urljoin

import httpx

from loadgen.profile.models.requests import HEADER_PREFIX, RequestSpec
from loadgen.profile.templates import render, render_json, render_url
from loadgen.targets.core.requests import Request, Response, build_request
from loadgen.wire.core.paths import pick
from loadgen.wire.core.reply import Reply
from loadgen.workload.checks import Answer, Functions, Values, describe, passes, text_of

# Fixed, so that equal requests have equal bytes, and a seed gives them the same faults.
_MULTIPART = {"content-type": "multipart/form-data; boundary=loadgen-5f0c7e19b2a84d36a1e9c4b7"}
_URL_ENCODED = {"content-type": "application/x-www-form-urlencoded"}
_MEDIA_TYPES = mimetypes.MimeTypes()  # Python's own table, which is alike on every worker


class ReplyFindings(NamedTuple):
    """What `save` and `expect` made of a reply."""

    saved: dict[str, Any]
    misses: list[str]  # each follows the word "expected": contains ZQ1, a value to save as id


def render_request(
    spec: RequestSpec, values: Values, uploads: Mapping[str, bytes], base_url: str = ""
) -> Request:
    """Fill in a request. `uploads` is `Source.uploads`. A relative URL starts from `base_url`."""
    url = render_url(spec.url, values)
    if base_url and url and not url.startswith(("http://", "https://")):
        with suppress(ValueError):  # sending then says what is wrong with it
            url = urljoin(base_url, url)
    headers = {name: render(text, values) for name, text in spec.headers.items()}
    if not spec.sends_form:
        body = None if spec.method == "GET" else render_json(spec.body, values)
        return build_request(spec.method, url, headers, body)
    fields = {name: _field(template, values) for name, template in (spec.form or {}).items()}
    if not spec.files:
        encoded = urlencode(fields, doseq=True)
        return build_request(spec.method, url, headers | _URL_ENCODED, encoded)
    files = {
        field: (PurePath(name).name, uploads[name], _MEDIA_TYPES.guess_type(name)[0])
        for field, name in spec.files.items()
    }
    request = build_request(spec.method, url, headers | _MULTIPART, None)
    request.content = httpx.Request("POST", "", headers=_MULTIPART, data=fields, files=files).read()
    return request


def _field(template: Any, values: Values) -> list[str]:
    """The values of one form field. What is not text is sent as JSON, and null is left out."""
    items = render_json(template if isinstance(template, list) else [template], values)
    return [text_of(item) for item in items if item is not None]


def inspect_reply(
    spec: RequestSpec,
    reply: Reply,
    response: Response | None,
    values: Values,
    functions: Functions,
) -> ReplyFindings:
    """Apply `save`, and then `expect`, to a good reply from a `BodyReader`."""
    saved = saved_headers(spec.save, response)
    for name, path in body_paths(spec.save).items():
        if (found := pick(path, reply.data)) not in (None, ""):
            saved[name] = found
    misses = [f"a value to save as {name}" for name in spec.save if name not in saved]
    if not misses:  # a check may use what was saved
        answer, values = Answer(reply.text, reply.data), {**values, **saved}
        failed = [each for each in spec.expect if not passes(each, answer, values, functions)]
        misses = [describe(check, values) for check in failed]
    return ReplyFindings(saved, misses)


def body_paths(save: Mapping[str, str]) -> dict[str, str]:
    """The part of `save` that reads the reply's body."""
    return {name: path for name, path in save.items() if not path.startswith(HEADER_PREFIX)}


def saved_headers(save: Mapping[str, str], response: Response | None) -> dict[str, Any]:
    """The values that `save` finds in the reply's headers."""
    saved = {}
    for name, source in save.items():
        if response and source.startswith(HEADER_PREFIX):
            header = source.removeprefix(HEADER_PREFIX).strip().lower()
            if value := response.headers.get(header):
                saved[name] = value
    return saved
