"""Failure kinds, and the sentences that stood for them in format 1."""

import msgspec
import pytest

from loadgen.failures import FailureKind, kind_of_sentence
from loadgen.records import CallRecord


@pytest.mark.parametrize("kind", FailureKind)
def test_every_kind_has_a_sentence(kind):
    assert kind.sentence().strip()


@pytest.mark.parametrize(
    ("sentence", "kind"),
    [
        ("HTTP 503", "status"),
        ("HTTP 302", "redirect"),
        ("caller gave up", "timeout"),
        ("no reply within the timeout", "timeout"),
        ("reset", "connection"),
        ("reply cut off", "connection"),
        ("abandoned", "stopped"),
        ("upstream unreachable", "unreachable"),
        ("http://127.0.0.1:1/chat is unreachable", "unreachable"),
        ("stream ended early", "ended_early"),
        ("JSON-RPC error -32602", "rpc_error"),
        ("the deadline passed", "deadline"),
        ('check failed: contains "HTTP 500"', "check"),
        ("no answer within max_steps (20)", "loop"),
        ("ZeroDivisionError", "other"),
    ],
)
def test_a_format_1_sentence_gives_its_kind(sentence, kind):
    assert kind_of_sentence(sentence) == kind


def test_a_stored_kind_wins_over_the_words():
    line = b'{"dependency":"d","key":"k","started_s":0,"ended_s":1,"error":"HTTP 500"%b}'
    assert msgspec.json.decode(line % b"", type=CallRecord).failure == "status"
    assert msgspec.json.decode(line % b',"failure":"raised"', type=CallRecord).failure == "raised"
