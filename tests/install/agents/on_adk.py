"""The shop agent on ADK."""

from google.adk.agents import Agent
from google.adk.models.lite_llm import LiteLlm
from shop_tool import MODEL_URL, lookup

model = LiteLlm("openai/scripted", api_base=MODEL_URL, api_key="unused", max_retries=0)
root_agent = Agent(name="shop", model=model, tools=[lookup])
