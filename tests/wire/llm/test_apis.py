"""What holds for every model API."""

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from loadgen.wire.core.reply import ToolCall, Usage
from loadgen.wire.llm.apis import APIS, api_at
from tests.wire.reading import JSON, read

every_api = pytest.mark.parametrize("api", APIS.values(), ids=APIS)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=25)
CALLS = [ToolCall("a", "f", '{"x":1}'), ToolCall("b", "g", "{}")]
USAGE = Usage(5, 4, 2)


@every_api
@seeded
@given(st.lists(st.text(min_size=1), max_size=3), st.integers(0, 2), st.integers(1, 200))
def test_replies_are_read_back_as_written(api, pieces, count, size):
    text, calls = "".join(pieces), CALLS[:count]
    assume(text.strip() or calls)
    stream = api.server.stream("m", pieces, calls, USAGE)
    assert len(stream.tokens) == len(pieces) + count
    body = stream.joined()
    streamed = read(api.reader(), [body[at : at + size] for at in range(0, len(body), size)])
    whole = read(api.reader(), [api.server.completion("m", text, calls, USAGE)], JSON)
    for reply in (streamed, whole):
        assert (reply.error, reply.text, reply.tool_calls, reply.usage) == (
            None,
            text,
            calls,
            USAGE,
        )


@every_api
def test_a_stream_cut_anywhere_before_its_closing_events_is_a_failure(api):
    stream = api.server.stream("m", ["a"], CALLS[:1], USAGE)
    body = stream.opening + b"".join(stream.tokens)
    assert all(read(api.reader(), [body[:at]]).error for at in range(len(body) + 1))


@every_api
def test_the_reply_of_another_api_is_a_failure(api):
    for other in APIS.values():
        whole = read(api.reader(), [other.server.completion("m", "a", [], USAGE)], JSON)
        streamed = read(api.reader(), [other.server.stream("m", ["a"], [], USAGE).joined()])
        assert (whole.error is None) == (streamed.error is None) == (other is api)


@pytest.mark.parametrize(
    ("kind", "base", "url"),
    [
        ("openai", "http://h/v1/?v=1", "http://h/v1/chat/completions?v=1"),
        ("openai", "http://h/chat", "http://h/chat/chat/completions"),
        ("responses", "http://h/v1/responses", "http://h/v1/responses"),
        *[("anthropic", f"http://h{end}", "http://h/v1/messages") for end in ("", "/v1/")],
    ],
)
def test_a_base_url_may_already_hold_the_path(kind, base, url):
    assert APIS[kind].url(base) == url


@pytest.mark.parametrize(
    ("path", "kind"),
    [
        ("/openai/v1/responses", "responses"),
        ("/messages", "anthropic"),
        ("/v1/messages/count_tokens", None),
        ("/v1/threads/t/messages", None),
    ],
)
def test_a_path_tells_the_api(path, kind):
    assert api_at(path) is APIS.get(kind)
