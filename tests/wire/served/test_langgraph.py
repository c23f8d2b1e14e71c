import pytest

from loadgen.wire.core.reply import Usage
from loadgen.wire.served.langgraph import LangGraphReader
from tests.wire.reading import read
from tests.wire.served.events import (
    HUMAN,
    METADATA,
    RUNS,
    ai,
    checkpoint,
    chunk,
    framed,
    interrupt,
    tool_message,
    update,
    used,
)


def run(*events, **options):
    reader = LangGraphReader(**options)
    return reader, read(reader, [framed([METADATA, *events])])


def test_only_the_text_blocks_are_the_answer():
    blocks = [{"type": "thinking", "thinking": "x"}, {"type": "text", "text": "Yes"}, "."]
    blocks.append({"type": "reasoning", "text": "x"})
    assert run(chunk("a", blocks), checkpoint(HUMAN, ai("a", blocks)))[1].text == "Yes."


def test_an_inner_model_costs_tokens_and_its_words_and_calls_are_not_the_agents():
    routing = "messages", [ai("router", "billing", "Route", **used(2)), {}]
    title = chunk("title", "A title", **used(5))
    answer = ai("a", "Yes.", **used(1))  # from a model that is tagged `nostream`
    reader, reply = run(routing, update(answer), title, checkpoint(HUMAN, answer))
    assert (reply.text, reply.usage) == ("Yes.", Usage(30, 8))
    assert not reader.open_calls


def test_a_subgraphs_end_is_not_the_graphs():
    inner = "checkpoints|shop:1", checkpoint(HUMAN, ai("a", "Yes."))[1]
    reply = run(checkpoint(HUMAN, following=["shop"]), inner)[1]
    assert reply.error == "the stream ended before the graph did"


def test_messages_of_an_earlier_turn_are_not_counted_again():
    first, _ = run(*RUNS["langgraph"])
    earlier = RUNS["langgraph"][-1][1]["values"]["messages"]
    new = [ai("c", "", "cancel", **used(1)), tool_message("cancel", "new", id="d"), ai("e", "Ok")]
    replayed = [("messages", [message, {}]) for message in earlier]
    events = [*replayed, update(new[0]), update(*earlier, *new), checkpoint(*earlier, *new)]
    reader, reply = run(*events, known=frozenset(first.seen))
    assert [call.result for call in reader.ended_calls] == ["new"]  # under the same call id
    assert reply.usage == Usage(10, 1)


def test_plain_messages_with_no_id_are_counted_once():
    call = {"id": "c", "function": {"name": "cancel", "arguments": '{"order": "A1"}'}}
    plain = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "c"}]
    with_ids = [message | {"id": str(n)} for n, message in enumerate(plain)]
    reader, reply = run(update(*plain), update(*with_ids), checkpoint(*plain, ["ai", "Yes."]))
    assert [(call.tool, call.args) for call in reader.ended_calls] == [("cancel", {"order": "A1"})]
    assert reply.text == "Yes."


def test_a_sum_is_unknown_if_a_model_gave_no_counts():
    events = chunk("a", "Hm", **used(3)), chunk("b", "Yes."), checkpoint(HUMAN, ai("b", "Yes."))
    assert run(*events)[1].usage == Usage()


def test_cached_tokens_are_summed():
    usage = used(1)
    usage["usage_metadata"]["input_token_details"] = {"cache_read": 4, "cache_creation": 1}
    events = chunk("a", "x", **usage), chunk("b", "y", **usage), checkpoint(ai("b", "y"))
    assert run(*events)[1].usage == Usage(20, 2, 8, 2)


@pytest.mark.parametrize("last", [HUMAN, ai("old", "An earlier answer.")], ids=["user", "stale"])
def test_words_that_this_run_did_not_write_are_no_answer(last):
    reply = run(checkpoint(last), known=frozenset({"old"}))[1]
    assert (reply.failure.reason, reply.text) == ("the graph added no message of its own", "")


