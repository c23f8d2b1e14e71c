"""The shop agent on Agno's AgentOS."""

import os

import httpx
from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.models.openai import OpenAIChat
from agno.os import AgentOS
from agno.run import RunContext

BACKEND = os.environ["BACKEND_URL"]
client = httpx.AsyncClient(base_url=BACKEND, timeout=None)


async def run(name, order, context):
    body = {"order": order, "session": context.session_id}
    return (await client.post(f"/tools/{name}", json=body)).text


async def lookup(order: str, run_context: RunContext) -> str:
    """Look up an order."""
    return await run("lookup", order, run_context)


async def cancel(order: str, run_context: RunContext) -> str:
    """Cancel an order."""
    return await run("cancel", order, run_context)


async def refund(order: str, run_context: RunContext) -> str:
    """Refund an order."""
    return await run("refund", order, run_context)


agent = Agent(
    id="shop",
    model=OpenAIChat(id="scripted", base_url=BACKEND, api_key="x", max_retries=0),
    tools=[lookup, cancel, refund],
    db=SqliteDb(db_file="sessions.db"),
    add_history_to_context=True,
    telemetry=False,
)
app = AgentOS(agents=[agent], telemetry=False).get_app()
