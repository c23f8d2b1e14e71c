from functools import partial
from random import Random

import pytest

from loadgen.wire.agents.a2a import A2AReader
from loadgen.wire.agents.a2a_client import Card, read_card
from tests.wire.fuzzing import warped
from tests.wire.reading import JSON, encoded, event, read, read_every_way


class Words:
    """Results as each version spells them."""

    def __init__(self, legacy):
        self.legacy = legacy

    def result(self, kind, **fields):
        fields["contextId"] = "c"
        legacy = fields | {"kind": kind.replace("Update", "-update")}
        return {"jsonrpc": "2.0", "id": 1, "result": legacy if self.legacy else {kind: fields}}

    def state(self, state, text=None):
        name = state if self.legacy else "TASK_STATE_" + state.upper().replace("-", "_")
        message = {"messageId": text, "parts": [{"text": text}]}
        return {"state": name} | ({"message": message} if text else {})

    def task(self, state, text=None, **artifacts):
        listed = [{"artifactId": key, "parts": [{"text": t}]} for key, t in artifacts.items()]
        history = [{"role": "user", "parts": [{"text": "what the user said"}]}]
        status = self.state(state, text)
        return self.result("task", id="t", status=status, artifacts=listed, history=history)

    def status(self, state, text=None):
        return self.result("statusUpdate", taskId="t", status=self.state(state, text))

    def piece(self, text, append=False):
        artifact = {"artifactId": "a", "parts": [{"text": text}]}
        return self.result("artifactUpdate", taskId="t", artifact=artifact, append=append)


@pytest.fixture(params=[False, True], ids=["1.0", "0.3"])
def say(request):
    return Words(request.param)


def story(say):
    opening = [say.task("submitted"), say.status("working", "hm"), say.piece("draft")]
    return [*map(event, [*opening, say.piece("é"), say.piece("!", True), say.status("completed")])]


def test_a_stream_gives_its_artifacts_and_not_its_progress(say):
    reply = read_every_way(A2AReader, b"".join(story(say)))
    assert (reply.error, reply.text, reply.task, reply.context) == (None, "é!", "t", "c")
    timed = read(A2AReader(), story(say))
    assert (timed.first_token_s, timed.first_answer_s) == (1, 2)


def test_a_stream_cut_anywhere_is_a_failure(say):
    body = b"".join(story(say))
    assert all(read(A2AReader(), [body[:length]]).error for length in range(len(body)))


@pytest.mark.parametrize("state", ["failed", "rejected", "canceled", "auth-required", "unknown"])
def test_a_task_that_ends_badly_fails_whatever_it_has_made(say, state):
    whole = read(A2AReader(), [encoded(say.task(state, "why", a="fine"))], JSON)
    streamed = read(A2AReader(), [event(say.piece("fine")), event(say.status(state, "why"))])
    assert whole.error == streamed.error == f"the task's state is {state.replace('-', '_')}: why"


def test_a_whole_task_that_is_under_way_is_pending(say):
    reply = read_every_way(A2AReader, encoded(say.task("working")), JSON)
    assert (reply.error, reply.pending, reply.first_token_s) == (None, True, None)


def test_a_message_with_no_task_is_the_answer(say):
    message = say.result("message", parts=[{"data": {"n": 1}}])
    reply = read_every_way(A2AReader, event(message))
    assert (reply.error, reply.text, reply.data) == (None, '{"n":1}', {"n": 1})


def test_what_a_resumed_task_said_before_is_no_answer(say):
    left = say.task("input-required", "which?", old="draft")
    asked = read(A2AReader(), [encoded(left)], JSON)
    assert (asked.error, asked.text) == (None, "draft\nwhich?")
    again = partial(A2AReader, asked)
    assert read(again(), [encoded(left)], JSON).pending
    assert read(again(), [event(left)]).error.startswith("the stream ended before the task did")
    assert read(again(), [event(left), event(say.status("completed", "done"))]).text == "done"
    assert read(again(), [encoded(say.task("completed", old="draft", new="x"))], JSON).text == "x"


@pytest.mark.parametrize("body", [{"error": {"code": -32001}}, {"result": {}}, {}, [], "text"])
def test_a_reply_without_a_task_or_a_message_is_a_failure(body):
    assert read(A2AReader(), [encoded(body)], JSON).error
    assert read(A2AReader(), [event(body)]).error


def interface(url, binding, version):
    return {"url": url, "protocolBinding": binding, "protocolVersion": version}


def test_a_card_of_either_shape_gives_its_newest_json_rpc_interface():
    listed = [interface("g", "GRPC", "1.0"), interface("old", "JSONRPC", "0.3")]
    assert read_card({"supportedInterfaces": listed[:1]}) is None
    assert read_card({"supportedInterfaces": listed}) == Card("old", True, False)
    listed.append(interface("new", "JSONRPC", "1.0"))
    assert read_card({"supportedInterfaces": listed}) == Card("new", False, False)
    old = {"url": "main", "protocolVersion": "0.3.0", "capabilities": {"streaming": True}}
    assert read_card(old) == Card("main", True, True)
    others = [{"url": "other", "transport": "JSONRPC"}]
    old |= {"preferredTransport": "GRPC", "additionalInterfaces": others}
    assert read_card(old) == Card("other", True, True)


def test_a_task_that_completes_with_nothing_is_a_failure_and_a_file_is_something(say):
    assert "is empty" in read(A2AReader(), [encoded(say.task("completed"))], JSON).error
    assert "is empty" in read(A2AReader(), [event(say.status("completed", "\n"))]).error
    file = say.result("artifactUpdate", taskId="t", artifact={"parts": [{"url": "u"}]})
    assert read(A2AReader(), [event(file), event(say.status("completed"))]).error is None


def test_a_result_that_cannot_be_read_is_a_failure(say):
    for odd in (say.result("newUpdate", text="lost"), say.piece({"value": "lost"})):
        events = [say.piece("a"), odd, say.status("completed")]
        assert "not one of A2A" in read(A2AReader(), map(event, events)).error


def test_an_odd_card_is_read_or_refused():
    random = Random(0)
    interface = {"url": "u", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
    card = {"supportedInterfaces": [interface], "url": "u", "capabilities": {"streaming": True}}
    for _ in range(1000):
        found = read_card(warped(card, random))
        assert found is None or isinstance(found.url, str)
