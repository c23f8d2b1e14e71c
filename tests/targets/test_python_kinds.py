"""Real frameworks' agents, with scripted models: their history, tool calls and non-answers."""

import asyncio

import pytest

from loadgen.targets.python_kinds import Conversation, NoAnswer, kind_of

pytestmark = pytest.mark.slow


def talk(agent, *messages):
    """The answers, and the name, arguments and error of each tool call."""
    calls, answers = [], []
    conversation = Conversation("T1", lambda *call: calls.append((call[0], call[1], call[4])))
    for message in messages:
        said = asyncio.run(kind_of(agent).take_turn(message, conversation))
        conversation.state = said.state
        conversation.history += [{"role": "user", "content": message}] * 2
        answers.append(said.value)
    return answers, calls


def lookup(order: str) -> str:
    """Look an order up."""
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
        [("lookup", {"order": "A"}, None), ("unknown", {"order": "A"}, "the tool failed")],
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
        [("lookup", {"order": "A"}, None), ("unknown", {"order": "A"}, "the tool failed")],
    )
