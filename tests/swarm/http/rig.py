"""Scripted servers with a ledger, a small proxy, and a handle on the driver process."""

import json
import os
import select
import socket
import struct
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
STREAM = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def whole(body, *headers):
    lines = [b"HTTP/1.1 200 OK", b"Content-Length: %d" % len(body), *headers]
    return b"\r\n".join([*lines, b"", body])


def eventually(condition):
    deadline_s = time.monotonic() + 3
    while not condition():
        if time.monotonic() > deadline_s:
            return False
        time.sleep(0.01)
    return True


class Client:
    """Calls the methods of `Driver` in its own process."""

    def __init__(self, environment):
        self.process = subprocess.Popen(
            [sys.executable, str(Path(__file__).with_name("driver.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[3])} | environment,
            text=True,
        )

    def __getattr__(self, name):
        def call(*args, **kwargs):
            print(json.dumps([name, args, kwargs]), file=self.process.stdin, flush=True)
            line = self.process.stdout.readline()
            assert line, self.process.stderr.read()
            return json.loads(line)

        return call

    def stop(self):
        """Return what it printed to stderr, where gevent reports a failed callback."""
        return self.process.communicate(timeout=10)[1]


def hang_up(connection):
    connection.shutdown(socket.SHUT_RDWR)


def reset(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    raise ConnectionAbortedError


def hold(connection):
    while connection.recv(65536):
        pass


class Server:
    """Answers each request with the steps of a script: bytes, a pause in seconds, or a function.

    The last script serves every later request.
    """

    def __init__(self, *scripts, tls=None, host="127.0.0.1", read_body=True):
        self.requests = []
        self.connections = 0
        self._scripts, self._tls, self._read_body = scripts, tls, read_body
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._listener = socket.create_server((host, 0), family=family)
        self.port = self._listener.getsockname()[1]
        name = f"[{host}]" if ":" in host else host
        self.url = f"{'https' if tls else 'http'}://{name}:{self.port}/"
        self._stopped = False
        threading.Thread(target=self._accept, daemon=True).start()

    def stop(self):
        self._stopped = True

    def _accept(self):
        with self._listener:
            while not self._stopped:
                if select.select([self._listener], [], [], 0.1)[0]:
                    connection, _ = self._listener.accept()
                    self.connections += 1
                    threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection):
        with suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._tls:
                connection = self._tls.wrap_socket(connection, server_side=True)
            with connection, connection.makefile("rb") as lines:
                while first := lines.readline():
                    headers = {}
                    while line := lines.readline().strip():
                        name, _, value = line.decode().partition(": ")
                        headers[name.lower()] = value
                    size = int(headers.get("content-length", 0)) if self._read_body else 0
                    request = {"line": first.decode().strip(), "body": lines.read(size), **headers}
                    self.requests.append(request)
                    self._answer(connection, request)

    def _answer(self, connection, request):
        for step in self._scripts[min(len(self.requests), len(self._scripts)) - 1]:
            if isinstance(step, bytes):
                connection.sendall(step)
            elif isinstance(step, float):
                time.sleep(step)
            else:
                step(connection)


class Tunnel(Server):
    """A CONNECT proxy to one server on this machine."""

    def __init__(self, upstream, tls=None):
        self._upstream_port = upstream.port
        super().__init__(tls=tls)

    def _answer(self, connection, request):
        with socket.create_connection(("127.0.0.1", self._upstream_port)) as upstream:
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {connection: upstream, upstream: connection}
            while True:
                for source in select.select(list(other), [], [])[0]:
                    if not (data := source.recv(65536)):
                        return
                    other[source].sendall(data)
