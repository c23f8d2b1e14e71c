"""A pydantic-ai agent. The profile names the agent itself."""

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from shop import INSTRUCTIONS, MODEL_URL, lookup, refund

Agent.instrument_all(False)

model = OpenAIChatModel("simulated", provider=OpenAIProvider(base_url=MODEL_URL, api_key="unused"))
agent = Agent(model, instructions=INSTRUCTIONS, tools=[lookup, refund])
