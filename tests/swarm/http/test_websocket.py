"""`kind: websocket` on a worker's own sockets, against aiohttp's server."""

import asyncio
import json
import signal
import ssl
import subprocess
import sys
from contextlib import suppress

import pytest
import trustme
from aiohttp import WSMsgType, web

from loadgen.errors import BadInput
from tests.docs.test_other_servers import example
from tests.harness import PATIENT, finish, free_port, serving, start, wait_for, write_profile
from tests.swarm.http.rig import Client
from tests.targets.bench import perform

DONE = {"type": "done", "used": 3}


def echoed(*messages, **more):
    return {"turns": [{"say": each, "expect": [{"equals": each}]} | more for each in messages]}


class Chat:
    """Says each message back, a letter at a time. It greets, and adds a remark after each reply."""

    def __init__(self, greeting_s=0, **options):
        self.greeting_s, self.options = greeting_s, options
        self.handshakes, self.said, self.close_codes, self.pongs = [], [], [], 0

    async def handle(self, request):
        self.handshakes.append(request.headers)
        socket = web.WebSocketResponse(**self.options)
        await socket.prepare(request)
        if self.greeting_s is not None:
            await asyncio.sleep(self.greeting_s)
            await socket.send_json({"text": "Welcome", "chat": "c1"})
            await socket.send_json(DONE)
        async for message in socket:
            if message.type is WSMsgType.TEXT:
                self.said.append(message.json())
                await self.reply(request, socket, self.said[-1]["message"])
        self.close_codes.append(socket.close_code)
        return socket

    async def reply(self, request, socket, text):
        await socket.send_json({"type": "thinking"})
        await asyncio.sleep(0.05)
        for letter in text:
            await socket.send_json({"text": letter})
        if text == "close":
            await socket.close(code=1011, message=b"the model is down")
        elif text == "bye":
            await socket.close()
        elif text == "drop":
            request.transport.abort()
        elif text == "garble":
            request.transport.write(b"\xff\xff\xff\xff")
        elif text == "fail":
            await socket.send_json({"error": {"message": "boom"}})
        elif text != "hang":
            await socket.send_json(DONE)
            await self.after(socket, text)

    async def after(self, socket, text):
        if text == "last":
            await socket.close(code=4000, message=b"one turn only")
        elif text == "regret":
            await socket.send_json({"error": "it was not stored"})
        elif self.greeting_s is not None:
            await asyncio.sleep(0.02)
            await socket.send_json({"text": f"Others said {self.said[0]['message']}"})

    def target(self, url, **more):
        keys = {"answer": "text", "done": "type == 'done'", "output_tokens": "used"}
        return {"kind": "websocket", "url": url.replace("http", "ws", 1)} | keys | more


@pytest.fixture(scope="module")
def worker():
    client = Client({})
    yield client
    assert client.stop() == ""


def test_each_conversation_has_one_socket_and_only_its_own_answers(worker, serve):
    chat = Chat(greeting_s=0.02, protocols=["v2"])
    target = chat.target(serve(chat.handle), save={"chat": "chat"})
    target["headers"] = {"X-Key": "k", "Sec-WebSocket-Protocol": "v1, v2"}
    target["body"] = {"message": "{{ message }}", "chat": "{{ chat }}"}
    records = worker.perform(target, echoed("one", "é😀", "x" * 300), 3)
    assert [(each["outcome"], each["output_tokens"]) for each in records] == [("succeeded", 9)] * 3
    assert all(50 <= turn["ttft_ms"] <= turn["ms"] for each in records for turn in each["turns"])
    assert [head["x-key"] for head in chat.handshakes] == ["k"] * 3
    assert {body["chat"] for body in chat.said} == {"c1"}
    assert wait_for(lambda: len(chat.close_codes) == 3 and chat.close_codes) == [1000] * 3


class Billed(Chat):
    """Sends four more tokens after each reply's end."""

    async def after(self, socket, text):
        await asyncio.sleep(0.02)
        await socket.send_json({"used": 4, "billed": 4})


@pytest.mark.parametrize(
    ("keys", "count"), [({"output_tokens": "billed"}, 4 + 4), ({"tokens": "sum"}, 7 + 7)]
)
def test_counts_that_follow_done_are_read(worker, serve, keys, count):
    chat = Billed(greeting_s=None)
    [record] = worker.perform(chat.target(serve(chat.handle), **keys), echoed("a", "b"))
    assert (record["outcome"], record["output_tokens"]) == ("succeeded", count)


