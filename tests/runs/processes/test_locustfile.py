"""A locustfile that cannot be used is bad input, also where no supervisor reads Locust's output."""

import pytest

from tests.harness import free_port, loadgen, profile_for, run, write_profile

pytestmark = pytest.mark.slow
SECRET = "s3cret-of-the-agent"
NO_USER = "from locust import User\nclass Own(User):\n    abstract = True\n"


@pytest.mark.parametrize(
    ("command", "text", "message"),
    [
        ("web", f"import locust\nint({SECRET!r})\n", "own.py:2: Locust could not load it (Value"),
        ("web", "raise SystemExit(0)\n", "own.py: Locust could not load it"),
        ("web", "import loadgen.swarm\n", "own.py: has no user class;"),
        ("worker", NO_USER, "own.py: has no user class;"),
    ],
)
def test_it_is_refused_in_one_line(tmp_path, command, text, message):
    profile = profile_for("http://127.0.0.1:1/${KEY}", [{"name": "s", "users": 1, "tasks": 1}])
    commands = {
        "web": ["run", write_profile(tmp_path, profile), "--web", "--web-bind", free_port()],
        "worker": ["worker", "--master", free_port(), "--wait", 0],
    }
    (tmp_path / "own.py").write_text(text)
    ran = loadgen(*commands[command], "--locustfile", "own.py", cwd=tmp_path, env={"KEY": SECRET})
    assert (ran.code, len(ran.output.splitlines())) == (2, 1), ran.output
    assert message in ran.output
    assert SECRET not in ran.output


HEAD = (
    "from locust import TaskSet, task\nfrom loadgen.swarm import AgentUser\nclass Own(AgentUser):\n"
)
WRAPPED = (
    "    async def inner(self): assert False\n    @task\n    def go(self): return self.inner()\n"
)
NESTED = "    @task\n    class go(TaskSet):\n        @task\n        def inner(self): assert False\n"


@pytest.mark.parametrize(
    ("text", "code", "message"),
    [
        (HEAD + "    @task\n    async def go(self): assert False\n", 2, "Own.go would never run"),
        (HEAD + "    @task\n    def go(self): yield\n", 2, "Own.go would never run"),
        (HEAD + NESTED, 2, "Own.go would never run"),
        (HEAD + WRAPPED, 3, "its body never ran"),
        (NO_USER, 2, "own.py: has no user class;"),
    ],
    ids=["async", "generator", "task set", "wrapped", "no user"],
)
def test_a_task_that_would_not_run_is_no_pass(tmp_path, text, code, message):
    (tmp_path / "own.py").write_text(text)
    profile = profile_for("http://127.0.0.1:1/", [{"name": "s", "users": 1, "tasks": 1}])
    ran = run(tmp_path, profile, "--locustfile", tmp_path / "own.py", timeout_s=60)
    assert (ran.code, message in ran.words) == (code, True), ran.output


@pytest.mark.parametrize("setting", ["master = true", "worker = true"])
def test_locusts_own_settings_cannot_hang_a_run(tmp_path, setting):
    ports = f"master-bind-port = {(port := free_port())}\nmaster-port = {port}\n"
    (tmp_path / "locust.conf").write_text(f"{setting}\n{ports}")
    profile = profile_for("http://127.0.0.1:1/", [{"name": "s", "users": 1, "tasks": 1}])
    ran = run(tmp_path, profile, cwd=tmp_path, timeout_s=60)
    assert (ran.code, "locust.conf" in ran.output) == (2, True), ran.output
