"""A stream that is read late is timed and judged as the server's own ledger says it should be.

Reads are forced far apart, so a time taken at the read would be out by far more than any margin.
The server sends tokens until the client has decided how to read the stream, and only then goes on.
"""

import json
import socket
import ssl
import sys
import time

import pytest

from loadgen.wire.core.reply import ToolCall, Usage
from loadgen.wire.llm import openai_server
from tests.swarm.http.rig import STREAM, Client, Server, chunk, hang_up, hold, reset

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux stamps packets")
slow = pytest.mark.slow
both_schemes = pytest.mark.parametrize("secure", [False, True], ids=["http", "https"])

INTERVAL_S, MARGIN_S = 1.5, 0.5
NEVER_S = 3600
END = chunk(b"")
TOKEN = openai_server.stream("m", ["word "], [], None).tokens[0]
THOUGHT = b'data: {"choices": [{"delta": {"reasoning_content": "hm"}}]}\n\n'
HEARTBEAT = chunk(b": ping\n\n")
SAY = {"say": "Hello", "expect": [{"contains": "word"}]}


class Model:
    """The steps of a server's script, and a ledger of when it took them."""

    def __init__(self, marker):
        self.marker = marker
        self.tokens = 0
        self.began_s = []
        self.first_tokens, self.ends = [], []  # the times just before and after each was sent

    @property
    def decisions(self):
        """D for each stream that was deferred, and s for each that was a sample."""
        return self.marker.read_text()

    def head(self, connection):
        self.began_s.append(time.monotonic())
        self.tokens, self._decided = 0, self.decisions
        connection.sendall(STREAM)

    def until_decided(self, connection):
        self.first_tokens.append(timed_send(connection, chunk(TOKEN)))
        self.tokens += 1
        while self.decisions == self._decided and self.tokens < 500:
            time.sleep(0.02)
            self.token(connection)

    def token(self, connection):
        connection.sendall(chunk(TOKEN))
        self.tokens += 1

    def closing(self, calls=()):
        stream = openai_server.stream("m", [], calls, Usage(3, self.tokens))
        return chunk(b"".join(stream.tokens) + stream.closing)

    def end(self, connection, after=END, calls=()):
        self.tokens += 1
        self.ends.append(timed_send(connection, chunk(TOKEN) + self.closing(calls) + after))

    def done(self, connection):
        self.end(connection, after=b"")

    def length_s(self, place=0):
        return self.ends[place][0] - self.began_s[place]


def timed_send(connection, data):
    before_s = time.monotonic()
    connection.sendall(data)
    return before_s, time.monotonic()


def is_within(at_s, sent, margin_s=0.2):
    return sent[0] - margin_s <= at_s <= sent[1] + margin_s


@pytest.fixture(scope="module")
def driver():
    client = Client({})
    yield client
    assert client.stop() == ""


@pytest.fixture
def model(tmp_path):
    (tmp_path / "decisions").touch()
    return Model(tmp_path / "decisions")


@pytest.fixture
def client(driver, model, authority):
    driver.begin(ca=authority.path)
    driver.defer(str(model.marker), INTERVAL_S)
    yield driver
    driver.close()


@pytest.fixture
def serve(authority):
    servers = []

    def start(*scripts, secure=False):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER) if secure else None
        if tls:
            authority.issue_cert("127.0.0.1").configure_cert(tls)
        servers.append(Server(*scripts, tls=tls))
        return servers[-1].url

    yield start
    for server in servers:
        server.stop()


def chat(url, **more):
    return {"kind": "openai", "url": url, "model": "m"} | more


def latency_s(record):
    return record["ended_s"] - record["scheduled_s"] - record.get("paused_s", 0)


@pytest.mark.parametrize("secure", [False, pytest.param(True, marks=slow)], ids=["http", "https"])
def test_a_stall_in_mid_stream_counts_and_the_wait_to_be_read_does_not(
    client, model, serve, secure
):
    url = serve([model.head, model.until_decided, model.token, 0.6, model.end], secure=secure)
    reply = client.send(url, chat=True)
    assert (model.decisions, reply["error"], reply["text"]) == ("D", None, "word " * model.tokens)
    assert is_within(reply["ended_s"], model.ends[0])
    assert is_within(reply["last_token_s"], model.ends[0])
    assert reply["ended_s"] + reply["unread_s"] >= model.first_tokens[0][0] + INTERVAL_S
    assert reply["token_ms"] * (model.tokens - 1) >= 600


@slow
def test_reasoning_is_read_as_it_comes_until_the_answer_begins(client, model, serve):
    thoughts = [chunk(THOUGHT), 0.05, chunk(THOUGHT), 0.05, chunk(THOUGHT), 0.7]
    reply = client.send(serve([model.head, *thoughts, model.until_decided, model.end]), chat=True)
    assert model.decisions == "D"
    assert reply["first_token_s"] == pytest.approx(model.began_s[0], abs=MARGIN_S)
    assert is_within(reply["first_answer_s"], model.first_tokens[0], MARGIN_S)


