import asyncio

import pytest

from loadgen.sandbox.recent import Recent
from tests.sandbox.rig import ledger, sandbox

pytestmark = pytest.mark.anyio


async def refund(addresses, http, key=None):
    headers = {"Idempotency-Key": key} if key else {}
    url = f"{addresses.tools}/refunds"
    async with http.post(url, json={"order": "A-17"}, headers=headers) as response:
        return response.status


async def test_a_refund_shows_in_the_order_and_changes_nothing_else():
    async with sandbox() as (addresses, http):
        before = await (await http.get(f"{addresses.tools}/orders/A-17")).json()
        await refund(addresses, http)
        after = await (await http.get(f"{addresses.tools}/orders/A-17")).json()
    assert (before["order"], before["refunded"]) == ("A-17", False)
    assert after == before | {"refunded": True}


@pytest.mark.parametrize(("keys", "refunds"), [([None] * 3, 3), ("aaa", 1), ("aba", 2)])
async def test_each_request_refunds_again_unless_its_key_was_seen(keys, refunds):
    async with sandbox() as shop:
        await asyncio.gather(*(refund(*shop, key) for key in keys))
        counts = await ledger(*shop)
    assert counts == {"requests": 3, "refunds": refunds, "double_refunds": refunds - 1}


async def test_a_repeated_key_gets_the_same_reply_however_the_request_is_worded():
    async def reply(key, reason):
        sent, headers = {"order": "A-17", "reason": reason}, {"Idempotency-Key": key}
        async with http.post(f"{addresses.tools}/refunds", json=sent, headers=headers) as response:
            return await response.read()

    async with sandbox() as (addresses, http):
        first, other, again = [await reply(*each) for each in ("ax", "bx", "ay")]
    assert first == again != other


async def test_a_request_that_failed_refunded_nothing():
    async with sandbox(tool_error_rate=0.5) as shop:
        statuses = await asyncio.gather(*(refund(*shop) for _ in range(30)))
        assert set(statuses) == {200, 503}
        assert (await ledger(*shop))["refunds"] == statuses.count(200)


def test_a_full_memory_forgets_what_was_written_longest_ago():
    recent = Recent(2)
    for key in "abac":
        recent.put(key, True)
    assert [recent.get(key, False) for key in "abc"] == [True, False, True]
