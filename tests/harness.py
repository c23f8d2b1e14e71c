"""Real servers on loopback, and the real command line, for end-to-end tests."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from tests.ports import free_port as free_port

ROOT = Path(__file__).parent.parent
LOADGEN = [sys.executable, "-m", "loadgen"]
# Tests share two cores, so only the tests of lag itself use the usual limit.
PATIENT = {"max_lag": "5s"}


@contextmanager
def serving(handler, host="127.0.0.1", tls=None):
    """Serves one aiohttp handler for every path, from a thread. Gives the base URL."""
    loop = asyncio.new_event_loop()
    app = web.Application(client_max_size=2**26)
    app.router.add_route("*", "/{path:.*}", handler)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, 0), family=family, backlog=4096)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.SockSite(runner, listener, backlog=4096, ssl_context=tls).start())
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    async def close():
        await runner.cleanup()
        left = asyncio.all_tasks() - {asyncio.current_task()}
        for task in left:
            task.cancel()
        await asyncio.gather(*left, return_exceptions=True)

    try:
        yield f"{'https' if tls else 'http'}://{host}:{listener.getsockname()[1]}"
    finally:
        asyncio.run_coroutine_threadsafe(close(), loop).result(30)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


class Echo:
    """An agent that repeats what it is told, and keeps a ledger of conversations."""

    def __init__(self, delay_s=0.0):
        self.delay_s = delay_s
        self.ledger = []

    async def handle(self, request):
        body = await request.json()
        self.ledger.append(body)
        await asyncio.sleep(self.delay_s)
        return web.json_response({"reply": body["message"]})


ECHO_TASK = {
    "name": "echo",
    "marks": ["word"],
    "turns": [{"say": "Say {{ word }}", "expect": [{"contains": "{{ word }}"}]}],
}


def profile_for(url, stages, **more):
    """A profile of ECHO_TASK against an `http` agent."""
    target = {"kind": "http", "url": url, "answer": "reply"}
    return {"target": target, "tasks": [ECHO_TASK], "stages": stages, "generator": PATIENT} | more


def write_profile(folder, profile, name="profile.yaml"):
    path = Path(folder, name)
    path.write_text(profile if isinstance(profile, str) else json.dumps(profile, indent=1))
    return path


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines() if line]


@dataclass
class Ran:
    code: int
    output: str
    folder: Path | None = None

    @property
    def summary(self):
        assert (self.folder / "summary.json").exists(), self.output
        return json.loads((self.folder / "summary.json").read_text())

    @property
    def tasks(self):
        return lines_of(self.folder / "tasks.jsonl")

    @property
    def calls(self):
        return lines_of(self.folder / "calls.jsonl")

    @property
    def words(self):
        """The output without its line breaks, which depend on the width."""
        return " ".join(self.output.split())


def start(*args, env=None, cwd=None, command=LOADGEN):
    return subprocess.Popen(
        [*command, *map(str, args)],
        env=os.environ | {"COLUMNS": "80"} | (env or {}),
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process, folder=None, timeout_s=240):
    try:
        output = process.communicate(timeout=timeout_s)[0]
    finally:
        process.kill()
    assert "Traceback" not in output, output
    return Ran(process.returncode, output, folder)


def loadgen(*args, **options):
    return finish(start(*args, **options))


def run(folder, profile, *args, verb="run", out="out", timeout_s=240, **options):
    path, out = write_profile(folder, profile), Path(folder, out)
    return finish(start(verb, path, "--out", out, *args, **options), out, timeout_s)


def wait_for(condition, timeout_s=60):
    until_s = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < until_s, "the condition never held"
        time.sleep(0.02)
    return value
