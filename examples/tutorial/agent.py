"""The tutorial's agent: it tells a customer what their mugs cost. It has one bug.

A pause stands in for the model, so it needs no API key. docs/tutorial.md finds and fixes the bug.
"""

import asyncio
import re

from aiohttp import web

MUG_PRICE = 12
mugs: dict[str, int] = {}


async def answer(conversation: str, message: str) -> str:
    customer = "guest"
    await asyncio.sleep(0.05)  # the model thinks
    if order := re.search(r"(\d+) mugs", message):
        mugs[customer] = int(order[1])
        return "Added to your order."
    return f"Your total is ${mugs.get(customer, 0) * MUG_PRICE}."


async def chat(request: web.Request) -> web.Response:
    body = await request.json()
    return web.json_response({"reply": await answer(body["conversation"], body["message"])})


if __name__ == "__main__":
    app = web.Application()
    app.router.add_post("/chat", chat)
    web.run_app(app, host="127.0.0.1", port=8000)
