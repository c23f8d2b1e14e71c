"""Starts loadgen as a terminal would, and finds every process that came of it."""

import os
import subprocess
import time
import uuid
from contextlib import suppress
from itertools import pairwise

import psutil

from tests.harness import LOADGEN, Echo, wait_for

SLO = {"success": 0.5}  # any whole run of an echo passes it, so no PASS means something
ENDLESS = [{"name": "long", "rate": 20, "duration": "2m"}]


class Timed(Echo):
    """Also notes when each request came."""

    def __init__(self, delay_s=0.0):
        super().__init__(delay_s)
        self.arrived_s = {}
        self.headers = []

    async def handle(self, request):
        self.arrived_s[(await request.json())["conversation"]] = time.monotonic()
        self.headers.append(request.headers)
        return await super().handle(request)

    @property
    def ids(self):
        return sorted(body["conversation"] for body in self.ledger)


class Terminal:
    """Its processes carry a tag in their environment, which finds them even as orphans."""

    def __init__(self):
        self._tag = uuid.uuid4().hex

    def start(self, *args, env=None, under=()):
        return subprocess.Popen(
            [*map(str, under), *LOADGEN, *map(str, args)],
            env=os.environ | {"COLUMNS": "80", "TEST_TERMINAL": self._tag} | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def processes(self):
        found = psutil.process_iter(["environ"])
        return [p for p in found if (p.info["environ"] or {}).get("TEST_TERMINAL") == self._tag]

    def assert_empty(self):
        wait_for(lambda: not self.processes(), 30)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()


def child_of(command, module):
    """The child that runs `python -m` of a module with this in its name."""
    children = psutil.Process(command.pid).children

    def runs_it(child):
        return any(a == "-m" and module in b for a, b in pairwise(child.cmdline()))

    return wait_for(lambda: list(filter(runs_it, children())))[0]


def read_until(process, text):
    seen = ""
    while text not in " ".join(seen.split()):
        line = process.stdout.readline()
        assert line, seen
        seen += line


def assert_void(ran, cause):
    assert (ran.code, ran.summary["verdict"]) == (3, "inconclusive"), ran.output
    assert cause in ran.summary["reasons"][0], ran.summary["reasons"]
    assert cause in ran.words