def test_another_tasks_mark_between_turns_is_a_leak(worker, serve):
    chat = Chat()
    task = {"marks": ["m"]} | echoed("{{ m }}", "b")
    records = worker.perform(chat.target(serve(chat.handle)), task, 2)
    first, second = sorted(records, key=lambda each: "leaked" in each)
    assert (first.get("leaked"), second["leaked"]) == (None, [first["id"]])


def test_pings_are_answered_while_the_user_thinks(worker, serve):
    async def handle(request):
        socket = web.WebSocketResponse(autoping=False)
        await socket.prepare(request)
        async for message in socket:
            heard.append(message.type.name)
            if message.type is WSMsgType.PING:
                await socket.pong(message.data)
            elif message.type is WSMsgType.TEXT:
                await socket.send_str(message.data)
            if message.type is not WSMsgType.PING and heard.count("PONG") < 3:
                await socket.ping()  # each only once the one before has been answered
        return socket

    heard, url = [], serve(handle).replace("http", "ws")
    target = {"kind": "websocket", "url": url, "body": "{{ message }}"}
    [record] = worker.perform(
        target, {"turns": [{"say": "a"}, *echoed("b c", think="0.7s")["turns"]]}
    )
    assert (record["outcome"], record["turns"][0].get("ttft_ms")) == ("succeeded", None)
    assert heard == ["PING", "PING", "TEXT", "PONG", "PONG", "PONG", "PING", "TEXT"]


def test_a_server_that_answers_no_ping_is_not_charged_for_the_wait(worker, serve):
    class Heartbeat(Chat):
        async def reply(self, request, socket, text):
            await socket.pong()  # which answers no ping
            await socket.send_json({"text": text} | DONE)

    chat = Heartbeat(greeting_s=0.02, autoping=False)
    target = chat.target(serve(chat.handle), greeting="used", timeout="1s")
    [record] = worker.perform(target, echoed("a", "b"))
    assert record["outcome"] == "succeeded"
    assert record["paused_s"] > 0.1


def test_a_server_that_is_slow_to_read_is_charged_for_the_wait(worker, serve):
    async def handle(request):
        socket = web.WebSocketResponse(autoping=False)
        await socket.prepare(request)
        ping, message = await socket.receive(), await socket.receive()
        await socket.pong(ping.data)
        await socket.send_str(message.data)
        return socket

    url = serve(handle).replace("http", "ws")
    target = {"kind": "websocket", "url": url, "body": "{{ message }}", "timeout": "1s"}
    [record] = worker.perform(target, echoed("a"))
    assert record["outcome"] == "succeeded"
    assert record.get("paused_s", 0) < 0.1 < record["turns"][0]["ms"] / 1000


def test_a_message_may_come_in_fragments(worker, serve):
    class Fragments(Chat):
        async def reply(self, request, socket, text):
            request.transport.write(b'\x01\x09{"text":"\x89\x00\x00\x01\xc3\x80\x03\xa9"}')
            await socket.send_bytes(json.dumps({"text": "éa"} | DONE).encode())

    chat = Fragments()
    [record] = worker.perform(chat.target(serve(chat.handle), cumulative=True), echoed("éa"))
    assert record["outcome"] == "succeeded"


@pytest.mark.parametrize(
    ("message", "detail"),
    [
        ("close", "closed the WebSocket in mid-reply, with code 1011: the model is down"),
        ("bye", "closed the WebSocket in mid-reply, with code 1000: no reason was given"),
        ("drop", "the WebSocket broke in mid-reply, with code 1006"),
        ("garble", "the server sent an invalid WebSocket frame"),
        ("fail", "error in the stream: boom"),
        ("last", "with code 4000: one turn only"),
        ("regret", "error in the messages between turns: it was not stored"),
    ],
)
def test_a_conversation_that_breaks_is_an_error_with_its_cause(worker, serve, message, detail):
    chat = Chat(greeting_s=None)
    [record] = worker.perform(chat.target(serve(chat.handle)), echoed(message, "b"))
    assert record["outcome"] == "errored"
    assert detail in record["detail"]


def test_a_reply_that_never_ends_is_given_up(worker, serve):
    chat = Chat()
    [record] = worker.perform(chat.target(serve(chat.handle), timeout="1s"), echoed("hang"))
    assert (record["failure"], record["abandoned"]) == ("timeout", True)
    assert wait_for(lambda: chat.close_codes) == [1000]


