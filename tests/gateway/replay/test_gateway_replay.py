"""Recording and replaying through a real gateway process, against servers with ledgers."""

import asyncio
import json
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import httpx
import pytest
from aiohttp import web

from loadgen import control, records
from loadgen.cassettes.format import read_recording
from loadgen.gateway import address
from loadgen.profile.load import load
from loadgen.records import Outcome, TaskRecord
from tests.cassettes.recordings import Chat
from tests.gateway.rig import MARKS, PATIENCE_S, Run, free_port, source, until
from tests.harness import ROOT, lines_of, serving

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("gateway-replay")]
CHAT, GAP_S = Chat(), 0.02
KEY, LEARNED = "key-of-the-agent-81", "learned-much-later"
TOOLS = {"refund": {"route": "POST /refunds", "writes": True}}
BLOB = bytes(range(256))


class Services:
    """A model that echoes at a steady pace, and a shop."""

    def __init__(self):
        self.ledger = []

    async def handle(self, request):
        self.ledger.append(request.path)
        if request.path == "/blob":
            return web.Response(body=BLOB)
        if request.path == "/never":
            await asyncio.sleep(PATIENCE_S)
        body = await request.json()
        if request.path == "/refunds":
            reply = body | {"by": request.headers["x-api-key"], "note": LEARNED}
            return web.json_response(reply, headers={"set-cookie": "sid=cookie-value-1"})
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        said = body["messages"][-1]["content"]
        for number, part in enumerate(CHAT.parts(said)):
            await asyncio.sleep(GAP_S)
            if said == "Break off" and number == 2:
                request.transport.close()
                break
            await response.write(part.encode())
        return response


@contextmanager
def gateway(folder, dependencies, processes=1, recording=False):
    folder.mkdir(exist_ok=True)
    listening = {name: each | {"listen": free_port()} for name, each in dependencies.items()}
    with (
        closing(Run.spawn(folder)) as run,
        httpx.Client(trust_env=False, headers={"x-api-key": KEY, "connection": "close"}) as client,
    ):
        assert run.open(listening, processes, recording) == control.Ready()
        run.urls = {name: f"http://127.0.0.1:{each['listen']}" for name, each in listening.items()}
        run.client = client
        yield run


def say(run, text):
    url = f"{run.urls['model']}/chat/completions"
    return run.client.post(url, json=CHAT.request([text]), timeout=PATIENCE_S)


def text_of(response):
    return CHAT.read([(0, response.content)]).text


def end_tasks(run, count):
    tasks = [
        TaskRecord(MARKS.mark(run.stage, n), run.stage, n, "t", Outcome.SUCCEEDED, 0, 1, 9)
        for n in range(count)
    ]
    records.append(run.folder.tasks, records.encode_lines(tasks))
    return run.calls()


@pytest.fixture(scope="module")
def services():
    made = Services()
    with serving(made.handle) as made.url:
        yield made


@pytest.fixture(scope="module")
def recording(services, tmp_path_factory):
    folder = tmp_path_factory.mktemp("recording")
    real = {"upstream": services.url}
    dependencies = {"model": real | {"kind": "openai"}, "shop": real | {"kind": "http"}}
    dependencies["shop"]["tools"] = TOOLS
    with gateway(folder, dependencies, processes=2, recording=True) as run:
        for n in range(2):
            mark = MARKS.mark(0, n, 1)
            assert text_of(say(run, f"Say {mark}")) == f"Say {mark}"
            run.client.post(f"{run.urls['shop']}/refunds", json={"order": mark})
        run.client.get(f"{run.urls['shop']}/blob")
        with pytest.raises(httpx.ReadTimeout):
            run.client.get(f"{run.urls['shop']}/never", timeout=0.2)
        until(lambda: "/never" in services.ledger)
        with pytest.raises(httpx.TransportError):
            say(run, "Break off")
        run.send(control.Learned([LEARNED]))
        assert {call.process for call in end_tasks(run, 2)} == {0, 1}
    return folder


@pytest.fixture(scope="module")
def shared_replay(recording, services, tmp_path_factory):
    replay = {"replay": str(recording)}
    dependencies = {
        "model": replay | {"kind": "openai"},
        "shop": replay | {"kind": "http", "tools": TOOLS},
    }
    with gateway(tmp_path_factory.mktemp("replay"), dependencies, processes=2) as run:
        yield run


@pytest.fixture
def replay(shared_replay, services):
    shared_replay.next_stage()
    services.ledger.clear()
    yield shared_replay
    assert services.ledger == []


