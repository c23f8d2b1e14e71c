"""A LangGraph agent whose OpenAI client has a timeout, and its retries left as they come."""

import os

import langsmith
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph

langsmith.configure(enabled=False)
model = ChatOpenAI(model="m", base_url=os.environ["MODEL_URL"], api_key="unused", timeout=1)


async def think(state):
    return {"messages": [await model.ainvoke(state["messages"])]}


graph = StateGraph(MessagesState).add_node(think).add_edge(START, "think").compile()
