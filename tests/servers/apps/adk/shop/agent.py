"""The shop agent on ADK."""

import os

import httpx
from google.adk.agents import Agent
from google.adk.models.lite_llm import LiteLlm
from google.adk.tools import FunctionTool, ToolContext

BACKEND = os.environ["BACKEND_URL"]
client = httpx.AsyncClient(base_url=BACKEND, timeout=None)


async def run(name, order, context):
    body = {"order": order, "session": context.session.id}
    return (await client.post(f"/tools/{name}", json=body)).text


async def lookup(order: str, tool_context: ToolContext) -> str:
    """Look up an order."""
    return await run("lookup", order, tool_context)


async def cancel(order: str, tool_context: ToolContext) -> str:
    """Cancel an order."""
    return await run("cancel", order, tool_context)


async def refund(order: str, tool_context: ToolContext) -> str:
    """Refund an order."""
    return await run("refund", order, tool_context)


root_agent = Agent(
    name="shop",
    model=LiteLlm("openai/scripted", api_base=BACKEND, api_key="x", max_retries=0),
    tools=[lookup, cancel, FunctionTool(refund, require_confirmation=True)],
)
