"""Runs `Http` in a process that Locust has patched, on commands read as JSON lines."""

import loadgen.swarm  # noqa: F401  # isort: skip

import json
import os
import resource
import ssl
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import gevent
import msgspec
import psutil
import pytest
from gevent.socket import wait_read

from loadgen.errors import BadInput, CallError
from loadgen.swarm.engine.users import Connections, UserState, _run_workflow
from loadgen.swarm.http import client as http
from loadgen.swarm.http import deferred_reads, fast_transport, polling, response_stream
from loadgen.targets.core.requests import Request, address_of
from loadgen.wire.core import stream_history
from loadgen.wire.core.body_reader import BodyReader
from loadgen.wire.core.reply import Progress
from loadgen.wire.llm.openai import ChatReader
from tests.targets import bench


class Driver:
    def __init__(self):
        self.user = None
        self.patches = pytest.MonkeyPatch()
        self.killed = []  # kept, as Locust keeps them, so that no collection hides a leak

    def begin(self, idle_s=http.IDLE_S, **options):
        self.close()
        http.IDLE_S = idle_s
        self.user = http.Http(http.HttpOptions(**options))

    def close(self):
        if self.user:
            self.user.close()

    def warm(self, **options):
        try:
            http.warm(http.HttpOptions(**options))
        except BadInput as error:
            return str(error)
        return None

    def send(self, url, method="POST", headers=None, size=2, chat=False, timeout_s=10):
        content = b"x" * size if method == "POST" else b""
        request = Request(
            method, address_of(url), {k.lower(): v for k, v in (headers or {}).items()}, content
        )
        reader = ChatReader() if chat else BodyReader()
        began_s = time.monotonic()
        try:
            response = self.user.send(request, reader, timeout_s)
        except CallError as error:
            return {"kind": error.kind, "why": str(error), "took_s": time.monotonic() - began_s}
        reply = reader.finish()
        told = {"kind": None, "error": reply.error}
        return msgspec.to_builtins(reply) | msgspec.to_builtins(response) | told

    def perform(self, target, task, count=1, ca=None, **more):
        """The records of tasks that are played at once, on a worker's own connections."""
        bench.ThreadedNetwork = lambda: Connections(http.HttpOptions(ca=ca))
        return msgspec.to_builtins(bench.perform(target, task, count, at_once=True, **more)[0])

    def perform_with_slow_tls(self, target, task, ca, stall_s):
        """The records of a task whose worker stalls as it begins each TLS handshake."""
        wrap_bio = ssl.SSLContext.wrap_bio

        def stall_and_wrap(*args, **kwargs):
            time.sleep(stall_s)
            return wrap_bio(*args, **kwargs)

        with pytest.MonkeyPatch.context() as patches:
            patches.setattr(ssl.SSLContext, "wrap_bio", stall_and_wrap)
            return self.perform(target, task, ca=ca)

    def perform_holding_reads(self, target, task):
        """The records of a task whose held reads are never decoded for their age or number."""
        with pytest.MonkeyPatch.context() as patches:
            patches.setattr(fast_transport.FastTransport, "_check_quiet_stream", lambda *_: None)
            return self.perform(target, task)

    def arrival_error_s(self, pause_s):
        """How late a packet is dated by a busy worker that is paused as it reads the wall clock."""

        def pause_and_date(ancillary):
            while (age_s := time.monotonic() - arrived_s) < pause_s:
                pass  # a sleep would let the loop run
            return age_s

        polls, arrived_s = polling.polls(), time.monotonic()
        with pytest.MonkeyPatch.context() as patches:
            patches.setattr(polling, "stamp_age_s", pause_and_date)
            patches.setattr(polls, "_busy_s", 60)
            return polls.arrival_s([]) - arrived_s

    def perform_with_grace(self, target, task, grace_s):
        """The records of a task that waits this long for a stream to close after its last event."""
        with pytest.MonkeyPatch.context() as patches:
            patches.setitem(response_stream.GRACE_S, Progress.DONE, grace_s)
            return self.perform(target, task)

    def perform_workflow(self, target, turns, sleep_s=0, **more):
        """The record of a workflow in Python that takes some turns and then sleeps."""

        def workflow(user):
            for _ in range(turns):
                user.loadgen_state.task.say("Hello")
            gevent.sleep(sleep_s)

        def play(_, run):
            user = SimpleNamespace(loadgen_state=UserState())
            user.loadgen_state.task = run
            _run_workflow(workflow, user)

        with pytest.MonkeyPatch.context() as patches:
            patches.setattr(bench, "play", play)
            return self.perform(target, {"turns": [{"say": "unused"}]}, **more)

    def defer(self, marker, interval_s, always=True, busy_requests=1):
        """Read deferred streams this seldom. `marker` is a file that grows as each is decided.

        Unless `always`, the server's history decides, after three streams.
        """
        self.patches.undo()
        deferred_reads.history_of.cache_clear()
        plan, begin = deferred_reads.ReadPlan, deferred_reads.ReadPlan.begin

        def begin_and_tell(self, read):
            begin(self, read)
            with Path(marker).open("a") as file:
                file.write("D" if self.deferring else "s")

        self.patches.setattr(plan, "begin", begin_and_tell)
        self.patches.setattr(stream_history.ServerHistory, "next_wait_s", lambda *_: interval_s)
        self.patches.setattr(deferred_reads, "BUSY_REQUESTS", busy_requests)
        self.patches.setattr(stream_history, "RECENT_STREAMS", 3)
        if always:
            self.patches.setattr(stream_history.ServerHistory, "defers_next", lambda _: True)
            self.patches.setattr(plan, "_held_sender_up", lambda *_: False)

    def stream_lengths_s(self, url):
        return list(deferred_reads.history_of(address_of(url).origin).lengths_s)

    def spoil_stamps(self, how, marker):
        """From when a stream is deferred, lose its stamps or set the wall clock forward."""
        if how == "missing":
            self.patches.setattr(deferred_reads, "wall_stamp_s", lambda _: None)
            return

        def step_ns():
            return 10**9 * (Path(marker).stat().st_size > 0)

        real_ns = time.time_ns
        self.patches.setattr(time, "time_ns", lambda: real_ns() + step_ns())
        self.patches.setattr(time, "time", lambda: time.time_ns() / 1e9)

    def together(self, urls):
        return [each.get() for each in [gevent.spawn(self.send, url) for url in urls]]

    def send_twice_without_yielding(self, url, pause_s):
        first = self.send(url)
        until_s = time.monotonic() + pause_s
        while time.monotonic() < until_s:
            pass
        return [first, self.send(url)]

    def send_while_busy(self, url, after_s, busy_s):
        sender = gevent.spawn(self.send, url, chat=True)
        gevent.sleep(after_s)
        until_s = time.monotonic() + busy_s
        while time.monotonic() < until_s:
            pass
        return sender.get(), until_s

    def send_and_kill(self, url):
        sender = gevent.spawn(self.send, url)
        gevent.sleep(0.15)
        sender.kill()
        self.killed.append(sender)
        return type(sender.value).__name__

    def send_and_close(self, url):
        sender = gevent.spawn(self.send, url)
        gevent.sleep(0.15)
        self.user.close()
        return sender.get()

    def send_without_descriptors(self, url):
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        lowest_free = os.dup(0)
        os.close(lowest_free)
        resource.setrlimit(resource.RLIMIT_NOFILE, (lowest_free, limits[1]))
        try:
            return self.send(url)
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)

    def sockets(self):
        return len(psutil.Process().net_connections("tcp"))


if __name__ == "__main__":
    driver = Driver()
    while True:
        wait_read(0)  # lets the loop run between commands, as it does between a user's calls
        if not (line := sys.stdin.readline()):
            break
        name, args, kwargs = json.loads(line)
        print(json.dumps(getattr(driver, name)(*args, **kwargs)), flush=True)
