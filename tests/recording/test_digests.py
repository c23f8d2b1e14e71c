"""Which requests and replies count as the same."""

from loadgen.recording.digests import FORM, reply_digest, request_key
from loadgen.wire.core.reply import Reply, ToolCall
from loadgen.workload.marks import Marks

MARKS = Marks("key")


def key(target="/a", body=b"", method="POST", content_type=""):
    return request_key(MARKS, method, target, body, ["sent_at"], content_type)


def test_order_spacing_and_ignored_arguments_do_not_alter_a_key():
    assert key(body=b'{"a":1,"b":2}') == key(body=b'{ "b": 2, "sent_at": 9, "a": 1 }')
    assert key("/a?x=1&y=2") == key("/a?y=2&sent_at=9&x=1")
    assert key(body=b"x=1&sent_at=9", content_type=FORM) == key(body=b"x=1", content_type=FORM)


def test_a_multipart_boundary_does_not_alter_a_key():
    first, second = (
        key(body=f"--{b}\r\nx\r\n--{b}--".encode(), content_type=f"multipart/mixed; boundary={b}")
        for b in ("one", "two")
    )
    assert first == second


def test_any_other_difference_does():
    keys = [key(), key(method="PUT"), key(body=b"[1,2]"), key(body=b"[2,1]")]
    keys += [key(target) for target in ("/b", "/a?x=%ff", "/a?x=%fe", "/a?x=1&x=2", "/a?x=2&x=1")]
    assert len(set(keys)) == len(keys)


def test_a_models_reply_is_the_same_whatever_its_ids():
    first, again, other = (
        reply_digest(MARKS, Reply(tool_calls=[ToolCall(call_id, "look", arguments)]))
        for call_id, arguments in [("a", "1"), ("b", "1"), ("a", "2")]
    )
    assert first == again != other
