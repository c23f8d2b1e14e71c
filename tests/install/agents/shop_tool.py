"""The one tool of the tests' agents."""

import os

import httpx

MODEL_URL = os.environ["MODEL_URL"]
_shop = httpx.AsyncClient(base_url=os.environ["SHOP_URL"], timeout=None, trust_env=False)


async def lookup(order: str) -> str:
    """Look up an order."""
    return (await _shop.post("/tools/lookup", json={"order": order, "session": ""})).text
