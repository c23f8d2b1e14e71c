import pytest

from loadgen.wire.agents.http import AgentReader
from loadgen.wire.core.body_reader import BodyReader
from loadgen.wire.core.reply import Progress
from loadgen.wire.llm.openai import ChatReader
from tests.wire.reading import JSON, SSE, read


def test_the_body_is_kept_and_parsed_when_it_is_json():
    reader = BodyReader()
    reply = read(reader, [b'{"a"', b": 1}"], "text/plain")
    assert (reply.text, reply.data, reply.error, reply.ended_s) == ('{"a": 1}', {"a": 1}, None, 1)
    assert reader.body == b'{"a": 1}'


def test_the_stated_charset_is_used():
    assert read(BodyReader(), [b"\xe9"], "text/plain; charset=ISO-8859-1").text == "é"
    assert read(BodyReader(), ["é".encode()], "text/plain; charset=nonsense").text == "é"


@pytest.mark.parametrize("body", [b'{"a"', b"", b'"\xff"', b"[" * 100_000], ids=range(4))
def test_a_body_that_claims_to_be_json_must_parse(body):
    assert "not valid JSON" in read(BodyReader(), [body], JSON).error


def test_no_content_is_not_invalid_json():
    assert read(BodyReader(), [], JSON, 204).error is None


def test_a_failing_status_is_an_error_that_keeps_its_body():
    reply = read(BodyReader(), [b'{"error": "no order"}'], JSON, 404)
    assert (reply.error, reply.text) == ("HTTP 404: no order", '{"error": "no order"}')


@pytest.mark.parametrize("new_reader", [BodyReader, ChatReader, AgentReader])
def test_an_endless_reply_is_stopped_at_the_size_limit(new_reader):
    reader = new_reader()
    assert read(reader, [b"x" * 2**20] * 65, SSE).error == "the reply is larger than 64 MiB"
    assert reader.progress is Progress.DONE


def test_a_charset_that_is_not_one_of_text_is_an_error():
    for name in ("hex", "idna", "a\0"):
        assert name in read(BodyReader(), [b"hi"], f"text/plain; charset={name}").error