@slow
@pytest.mark.parametrize("cut", [hang_up, reset])
def test_a_cut_stream_fails_at_once(client, model, serve, cut):
    client.defer(str(model.marker), NEVER_S)
    reply = client.send(serve([model.head, model.until_decided, model.token, cut]), chat=True)
    assert (model.decisions, reply["kind"]) == ("D", "connection")  # and not the timeout


@slow
@pytest.mark.parametrize(
    ("last", "failure"),
    [(b"", "ended_early"), (b'data: {"error": {"message": "overloaded"}}\n\n', "reported")],
)
def test_a_stream_that_ends_badly_is_timed_at_its_end(client, model, serve, last, failure):
    def end(connection):
        model.ends.append(timed_send(connection, chunk(TOKEN + last) + END))

    (record,) = client.perform(
        chat(serve([model.head, model.until_decided, end])), {"turns": [SAY]}
    )
    assert (model.decisions, record["outcome"], record["failure"]) == ("D", "errored", failure)
    assert latency_s(record) == pytest.approx(model.length_s(), abs=MARGIN_S)


@slow
@pytest.mark.parametrize("last", [b'data: {"error": {"message": "no"}}\n\n', b"data: [DONE]\n\n"])
def test_a_stream_that_ends_early_makes_the_next_be_read_sooner(client, model, serve, last):
    client.defer(str(model.marker), 0.05)
    url = serve([model.head, model.until_decided, chunk(last) + END])
    client.send(url, chat=True)
    assert (model.decisions, len(client.stream_lengths_s(url))) == ("D", 1)


@slow
@pytest.mark.parametrize("limit", ["deadline", "timeout"])
def test_a_reply_is_judged_by_when_it_arrived(client, model, serve, limit):
    client.defer(str(model.marker), NEVER_S)
    start = [model.head, model.until_decided]
    url = serve([*start, model.end], [*start, 2.5, model.end])
    target, more = chat(url), {"deadline": "2s"}
    if limit == "timeout":
        target, more = chat(url, timeout="2s"), {}
    (in_time,), (late,) = (client.perform(target, {"turns": [SAY]}, **more) for _ in range(2))
    assert (model.decisions, in_time["outcome"], late["failure"]) == ("DD", "succeeded", limit)
    assert in_time["ended_s"] - in_time["scheduled_s"] > 1.9  # it was read only at the limit
    assert latency_s(in_time) == pytest.approx(model.length_s(), abs=MARGIN_S)


@slow
@both_schemes
def test_a_reply_larger_than_the_buffers_does_not_wait_for_the_timer(client, model, serve, secure):
    client.defer(str(model.marker), NEVER_S)
    piece, pieces = "x" * 2**16, 400  # 26 MB, and Linux buffers at most 10
    flood = chunk(openai_server.stream("m", [piece], [], None).tokens[0])

    def send_flood(connection):
        for _ in range(pieces):
            connection.sendall(flood)

    url = serve([model.head, model.until_decided, send_flood, model.end], secure=secure)
    reply = client.send(url, chat=True, timeout_s=30)
    assert (model.decisions, reply["kind"], reply["unread_s"]) == ("D", None, None)
    assert len(reply["text"]) == len(piece) * pieces + len("word ") * model.tokens


@slow
@pytest.mark.parametrize("kind", ["openai", "http"])
def test_the_lateness_of_each_turn_is_left_out_of_latency_and_the_deadline(
    client, model, serve, kind
):
    url = serve([model.head, model.until_decided, model.end])
    agent = {"kind": "http", "url": url, "answer": "choices[0].delta.content"}
    target = chat(url) if kind == "openai" else agent
    (record,) = client.perform(target, {"turns": [SAY] * 3}, deadline="3s")
    assert (model.decisions, record["outcome"]) == ("DDD", "succeeded")
    assert record["ended_s"] - record["scheduled_s"] > 3 * INTERVAL_S
    lengths_s = [model.length_s(place) for place in range(3)]
    assert latency_s(record) == pytest.approx(sum(lengths_s), abs=2 * MARGIN_S)
    assert [turn["ms"] / 1000 for turn in record["turns"]] == pytest.approx(lengths_s, abs=MARGIN_S)
    assert all(turn["stamped"] for turn in record["turns"])


@slow
def test_a_stream_with_no_end_mark_may_hold_the_workers_lag(client, model, serve):
    """Only the wait to be read is left out of its turn, so the report must estimate the rest."""
    url = serve([model.head, model.until_decided, chunk(TOKEN) + END])
    agent = {"kind": "http", "url": url, "answer": "choices[0].delta.content"}
    (record,) = client.perform(agent, {"turns": [SAY]})
    assert (model.decisions, record["outcome"]) == ("D", "succeeded")
    assert record["paused_s"] > 0
    assert not record["turns"][0].get("stamped")


