"""Python targets, in real runs: what they are given, how they fail, and how they are stopped."""

import asyncio
import json
from collections import Counter

import pytest
from aiohttp import web

from loadgen.errors import BadInput
from loadgen.profile.load import Source, load
from loadgen.targets.kinds.python import import_target
from tests.harness import PATIENT, run

AGENT = """
import asyncio, os, sys, time, urllib.request

import aiohttp

URL = os.environ["SERVER"]
tried = set()


class Status(Exception):
    def __init__(self, status_code):
        self.status_code = status_code


def fetch(path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(URL + path) as response:
        return response.read().decode()


async def fetch_async(path):
    async with aiohttp.ClientSession() as session, session.get(URL + path) as response:
        return await response.text()


async def leave():
    sys.exit(1)


def answer(message, history, task_id):
    match message:
        case "history":
            return {"history": history, "task": task_id}
        case "raise":
            raise KeyError(os.environ["PASSWORD"])
        case "once" | "refused" if task_id not in tried:
            tried.add(task_id)
            raise Status(503 if message == "once" else 400)
        case "exit":
            return leave()
        case "none":
            return None
        case "hang":
            try:
                return fetch("/hang")
            except BaseException:
                return message
        case "thread":
            return asyncio.to_thread(fetch, "/hang")
    return message


async def crowd(message):
    return await fetch_async(message)


async def blocking(message):
    if message == "object":
        return object()
    time.sleep(0.7)
    return message
"""


class Ledger:
    def __init__(self):
        self.seen = Counter()
        self.connections = []
        self.most_open = 0

    def open(self):
        return sum(not transport.is_closing() for transport in self.connections)

    async def handle(self, request):
        self.seen[request.path] += 1
        if request.path == "/open":
            for _ in range(100):
                await asyncio.sleep(0.05 * bool(self.open()))
            return web.Response(text=f"{self.open()} open")
        self.connections.append(request.transport)
        self.most_open = max(self.most_open, self.open())
        if request.path == "/hang":
            await asyncio.sleep(60)
        while len(self.connections) < 500:
            await asyncio.sleep(0.1)
        return web.Response(text="done")


def profile_of(tmp_path, function, tasks, stages, **target):
    (tmp_path / "agent.py").write_text(AGENT)
    target = {"kind": "python", "function": f"agent.py:{function}"} | target
    return {"target": target, "tasks": tasks, "stages": stages, "generator": PATIENT}


def saying(*messages, **more):
    return {"name": messages[-1], "turns": [{"say": message} for message in messages]} | more


@pytest.mark.slow
def test_each_way_that_a_function_can_end_has_its_outcome(tmp_path, serve):
    ledger = Ledger()
    earlier = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hi"}]
    remembers = saying("hi", "history")
    remembers["turns"][1]["expect"] = [{"equals": {"history": earlier, "task": "{{ task_id }}"}}]
    names = ("raise", "once", "refused", "exit", "none", "hang", "thread")
    profile = profile_of(
        tmp_path,
        "answer",
        [remembers, *map(saying, names)],
        [{"name": "all", "users": 80, "tasks": 80, "deadline": "2s"}],
        retry={"attempts": 2, "backoff": "1ms"},
        admits="${PASSWORD}",
    )
    ran = run(tmp_path, profile, env={"SERVER": serve(ledger.handle), "PASSWORD": "hunter2-secret"})
    assert {(task["name"], task["outcome"], task.get("reason")) for task in ran.tasks} == {
        ("history", "succeeded", None),
        ("raise", "errored", "KeyError"),
        ("once", "succeeded", None),
        ("refused", "errored", "Status"),
        ("exit", "errored", "SystemExit"),
        ("none", "errored", "the agent returned None"),
        ("hang", "timed_out", "the deadline passed"),
        ("thread", "timed_out", "the deadline passed"),
    }
    hung = sum(task["outcome"] == "timed_out" for task in ran.tasks)
    assert ledger.seen["/hang"] == ledger.most_open == hung  # no pool of threads made them queue
    assert not [path for path in ran.folder.iterdir() if b"hunter2" in path.read_bytes()]


