"""The shop agent on pydantic-ai."""

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from shop_tool import MODEL_URL, lookup

model = OpenAIChatModel("scripted", provider=OpenAIProvider(base_url=MODEL_URL, api_key="unused"))
agent = Agent(model, tools=[lookup])
