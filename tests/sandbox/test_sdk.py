"""Third-party clients against the simulated model. They are imported late, being optional."""

import json

import pytest

from tests.sandbox.rig import SHOP, sandbox, user

pytestmark = [pytest.mark.slow, pytest.mark.anyio]


@pytest.fixture
async def base_url():
    async with sandbox() as (addresses, _):
        yield f"{addresses.model}/v1"


@pytest.fixture
async def sdk(base_url):
    import openai

    async with openai.AsyncOpenAI(base_url=base_url, api_key="none", max_retries=0) as client:
        yield client


async def complete(sdk, stream, messages, **fields):
    fields |= {"model": "any", "messages": messages}
    if not stream:
        return await sdk.chat.completions.create(**fields)
    async with sdk.chat.completions.stream(stream_options={"include_usage": True}, **fields) as got:
        return await got.get_final_completion()


@pytest.mark.parametrize("stream", [False, True])
async def test_the_openai_sdk_reads_text_and_usage(sdk, stream):
    completion = await complete(sdk, stream, [user("Keep A-17")])
    assert completion.choices[0].message.content == "Noted: A-17."
    assert (completion.usage.total_tokens, completion.system_fingerprint) == (6, "simulated")
    assert [model.id async for model in sdk.models.list()] == [completion.model]


@pytest.mark.parametrize("stream", [False, True])
async def test_the_openai_sdk_runs_a_loop_of_parallel_calls(sdk, stream):
    messages = [user("Where are A-17 and B-2?")]
    message = (await complete(sdk, stream, messages, tools=SHOP)).choices[0].message
    messages.append(message)
    for call in message.tool_calls:
        found = f"{json.loads(call.function.arguments)['order']} shipped"
        messages.append({"role": "tool", "tool_call_id": call.id, "content": found})
    answer = (await complete(sdk, stream, messages, tools=SHOP)).choices[0].message.content
    assert "A-17 shipped" in answer
    assert "B-2 shipped" in answer


async def test_a_langgraph_agent_looks_up_and_then_refunds(base_url):
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    def get_order(order_id: str) -> str:
        """Fetch an order."""
        return f"{order_id} shipped"

    def refund_order(order_id: str) -> str:
        """Give the customer their money back."""
        return f"{order_id} refunded"

    tools = [get_order, refund_order]
    model = ChatOpenAI(model="any", base_url=base_url, api_key="none").bind_tools(tools)

    async def think(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_node(think).add_node(ToolNode(tools))
    graph.add_edge(START, "think").add_edge("tools", "think")
    agent = graph.add_conditional_edges("think", tools_condition).compile()
    messages = []
    for said, expected in [("Where is A-17?", "A-17 shipped"), ("Refund it.", "A-17 refunded")]:
        messages = (await agent.ainvoke({"messages": [*messages, user(said)]}))["messages"]
        assert expected in messages[-1].content
