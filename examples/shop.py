"""What the three example agents share: their instructions, their tools and the model's address."""

import os

import httpx

# The gateway's listeners, as each profile declares them.
MODEL_URL = os.environ.get("EXAMPLE_MODEL_URL", "http://127.0.0.1:9101/v1")
SHOP_URL = os.environ.get("EXAMPLE_SHOP_URL", "http://127.0.0.1:9102")
INSTRUCTIONS = "You help the customers of a shop. Use the tools, and name the order in your answer."

# A pool's limit would be measured as the agent's latency, so there is none.
_shop = httpx.AsyncClient(
    base_url=SHOP_URL, limits=httpx.Limits(max_connections=None), timeout=None, trust_env=False
)


async def lookup(order: str) -> str:
    """Look up the status of an order."""
    return (await _shop.get(f"/orders/{order}")).text


async def refund(order: str) -> str:
    """Refund an order."""
    return (await _shop.post("/refunds", json={"order": order})).text
