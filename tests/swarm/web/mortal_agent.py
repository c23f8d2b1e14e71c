"""An echoing agent that can be made to hang, to die, and to come back on the same port."""

import json
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _SharedPortServer(ThreadingHTTPServer):
    allow_reuse_port = True
    request_queue_size = 1024


class MortalAgent:
    def __init__(self):
        self.ledger = []
        self.answering = threading.Event()  # clear it for a hang
        self.answering.set()
        # It never listens, and keeps the port from anyone else while the agent is dead.
        self._holder = socket.socket()
        self._holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self._holder.bind(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._holder.getsockname()[1]}/chat"
        self._server = None

    def start(self):
        agent = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                agent.ledger.append(body)
                agent.answering.wait()
                reply = json.dumps({"reply": body["message"]}).encode()
                with suppress(OSError):  # the caller has left
                    self.send_response(200)
                    self.send_header("Content-Length", str(len(reply)))
                    self.send_header("Connection", "close")
                    self.end_headers()
                    self.wfile.write(reply)

            def log_message(self, *_):
                pass

        self.answering.set()
        if self._server is None:
            self._server = _SharedPortServer(self._holder.getsockname(), Handler)
            threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def die(self):
        self.answering.set()
        if self._server:
            self._server.shutdown()
            self._server.server_close()
            self._server = None

    def close(self):
        self.die()
        self._holder.close()
