"""A user class whose hooks raise or hang ends the run with the error."""

import pytest

from tests.harness import Echo, profile_for, run

USERS = """
import time
from locust import task
from loadgen.swarm import AgentUser

class Shopper(AgentUser):
    def {hook}(self, *args):
        {body}

    @task
    def ask(self):
        self.say("hello")
"""
RAISES = "raise RuntimeError('login failed')", "failed: RuntimeError: login failed (users.py:8)"
HANGS = "time.sleep(3600)", "did not return within 10 s"
SWALLOWS = "exec('while True:\\n try: time.sleep(1)\\n except: pass')", HANGS[1]
OPEN, CLOSED = {"rate": 5}, {"users": 2}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hook", "how", "load"),
    [
        ("__init__", RAISES, OPEN),
        ("__init__", HANGS, CLOSED),
        ("on_start", RAISES, OPEN),
        ("on_start", RAISES, CLOSED),
        ("on_start", HANGS, OPEN),
        ("on_start", SWALLOWS, CLOSED),
        ("on_stop", RAISES, OPEN),
        ("on_stop", HANGS, OPEN),
    ],
)
def test_a_hook_that_fails_is_named_and_never_hangs_the_run(tmp_path, serve, hook, how, load):
    body, words = how
    (tmp_path / "users.py").write_text(USERS.format(hook=hook, body=body))
    profile = profile_for(
        serve(Echo().handle), [{"name": "load", "tasks": 4} | load], deadline="2s"
    )
    ran = run(tmp_path, profile, "--locustfile", tmp_path / "users.py", timeout_s=90)
    assert ran.code == 3 and f"Shopper.{hook} {words}" in ran.words, ran.output
