import json
from random import Random
from uuid import UUID

import httpx
import pytest
from aiohttp import web
from pydantic import ValidationError

from loadgen.profile.models.requests import RequestSpec
from loadgen.profile.models.turns import Draw
from loadgen.targets.core.request_specs import inspect_reply, render_request
from loadgen.targets.core.requests import Response
from loadgen.wire.core.reply import Reply
from loadgen.workload.variables import draw_into

VALUES = {"host": "a.test:81", "port": 82, "id": "x/y z", "link": "http://b.test/j/1?v=a%2Fb"}


@pytest.mark.parametrize(
    ("template", "url"),
    [
        ("http://{{ host }}/c/{{ id }}", "http://a.test:81/c/x%2Fy%20z"),
        ("http://a.test:{{ port }}/{{ host }}", "http://a.test:82/a.test%3A81"),
        ("http://a.test/{% if port == 82 %}a{% else %}b{% endif %}", "http://a.test/a"),
        ("http://a.test{% if port %}:{{ port }}{% endif %}/", "http://a.test:82/"),
        ("{{ link }}", "http://b.test/j/1?v=a%2Fb"),
        ("{{ link }}&id={{ id }}", "http://b.test/j/1?v=a%2Fb&id=x%2Fy%20z"),
        ("{{ '/jobs/7' }}", "http://base.test/jobs/7"),
    ],
)
def test_any_part_of_a_url_may_be_a_template(template, url):
    request = render_request(RequestSpec(url=template), VALUES, {}, "http://base.test/chat")
    assert (str(request.address.url), request.address.flaw) == (url, None)


@pytest.mark.parametrize("template", ["{{ id }}", "http://a.test:{{ id }}/"])
def test_a_value_that_makes_no_url_cannot_be_dialled(template):
    assert "URL" in render_request(RequestSpec(url=template), VALUES, {}).address.flaw


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"url": "a.test/{{ id }}"}, "not a URL"),
        ({"url": "http://a.test/a b/{{ id }}"}, "not a URL"),
        ({"body": {}, "form": {}}, "do not go together"),
        ({"body": {}, "files": {"f": "a.pdf"}}, "do not go together"),
        ({"method": "GET", "body": {"a": 1}}, "GET sends no body"),
        ({"method": "GET", "form": {"a": 1}}, "GET sends no form"),
        ({"form": {}, "headers": {"Content-Type": "text/plain"}}, "sets this header itself"),
        ({"save": {"a": "header:"}}, "names no header"),
    ],
)
def test_a_request_that_cannot_be_sent_as_written_is_refused(keys, words):
    with pytest.raises(ValidationError, match=words):
        RequestSpec.model_validate({"url": "http://a.test"} | keys)


@pytest.mark.parametrize("files", [{}, {"doc": "in/a.pdf"}])
def test_a_server_reads_the_form_as_it_was_written(serve, files):
    async def handle(request):
        fields = (await request.post()).items()
        return web.json_response(
            [
                [k, v if isinstance(v, str) else [v.filename, v.content_type, list(v.file.read())]]
                for k, v in fields
            ]
        )

    form = {"say": "{{ m }}", "stream": True, "tag": [1, "b"], "meta": {"a": "{{ m }}"}, "no": None}
    spec = RequestSpec(url=serve(handle), form=form, files=files)
    request = render_request(spec, {"m": "é&=+"}, {"in/a.pdf": b"\0\xff\r\n"})
    sent = httpx.post(spec.url, headers=request.headers, content=request.content, verify=False)
    fields = [["say", "é&=+"], ["stream", "true"], ["tag", "1"], ["tag", "b"]]
    fields.append(["meta", '{"a":"é&=+"}'])
    if files:
        fields.append(["doc", ["a.pdf", "application/pdf", [0, 255, 13, 10]]])
    assert sent.json() == fields


def test_a_reply_gives_values_and_misses():
    data = {"id": 0, "state": "open", "empty": ""}
    reply, response = Reply(json.dumps(data), data=data), Response(201, {"location": "/c/0"})

    def inspect(**keys):
        return inspect_reply(RequestSpec(url="http://a.test", **keys), reply, response, VALUES, {})

    checks = [{"jmespath": "id", "equals": "{{ n }}"}, {"jmespath": "state", "equals": "{{ id }}"}]
    found = inspect(save={"n": "id", "at": "header:Location"}, expect=checks)
    assert found == ({"n": 0, "at": "/c/0"}, ["state equals x/y z"])
    absent = {"a": "empty", "b": "state == 'done' && id", "c": "header:ETag"}
    assert inspect(save=absent) == ({}, [f"a value to save as {name}" for name in absent])


def test_a_fresh_uuid_differs_under_one_seed():
    first, second = {}, {}
    for values in (first, second):
        draw_into(values, {"thread": Draw(uuid="fresh")}, Random(0))
    assert UUID(first["thread"]) != UUID(second["thread"])
