import asyncio
import json

import pytest
from aiohttp import web

from tests.harness import Echo
from tests.targets.bench import perform


def agent(url, **more):
    return {"kind": "http", "url": url, "answer": "reply"} | more


def test_a_task_goes_150_turns_deep_with_fresh_values_and_its_history(serve):
    echo = Echo()
    turn = {"vars": {"n": {"int": [1, 10**9]}}, "say": "{{ turn }}:{{ n }}", "repeat": 150}
    body = {"message": "{{ message }}", "history": "{{ history }}"}
    task = {"turns": [turn | {"expect": [{"equals": "{{ turn }}:{{ n }}"}]}]}
    [record], _ = perform(agent(serve(echo.handle), body=body), task)
    assert (record.outcome, record.depth, len(record.turns)) == ("succeeded", 150, 150)
    said = [body["message"].split(":") for body in echo.ledger]
    assert [int(turn) for turn, _ in said] == list(range(1, 151))
    assert len({n for _, n in said}) == 150
    assert len(echo.ledger[-1]["history"]) == 299


def test_a_saved_value_reaches_the_next_turn_as_data(serve):
    said = []

    async def handle(request):
        said.append((await request.json())["message"])
        return web.json_response({"reply": 'ticket <{{ 7 * 7 }} "x">'})

    turns = [
        {"say": "open", "save": {"ticket": {"regex": "<(.*)>"}}},
        {"say": "close {{ ticket }}"},
    ]
    perform(agent(serve(handle)), {"turns": turns})
    assert said == ["open", 'close {{ 7 * 7 }} "x"']


def test_cookies_last_for_one_task(serve):
    seen = []

    async def handle(request):
        seen.append(dict(request.cookies))
        response = web.json_response({"reply": "ok"})
        response.set_cookie("visit", str(len(seen)))
        return response

    target = agent(serve(handle), headers={"Cookie": "fixed=1"})
    perform(target, {"turns": [{"say": "hi", "repeat": 2}]}, count=2)
    assert [cookies.pop("fixed") for cookies in seen] == ["1"] * 4
    assert seen == [{}, {"visit": "1"}, {}, {"visit": "3"}]


def test_think_time_counts_toward_neither_latency_nor_the_deadline(serve):
    task = {"turns": [{"say": "a"}, {"think": "1.2s", "say": "b"}]}
    [record], _ = perform(agent(serve(Echo().handle)), task, deadline="1s")
    assert (record.outcome, record.paused_s) == ("succeeded", 1.2)


def test_a_streamed_answer_is_joined_and_has_a_first_token(serve):
    async def handle(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b": hello\n\n")
        await asyncio.sleep(0.1)
        for piece in ("He", "llo"):
            await response.write(f"data: {json.dumps({'delta': piece})}\n\n".encode())
        return response

    task = {"turns": [{"say": "hi", "expect": [{"equals": "Hello"}]}]}
    [whole], _ = perform(agent(serve(handle), answer="delta"), task)
    [cut], _ = perform(agent(serve(handle), answer="delta", done="last"), task)
    assert (whole.outcome, cut.outcome) == ("succeeded", "errored")
    assert whole.turns[0].ttft_ms >= 100


def test_a_wrong_answer_does_not_end_the_task_and_an_admission_is_a_clean_failure(serve):
    echo = Echo()
    target = agent(serve(echo.handle), admits="could not")
    check = {"expect": [{"contains": "42"}]}
    [wrong], _ = perform(target, {"turns": [{"say": "41"} | check, {"say": "42"} | check]})
    [errored], _ = perform(target, {"turns": [{"say": "I could not"} | check]})
    assert (wrong.outcome, [turn.passed for turn in wrong.turns]) == ("wrong", [False, True])
    assert wrong.detail == 'turn 1: expected contains 42; it said "41"'
    assert errored.outcome == "errored"


def test_another_tasks_mark_in_an_answer_is_noted(serve):
    said = []

    async def handle(request):
        said.append((await request.json())["message"])
        return web.json_response({"reply": " ".join(said)})

    (first, second), _ = perform(
        agent(serve(handle)), {"marks": ["m"], "turns": [{"say": "{{ m }}"}]}, 2
    )
    assert (first.leaked, second.leaked) == ([], [first.id])


def test_a_failure_is_still_read_for_leaks_and_tokens(serve):
    said = []

    async def handle(request):
        said.append((await request.json())["message"])
        return web.json_response({"error": f"locked by {said[0]}", "used": 900})

    task = {"marks": ["m"], "turns": [{"say": "{{ m }}"}]}
    (first, second), _ = perform(agent(serve(handle), input_tokens="used"), task, 2)
    assert (second.outcome, second.leaked, second.input_tokens) == ("errored", [first.id], 900)


@pytest.mark.parametrize("template", ["{{ message }}", "{{ message | urlencode }}"])
def test_a_message_in_the_url_arrives_as_it_was(serve, template):
    async def handle(request):
        return web.json_response({"reply": request.query["q"]})

    text = "Order #7: a+b & c%20\n?"
    target = agent(f"{serve(handle)}/?q={template}", method="GET")
    [record], _ = perform(target, {"turns": [{"say": text, "expect": [{"equals": text}]}]})
    assert record.outcome == "succeeded"
