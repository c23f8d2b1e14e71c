"""What a task's record holds, however the task ends."""

import asyncio

import pytest
from aiohttp import web

from loadgen.workload.marks import Marks
from tests.targets.bench import perform

STRANGER = Marks("key").mark(0, 99)
TOOLS = {"refund": {"route": "POST /refunds", "writes": True}}
SHOP = {"shop": {"kind": "http", "listen": 9, "stub": {}, "tools": TOOLS}}


def agent(url):
    return {"kind": "http", "url": url, "answer": "reply"}


def test_a_task_that_fails_still_has_its_expectations(serve):
    async def down(request):
        return web.Response(status=500)

    task = {
        "marks": ["order"],
        "turns": [{"say": "Refund {{ order }}", "save": {"amount": {"regex": "(\\d+)"}}}],
        "expect_calls": [
            {"tool": "refund", "args": {"order": "{{ order }}"}, "times": 0},
            {"tool": "refund", "args": {"order": "{{ order }}", "sum": "{{ amount }}"}, "times": 1},
        ],
    }
    (record,), _ = perform(agent(serve(down)), task, dependencies=SHOP)
    held = [(list(each.args), each.times, each.partial) for each in record.expected]
    assert (record.outcome, held) == ("errored", [(["order"], 0, False), (["order"], 1, True)])


HALVES = f'data: {{"reply": "{STRANGER[:7]}"}}\n\ndata: {{"reply": "{STRANGER[7:]}"}}\n\n'


@pytest.mark.parametrize(
    ("stream", "ending"),
    [
        (HALVES + 'data: {"error": "overloaded"}\n\n', "end"),
        (HALVES, "break"),
        (HALVES, "hang"),
        (f'data: {{"sources": ["{STRANGER}"]}}\n\ndata: {{"reply": "hi"}}\n\n', "end"),
    ],
    ids=["error event", "broken", "timed out", "outside the answer"],
)
def test_everything_received_is_searched_for_leaks(serve, stream, ending):
    async def leaky(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(stream.encode())
        if ending == "break":
            request.transport.close()
        if ending == "hang":
            await asyncio.sleep(5)
        return response

    (record,), _ = perform(agent(serve(leaky)), {"turns": [{"say": "hi"}]}, deadline="1s")
    assert record.leaked == [STRANGER]


@pytest.mark.parametrize(("status", "abandoned"), [(504, True), (502, True), (500, False)])
def test_a_routers_error_leaves_the_agent_at_work(serve, status, abandoned):
    async def router(request):
        return web.Response(status=status)

    (record,), _ = perform(agent(serve(router)), {"turns": [{"say": "hi"}]})
    assert record.abandoned is abandoned
