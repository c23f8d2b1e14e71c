"""The Python API, from a user's own pytest and from this one."""

import json
import subprocess
import sys

import pytest

import loadgen
from tests.harness import Echo, finish, profile_for, start, write_profile

USERS_TEST = """
import asyncio, socket, sys

import loadgen


def test_under_load(pytestconfig):
    async def inside_a_loop():
        return loadgen.run("profile.yaml", env={"WORD": "hello"})

    run = asyncio.run(inside_a_loop())
    assert (run.verdict, run.exit_code) == ("fail", 1), run.reasons
    assert len(run.tasks) == 12
    assert pytestconfig.pluginmanager.has_plugin("locust")
    assert not {"gevent", "locust"} & sys.modules.keys()
    assert socket.socket.__module__ == "socket"
"""


def test_importing_loadgen_costs_nothing_and_offers_only_the_api():
    assert loadgen.__all__ == ["BadInput", "Broken", "Run", "audit", "read", "run", "signoff"]
    assert all(callable(getattr(loadgen, name)) for name in loadgen.__all__)
    code = "import loadgen, sys; print(*(m for m in sys.modules if m.startswith('loadgen')))"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert set(loaded.split()) == {
        "loadgen",
        "loadgen.errors",
        "loadgen.failures",
        "loadgen.version",
    }


@pytest.mark.slow
def test_a_users_pytest_runs_a_profile_unpatched_and_the_folder_reads_back(tmp_path, serve):
    echo = Echo()
    fault = {"dependency": "agent", "kind": "status", "status": 503}
    stages = [
        {"name": "warm", "role": "warmup", "users": 1, "tasks": 2},
        {"name": "down", "users": 1, "tasks": 10, "faults": [fault]},
    ]
    profile = profile_for(serve(echo.handle), stages, slo={"success": 0.9})
    profile["tasks"] = [{"name": "greet", "turns": [{"say": "${WORD}"}]}]
    profile["target"]["retry"] = {"attempts": 2, "backoff": "1ms"}
    write_profile(tmp_path, profile)
    (tmp_path / "test_mine.py").write_text(USERS_TEST)
    theirs = finish(start("-q", cwd=tmp_path, command=[sys.executable, "-m", "pytest"]))
    assert theirs.code == 0, theirs.output
    assert [body["message"] for body in echo.ledger] == ["hello"] * 2

    [folder] = (tmp_path / "results").iterdir()
    run = loadgen.read(folder)
    assert run.summary == json.loads((folder / "summary.json").read_text())
    assert " ".join(run.tasks) == "id stage role name outcome scheduled_s latency_ms reason"
    assert run.tasks.groupby(["stage", "role", "outcome"]).latency_ms.agg(
        ["size", "count"]
    ).T.to_dict("list") == {
        ("down", "load", "errored"): [10, 0],
        ("warm", "warmup", "succeeded"): [2, 2],
    }
    assert " ".join(run.calls) == (
        "task stage role dependency tool attempt started_s latency_ms status error fault"
    )
    assert run.calls.query("fault == 'status' and status == 503").attempt.tolist() == [1, 2] * 10
    assert run.calls.tool.isna().all()
    with pytest.raises(TypeError, match="verdict"):
        assert run
    with pytest.raises(loadgen.BadInput, match="never overwritten"):
        loadgen.run(tmp_path / "profile.yaml", out=folder)

    for name in ("tasks.jsonl", "calls.jsonl"):
        (folder / name).write_text("")
    emptied = loadgen.read(folder)
    assert emptied.verdict == "inconclusive"
    assert emptied.tasks.empty and emptied.calls.dtypes.equals(run.calls.dtypes)


def test_bad_input_is_raised_with_its_cause(tmp_path):
    profile = write_profile(
        tmp_path, profile_for("http://127.0.0.1:1", [{"name": "s", "users": 1, "tasks": 1}])
    )
    with pytest.raises(loadgen.BadInput, match='missing key "signoff"'):
        loadgen.signoff(profile, out=tmp_path / "out")
    with pytest.raises(loadgen.BadInput, match="nothing to break"):
        loadgen.audit(profile, out=tmp_path / "out")
    with pytest.raises(loadgen.BadInput, match="processes"):
        loadgen.run(profile, processes=0)
    with pytest.raises(loadgen.BadInput, match="not a run folder"):
        loadgen.read(tmp_path)
