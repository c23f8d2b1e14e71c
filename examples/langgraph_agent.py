"""A LangGraph agent. The profile names the compiled graph itself."""

import langsmith
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from shop import INSTRUCTIONS, MODEL_URL, lookup, refund

langsmith.configure(enabled=False)

tools = [lookup, refund]
model = ChatOpenAI(model="simulated", base_url=MODEL_URL, api_key="unused").bind_tools(tools)


async def think(state: MessagesState) -> MessagesState:
    return {"messages": [await model.ainvoke([("system", INSTRUCTIONS), *state["messages"]])]}


builder = StateGraph(MessagesState)
builder.add_node("think", think)
builder.add_node("tools", ToolNode(tools))
builder.add_edge(START, "think")
builder.add_conditional_edges("think", tools_condition)
builder.add_edge("tools", "think")
graph = builder.compile()