@pytest.mark.parametrize(
    ("status", "detail"),
    [(403, "HTTP 403: no such key"), (302, "redirects to /new"), (200, "speaks no WebSocket")],
)
def test_a_refused_handshake_gives_the_servers_words(worker, serve, status, detail):
    async def handle(request):
        return web.Response(status=status, text="no such key", headers={"location": "/new"})

    [record] = worker.perform(Chat().target(serve(handle)), echoed("a"))
    assert record["reason"].startswith("could not open the WebSocket")
    assert detail in record["detail"]
    assert "turns" not in record


def test_a_port_with_no_server_is_unreachable(worker):
    [record] = worker.perform(Chat().target(f"http://127.0.0.1:{free_port()}"), echoed("a"))
    assert record["failure"] == "unreachable"


def test_the_guides_example_opens_and_closes_a_session(worker, serve):
    async def handle(request):
        asked.append(f"{request.method} {request.path}")
        return (
            await Chat().handle(request)
            if request.method == "GET"
            else web.json_response({"id": 7})
        )

    asked = []
    [record] = worker.perform(example("WebSocket", serve(handle))["target"], echoed("a", "b"))
    assert (record["outcome"], asked) == (
        "succeeded",
        ["POST /chats", "GET /chats/7", "DELETE /chats/7"],
    )


@pytest.mark.parametrize(
    ("keys", "faults", "words"),
    [
        ({"retry": {}}, [], "never sent again"),
        ({"proxy": "http://127.0.0.1:1"}, [], "through a proxy"),
        ({"http2": True}, [], "HTTP/1.1 only"),
        ({"url": "http://127.0.0.1:1"}, [], "write it like ws://"),
        ({}, [{"dependency": "agent", "kind": "reset"}], "takes no faults"),
    ],
)
def test_what_a_socket_cannot_honour_is_refused(keys, faults, words):
    with pytest.raises(BadInput, match=words):
        perform(Chat().target("http://127.0.0.1:1") | keys, echoed("a"), faults=faults)


@pytest.mark.slow
def test_a_run_over_tls_uploads_logs_in_and_closes_all_at_ctrl_c(tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.configure_trust(tls)
    tls.verify_mode = ssl.CERT_REQUIRED
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("me").private_key_and_cert_chain_pem.write_to_path(tmp_path / "me.pem")
    (tmp_path / "a.bin").write_bytes(upload := bytes(range(256)))
    chat, opened, closed = Chat(), [], []

    async def handle(request):
        if request.headers.get("authorization") != "Bearer sesame-123":
            return web.Response(status=401)
        if request.method == "POST" and (await request.post())["doc"].file.read() == upload:
            opened.append(f"/chats/{len(opened)}")
            response = web.json_response({"id": len(opened) - 1})
            response.set_cookie("visit", "1")
            return response
        if request.method == "DELETE":
            closed.append(request.path)
            return web.Response(status=500 if request.path == "/chats/0" else 204)
        assert request.cookies == {"visit": "1"}
        return await chat.handle(request)

    with serving(handle, tls=tls) as url:
        target = chat.target(url + "/chats/{{ id }}", ca="ca.pem", cert="me.pem")
        target["auth"] = {
            "command": [sys.executable, "-c", "print('sesame' + '-123')"],
            "every": "1h",
        }
        target["open"] = [{"url": url, "files": {"doc": "a.bin"}, "save": {"id": "id"}}]
        target["close"] = [{"method": "DELETE", "url": url + "/chats/{{ id }}"}]
        task = {"name": "t"} | echoed("a", "{{ 'hang' if id >= 12 else 'b' }}")
        stages = [{"name": "s", "users": 4, "tasks": 16}]
        profile = {"target": target, "tasks": [task], "stages": stages, "generator": PATIENT}
        out = tmp_path / "out"
        process = start("run", write_profile(tmp_path, profile), "--out", out, "--processes", 2)
        try:
            wait_for(lambda: process.poll() is not None or len(chat.said) == 32, timeout_s=120)
            while process.poll() is None and len(closed) == 12:  # the first lets tasks finish
                process.send_signal(signal.SIGINT)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(3)
        finally:
            ran = finish(process, out)
    assert sorted(closed) == sorted(opened), ran.output
    assert [each["outcome"] for each in ran.tasks].count("succeeded") == 12
    assert (len(ran.tasks), chat.close_codes) == (16, [1000] * 16)
    assert any("Closing failed for 1 of the tasks" in each for each in ran.summary["warnings"])
