"""A worker at and beyond what one core can do, and its garbage."""

import json

import pytest

from benchmarks.commands import chat_profile
from benchmarks.timed_server import serving
from tests import harness

pytestmark = pytest.mark.slow


def test_a_rate_beyond_one_core_is_inconclusive_and_asks_for_workers(tmp_path):
    """The server answers every task rightly, so only the generator's own lag can void the run."""
    stages = [{"name": "flood", "rate": 50_000, "tasks": 8000, "arrivals": "constant"}]
    with serving(first_token_s=0.01, tokens=1) as server:
        profile = chat_profile(server.url, stages) | {"slo": {"success": 0.9}, "deadline": "2m"}
        ran = harness.run(tmp_path, profile)
        served = server.take_ledger().replies
    assert (ran.code, ran.summary["verdict"]) == (3, "inconclusive")
    assert ran.summary["tasks"]["succeeded"] == served == 8000
    assert "The generator could not keep up" in ran.summary["reasons"][0]
    assert "add workers with --processes" in ran.words


LITTERING = """
import json, weakref
from locust import task
from loadgen.swarm import AgentUser

class Knot:
    def __init__(self):
        self.knot, self.load = self, [[] for _ in range(20_000)]

alive, counts = weakref.WeakSet(), []

class Litterer(AgentUser):
    @task
    def litter(self):
        alive.add(knot := Knot())
        self.say("hello")  # so that it outlives the young collections
        counts.append(len(alive))
        with open({path!r}, "w") as file:
            json.dump(counts, file)
"""


def test_cycles_that_a_workflow_leaves_are_collected(tmp_path):
    counts, locustfile = tmp_path / "counts.json", tmp_path / "litter.py"
    locustfile.write_text(LITTERING.format(path=str(counts)))
    with serving(first_token_s=0.02, tokens=1) as server:
        profile = chat_profile(server.url, [{"name": "s", "users": 1, "tasks": 200}])
        ran = harness.run(
            tmp_path, profile | {"generator": harness.PATIENT}, "--locustfile", locustfile
        )
    assert ran.summary["tasks"]["succeeded"] == 200
    assert max(json.loads(counts.read_text())) < 150


COUNTING = """
import weakref
from pathlib import Path
from loadgen.swarm import ProfileUser

alive = weakref.WeakSet()

class Counted(ProfileUser):
    def on_start(self):
        alive.add(self)
        Path({path!r}).write_text(str(len(alive)))
"""


def test_a_user_who_has_finished_is_freed_without_a_collection(tmp_path):
    count, locustfile = tmp_path / "count", tmp_path / "counted.py"
    locustfile.write_text(COUNTING.format(path=str(count)))
    stages = [{"name": "many", "users": 30, "tasks": 30}, {"name": "one", "users": 1, "tasks": 1}]
    with serving(first_token_s=0.02, tokens=3) as server:
        profile = chat_profile(server.url, stages) | {"generator": harness.PATIENT}
        ran = harness.run(tmp_path, profile, "--locustfile", locustfile)
    assert (ran.summary["tasks"]["succeeded"], count.read_text()) == (31, "1")
