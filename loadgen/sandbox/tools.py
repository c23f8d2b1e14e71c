"""A simulated shop, whose refunds really add up and whose ledger tells the truth about them."""

import zlib
from dataclasses import asdict, dataclass
from random import Random
from typing import Annotated

import anyio
import msgspec
from aiohttp import web

from loadgen.sandbox.recent import Recent
from loadgen.wire.core.readers import JSON_ERRORS

_STATUSES = ("packed", "shipped", "delivered")
_LATENCY_S = (0.005, 0.015)
_REMEMBERED = 100_000  # refunded orders, and as many idempotency keys


class _Refund(msgspec.Struct):
    order: Annotated[str, msgspec.Meta(min_length=1, max_length=256)]


@dataclass
class Ledger:
    requests: int = 0  # to /orders and /refunds, failed ones included
    refunds: int = 0  # times that money was paid out
    double_refunds: int = 0  # those of them for an order that was refunded already


class Shop:
    def __init__(self, seed: int, error_rate: float) -> None:
        self._random = Random(f"tools {seed}")
        self._error_rate = error_rate
        self._ledger = Ledger()
        self._refunded = Recent[bool](_REMEMBERED)
        self._receipts = Recent[str | None](_REMEMBERED)  # by idempotency key and order

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/orders/{order}", self._lookup),
            web.post("/refunds", self._refund),
            web.get("/ledger", self._show_ledger),
        ]

    async def _lookup(self, request: web.Request) -> web.Response:
        if failure := await self._work():
            return failure
        order = request.match_info["order"]
        status = _STATUSES[_number(order) % len(_STATUSES)]
        refunded = self._refunded.get(order, False)
        return web.json_response(
            {"order": order, "status": status, "total": _total(order), "refunded": refunded}
        )

    async def _refund(self, request: web.Request) -> web.Response:
        # Read first: once a request has arrived it is carried out, even if its caller leaves.
        body = await request.read()
        if failure := await self._work():
            return failure
        try:
            order = msgspec.json.decode(body, type=_Refund).order
        except JSON_ERRORS as error:
            return web.json_response({"error": f'send {{"order": "ID"}}: {error}'}, status=400)
        receipt = self._pay_once(order, request.headers.get("Idempotency-Key"))
        return web.json_response(
            {"order": order, "status": "refunded", "amount": _total(order), "receipt": receipt}
        )

    async def _show_ledger(self, request: web.Request) -> web.Response:
        return web.json_response(asdict(self._ledger))

    async def _work(self) -> web.Response | None:
        """Count a request and take time over it. Return an error reply if it is to fail."""
        self._ledger.requests += 1
        fails = self._random.random() < self._error_rate
        await anyio.sleep(self._random.uniform(*_LATENCY_S))
        if fails:
            return web.json_response({"error": "the simulated shop is unavailable"}, status=503)
        return None

    def _pay_once(self, order: str, key: str | None) -> str:
        """Refund the order and return the receipt. A key that was seen gets its old receipt."""
        if not key:
            return self._pay(order)
        scoped = f"{key}\n{order}"
        receipt = self._receipts.get(scoped, None) or self._pay(order)
        self._receipts.put(scoped, receipt)
        return receipt

    def _pay(self, order: str) -> str:
        self._ledger.refunds += 1
        self._ledger.double_refunds += self._refunded.get(order, False)
        self._refunded.put(order, True)
        return f"R-{self._ledger.refunds}"


def _number(order: str) -> int:
    return zlib.crc32(order.encode(errors="replace"))


def _total(order: str) -> float:
    return (500 + _number(order) % 19_500) / 100
