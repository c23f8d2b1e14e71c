"""The shop agent as a graph, in the shapes that real graphs have."""

import os
import time
from datetime import UTC, datetime
from functools import cache
from uuid import uuid4

import httpx
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import ToolException, tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import RetryPolicy, interrupt

BACKEND = os.environ["BACKEND_URL"]
client = httpx.AsyncClient(base_url=os.environ.get("TOOLS_URL", BACKEND), timeout=None)
MODEL = {"base_url": os.environ.get("MODEL_URL", BACKEND)}
MODEL["max_retries"] = int(os.environ.get("MODEL_RETRIES", "0"))


async def run(name, order, config):
    body = {"order": order, "session": config["configurable"]["thread_id"]}
    return (await client.post(f"/tools/{name}", json=body)).text


@tool
async def lookup(order: str, config: RunnableConfig) -> str:
    """Look up an order."""
    return await run("lookup", order, config)


@tool
async def cancel(order: str, config: RunnableConfig) -> str:
    """Cancel an order."""
    return await run("cancel", order, config)


@tool
async def refund(order: str, config: RunnableConfig) -> str:
    """Refund an order."""
    if interrupt(f"Refund {order}?") != "approve":
        raise ToolException("The user said no.")
    return await run("refund", order, config)


refund.handle_tool_error = True


def model(**options):
    return ChatOpenAI(model="scripted", api_key="x", stream_usage=True, **MODEL, **options)


def preamble():
    """A system prompt that is never the same twice, if TIME_IN_PROMPT is set."""
    if "TIME_IN_PROMPT" not in os.environ:
        return []
    now = datetime.now(UTC)
    return [("system", f"It is {now:%A, %B %d, %Y} ({now.isoformat()}). Request {uuid4()}.")]


def shop(llm):
    tools = [lookup, cancel, refund]
    bound = llm.bind_tools(tools)

    async def think(state):
        return {"messages": [await bound.ainvoke([*preamble(), *state["messages"]])]}

    graph = StateGraph(MessagesState).add_node(think).add_node("tools", ToolNode(tools))
    graph.add_edge(START, "think").add_edge("tools", "think")
    return graph.add_conditional_edges("think", tools_condition).compile()


inner = model()


async def aside(state):
    """A model call whose words are not for the user, such as a router's or a title's."""
    await inner.ainvoke("an aside")
    return {}


agent = shop(model())
unstreamed = shop(model(disable_streaming=True))
nested = (
    StateGraph(MessagesState)
    .add_sequence([("route", aside), ("shop", shop(model())), ("title", aside)])
    .add_edge(START, "route")
    .compile()
)


@cache
def stock_model(url):
    """The OpenAI client with its own retries left as they come."""
    return ChatOpenAI(model="scripted", base_url=url, api_key="x")


async def answer_once(state, config: RunnableConfig):
    """The prompt holds the time, so a node that runs again sends another request."""
    llm = stock_model(config["configurable"]["model_url"])
    return {"messages": [await llm.ainvoke([("system", str(time.time())), *state["messages"]])]}


retrying = (
    StateGraph(MessagesState)
    .add_node(answer_once, retry_policy=RetryPolicy(0.1, max_attempts=3, jitter=False))
    .add_edge(START, "answer_once")
    .compile()
)
