"""An OpenAI Agents SDK agent. The profile names a function that runs it."""

from agents import Agent, OpenAIResponsesModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI
from shop import INSTRUCTIONS, MODEL_URL, lookup, refund

set_tracing_disabled(True)

agent = Agent(
    name="shop",
    instructions=INSTRUCTIONS,
    model=OpenAIResponsesModel("simulated", AsyncOpenAI(base_url=MODEL_URL, api_key="unused")),
    tools=[function_tool(lookup), function_tool(refund)],
)


async def answer(message: str, history: list[dict[str, str]]) -> str:
    result = await Runner.run(agent, [*history, {"role": "user", "content": message}])
    return result.final_output