@slow
def test_late_reads_do_not_use_up_a_workflows_deadline(client, model, serve):
    target = chat(serve([model.head, model.until_decided, model.end]))
    (record,) = client.perform_workflow(target, turns=2, deadline="2.5s")
    assert (model.decisions, record["outcome"]) == ("DD", "succeeded")
    (record,) = client.perform_workflow(target, turns=0, sleep_s=60, deadline="100ms")
    assert (record["outcome"], record["detail"]) == ("timed_out", "the workflow was still running")


@slow
def test_a_late_read_before_a_tool_call_does_not_delay_the_first_answer(client, model, serve):
    def call_tool(connection):
        model.end(connection, calls=[ToolCall("1", "look", "{}")])

    start = [model.head, model.until_decided]
    tools = {"look": {"description": "Looks", "stub": {"reply": {"found": True}}}}
    target = chat(serve([*start, call_tool], [*start, model.end]), tools=tools)
    (record,) = client.perform(target, {"turns": [SAY]})
    assert (model.decisions, record["outcome"]) == ("DD", "succeeded")
    (turn,) = record["turns"]
    assert turn["ttft_ms"] / 1000 < MARGIN_S
    assert turn["first_answer_ms"] / 1000 == pytest.approx(model.length_s(), abs=MARGIN_S)


@slow
def test_an_agent_whose_tool_calls_are_timed_is_never_deferred(client, model, serve):
    def events(*each):
        return chunk(b"".join(b"data: %b\n\n" % json.dumps(one).encode() for one in each))

    def words(part):
        delta = events({"type": "text-delta", "id": part, "delta": "word "})
        return [
            events({"type": "start-step"}, {"type": "text-start", "id": part}),
            *[delta, 0.02] * 5,
        ]

    call = {"toolCallId": "1", "toolName": "look"}
    script = [
        *(model.head, events({"type": "start"}), *words("a")),
        *(events({"type": "tool-input-available", "input": {}} | call), 0.1),
        *(events({"type": "tool-output-available", "output": 1} | call), *words("b")),
        events({"type": "finish"}) + END,
    ]
    (record,) = client.perform({"kind": "ai-sdk", "url": serve(script)}, {"turns": [SAY]})
    assert (model.decisions, record["outcome"]) == ("", "succeeded")


@slow
@pytest.mark.parametrize("how", ["missing", "clock set"])
def test_a_stamp_that_cannot_be_trusted_never_makes_a_reply_look_quick(client, model, serve, how):
    client.spoil_stamps(how, str(model.marker))
    reply = client.send(serve([model.head, model.until_decided, 0.7, model.end]), chat=True)
    assert (model.decisions, reply["error"], reply["unread_s"]) == ("D", None, 0)
    assert reply["ended_s"] >= model.ends[0][0]


@slow
def test_a_worker_with_few_requests_defers_nothing(client, model, serve):
    client.defer(str(model.marker), NEVER_S, busy_requests=2)
    reply = client.send(serve([model.head, *[model.token, 0.02] * 10, model.end]), chat=True)
    assert (model.decisions, reply["error"], reply["unread_s"]) == ("", None, None)


@slow
def test_a_server_is_deferred_once_its_samples_have_ended_cleanly(client, model, serve):
    client.defer(str(model.marker), 0.05, always=False)
    url = serve([model.head, model.until_decided, model.end])
    assert [client.send(url, chat=True)["error"] for _ in range(4)] == [None] * 4
    assert model.decisions == "sssD"


@slow
@pytest.mark.parametrize("trailing", ["heartbeat after done", "left open", "late usage"])
def test_a_server_whose_last_packet_is_not_its_answers_end_is_not_deferred(
    client, model, serve, trailing
):
    def close_late(connection):
        model.ends.append(timed_send(connection, model.closing() + END))

    endings = {
        "heartbeat after done": [model.done, 0.4, HEARTBEAT + END],
        "left open": [model.done, hold],
        "late usage": [model.token, 0.2, HEARTBEAT, 0.2, close_late],
    }
    client.defer(str(model.marker), INTERVAL_S, always=False)
    url = serve([model.head, model.until_decided, *endings[trailing]])
    replies = [client.send(url, chat=True) for _ in range(4)]
    assert model.decisions == "ssss"
    assert is_within(replies[-1]["ended_s"], model.ends[-1], MARGIN_S)


@slow
def test_a_server_that_waits_for_acknowledgements_is_deferred_no_more(client, model, serve):
    def paced(connection):
        """Without TCP_NODELAY, an unread stream comes as one packet in each 40 ms."""
        nagle = model.decisions.endswith("D")  # the samples' packets must not depend on timing
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, not nagle)
        for _ in range(60):  # which are too few bytes to wake the client
            model.token(connection)
            time.sleep(0.001)

    client.defer(str(model.marker), 0.3, always=False)
    url = serve([model.head, model.until_decided, paced, model.end])
    for _ in range(5):
        client.send(url, chat=True)
    assert model.decisions == "sssDs"
