"""The official openai SDK cannot tell the gateway from the upstream."""

import pytest

from tests.gateway.rig import WORDS

pytestmark = pytest.mark.slow

ASK = {"model": "m", "messages": [{"role": "user", "content": "How much?"}]}
TOOLS = [{"type": "function", "function": {"name": "look"}}]


@pytest.fixture
def openai():
    return pytest.importorskip("openai")


def completions(openai, url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0).chat.completions


@pytest.mark.parametrize("more", [{}, {"tools": TOOLS}])
@pytest.mark.parametrize("stream", [True, False])
def test_results_are_the_same(openai, gateway, upstream, stream, more):
    direct, proxied = (
        list(completions(openai, url).create(**ASK, **more, stream=stream))
        for url in (upstream.url, gateway.urls["model"])
    )
    assert direct == proxied and upstream.seen[0].body == upstream.seen[1].body
    assert [(call.error, call.sdk_retry) for call in gateway.calls()] == [(None, 0)]


def test_errors_are_the_same(openai, gateway, upstream):
    for url in (upstream.url, gateway.urls["model"]):
        with pytest.raises(openai.RateLimitError) as caught:
            completions(openai, url).create(**ASK, extra_headers={"x-do": "429"})
        assert caught.value.response.headers["retry-after"] == "7"
        assert caught.value.body == "upstream words"


def test_the_second_token_is_written_only_after_the_sdk_has_the_first(openai, gateway, upstream):
    chat, words = completions(openai, gateway.urls["model"]), []
    for chunk in chat.create(**ASK, stream=True, extra_headers={"x-do": "handshake"}):
        if chunk.choices and chunk.choices[0].delta.content:
            words.append(chunk.choices[0].delta.content)
            upstream.go_on.set()
    assert words == WORDS
