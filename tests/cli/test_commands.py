"""The commands as a user types them."""

import socket

import pytest

from tests.harness import ROOT, Echo, loadgen, profile_for, run, write_profile

STAGES = [{"name": "s", "users": 1, "tasks": 1}]


def test_init_writes_starters_that_are_valid_and_keeps_what_is_there(tmp_path):
    (tmp_path / "profiles").mkdir()
    (tmp_path / "profiles/soak.yaml").write_text("mine")
    assert loadgen("init", cwd=tmp_path).code == 0
    assert (tmp_path / "examples/langgraph.yaml").exists()
    assert (tmp_path / "profiles/soak.yaml").read_text() == "mine"
    for kind in ("profiles", "locustfiles"):
        shipped = {path.name for path in (ROOT / kind).iterdir() if path.is_file()}
        assert {path.name for path in (tmp_path / kind).iterdir()} == shipped
    assert loadgen("check", "profiles/smoke.yaml", "--offline", cwd=tmp_path).code == 0


def test_check_runs_each_task_once_and_shows_its_turns_and_checks(serve, tmp_path):
    echo = Echo()
    tasks = [
        {"name": "good", "weight": 1000, "turns": [{"say": "one", "expect": [{"equals": "one"}]}]},
        {"name": "bad", "turns": [{"say": "two", "expect": [{"contains": "three"}]}]},
        {"name": "unchecked", "turns": [{"say": "four"}]},
    ]
    ran = loadgen(
        "check",
        write_profile(tmp_path, profile_for(serve(echo.handle), STAGES, tasks=tasks)),
        cwd=tmp_path,
    )
    assert ([body["message"] for body in echo.ledger], ran.code) == (["one", "two", "four"], 1)
    for words in (
        "✓ equals one",
        "✗ contains three",
        "2 of 3 tasks succeeded",
        '"unchecked" has no check',
    ):
        assert words in ran.words
    assert [path.name for path in tmp_path.iterdir()] == ["profile.yaml"]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (
            ["run", "gone.yaml"],
            "gone.yaml: cannot be read (No such file or directory); check the path",
        ),
        (["run", "typo.yaml"], 'typo.yaml:2: unknown key "stagez"; did you mean "stages"?'),
        (["signoff", "profile.yaml"], 'profile.yaml:1: missing key "signoff"'),
        (
            ["run", "profile.yaml", "--out", "old"],
            "old: already holds a run, which is never overwritten",
        ),
        (["run", "profile.yaml", "--metrics", "x"], "write it like 127.0.0.1:9100"),
        (
            ["run", "profile.yaml", "--locustfile", "broken.py"],
            "broken.py:2: Locust could not load it",
        ),
        (["report", "."], "not a run folder"),
        (["report", "old"], "format 99 is from a newer loadgen"),
    ],
)
def test_bad_input_exits_2_with_its_cause_and_leaves_nothing_behind(tmp_path, args, message):
    write_profile(tmp_path, profile_for("http://127.0.0.1:1", STAGES))
    write_profile(tmp_path, "name: x\nstagez: []\n", "typo.yaml")
    (tmp_path / "broken.py").write_text("import locust\nundefined\n")
    (tmp_path / "old").mkdir()
    (tmp_path / "old/run.json").write_text('{"format": 99}')
    before = sorted(tmp_path.rglob("*.*"))
    ran = loadgen(*args, cwd=tmp_path, env={"PYTHONDONTWRITEBYTECODE": "1"})
    assert (ran.code, sorted(tmp_path.rglob("*.*"))) == (2, before)
    assert message in ran.words


@pytest.mark.slow
def test_a_taken_port_is_named_with_its_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        dependencies = {"orders": {"kind": "http", "listen": port, "stub": {}}}
        ran = run(tmp_path, profile_for("http://127.0.0.1:1", STAGES, dependencies=dependencies))
        sandbox = loadgen("sandbox", "--port", port)
    line = (tmp_path / "profile.yaml").read_text().partition('"listen"')[0].count("\n") + 1
    assert (ran.code, sandbox.code, ran.folder.exists()) == (2, 2, False)
    assert f"profile.yaml:{line}:" in ran.output
    assert str(port) in ran.output
    assert f"port {port} is taken" in sandbox.output
