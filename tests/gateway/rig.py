"""A real gateway process, driven as the supervisor drives it, and an upstream with a ledger."""

import contextlib
import gzip
import heapq
import json
import socket
import struct
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from loadgen import control
from loadgen.profile.load import Source
from loadgen.records import CallRecord, RunFolder, StageStarted, Tail
from loadgen.wire.core.reply import ToolCall, Usage
from loadgen.wire.llm import openai_server
from loadgen.workload.marks import Marks
from tests.ports import free_port as free_port

PATIENCE_S = 20
MARKS = Marks("key")
WORDS = ["It ", "costs ", "42 ", "euros."]
FLOOD = [bytes([n]) * 50_001 for n in range(256)] * 5  # far more than the sockets hold


def until(condition):
    deadline_s = time.monotonic() + PATIENCE_S
    while not (found := condition()):
        assert time.monotonic() < deadline_s, "it never happened"
        time.sleep(0.01)
    return found


def source(dependencies, processes=1):
    profile = {
        "target": {"kind": "http", "url": "http://127.0.0.1:1/never-called"},
        "tasks": [{"name": "t", "turns": [{"say": "hi"}]}],
        "stages": [{"name": "s", "users": 1, "tasks": 1}],
        "dependencies": dependencies,
        "generator": {"gateway_processes": processes},
    }
    return Source("p.yaml", json.dumps(profile, indent=1), ".")


class Seen(NamedTuple):
    method: str
    target: str
    headers: list[tuple[str, str]]
    body: bytes


class QuietServer(ThreadingHTTPServer):
    """Serves on a free loopback port from a thread, and says nothing of a caller that leaves."""

    request_queue_size = 256

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class QuietHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass


class Upstream(QuietServer):
    """A shop and a model. The request header `x-do` asks for other behaviour."""

    def __init__(self):
        self.seen = []
        self.flooded = 0  # pieces written
        self.go_on = threading.Event()
        self.hung_up = threading.Event()
        self.answered = []  # each chat whose reply is all written
        super().__init__(_Handler)


class _Handler(QuietHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        target = self.requestline.split()[1]
        answered = self.server.answered  # this test's, though the reply may outlast it
        self.server.seen.append(Seen(self.command, target, self.headers.items(), body))
        do = self.headers.get("x-do", "")
        if do == "wait":
            self.server.go_on.wait(PATIENCE_S)
        if do in ("drop", "watch"):
            if do == "watch" and not self.rfile.read(1):
                self.server.hung_up.set()
            self.close_connection = True
        elif do.isdigit():
            where = ("location", f"{self.server.url}/moved")
            self.send(b'{"error": "upstream words"}', int(do), ("retry-after", "7"), where)
        elif do == "echo":
            said = {"sent": body.decode(), "saw": self.headers["authorization"].split()[1]}
            self.send(json.dumps(said | {"session_token": "minted-by-upstream"}).encode())
        elif do == "say":
            self.send(json.dumps(json.loads(body)["reply"]).encode())
        elif do == "gzip":
            self.send(gzip.compress(b'{"a": 1}'), 200, ("content-encoding", "gzip"))
        elif do == "large":
            self.send(json.dumps(["x" * 2**20] * 20).encode())
        elif do == "flood":
            self.flood()
        elif do == "reset":
            self.reset()
        elif target.endswith("/chat/completions"):
            self.chat(json.loads(body), do)
            answered.append(target)
        else:
            order = {"serial": len(self.server.seen), "items": ["pen", "ink"]}
            self.send(json.dumps(order).encode(), 200, ("set-cookie", "a=1"), ("set-cookie", "b=2"))

    do_POST = do_PUT = do_HEAD = do_GET

    def send(self, body, status=200, *headers):
        self.send_response(status)
        for header in [("content-type", "application/json"), *headers]:
            self.send_header(*header)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def flood(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
        for self.server.flooded, piece in enumerate([*FLOOD, b""]):
            self.chunk(piece)

    def reset(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\nThe first part")
        self.server.go_on.wait(PATIENCE_S)
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.rfile.close()
        self.connection.close()
        self.close_connection = True

    def chat(self, request, do):
        calls = [ToolCall("c1", "look", '{"order": 5}')] if request.get("tools") else []
        if not request.get("stream"):
            self.send(openai_server.completion("m", "".join(WORDS), calls, Usage(11, 4, 2)))
            return
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        stream = openai_server.stream("m", WORDS, calls, Usage(11, 4, 2))
        self.chunk(stream.opening + stream.tokens[0])
        if do == "handshake" and not self.server.go_on.wait(PATIENCE_S):
            do = "cut"
        if do == "cut":
            self.close_connection = True
            return
        if do != "early":
            for data in [*stream.tokens[1:], stream.closing]:
                self.chunk(data)
        if do == "linger":
            self.server.go_on.wait(PATIENCE_S)
        self.chunk(b"")

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))


class Run:
    """The supervisor's end of a control socket."""

    def __init__(self, link, folder, process=None):
        link.settimeout(PATIENCE_S)
        self.process = process
        self.folder = RunFolder(folder)
        self._link, self._lines = link, link.makefile("rb")
        self._calls = Tail(self.folder.calls, CallRecord)
        self.stage = -1

    @classmethod
    def spawn(cls, folder, **options):
        ours, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-m", "loadgen.gateway", "--fd", str(theirs.fileno())]
            process = subprocess.Popen(command, pass_fds=[theirs.fileno()], **options)
        return cls(ours, folder, process)

    def send(self, message):
        self._link.sendall(control.encode(message))

    def receive(self):
        return control.decode(self._lines.readline())

    def open(self, dependencies, processes=1, recording=False):
        profile = source(dependencies, processes)
        self.send(control.Open(str(self.folder.path), profile, "key", recording=recording))
        answer = self.receive()
        if isinstance(answer, control.Ready):
            self.send(control.Begin(time.monotonic()))
            self.next_stage()
        return answer

    def next_stage(self, *faults, **more):
        self.stage += 1
        self.send(StageStarted(self.stage, 0.0, {"name": "s", "rate": 1, "faults": faults, **more}))
        self.calls()

    def trace(self, index=0):
        return {"traceparent": MARKS.traceparent(self.stage, index)}

    def calls(self):
        """Those recorded since it was last asked."""
        self.send(control.Drain(final=True))
        assert self.receive() == control.Drained()
        return self.on_disk()

    def on_disk(self):
        """Each process writes its own as they end, and here they take their turns."""
        by_process = {}
        for call in self._calls.read():
            by_process.setdefault(call.process, []).append(call)
        return list(heapq.merge(*by_process.values(), key=lambda call: call.ended_s))

    def close(self):
        self._lines.close()
        self._link.close()
        if self.process:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(PATIENCE_S)
            self.process.kill()
