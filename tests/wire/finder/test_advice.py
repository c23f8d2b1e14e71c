import json

import pytest
from aiohttp import web

from loadgen.wire.agents.http import AgentReader
from loadgen.wire.finder.advice import advice_on
from loadgen.wire.finder.keys import SampleReply
from tests.harness import loadgen, profile_for, write_profile
from tests.wire.reading import JSON, read

STREAM = b'data: {"token": "It has"}\n\ndata: {"token": " shipped"}\n\ndata: {"done": true}\n\n'


@pytest.mark.parametrize(
    ("body", "given", "words"),
    [
        (STREAM, {}, 'Try this in `target`: answer: "token", done: "done"'),
        (b'{"id": "a1"}', {"answer": "reply"}, "No field of it looks like an answer."),
        (STREAM, {"answer": "token"}, None),
        (b"It has shipped", {}, None),
    ],
)
def test_there_is_advice_only_where_no_answer_is_found(body, given, words):
    advice = advice_on(SampleReply.of_body(body), "Where is it?", given, str)
    assert advice is None if words is None else advice.endswith(words)


def test_an_error_does_not_quote_a_token_that_the_server_issued():
    body = b'{"id": "order-12345", "access_token": "issued-by-the-server"}'
    failure = str(read(AgentReader("reply"), [body], JSON).failure)
    assert '{"id": "order-12345", "access_token": "[hidden]"}' in failure


@pytest.mark.slow
def test_check_shows_the_reply_masked_and_suggests_the_keys(tmp_path, serve):
    async def agent(request):
        said = (await request.json())["message"]
        reply = {"message": said, "seen": request.query["k"], "access_token": "s3cret-2"}
        return web.Response(text=json.dumps(reply | {"data": {"output": "It has shipped"}}))

    profile = profile_for(serve(agent) + "/?k=${KEY}", [{"name": "s", "users": 1, "tasks": 1}])
    ran = loadgen("check", write_profile(tmp_path, profile), env={"KEY": "s3cret-1"})
    assert (ran.code, 'Try this in `target`: answer: "data.output"' in ran.words) == (1, True)
    assert '"seen": "${KEY}", "access_token": "[hidden]"' in ran.words
    assert "s3cret-1" not in ran.output
