import pytest

from loadgen.wire.core.reply import Usage
from tests.wire.reading import read
from tests.wire.served.events import (
    ARGS,
    DONE,
    RUNS,
    framed,
    step,
    ui,
    ui_call,
    ui_reader,
    ui_result,
    ui_text,
)

FINISH = ui("finish")


def run(*events):
    reader = ui_reader()
    return reader, read(reader, [framed(events)])


def test_the_message_is_the_one_that_a_browser_would_send_back():
    signed = {"providerMetadata": {"anthropic": {"signature": "s"}}}
    thinking = ui_text("Hm", kind="reasoning")
    thinking[-1] |= signed
    rows = [ui("data-row", id="d", data=n) for n in (1, 2)] + [ui("data-tick", transient=True)]
    events = step(*thinking, ui_call("cancel") | signed, ui_result("cancel"), *rows, *ui_text("Ok"))
    reader, reply = run(ui("start", messageId="theirs"), *events, FINISH)
    call = {"type": "tool-cancel", "toolCallId": "cancel", "state": "output-available"}
    call |= {"input": ARGS, "output": "ok", "callProviderMetadata": signed["providerMetadata"]}
    assert reader.message["parts"] == [
        {"type": "step-start"},
        {"type": "reasoning", "id": "t", "text": "Hm", "state": "done"} | signed,
        call,
        {"type": "data-row", "id": "d", "data": 2},
        {"type": "text", "text": "Ok", "state": "done"},
    ]
    assert (reader.message["id"], reply.text) == ("theirs", "Ok")


def test_with_finish_turned_off_done_must_follow_a_whole_step():
    whole = RUNS["ai-sdk"][:-1]
    assert run(*whole, DONE)[1].error is None
    assert run(*whole[:-1], DONE)[1].error == "the stream ended before `finish`"


def test_a_finish_in_the_middle_of_merged_streams_is_not_the_end():
    first = *step(*ui_text("Draft")), FINISH
    assert run(*first, *step(*ui_text("Final")), FINISH, DONE)[1].text == "Final"
    assert run(*first, *step(*ui_text("Final"))[:3])[1].error


@pytest.mark.parametrize(
    "ending", [ui("error", errorText="no"), ui("abort"), ui("finish", finishReason="error")]
)
def test_an_error_stands_whatever_follows_and_a_later_result_is_kept(ending):
    reader, reply = run(ui_call("cancel"), ending, ui_result("cancel"), FINISH, DONE)
    assert (reply.failure.reason, len(reader.ended_calls)) == ("the run failed", 1)


def test_a_step_that_is_reset_loses_its_text_and_its_calls_may_have_run():
    withdrawn = *ui_text("Wrong"), ui_call("a"), ui_result("a"), ui_call("b"), ui("reset-step")
    reader, reply = run(*step(*withdrawn, *ui_text("Right")), FINISH)
    assert (reply.text, reply.error, len(reader.message["parts"])) == ("Right", None, 2)
    assert [call.failure for call in reader.ended_calls] == [None, "ended_early"]


@pytest.mark.parametrize("approved", [True, False])
def test_an_approval_that_the_server_answers_is_not_the_users(approved):
    asking = ui("tool-approval-request", toolCallId="refund", approvalId="p", isAutomatic=True)
    verdict = ui("tool-approval-response", approvalId="p", approved=approved)
    ending = ui_result("refund") if approved else ui("tool-output-denied", toolCallId="refund")
    reader, reply = run(*step(ui_call("refund"), asking, verdict, ending), FINISH)
    assert (reply.error, reader.approvals, len(reader.ended_calls)) == (None, {}, approved)


def test_a_preliminary_result_does_not_end_a_call():
    reply = run(ui_call("cancel"), ui_result("cancel", preliminary=True), FINISH)[1]
    assert reply.error == "the run left tool calls for its client to answer: cancel"


def test_a_call_with_bad_arguments_was_never_made():
    invalid = ui("tool-input-error", toolCallId="c", toolName="cancel", input="{", errorText="no")
    failed = ui("tool-output-error", toolCallId="c", errorText="no")
    reader, reply = run(invalid, failed, *ui_text("Sorry"), FINISH)
    assert (reply.text, reader.ended_calls, reader.open_calls) == ("Sorry", [], {})


def test_usage_of_steps_is_summed_unless_a_total_comes():
    def about(kind, key, output):
        return ui(kind, messageMetadata={key: {"inputTokens": 1, "outputTokens": output}})

    steps = *ui_text("Ok"), *(about("message-metadata", "usage", n) for n in (3, 4))
    assert run(*steps, FINISH)[1].usage == Usage(2, 7)
    assert run(*steps, about("finish", "usage", 7))[1].usage == Usage(1, 7)
    assert run(*steps, about("message-metadata", "totalUsage", 7), FINISH)[1].usage == Usage(1, 7)


def test_a_total_that_leaves_out_a_joined_stream_is_unknown():
    first, finish = step(*ui_text("Draft")), RUNS["ai-sdk"][-1]
    assert run(*first, *RUNS["ai-sdk"])[1].usage == Usage()
    assert run(*first, finish, *RUNS["ai-sdk"])[1].usage == Usage(40, 14)


def test_an_answer_that_a_filter_cut_is_no_answer():
    reply = run(*step(*ui_text("Half")), ui("finish", finishReason="content-filter"))[1]
    assert reply.error == 'the reply ended with "content-filter"'


def test_streams_that_run_at_once_keep_their_calls_and_totals():
    start, end, finish = ui("start-step"), ui("finish-step"), RUNS["ai-sdk"][-1]
    call, result = ui_call("cancel"), ui_result("cancel")
    calling = start, start, call, call, result, end, start, result, end, start
    reader, reply = run(*calling, *ui_text("A"), end, finish, *ui_text("B"), end, finish)
    assert (reply.error, len(reader.ended_calls), reply.usage) == (None, 2, Usage(40, 14))
