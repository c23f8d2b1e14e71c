import json

import pytest

from loadgen.wire.core.reply import ToolCall, Usage
from loadgen.wire.llm import openai_server
from loadgen.wire.llm.openai import ChatReader
from tests.wire.reading import JSON, SSE, read

CALLS = [ToolCall("a", "f", '{"x": 1}'), ToolCall("b", "g", "{}")]


@pytest.mark.parametrize("usage", [Usage(5, 4, 2), Usage(output=4), Usage()])
def test_replies_are_read_back_as_written(usage):
    opening, tokens, closing = openai_server.stream("m", ["a\n", "é"], CALLS, usage)
    streamed = read(ChatReader(), [opening, *tokens, closing])
    whole = read(ChatReader(), [openai_server.completion("m", "a\né", CALLS, usage)], JSON)
    for reply in (streamed, whole):
        assert (reply.text, reply.tool_calls, reply.usage) == ("a\né", CALLS, usage)
    assert (streamed.first_token_s, streamed.deltas, len(tokens)) == (1, 4, 4)


def test_an_error_has_the_apis_shape():
    assert json.loads(openai_server.error(429, "slow down"))["error"]["message"] == "slow down"


@pytest.mark.slow
def test_the_official_sdk_accepts_all_three():
    openai, httpx2 = pytest.importorskip("openai"), pytest.importorskip("httpx2")

    def api(status, content_type, body):
        reply = httpx2.Response(status, headers={"content-type": content_type}, content=body)
        return openai.OpenAI(
            api_key="unused",
            base_url="http://127.0.0.1/v1",
            max_retries=0,
            http_client=httpx2.Client(transport=httpx2.MockTransport(lambda _: reply)),
            _strict_response_validation=True,
        ).chat.completions

    ask = {"model": "m", "messages": []}
    whole = api(200, JSON, openai_server.completion("m", "hi", CALLS, Usage(5, 4))).create(**ask)
    opening, tokens, closing = openai_server.stream("m", ["h", "i"], CALLS, Usage(5, 4))
    with api(200, SSE, b"".join([opening, *tokens, closing])).stream(**ask) as events:
        streamed = events.get_final_completion()
    for reply in (whole, streamed):
        message = reply.choices[0].message
        assert (message.content, reply.usage.total_tokens) == ("hi", 9)
        assert [each.function.arguments for each in message.tool_calls] == ['{"x": 1}', "{}"]
    with pytest.raises(openai.RateLimitError, match="slow down"):
        api(429, JSON, openai_server.error(429, "slow down")).create(**ask)
