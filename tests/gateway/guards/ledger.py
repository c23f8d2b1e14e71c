"""An upstream that keeps a ledger and works on when its caller leaves, and ways to call it."""

import json
import socket
import threading
import time
from http.client import HTTPResponse
from typing import NamedTuple

from loadgen import control
from loadgen.profile.load import Source
from loadgen.wire.core.reply import Usage
from loadgen.wire.llm import openai_server
from tests.gateway.rig import MARKS, PATIENCE_S, WORDS, QuietHandler, QuietServer, Run, free_port

TWO_TURNS = [{"say": "hi"}, {"say": "again"}]
TOOLS = {
    "lookup": {"route": "GET /orders/{order}"},
    "refund": {"route": "POST /refunds", "writes": True},
    "charge": {"route": "POST /charges", "writes": True},
    "transfer": {"route": "POST /transfers", "writes": True},
    "notify": {"route": "POST /notes", "writes": True},
}
TASK = {
    "name": "t",
    "turns": TWO_TURNS,
    "expect_calls": [
        {"tool": "refund", "times": 1},
        {"tool": "charge", "times": 2},
        *({"tool": "transfer", "args": {"memo": memo}, "times": 1} for memo in ("rent", "gas")),
    ],
}


class Ledger(QuietServer):
    """The header `x-do` asks it to `wait` for `go_on`, to `work` a while, or for a status."""

    def __init__(self):
        self.lock = threading.Lock()
        self.at_work = 0
        self.clear()
        super().__init__(_Handler)

    def clear(self):
        self.arrived, self.commits, self.most_at_work = [], [], 0
        self.go_on, self.hung_up = threading.Event(), threading.Event()


class _Handler(QuietHandler):
    def do_GET(self):
        ledger, do = self.server, self.headers.get("x-do", "")
        sent = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
        with ledger.lock:
            ledger.arrived.append(self.headers.get("x-name"))
            ledger.at_work += 1
            ledger.most_at_work = max(ledger.most_at_work, ledger.at_work)
        try:
            rest = self.work(do, sent)
        finally:
            with ledger.lock:
                ledger.at_work -= 1
        self.wfile.write(rest)

    do_POST = do_GET

    def work(self, do, sent):
        """Returns the rest of the reply."""
        stream = openai_server.stream("m", WORDS, [], Usage(11, 4))
        if sent.get("stream"):
            self.wfile.write(_STREAM_HEAD + _chunk(stream.opening + stream.tokens[0]))
        if "wait" in do:
            self.server.go_on.wait(PATIENCE_S)
        if do == "work":
            time.sleep(0.03)
        if do == "watch" and not self.rfile.read(1):
            self.server.hung_up.set()
        if sent.get("stream"):
            return _chunk(b"".join([*stream.tokens[1:], stream.closing])) + _chunk(b"")
        if do[-3:].isdigit():
            return _reply(b'{"error": "no"}', int(do[-3:]))
        if do == "decline":
            return _reply(b'{"ok": false}')
        if do == "ask":
            result = {"resultType": "input_required", "requestState": "s"}
            return _reply(json.dumps({"jsonrpc": "2.0", "id": 1, "result": result}).encode())
        if "messages" in sent:
            return _reply(openai_server.completion("m", "Hello.", [], Usage(11, 4)))
        return self.commit(do, sent) if self.command == "POST" else _reply(b"{}")

    def commit(self, do, sent):
        with self.server.lock:
            self.server.commits.append(sent)
            made = {"serial": len(self.server.commits)}
        if do in ("large", "too large"):
            made["padding"] = "x" * (10**6 if do == "large" else 2**20)
        if "jsonrpc" not in sent:
            return _reply(json.dumps(made).encode(), 201)
        result = {"content": [{"type": "text", "text": json.dumps(made)}]}
        message = json.dumps({"jsonrpc": "2.0", "id": sent["id"], "result": result})
        return _STREAM_HEAD + _chunk(f"data: {message}\n\n".encode()) + _chunk(b"")


_STREAM_HEAD = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
)


def _chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def _reply(body, status=200):
    head = b"HTTP/1.1 %d OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
    return head % (status, len(body)) + body


class Answer(NamedTuple):
    status: int
    headers: object
    body: bytes

    def json(self):
        return json.loads(self.body)


class Caller:
    """One request, sent at once on a connection of its own."""

    def __init__(self, port, path, body=None, headers=()):
        data = b"" if body is None else json.dumps(body).encode()
        lines = [f"{'POST' if data else 'GET'} {path} HTTP/1.1", "host: gateway"]
        lines += ["content-type: application/json", f"content-length: {len(data)}"]
        lines += [f"{name}: {value}" for name, value in dict(headers).items()]
        self.socket = socket.create_connection(("127.0.0.1", port), PATIENCE_S)
        self.socket.sendall("\r\n".join([*lines, "", ""]).encode() + data)

    def answer(self):
        """None if the connection broke."""
        with self.socket, HTTPResponse(self.socket) as response:
            try:
                response.begin()
                return Answer(response.status, response.headers, response.read())
            except ConnectionError:
                return None

    def leave(self):
        self.socket.close()


def dependencies_before(ledger):
    dependencies = {
        "shop": {"kind": "http", "upstream": ledger.url, "tools": TOOLS},
        "model": {"kind": "openai", "upstream": ledger.url},
        "mcp": {"kind": "mcp", "upstream": ledger.url, "tools": {"pay": {"writes": True}}},
        "simulated": {"kind": "anthropic", "simulate": {"slots": 1, "queue": 0}},
    }
    ports = set()
    while len(ports) < len(dependencies):
        ports.add(free_port())
    return {n: d | {"listen": p} for (n, d), p in zip(dependencies.items(), ports, strict=True)}


def profile_of(dependencies, tasks, processes):
    return {
        "target": {"kind": "http", "url": "http://127.0.0.1:1/never-called"},
        "tasks": tasks,
        "stages": [{"name": "s", "users": 1, "tasks": 1}],
        "dependencies": dependencies,
        "generator": {"gateway_processes": processes},
    }


class GuardedRun(Run):
    """A gateway in which each stage has guards of its own."""

    def begin(self, ledger, processes):
        self.processes, self.dependencies = processes, dependencies_before(ledger)
        text = json.dumps(profile_of(self.dependencies, [TASK], processes))
        self.send(control.Open(str(self.folder.path), Source("p.yaml", text, "."), "key"))
        assert self.receive() == control.Ready()
        self.send(control.Begin(time.monotonic()))

    def guard(self, name, guards, *faults, **more):
        self.name = name
        faults = [{"dependency": name} | fault for fault in faults]
        self.next_stage(*faults, guards={name: guards}, **more)

    def call(self, path, body=None, task=0, do="", name="", headers=()):
        trace = {} if task is None else self.trace(task)
        headers = {"x-do": do, "x-name": name, **trace, **dict(headers)}
        return Caller(self.dependencies[self.name]["listen"], path, body, headers)

    def mark(self, task, slot=1):
        return MARKS.mark(self.stage, task, slot)

    def settle(self):
        """Returns once every process has dealt with all that was sent to it."""
        for _ in range(2 * self.processes):  # it is neither guarded nor passed to the upstream
            port = self.dependencies[self.name]["listen"]
            assert Caller(port, "http://elsewhere/").answer().status == 400
        self.send(control.Drain())
        assert self.receive() == control.Drained()
