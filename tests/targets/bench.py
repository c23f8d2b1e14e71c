"""Runs single tasks in this process, over real sockets, without Locust."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

import httpx

from loadgen.errors import CallError
from loadgen.failures import FailureKind
from loadgen.faults.schedule import Injector
from loadgen.profile.load import Source, load
from loadgen.records import StageStarted
from loadgen.targets.core.context import Ended, Job, Shared
from loadgen.targets.core.requests import response_of
from loadgen.targets.script import play
from loadgen.targets.task import TaskRun
from loadgen.workload.marks import Marks, Owner


class ThreadedNetwork:
    transport = httpx.HTTPTransport(verify=False, limits=httpx.Limits(max_keepalive_connections=0))

    def send(self, request, reader, timeout_s):
        request = request.for_httpx()
        request.extensions["timeout"] = {"read": timeout_s}
        try:
            response = self.transport.handle_request(request)
            response.request = request
            reader.start(response.status_code, response.headers.get("content-type", ""))
            for data in response.iter_bytes():
                reader.feed(data, time.monotonic())
        except httpx.TimeoutException:
            raise CallError(FailureKind.TIMEOUT, "too slow") from None
        except httpx.TransportError:
            raise CallError(FailureKind.CONNECTION, "broken") from None
        return response_of(response.status_code, response.headers.raw)

    def gather(self, jobs):
        with ThreadPoolExecutor(len(jobs)) as pool:
            return list(pool.map(lambda job: job(), jobs))

    def spawn(self, job):
        threading.Thread(target=job, daemon=True).start()
        return lambda: None  # a thread cannot be stopped, and ends with its server


def perform(target, task, count=1, faults=(), at_once=False, depth=None, **more):
    """The records of `count` tasks, and of their calls."""
    stage = {"name": "s", "users": 1, "tasks": count, "faults": faults}
    profile = {"target": target, "tasks": [{"name": "t"} | task], "stages": [stage]} | more
    loaded = load(Source("p.yaml", json.dumps(profile), "."))
    shared = Shared(loaded, Marks("key"), Injector(0), origin_s=time.monotonic())
    shared.add_stage(StageStarted(0, 0, stage), loaded.profile.stages[0])

    def one(index):
        owner = Owner(shared.marks.mark(0, index), 0, index)
        job = Job(owner, "t", Random(index), str(index), shared.now_s(), loaded.profile.deadline)
        job.depth = depth
        run, ended = TaskRun(shared, job, ThreadedNetwork()), None
        try:
            play(loaded.profile.tasks[0], run)
        except Ended as early:
            ended = early
        return run.record(ended)

    with ThreadPoolExecutor(count) as pool:
        return list((pool.map if at_once else map)(one, range(count))), shared.calls
