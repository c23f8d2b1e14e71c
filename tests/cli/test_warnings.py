"""Warnings about a profile reach `check`, the start of a run, and summary.json."""

import json

import pytest

from tests.harness import ECHO_TASK, Echo, Ran, loadgen, profile_for

pytestmark = pytest.mark.slow


def test_guessed_encodings_and_weak_checks_are_named_wherever_a_profile_is_used(serve, tmp_path):
    stages = [{"name": "monday", "arrivals": {"trace": "trace.csv"}}]
    profile = profile_for(serve(Echo().handle), stages, benchmark={"results": "claimed.csv"})
    profile["tasks"] = [ECHO_TASK | {"data": "rows.csv"}]
    guessed = {
        "profile.yaml": f"# café\n{json.dumps(profile)}".encode("cp1252"),
        "rows.csv": "city\nМосква\n".encode("cp1251"),  # noqa: RUF001
        "trace.csv": "offset_s,note\n0,é\n0.1,".encode() + b"\xc3\n",
        "claimed.csv": "task,result\nné,pass\n".encode("cp1252"),
    }
    for name, data in guessed.items():
        (tmp_path / name).write_bytes(data)
    wanted = [f"{name} is not valid UTF-8, so it was read as Windows-1252" for name in guessed]
    wanted.append('repeats the user\'s words passes the checks of "echo"')

    ran = loadgen("run", "profile.yaml", "--out", "out", cwd=tmp_path)
    places = {
        "offline": loadgen("check", "profile.yaml", "--offline", cwd=tmp_path).output,
        "check": loadgen("check", "profile.yaml", cwd=tmp_path).output,
        "start": " ".join(ran.output.split("\n\n")[0].splitlines()),  # wrapped to fit
        "summary": "\n".join(Ran(0, ran.output, tmp_path / "out").summary["warnings"]),
    }
    for place, text in places.items():
        assert [text.count(words) for words in wanted] == [1] * len(wanted), (place, text)
