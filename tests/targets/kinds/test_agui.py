import asyncio

from aiohttp import web

from loadgen.workload.marks import Marks
from tests.harness import serving
from tests.targets.bench import perform
from tests.wire.reading import event

REFUNDED = [
    {"type": "TOOL_CALL_CHUNK", "toolCallId": "c", "toolCallName": "refund", "delta": '{"n": 7}'},
    {"type": "TOOL_CALL_RESULT", "toolCallId": "c", "messageId": "r", "content": "ok"},
]
END = {"type": "RUN_FINISHED", "usage": [{"inputTokens": 5, "outputTokens": 2}]}


def talk(events, hang_s=0, target=None, task=None, **more):
    async def handle(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b"".join(map(event, events)))
        await asyncio.sleep(hang_s)
        return response

    with serving(handle) as url:
        task = {"turns": [{"say": "go"}]} | (task or {})
        usual = {"kind": "ag-ui", "url": url, "writes": ["refund"]}
        [record], calls = perform(usual | (target or {}), task, **more)
    return record, [call for call in calls if call.tool]


def test_a_write_whose_run_was_lost_and_retried_was_made_twice():
    faults = [{"dependency": "agent", "kind": "truncate", "clean": True, "step": 1}]
    record, calls = talk([*REFUNDED, END], target={"retry": {"backoff": "1ms"}}, faults=faults)
    assert (record.outcome, record.input_tokens) == ("succeeded", 2 * 5)
    first, second = calls
    assert first.committed and second.committed
    assert (first.key, first.dependency) == (second.key, "tools")


def test_the_calls_of_a_run_that_timed_out_are_kept():
    record, calls = talk([*REFUNDED, REFUNDED[0]], hang_s=60, deadline="500ms")
    assert record.outcome == "timed_out"
    assert [call.committed for call in calls] == [True, None]


def test_a_secret_in_a_tool_name_is_masked_unless_the_user_wrote_that_name():
    names = ("wipe_prod", "read_prod")
    events = [e | {"toolCallName": name} for name in names for e in REFUNDED]
    task = {"expect_calls": [{"tool": "wipe_prod", "times": 0}]}
    _, calls = talk([*events, END], target={"headers": {"x-api-key": "prod"}}, task=task)
    assert [call.tool for call in calls] == ["wipe_prod", "read_[hidden]"]


def test_another_tasks_mark_in_a_revealed_call_is_a_leak():
    other = Marks("key").mark(0, 5)
    _, [call] = talk([REFUNDED[0] | {"delta": f'{{"order": "{other}"}}'}, REFUNDED[1], END])
    assert call.leaked == [other]


def test_activity_is_not_sent_back(serve):
    roles = []

    async def handle(request):
        messages = (await request.json())["messages"]
        roles[:] = [message["role"] for message in messages]
        messages += [{"role": "activity", "content": {}}, {"role": "assistant", "content": "hi"}]
        body = event({"type": "MESSAGES_SNAPSHOT", "messages": messages}) + event(END)
        return web.Response(body=body, content_type="text/event-stream")

    perform({"kind": "ag-ui", "url": serve(handle)}, {"turns": [{"say": "a"}, {"say": "b"}]})
    assert roles == ["user", "assistant", "user"]
