"""A locustfile that cannot be used is bad input, also where no supervisor reads Locust's output."""

import pytest

from tests.harness import free_port, loadgen, profile_for, write_profile

pytestmark = pytest.mark.slow
SECRET = "s3cret-of-the-agent"
FOREIGN = "from locust import User\nclass Own(User):\n    tasks = [print]\n"


@pytest.mark.parametrize(
    ("command", "text", "message"),
    [
        ("web", f"import locust\nint({SECRET!r})\n", "own.py:2: Locust could not load it (Value"),
        ("web", "raise SystemExit(0)\n", "own.py: Locust could not load it"),
        ("web", "import loadgen.swarm\n", "own.py: has no user class of loadgen's"),
        ("worker", FOREIGN, "own.py: has no user class of loadgen's"),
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
