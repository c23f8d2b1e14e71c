"""Properties of the parser that reads upstreams and targets."""

import pytest

from loadgen.errors import CallError
from loadgen.wire.core.http_parser import ResponseParser
from tests.wire.fuzzing import damaged, pieces_of, rounds

HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\n"
REPLIES = {
    "sized": HEAD + b"Content-Length: 5\r\n\r\nhello",
    "chunked": HEAD
    + b"Transfer-Encoding: chunked\r\n\r\n2;a=b\r\nhe\r\n3\r\nllo\r\n0\r\nT: 1\r\n\r\n",
    "hinted": b"HTTP/1.1 103 Early Hints\r\nLink: a\r\n\r\n"
    + HEAD
    + b"Content-Length: 5\r\n\r\nhello",
}


class Received:
    def __init__(self):
        self.head, self.body, self.ended = None, b"", False

    def start(self, status, headers, at_s):
        self.head = status, list(headers)

    def feed(self, data, at_s):
        self.body += data

    def end(self):
        self.ended = True


def parsed(reads, method="GET"):
    """The head and body of a reply whose connection then closes, or None if it fails."""
    parser = ResponseParser(received := Received(), method)
    try:
        for data in reads:
            if data and not received.ended:
                parser.feed(data, 0.0)
        if not received.ended:
            parser.feed_eof()
    except CallError:
        return None
    return received.head, received.body


@pytest.mark.parametrize("reply", REPLIES.values(), ids=REPLIES)
def test_a_reply_is_whole_only_with_its_last_byte(reply):
    (status, _), body = parsed([bytes([byte]) for byte in reply])
    assert (status, body) == (200, b"hello")
    assert not any(parsed([reply[:length]]) for length in range(len(reply)))


@pytest.mark.parametrize("name", REPLIES)
def test_a_damaged_reply_reads_alike_at_every_split(name):
    for random in rounds(name, 500):
        reply, method = damaged(REPLIES[name], random), random.choice(["GET", "GET", "HEAD"])
        assert parsed([reply], method) == parsed(pieces_of(reply, random), method)
