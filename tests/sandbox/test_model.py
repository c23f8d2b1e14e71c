import asyncio
import json
from contextlib import suppress
from random import Random

import numpy as np
import pytest

from loadgen.wire.llm.openai import ChatReader
from tests.sandbox.rig import SHOP, body, now_s, on_virtual_clock, simulator, user

HELLO = body(user("Keep A-17"))  # 3 tokens in; "Noted: A-17." is 3 out


async def ask(model, request=HELLO, after_s=0.0, patience_s=None):
    """The response and what it read as; None if the caller gave up."""
    await asyncio.sleep(after_s)
    reader = ChatReader()
    with suppress(TimeoutError):
        async with asyncio.timeout(patience_s), model.respond(request) as response:
            reader.start(response.status, response.headers["content-type"])
            async for chunk in response.chunks:
                reader.feed(chunk, now_s())
            return response, reader.finish()


def together(*asks):
    async def main():
        return await asyncio.gather(*asks)

    return on_virtual_clock(main())


def reply_to(request, **settings):
    return together(ask(simulator(**settings), request))[0][1]


# The error of these means shrinks with the root of the count; each margin is about 3 deviations.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("count", "margin"), [(15_000, 0.35), pytest.param(400_000, 0.07, marks=pytest.mark.slow)]
)
def test_the_queue_agrees_with_erlang_c(count, margin):
    model, random, waits_s = simulator(slots=10, prefill="1ms"), Random(1), []

    async def customer(tokens):
        arrived_s = now_s()
        async with model.respond(body({"role": "system", "content": "four" * tokens}, user(""))):
            waits_s.append(now_s() - arrived_s - tokens / 1000)

    async def main():
        async with asyncio.TaskGroup() as group:
            for _ in range(count):
                await asyncio.sleep(random.expovariate(8))
                group.create_task(customer(round(1000 * random.expovariate(1))))

    on_virtual_clock(main())
    assert np.mean(np.array(waits_s) > 1e-6) == pytest.approx(0.40918, rel=margin / 2.5)
    assert np.mean(waits_s) == pytest.approx(0.20459, rel=margin)
    assert np.quantile(waits_s, 0.95) == pytest.approx(1.05107, rel=margin)


def test_tokens_come_after_overhead_and_prefill_at_an_even_pace():
    request = body(user("Keep A-17"), stream=True)
    reply = reply_to(request, overhead="1s", prefill="100ms", per_token="10ms")
    assert (reply.text, reply.deltas) == ("Noted: A-17.", 3)
    assert (reply.first_token_s, reply.last_token_s) == pytest.approx((1.31, 1.33))


def test_requests_take_a_slot_in_the_order_they_came():
    model = simulator(slots=2, overhead="1s")
    results = together(*(ask(model, after_s=at / 10) for at in range(5)))
    assert [reply.ended_s for _, reply in results] == pytest.approx([1, 1.1, 2, 2.1, 3])


@pytest.mark.parametrize(("cancels", "ended_s"), [(False, 3), (True, 1.5)])
def test_callers_that_have_gone_keep_their_turn_unless_it_cancels(cancels, ended_s):
    model = simulator(slots=1, overhead="1s", cancels=cancels)
    in_slot, in_queue, (_, patient) = together(
        ask(model, patience_s=0.5), ask(model, after_s=0.1, patience_s=0.1), ask(model, after_s=0.3)
    )
    assert in_slot is in_queue is None
    assert patient.ended_s == pytest.approx(ended_s)


def test_a_full_queue_refuses_with_the_time_its_backlog_needs():
    model = simulator(slots=1, queue=2, overhead="2s")
    responses = [response for response, _ in together(*(ask(model) for _ in range(4)))]
    assert [response.status for response in responses] == [200, 200, 200, 429]
    assert responses[-1].headers["retry-after"] == "4"


@pytest.mark.parametrize(
    "request_",
    [
        b"",
        b"\xff",
        b"[]",
        body(),
        body(user(5)),
        body(user("a"), max_tokens=0),
        body(user("long" * 11)),
    ],
)
def test_a_bad_or_overlong_request_gets_a_labelled_400(request_):
    [(response, _)] = together(ask(simulator(context=10), request_))
    assert (response.status, response.headers["x-loadgen-simulated"]) == (400, "true")


def test_errors_come_at_their_rate_and_repeat_with_the_seed():
    def statuses(seed):
        model = simulator(seed, error_rate=0.2)
        return [response.status for response, _ in together(*(ask(model) for _ in range(400)))]

    first = statuses(1)
    assert first == statuses(1) != statuses(2)
    assert first.count(500) == pytest.approx(80, abs=24)


@pytest.mark.parametrize("tools", [[], SHOP])
def test_a_slip_changes_one_character_of_a_value(tools):
    def said(slip_rate):
        reply = reply_to(body(user("Refund A-17"), tools=tools), slip_rate=slip_rate)
        return json.loads(reply.tool_calls[0].arguments)["order"] if tools else reply.text

    assert sum(a != b for a, b in zip(said(0), said(1), strict=True)) == 1


@pytest.mark.parametrize(
    ("fields", "tokens"),
    [
        ({}, 3),
        ({"stream": True}, None),
        ({"stream": True, "stream_options": {"include_usage": True}}, 3),
    ],
)
def test_a_stream_has_usage_only_when_asked(fields, tokens):
    usage = reply_to(body(user("Keep A-17"), **fields)).usage
    assert (usage.input, usage.output) == (tokens, tokens)


@pytest.mark.parametrize("limit", ["max_tokens", "max_completion_tokens"])
@pytest.mark.parametrize(("tools", "text"), [([], "Noted: A"), (SHOP, "")])
def test_a_token_limit_cuts_the_reply_and_says_so(limit, tools, text):
    reply = reply_to(body(user("Refund A-17"), tools=tools, **{limit: 2}))
    assert (reply.text, reply.tool_calls, reply.usage.output) == (text, [], 2)
    assert reply.data["choices"][0]["finish_reason"] == "length"


def test_a_reply_names_itself_simulated_whatever_model_was_asked_for():
    data = reply_to(body(user("Hello"), model="real-model")).data
    assert data["model"] == data["system_fingerprint"] == "simulated"