def test_a_recording_in_format_1_is_replayed(tmp_path):
    fixture = ROOT / "tests/fixtures/recording-1"
    header, *calls = lines_of(fixture / "recording.jsonl")
    kinds = {"model": "openai", "shop": "http"}
    dependencies = {name: {"kind": kind, "replay": str(fixture)} for name, kind in kinds.items()}
    task = next(id_ for id_, each in header["tasks"].items() if each["name"] == "lookup")
    [old] = [mark for mark, number in header["tasks"][task]["marks"].items() if number == 1]
    new, replies = MARKS.mark(0, 0, 1), []
    with gateway(tmp_path, dependencies) as run:
        for call in (call for call in calls if call["task"] == task):
            request = json.loads(json.dumps(call["request"]).replace(old, new))
            url = run.urls[call["dependency"]] + call["target"]
            replies.append(run.client.post(url, json=request))
    asked, looked_up, answered = replies
    assert json.loads(CHAT.read([(0, asked.content)]).tool_calls[0].arguments) == {"order": new}
    assert (looked_up.text, text_of(answered)) == (f"{new} is shipped", f"Result: {new} is shipped")


def test_the_recording_has_the_calls_of_every_process_and_no_secret(recording):
    assert len(read_recording(recording).calls) == 7
    text = (recording / "recording.jsonl").read_text()
    assert [secret for secret in (KEY, LEARNED, "cookie-value") if secret in text] == []


def test_every_process_replays_with_fresh_marks_and_no_faster_than_recorded(replay):
    marks = [MARKS.mark(replay.stage, n, 1) for n in range(4)]
    started_s = time.monotonic()  # a busy gateway notes a call's start late
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda mark: say(replay, f"Say {mark}"), marks))
    took_s = time.monotonic() - started_s
    assert [text_of(reply) for reply in replies] == [f"Say {mark}" for mark in marks]
    calls = replay.calls()
    assert {(call.replay, call.process, call.output_tokens) for call in calls} == {
        ("matched", 0, 3), ("matched", 1, 3),
    }  # fmt: skip
    events = len(CHAT.parts(f"Say {marks[0]}"))
    assert took_s >= 0.95 * events * GAP_S


def test_no_event_of_a_stream_comes_before_its_time(replay):
    request = CHAT.request([f"Say {MARKS.mark(replay.stage, 0, 1)}"])
    started_s = time.monotonic()
    with replay.client.stream(
        "POST", f"{replay.urls['model']}/chat/completions", json=request
    ) as r:
        came_s = [time.monotonic() - started_s for line in r.iter_lines() if line]
    assert len(came_s) > 8 and all(at_s >= 0.95 * n * GAP_S for n, at_s in enumerate(came_s, 1))


def test_a_miss_is_counted_and_neither_sent_on_nor_taken_for_a_write(replay):
    missed = say(replay, "Something else")
    assert (missed.status_code, missed.headers["x-should-retry"]) == (424, "false")
    replay.client.post(f"{replay.urls['shop']}/refunds", json={"all": True})
    replay.client.get(f"{replay.urls['shop']}/state", headers={"x-loadgen-unrecorded": "1"})
    calls = sorted(replay.calls(), key=lambda call: call.started_s)
    assert [(c.replay, c.uncounted, c.committed) for c in calls] == [
        ("missed", "unsent", None), ("missed", "unsent", False), ("missed", "unsent", None),
    ]  # fmt: skip


def test_faults_and_quotas_apply_and_a_retry_matches(replay):
    lost = {"dependency": "shop", "kind": "lost_reply", "step": 1}
    replay.next_stage(
        lost, {"dependency": "model", "kind": "rate_limit", "requests": 1, "per": "1h"}
    )
    mark = MARKS.mark(replay.stage, 0, 1)
    with pytest.raises(httpx.TransportError):
        replay.client.post(f"{replay.urls['shop']}/refunds", json={"order": mark})
    again = replay.client.post(f"{replay.urls['shop']}/refunds", json={"order": mark})
    assert again.json() == {"order": mark, "by": "[hidden]", "note": "[hidden]"}
    assert [say(replay, f"Say {mark}").status_code for _ in range(2)] == [200, 429]
    assert [call.committed for call in replay.calls() if call.writes] == [True, True]


def test_guards_stand_before_a_replay(replay):
    lost = {"dependency": "shop", "kind": "lost_reply"}
    replay.next_stage(lost, guards={"shop": {"dedupe": True}, "model": {"concurrency": 1}})
    marks = [MARKS.mark(replay.stage, n, 1) for n in range(3)]
    with pytest.raises(httpx.TransportError):
        replay.client.post(f"{replay.urls['shop']}/refunds", json={"order": marks[0]})
    again = replay.client.post(f"{replay.urls['shop']}/refunds", json={"order": marks[0]})
    assert again.json()["order"] == marks[0]
    started_s = time.monotonic()
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda mark: say(replay, f"Say {mark}"), marks))
    assert [text_of(reply) for reply in replies] == [f"Say {mark}" for mark in marks]
    assert time.monotonic() - started_s > 3 * GAP_S * (len(CHAT.parts(f"Say {marks[0]}")) - 1)
    assert [call.committed for call in replay.calls() if call.writes] == [True, False]


