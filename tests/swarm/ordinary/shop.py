"""A shop with logins, which keeps a ledger of every request, for ordinary locustfiles to load."""

import asyncio
from collections import Counter

from aiohttp import web


class Shop:
    def __init__(self, login_s=0.0):
        self.login_s = login_s
        self.ledger = Counter()  # by path
        self.traced = Counter()

    async def handle(self, request):
        self.ledger[request.path] += 1
        self.traced[request.path] += "traceparent" in request.headers
        kind = request.path.split("/")[-1]
        if kind == "login":
            await asyncio.sleep(self.login_s)
            return web.json_response({"token": "token-of-the-user"})
        if kind == "hang":
            await asyncio.sleep(3600)
        if kind in ("stream", "cut"):
            return await self._stream(request, whole=kind == "stream")
        if kind == "html":
            return web.Response(text="<html>")
        status = int(kind) if kind in ("401", "404", "500") else 200
        return web.json_response({"reply": "shipped"}, status=status)

    async def _stream(self, request, whole):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b"data: one\n\n")
        await asyncio.sleep(0.1)
        if not whole:
            request.transport.close()
            return response
        await response.write(b"data: two\n\n")
        return response
