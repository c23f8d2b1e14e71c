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
