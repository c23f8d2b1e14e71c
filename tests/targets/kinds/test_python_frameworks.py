"""Real frameworks' agents, with scripted models: their history, tool calls and non-answers."""

import asyncio
from typing import TypedDict

import pytest

from loadgen.targets.kinds.python import _text
from loadgen.targets.kinds.python_frameworks import Conversation, Misfit, NoAnswer, kind_of

pytestmark = pytest.mark.slow


def talk(agent, *messages, calls=None):
    """The answers, and the name, arguments and error of each tool call."""
    calls, answers = [] if calls is None else calls, []
    conversation = Conversation("T1", lambda *call: calls.append((call[0], call[1], call[4])))
    for message in messages:
        said = asyncio.run(kind_of(agent).take_turn(message, conversation))
        conversation.state = said.state
        conversation.history += [{"role": "user", "content": message}] * 2
        answers.append(said.value)
    return answers, calls


def lookup(order: str) -> str:
    """Look an order up."""
    if order == "lost":
        raise OSError("the shop is down")
    return "shipped"


def graph_of(think, **options):
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    builder = StateGraph(MessagesState).add_node("think", think).add_edge(START, "think")
    builder.add_node("tools", ToolNode([lookup])).add_edge("tools", "think")
    return builder.add_conditional_edges("think", tools_condition).compile(**options)


@pytest.mark.parametrize("remembers", [False, True])
def test_a_graph_sees_each_message_once_and_shows_its_calls(remembers, monkeypatch):
    from langchain_core.messages import AIMessage
    from langgraph.checkpoint.memory import InMemorySaver

    monkeypatch.setenv("LANGSMITH_TRACING", "false")

    def think(state):
        last = state["messages"][-1]
        if last.type == "tool":
            return {"messages": [AIMessage(f"{len(state['messages'])} messages")]}
        call = {"name": last.content, "args": {"order": "A"}, "id": "reused"}
        return {"messages": [AIMessage("", tool_calls=[call])]}

    graph = graph_of(think, checkpointer=InMemorySaver() if remembers else None)
    assert talk(graph, "lookup", "unknown") == (
        ["3 messages", "7 messages"],
        [("lookup", {"order": "A"}, None), ("unknown", {"order": "A"}, "tool_error")],
    )


def test_a_graph_that_says_nothing_does_not_answer_with_the_question(monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    with pytest.raises(NoAnswer):
        talk(graph_of(lambda state: {"messages": []}), "Say A")


def test_a_pydantic_ai_agent_keeps_its_history_and_shows_its_calls():
    from pydantic_ai import Agent
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    def think(messages, info):
        last = messages[-1].parts[-1]
        if last.part_kind != "user-prompt":
            return ModelResponse([TextPart(f"{len(messages)} messages")])
        return ModelResponse([ToolCallPart(last.content, {"order": "A"})])

    assert talk(Agent(FunctionModel(think), tools=[lookup]), "lookup", "unknown") == (
        ["3 messages", "7 messages"],
        [("lookup", {"order": "A"}, None), ("unknown", {"order": "A"}, "tool_error")],
    )


def test_a_call_whose_tool_raised_is_shown_all_the_same(monkeypatch):
    from langchain_core.messages import AIMessage
    from pydantic_ai import Agent
    from pydantic_ai.messages import ModelResponse, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    asking = AIMessage("", tool_calls=[{"name": "lookup", "args": {"order": "lost"}, "id": "1"}])
    model = FunctionModel(lambda *_: ModelResponse([ToolCallPart("lookup", '{"order": "lost"}')]))
    for agent in (graph_of(lambda _: {"messages": [asking]}), Agent(model, tools=[lookup])):
        calls = []
        with pytest.raises(OSError, match="the shop is down"):
            talk(agent, "Where is it?", calls=calls)
        assert calls == [("lookup", {"order": "lost"}, "ended_early")]


def test_a_graph_of_plain_messages_shows_its_calls(monkeypatch):
    from langgraph.graph import START, StateGraph

    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    call = {"id": "1", "function": {"name": "refund", "arguments": '{"order": "A"}'}}
    added = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "refunded"},
        {"role": "assistant", "content": "Done."},
    ]

    class State(TypedDict):
        messages: list

    builder = StateGraph(State).add_node("act", lambda old: {"messages": old["messages"] + added})
    graph = builder.add_edge(START, "act").compile()
    assert talk(graph, "Refund A") == (["Done."], [("refund", {"order": "A"}, None)])


def test_a_whole_result_is_no_answer_as_it_holds_the_question():
    from pydantic_ai import Agent
    from pydantic_ai.models.test import TestModel

    with pytest.raises(Misfit, match="returned a AgentRunResult"):
        _text(asyncio.run(Agent(TestModel()).run("Say A")))


def test_bytes_are_read_as_text():
    assert _text("déjà".encode()) == "déjà"
