"""The worker's own time is told from the server's, in a TLS handshake and after an error event."""

import ssl
import sys
import time

import pytest

from loadgen.wire.llm import openai_server
from tests.swarm.http.rig import STREAM, Client, Server, chunk, hold

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux stamps packets"),
]

REPLY = openai_server.stream("m", ["word "], [], None)
TASK = {"turns": [{"say": "Hello"}]}


@pytest.fixture(scope="module")
def client():
    client = Client({})
    yield client
    assert client.stop() == ""


def chat(server):
    return {"kind": "openai", "url": server.url, "model": "m"}


def test_only_the_workers_part_of_a_tls_handshake_is_its_delay(client, authority):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    tls.sni_callback = lambda *_: time.sleep(0.5)
    server = Server([STREAM + chunk(REPLY.joined()) + chunk(b"")], tls=tls)
    (record,) = client.perform_with_slow_tls(chat(server), TASK, authority.path, 0.2)
    server.stop()
    (turn,) = record["turns"]
    # A busy machine can only widen these bounds.
    assert 190 <= turn["tls_delay_ms"] <= turn["ms"] - 490
    assert turn["ttft_tls_delay_ms"] == turn["tls_delay_ms"]


def test_a_stream_that_goes_on_after_an_error_is_left_at_the_error(client):
    token, sent_after = chunk(REPLY.tokens[0]), []

    def go_on(connection):
        for _ in range(500):
            time.sleep(0.015)
            connection.sendall(token)
            sent_after.append(token)

    error = chunk(b'data: {"error": {"message": "overloaded"}}\n\n')
    server = Server([STREAM, *[token, 0.015] * 5, error, go_on])
    (record,) = client.perform_holding_reads(chat(server), TASK)
    server.stop()
    assert record["failure"] == "reported"
    assert len(sent_after) < 500
    assert record["paused_s"] > 0  # the wait for the stream to close is left out


def test_backoff_after_an_error_event_counts_from_that_event(client):
    error = chunk(b'data: {"error": {"message": "overloaded"}}\n\n')
    server = Server([STREAM + error, hold], [STREAM + chunk(REPLY.joined()) + chunk(b"")])
    target = chat(server) | {"retry": {"backoff": "2s", "jitter": False}}
    (record,) = client.perform_with_grace(target, TASK, 2)
    server.stop()
    assert (record["outcome"], len(server.requests)) == ("succeeded", 2)
    assert 1990 <= record["turns"][0]["ms"] < 3900  # the two waits in a row would take 4 s


def test_a_pause_between_the_two_clocks_never_dates_a_packet_early(client):
    assert client.arrival_error_s(0.05) >= 0
