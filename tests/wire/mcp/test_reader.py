import pytest

from loadgen.recording.commits import committed
from loadgen.wire.core.reply import Progress
from loadgen.wire.mcp import client as mcp_client
from loadgen.wire.mcp.reader import McpReader
from tests.wire.reading import JSON, SSE, encoded, event, read, read_every_way

PROGRESS = event({"jsonrpc": "2.0", "method": "notifications/progress", "params": {}})


def result(**fields):
    return {"jsonrpc": "2.0", "id": 1, "result": fields}


def texts(*words):
    return [{"type": "text", "text": word} for word in words]


def reader():
    return McpReader(tool_call=True)


def both_ways(message):
    stream = b"id: 1\r\ndata: \r\n\r\n" + PROGRESS + b"event: message\r\n" + event(message)
    return [read_every_way(reader, encoded(message), JSON), read_every_way(reader, stream)]


@pytest.mark.parametrize(
    ("fields", "text", "data"),
    [
        ({"content": texts("é\u2028", "b"), "structuredContent": {"n": 1}}, "é\u2028\nb", {"n": 1}),
        ({"content": texts("[1]"), "resultType": "complete", "isError": False}, "[1]", [1]),
        ({"content": [], "structuredContent": {"n": 1}}, '{"n":1}', {"n": 1}),
        ({"content": [{"type": "resource", "resource": {"text": "page"}}]}, "page", None),
        ({"content": []}, "", None),
    ],
)
def test_a_result_gives_its_text_and_data(fields, text, data):
    for reply in both_ways(result(**fields)):
        assert (reply.error, reply.text, reply.data) == (None, text, data)
        assert committed(200, reply) is True
        assert reply.first_token_s is None


@pytest.mark.parametrize(
    ("message", "error", "took_effect"),
    [
        (result(content=texts("no"), isError=True), "the tool reported an error: no", None),
        (result(resultType="input_required"), "the result is not final", False),
        ({"id": 1, "error": {"code": -32602, "message": "x"}}, "JSON-RPC error -32602: x", False),
        ({"id": 1, "error": {"code": -32603, "message": "x"}}, "JSON-RPC error -32603: x", None),
        (result(), "the result has no content", None),
    ],
)
def test_a_failure_inside_200_is_a_failure(message, error, took_effect):
    for reply in both_ways(message):
        assert reply.error.startswith(error)
        assert committed(200, reply) is took_effect


def test_a_reply_cut_anywhere_is_a_failure_whose_effect_is_unknown():
    message = result(content=texts("done"))
    for body, kind in ((encoded(message), JSON), (PROGRESS + event(message), SSE)):
        for length in range(len(body)):
            reply = read(reader(), [body[:length]], kind)
            assert reply.error
            assert committed(200, reply) is None


def test_the_result_ends_a_stream_and_a_request_from_the_server_does_not():
    reading = reader()
    reading.start(200, SSE)
    reading.feed(event({"jsonrpc": "2.0", "id": 1, "method": "ping"}), 0)
    assert reading.progress is Progress.OPEN
    reading.feed(event(result(content=[])), 1)
    assert reading.progress is Progress.DONE


@pytest.mark.parametrize(
    ("text", "sent"),
    [
        ("a b", "a b"),
        ("Hello, 世界", "=?base64?SGVsbG8sIOS4lueVjA==?="),
        (" padded ", "=?base64?IHBhZGRlZCA=?="),
        ("line1\nline2", "=?base64?bGluZTEKbGluZTI=?="),
        ("=?base64?literal?=", "=?base64?PT9iYXNlNjQ/bGl0ZXJhbD89?="),
    ],
)
def test_a_header_value_that_would_not_survive_is_encoded(text, sent):
    assert mcp_client.header_value(text) == sent


def test_marked_arguments_are_repeated_in_headers():
    inner = {"properties": {"on": {"x-mcp-header": "On"}, "gone": {"x-mcp-header": "Gone"}}}
    schema = {"properties": {"n": {"x-mcp-header": "N"}, "deep": inner, "plain": {}}}
    params = {"name": "t", "arguments": {"n": 5, "deep": {"on": True, "gone": None}, "plain": 1}}
    headers = mcp_client.stateless_headers("tools/call", params, schema)
    mirrored = {name: value for name, value in headers.items() if "-param-" in name}
    assert mirrored == {"mcp-param-N": "5", "mcp-param-On": "true"}
