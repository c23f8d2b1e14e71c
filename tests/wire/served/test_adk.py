import pytest

from loadgen.wire.core.reply import Progress, Usage
from loadgen.wire.served.adk import AdkReader
from tests.wire.reading import read
from tests.wire.served.events import RUNS, adk, framed, function_call, function_response


def run(*events):
    reader = AdkReader()
    return reader, read(reader, [framed(events)])


def test_no_event_excuses_a_broken_connection():
    assert run(*RUNS["adk"])[0].progress is Progress.OPEN


def test_the_last_agent_gives_the_answer_and_its_thoughts_are_left_out():
    thought = {"text": "Hm", "thought": True}
    reply = run(adk("Draft", author="a", output=2), adk(thought, "Final", author="b", output=3))[1]
    assert (reply.text, reply.usage) == ("Final", Usage(20, 5))


def test_a_second_agent_that_was_cut_short_leaves_no_success():
    reply = run(adk("Draft", author="a"), adk("Fin", author="b", partial=True))[1]
    assert reply.error == "the stream ended before a final event"


@pytest.mark.parametrize(("author", "answer"), [("critic", "Draft"), ("writer", "")])
def test_a_tool_may_end_the_run_and_then_its_callers_words_were_a_remark(author, answer):
    ending = adk(function_response("exit"), author=author, actions={"skipSummarization": True})
    calling = adk(function_call("exit"), author=author)
    reply = run(adk("Draft", author="writer"), calling, ending)[1]
    assert (reply.text, reply.error) == (answer, None)


def test_one_model_call_in_two_events_is_counted_once():
    reply = run(adk("Hm", output=1), *RUNS["adk"][2:])[1]
    assert reply.usage == Usage(20, 7)


@pytest.mark.parametrize(("total", "output"), [(22, 12), (17, 7)], ids=["gemini", "litellm"])
def test_thoughts_are_counted_once(total, output):
    counts = {"prompt": 10, "candidates": 7, "thoughts": 5, "total": total, "cachedContent": 4}
    usage = {f"{name}TokenCount": count for name, count in counts.items()}
    assert run(adk("Yes", usageMetadata=usage))[1].usage == Usage(10, output, 4)


def test_a_models_error_stands_unless_the_same_agent_goes_on():
    failed = adk("Par", errorCode="MAX_TOKENS", errorMessage="too long")
    assert run(failed, adk("Yes", author="b"))[1].error == "the run failed: MAX_TOKENS: too long"
    assert run(failed, adk("Yes"))[1].error is None


def test_a_call_for_the_client_is_no_answer():
    asking = adk(function_call("adk_request_credential"), longRunningToolIds=["x"])
    assert run(asking)[1].error.endswith("for its client to answer: adk_request_credential")


def test_a_tools_error_is_a_failed_call():
    reader, _ = run(adk(function_call("cancel")), adk(function_response("cancel", error="no")))
    assert [call.failure for call in reader.ended_calls] == ["tool_error"]


def returned(value, *nodes):
    return {"author": "w", "output": value, "nodeInfo": {"outputFor": list(nodes)}}


def test_a_workflows_output_is_its_answer():
    whole, inner = returned({"n": 1}, "w@1/post@1", "w@1"), returned("x", "w@1/pre@1")
    assert run(adk("billing"), whole)[1].text == '{"n":1}'
    assert run(whole)[1].error is None
    assert run(inner)[1].error == "the stream ended before a final event"


def test_a_node_that_is_retried_has_not_failed():
    failed = {"author": "w", "errorCode": "ValueError"}
    assert run(failed, returned("x", "w@1/flaky@1"), adk("Yes"))[1].error is None


def test_a_model_that_broke_off_makes_the_sum_unknown():
    reply = run(*RUNS["adk"][:4], adk("Half", partial=True), adk("Sorry"))[1]
    assert (reply.text, reply.usage) == ("Sorry", Usage())


def test_two_agents_calls_with_one_id_are_two_calls():
    calls = [adk(function_call("cancel"), author=each) for each in "ab"]
    results = [adk(function_response("cancel", result="ok"), author=each) for each in "ab"]
    reader, reply = run(*calls, *results, adk("Yes"))
    assert ([call.failure for call in reader.ended_calls], reply.error) == ([None, None], None)