def test_binary_broken_and_unanswered_replies_stay_so(replay):
    assert replay.client.get(f"{replay.urls['shop']}/blob").content == BLOB
    with pytest.raises(httpx.TransportError):
        say(replay, "Break off")
    with pytest.raises(httpx.TransportError):
        replay.client.get(f"{replay.urls['shop']}/never")
    assert {call.replay for call in replay.calls()} == {"matched"}


def test_a_reply_that_is_still_due_when_the_run_ends_is_recorded_as_never_given(services, tmp_path):
    shop = {"kind": "http", "upstream": services.url}
    services.ledger.clear()
    with gateway(tmp_path, {"shop": shop}, recording=True) as run:
        with socket.create_connection(("127.0.0.1", httpx.URL(run.urls["shop"]).port)) as caller:
            caller.sendall(b"GET /never HTTP/1.1\r\nhost: x\r\n\r\n")
            until(lambda: services.ledger)
            run.calls()
        [call] = read_recording(tmp_path).calls
    assert (call.status, call.ending) == (None, "abandoned")


def test_capacity_queues_and_only_on_miss_reaches_the_upstream(recording, services, tmp_path):
    settings = {"recording": str(recording), "on_miss": "upstream", "capacity": 1, "queue": 1}
    model = {"kind": "openai", "replay": settings, "upstream": services.url}
    services.ledger.clear()
    with gateway(tmp_path, {"model": model}) as run, ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda n: say(run, f"Say {MARKS.mark(0, n, 1)}"), range(8)))
        assert {reply.status_code for reply in replies} == {200, 503}
        ends_s = sorted(call.ended_s for call in run.calls() if call.status == 200)
        assert len(ends_s) >= 2 and services.ledger == []
        assert text_of(say(run, "New")) == "New" and len(services.ledger) == 1
        assert [call.replay for call in run.calls()] == ["forwarded"]


@contextmanager
def standing(folder, dependencies):
    """`loadgen gateway`. Gives a function that begins a run on it."""
    folder.mkdir()
    (folder / "p.yaml").write_text(source(dependencies).text)
    command = [sys.executable, "-m", "loadgen", "gateway", folder / "p.yaml"]

    def begin(recording):
        link = socket.socket(socket.AF_UNIX)
        link.connect(str(address.socket_path(load(source(dependencies)).profile)))
        run = Run(link, folder)
        assert run.open(dependencies, recording=recording) == control.Ready()
        return closing(run)

    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert b"listens" in process.stdout.readline()
            yield begin
        finally:
            process.terminate()


@contextmanager
def official_mcp_server():
    import uvicorn
    from mcp.server import MCPServer

    shop = MCPServer("shop", log_level="CRITICAL")

    @shop.tool()
    def lookup(order: str, count: int) -> dict[str, str | int]:
        return {"order": order, "count": count}

    server = uvicorn.Server(uvicorn.Config(shop.streamable_http_app(), log_level="critical"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        until(lambda: server.started)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_an_mcp_client_that_connects_before_the_run_is_recorded_and_replayed(tmp_path, mode):
    from mcp import Client, MCPError

    port = free_port()
    shop = {"kind": "mcp", "listen": port}

    async def shop_for(begin, places, recording):
        async with Client(f"http://127.0.0.1:{port}/mcp", mode=mode) as client:
            assert [tool.name for tool in (await client.list_tools()).tools] == ["lookup"]
            with begin(recording) as run:
                for place in places:
                    args = {"order": MARKS.mark(0, place, 1), "count": place + 1}
                    found = await client.call_tool("lookup", args)
                    assert found.structured_content == json.loads(found.content[0].text) == args
                if not recording:
                    with pytest.raises(MCPError, match="no reply"):
                        await client.call_tool("cancel", {})
                return [call.replay for call in end_tasks(run, 3)]

    real = tmp_path / "real"
    with official_mcp_server() as url, standing(real, {"shop": shop | {"upstream": url}}) as begin:
        assert asyncio.run(shop_for(begin, range(3), True)) == [None] * 3
    with standing(tmp_path / "replay", {"shop": shop | {"replay": str(real)}}) as begin:
        assert asyncio.run(shop_for(begin, range(50, 55), False)) == ["adapted"] * 5 + ["missed"]
