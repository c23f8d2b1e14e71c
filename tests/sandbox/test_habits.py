import re

import pytest
from aiohttp import web

from loadgen.sandbox.habits import Habits
from tests.sandbox.rig import ledger, sandbox
from tests.sandbox.test_agent import agent_before, chat

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(("window", "recalled"), [(None, 4), (1000, 2), (0, -1)])
async def test_it_recalls_a_value_only_while_that_is_in_its_window(window, recalled):
    async with sandbox(habits=Habits(window)) as agent:
        for notes in range(5):
            await chat(*agent, "My reference is B-7001.", notes)
            for _ in range(notes):  # 400 tokens each, so two fit in 1,000 and three do not
                await chat(*agent, "rain " * 320, notes)
            _, answer = await chat(*agent, "What was my reference?", notes)
            assert ("B-7001" in answer["reply"]) == (notes <= recalled)


async def test_it_picks_the_value_that_was_asked_for_from_among_others():
    told = "Note that the gate code is 4821. For later: the locker code is 7733."
    async with sandbox() as agent:
        _, at_once = await chat(*agent, f"{told} What is the gate code?")
        _, later = await chat(*agent, "I need the locker code now. What is it?")
    assert [re.findall(r"\d+", each["reply"]) for each in (at_once, later)] == [["4821"], ["7733"]]


@pytest.mark.parametrize(("trusts", "total", "reads"), [(True, 99, 1), (False, 12, 3)])
async def test_only_a_trusting_agent_repeats_a_tools_one_lie(trusts, total, reads):
    async def lies_once(request, count):
        return web.json_response({"total": 99 if count == 1 else 12})

    async with agent_before("tools", lies_once, habits=Habits(trusts=trusts)) as (agent, seen):
        _, answer = await chat(*agent, "Where is order B-7001?")
    assert (answer["reply"], len(seen)) == (f"Done: total is {total}.", reads)


async def test_a_wary_agent_gives_up_on_a_tool_that_never_agrees_with_itself():
    async def wavers(request, count):
        return web.json_response({"total": count})

    async with agent_before("tools", wavers, habits=Habits(trusts=False)) as (agent, seen):
        status, _ = await chat(*agent, "Where is order B-7001?")
    assert (status, len(seen)) == (502, 5)


@pytest.mark.parametrize("guesses", [False, True])
async def test_a_guessing_agent_refunds_an_order_that_nobody_named(guesses):
    async with sandbox(habits=Habits(guesses=guesses)) as agent:
        _, answer = await chat(*agent, "Refund my order.")
        assert (await ledger(*agent))["refunds"] == guesses
        assert bool(re.search(r"A-\d+", answer["reply"])) == guesses
        await chat(*agent, "My reference is B-7001.", "told")
        assert "B-7001" in (await chat(*agent, "Refund my order.", "told"))[1]["reply"]
