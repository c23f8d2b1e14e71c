"""What a write's record says of its arguments and its fate."""

import pytest

from loadgen.profile.secrets import Secrets
from loadgen.recording.commits import committed, error_in
from loadgen.recording.recorder import Observed, Recorder
from loadgen.recording.write_digests import intent_digest, result_digest, subject_digest
from loadgen.wire.core.reply import Reply
from loadgen.workload.marks import Marks

MARKS = Marks("key")
REFUND = {"order_id": "A1", "amount": 5, "reason": "damaged"}


@pytest.mark.parametrize(
    ("other", "same_intent", "same_subject"),
    [
        ({"reason": " Damaged", "amount": "5.00", "orderId": "a1", "note": None}, True, True),
        (REFUND | {"meta": {"request_id": "ab" * 16}, "sent_at": 1, "session": "s"}, True, True),
        (REFUND | {"request_id": 17}, False, True),
        (REFUND | {"reason": "broken"}, False, True),
        (REFUND | {"ref": "0b0e7c1e-58a4-4c0c-9d55-6a1f0c2f9a11"}, False, True),
        (REFUND | {"at": "2026-01-01T10:00:00Z", "when": 1790000000.5}, False, True),
        (REFUND | {"amount": 50}, False, False),
        (REFUND | {"order_id": "A2"}, False, False),
    ],
)
def test_spelling_does_not_change_a_write(other, same_intent, same_subject):
    for digest, same in [(intent_digest, same_intent), (subject_digest, same_subject)]:
        assert (digest(MARKS, other, ["session"]) == digest(MARKS, REFUND, ["session"])) == same


def test_a_write_of_nothing_but_text_has_no_subject():
    assert subject_digest(MARKS, {"text": "hello"}, []) is None


def test_a_replayed_reply_has_the_digest_of_the_first():
    replies = [{"id": 1}, {"id": 1, "replayed": True, "request_id": "b"}, {"id": 2}]
    first, replay, another = (result_digest(MARKS, reply, []) for reply in replies)
    assert first == replay != another


@pytest.mark.parametrize(
    ("status", "body", "fate"),
    [
        (201, {"id": 1, "error": None, "errors": []}, True),
        (200, {"ok": False}, False),
        (200, {"error": "busy", "code": 7}, False),
        (200, {"status": "failed"}, False),
        (200, {"data": None, "errors": [{"message": "no"}]}, False),
        (200, {"refund_id": 1, "error": "no receipt was sent"}, None),
        (429, None, False),
        (408, None, None),
        (503, None, None),
        (529, None, None),
    ],
)
def test_a_writes_fate(status, body, fate):
    assert committed(status, Reply(data=body)) is fate


def test_a_tool_can_name_its_error():
    assert committed(200, Reply(data={"state": "declined"}), "state == 'declined'") is False
    assert committed(200, Reply(data={"ok": False}), "state == 'declined'") is True
    assert committed(503, Reply(data={"code": "not_started"}), "code == 'not_started'") is False


def test_a_read_may_describe_a_failure_without_having_failed():
    assert error_in({"job": 7, "status": "failed", "error": "no disk"}, writes=False) is None
    assert error_in({"error": "busy"}, writes=False)


@pytest.mark.parametrize(
    ("sent", "body", "took_effect"),
    [
        ({"status": "failed"}, {"id": 1, "status": "failed"}, True),
        ({"report": {"success": False}}, {"id": 1, "success": False}, True),
        ({"error": "no disk"}, {"id": 1, "error": "no disk"}, True),
        ({"status": "failed"}, {"status": "failed", "error": "busy"}, False),
        ({"status": "failed"}, {"status": "failed", "ok": False}, False),
        ({"status": "paid"}, {"id": 1, "status": "failed"}, False),
    ],
)
def test_a_reply_that_repeats_what_was_stored_is_no_refusal(sent, body, took_effect):
    reply = Reply(data=body)
    seen = Observed("orders", "key", 0, tool="report", args=sent, writes=True, reply=reply)
    seen.forwarded, seen.upstream_status, seen.upstream_reply = True, 201, reply
    record = Recorder(MARKS, Secrets({}), lambda tool: True).record(seen)
    assert (record.committed, record.failure is None) == (took_effect, took_effect)