@pytest.mark.slow
def test_500_tasks_at_once_finish_or_are_cancelled_and_leave_no_connection(tmp_path, serve):
    ledger, counts = Ledger(), []

    async def handle(request):
        # The second stage's one request asks what is still open, so the worker is alive.
        if len(ledger.connections) < 500:
            return await ledger.handle(request)
        response = await ledger.handle(request.clone(rel_url="/open"))
        counts.append(response.text)
        return response

    profile = profile_of(
        tmp_path,
        "crowd",
        [saying("/hang"), saying("/answer")],
        [
            {"name": "crowd", "users": 500, "tasks": 500, "deadline": "5s"},
            {"name": "after", "users": 1, "tasks": 1},
        ],
    )
    ran = run(tmp_path, profile, env={"SERVER": serve(handle)})
    assert Counter((task["name"], task["outcome"]) for task in ran.tasks if not task["stage"]) == {
        ("/hang", "timed_out"): ledger.seen["/hang"],
        ("/answer", "succeeded"): ledger.seen["/answer"],
    }
    assert ledger.most_open == 500
    assert counts == ["0 open"]


@pytest.mark.slow
def test_a_coroutine_that_blocks_the_loop_voids_the_run_as_lag(tmp_path):
    stages = [{"name": "s", "users": 1, "tasks": 4}]
    profile = profile_of(tmp_path, "blocking", [saying("hi")], stages) | {"generator": {}}
    ran = run(tmp_path, profile, env={"SERVER": ""})
    assert ran.code == 3
    assert "The generator could not keep up" in ran.summary["reasons"][0]
    assert ran.summary["health"]["generator_lag_ms"] >= 600


@pytest.mark.slow
def test_workers_outlast_a_slow_import_and_an_unusable_answer_voids_the_run(tmp_path):
    stages = [{"name": "s", "users": 2, "tasks": 2}]
    profile = profile_of(tmp_path, "blocking", [saying("object")], stages)
    slow = "import time\nuntil_s = time.monotonic() + 0.5\nwhile time.monotonic() < until_s: pass\n"
    for number in range(12):
        (tmp_path / f"slow{number}.py").write_text(slow)
    (tmp_path / "agent.py").write_text(AGENT + "".join(f"import slow{n}\n" for n in range(12)))
    ran = run(tmp_path, profile, "--processes", 2, env={"SERVER": ""})
    assert ran.code == 3
    assert "return the answer, as text or JSON data" in ran.summary["reasons"][0]


@pytest.mark.parametrize(
    ("code", "task", "words"),
    [
        ("\nimport no_such_sdk", {}, "No module named 'no_such_sdk', at agent.py:2"),
        ("raise SystemExit('set KEY')", {}, "SystemExit: set KEY"),
        ("other = 1", {}, "has no attribute 'f'"),
        ("f = 1", {}, "name a function that takes the message"),
        ("def f(message, user): ...", {}, "missing a required argument: 'user'"),
        ("def f(message): ...", {"expect_calls": [{"tool": "wipe", "times": 0}]}, "cannot see"),
    ],
)
def test_what_cannot_be_run_is_refused_with_its_place(tmp_path, monkeypatch, code, task, words):
    monkeypatch.syspath_prepend(tmp_path)
    stages = [{"name": "s", "users": 1, "tasks": 1}]
    profile = profile_of(tmp_path, "f", [saying("hi", **task)], stages)
    (tmp_path / "agent.py").write_text(code)
    loaded = load(Source("p.yaml", json.dumps(profile), str(tmp_path)))
    with pytest.raises(BadInput, match=r"^p\.yaml:1") as refusal:
        import_target(loaded.profile.target, loaded)
    assert words in str(refusal.value)