def test_the_answer_can_be_elsewhere_in_the_state():
    assert run(checkpoint(HUMAN, report={"n": 3}), answer="report")[1].text == '{"n":3}'
    assert "finds nothing" in run(checkpoint(HUMAN), answer="report")[1].error


def test_a_graph_may_end_with_a_tools_result_but_not_with_its_call():
    messages = ai("a", "Hm", "cancel"), tool_message("cancel")
    reply = run(update(*messages), checkpoint(*messages))[1]
    assert (reply.text, reply.error) == ("", None)
    assert "for its client to answer" in run(update(messages[0]), checkpoint(messages[0]))[1].error


def test_a_call_that_the_server_runs_again_may_have_run_twice():
    again = "metadata", {"run_id": "r", "attempt": 2}
    reader, _ = run(update(ai("a", "", "cancel")), again, update(tool_message("cancel")))
    assert [call.failure for call in reader.ended_calls] == ["ended_early", None]


@pytest.mark.parametrize(("value", "calls"), [("Refund it?", ["refund"]), ("Sure?", [])])
def test_an_interrupt_is_about_the_calls_that_it_names(value, calls):
    reader, reply = run(update(ai("a", "", "cancel", "refund")), interrupt(value), interrupt(value))
    assert [approval.calls for approval in reader.approvals.values()] == [calls]
    assert (reply.text, reply.error) == (value, None)


def test_an_error_names_its_class():
    error = "error", {"error": "RateLimitError", "message": "An internal error occurred"}
    assert run(error)[1].error == "the run failed: RateLimitError: An internal error occurred"


MODEL = {"response_metadata": {"model_name": "m"}}


def test_calls_under_another_key_count_but_examples_do_not():
    work = [ai("a", "", "cancel", **MODEL), tool_message("cancel")]
    examples = [ai("x", "", "refund"), tool_message("refund")]
    written = "updates", {"node": {"work": work, "examples": examples}}
    reader, _ = run(written, written, checkpoint(ai("b", "Yes.")))
    assert ([call.tool for call in reader.ended_calls], reader.open_calls) == (["cancel"], {})


@pytest.mark.parametrize(
    "calling",
    [
        [update(ai(each, "", "cancel"), name=f"updates|{each}") for each in "ab"],
        [update(ai("a", "", "cancel", "cancel"))],
    ],
    ids=["two subgraphs", "one message"],
)
def test_two_open_calls_with_one_id_are_two_calls(calling):
    results = [update(tool_message("cancel", id=each)) for each in "cd"]
    reader, _ = run(*calling, *calling, *results, checkpoint(ai("e", "Yes.")))
    assert ([call.failure for call in reader.ended_calls], reader.open_calls) == ([None, None], {})


def test_a_models_call_that_never_reaches_the_state_is_unreported():
    first = {"index": 0, "id": "cancel", "name": "cancel", "args": '{"order":'}
    pieces = [chunk("a", tool_call_chunks=[p]) for p in (first, {"index": 0, "args": '"A1"}'})]
    end = checkpoint(ai("b", "Yes."))
    [call] = run(*pieces, end)[0].unreported_calls
    assert (call.tool, call.args, call.failure) == ("cancel", {"order": "A1"}, "ended_early")
    assert not run(pieces[0], end)[0].unreported_calls
    assert not run(*pieces, update(ai("a", "", "cancel")), end)[0].unreported_calls


@pytest.mark.parametrize("copied", [(10, 4), (20, 7)], ids=["the last call's", "the sum"])
def test_counts_that_a_node_copies_are_not_counted_again(copied):
    own = ai("c", "YES", usage_metadata={"input_tokens": copied[0], "output_tokens": copied[1]})
    calls = chunk("a", "Hm", **used(3)), chunk("b", "Yes", **used(4))
    assert run(*calls, ("messages", [own, {}]), update(own), checkpoint(own))[1].usage == Usage(
        20, 7
    )


def test_an_answer_that_a_filter_cut_is_no_answer():
    cut = ai("a", "Half", response_metadata={"finish_reason": "content_filter"})
    assert run(checkpoint(cut))[1].error == 'the reply ended with "content_filter"'
