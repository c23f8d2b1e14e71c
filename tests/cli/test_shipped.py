"""What comes with loadgen, run against the sandbox: profiles, locustfiles, the demo, the wheel."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager

import pytest
from ruamel.yaml import YAML

from tests.docs.desk import shorten
from tests.harness import PATIENT, ROOT, finish, free_port, loadgen, run, start

pytestmark = pytest.mark.slow


@contextmanager
def sandbox(*args):
    """Gives the real URL for each of the sandbox's usual ones."""
    process = start("sandbox", "--port", 0, *args)
    try:
        urls = [re.search(r"http://[\d.:]+", process.stdout.readline())[0] for _ in range(3)]
        yield {f"http://127.0.0.1:{8000 + place}": url for place, url in enumerate(urls)}
    finally:
        process.terminate()
        assert finish(process).code == 0


@contextmanager
def pointed(name, *args):
    """A shipped profile on free ports, and a sandbox with these options behind it."""
    text = (ROOT / "profiles" / name).read_text()
    gateway = {f"127.0.0.1:{port}": f"127.0.0.1:{free_port()}" for port in (9101, 9102)}
    for option, (usual, real) in zip(("--model-url", "--tools-url"), gateway.items(), strict=True):
        args += (option, f"http://{real}") if usual in text else ()
    with sandbox(*args) as urls:
        for usual, real in (urls | gateway).items():
            text = text.replace(usual, real)
        yield YAML(typ="safe").load(text) | {"generator": PATIENT}


@contextmanager
def shortened(name):
    """With less load for less time."""
    with pointed(name) as profile:
        shorten(profile)
        yield profile


@pytest.mark.parametrize("name", sorted(path.name for path in (ROOT / "profiles").glob("*.yaml")))
def test_a_shipped_profile_runs_against_the_sandbox(name, tmp_path):
    with shortened(name) as profile:
        verb = "run" if "stages" in profile else "signoff"
        ran = run(tmp_path, profile, verb=verb, timeout_s=400)
    summary = ran.summary
    assert (summary["simulated"], ran.code) == (True, summary["exit_code"])
    assert all(
        stage["tasks"]["succeeded"] for stage in summary["stages"] if stage["role"] == "load"
    )
    # The sandbox's agent believes its dependencies, so it is wrong only where they lie: with a
    # corrupt value, or with half a reply that ends as if it were whole.
    lies = re.compile("corrupt|truncate")
    honest = [stage for stage in summary["stages"] if not lies.search(str(stage["faults"]))]
    assert not any(stage["tasks"]["wrong"] for stage in honest)
    assert all(mode["fired"] for mode in summary["failure_modes"])


def test_the_candidate_with_the_better_benchmark_score_loses_in_production(tmp_path):
    text, stages = (ROOT / "profiles/candidates.yaml").read_text(), {}
    for name, options in re.findall(r"# For (\w),.*: (--.*)", text):
        with pointed("candidates.yaml", *options.split()) as profile:
            profile["stages"][0] |= {"users": 16, "tasks": 300}
            profile["stages"][1] |= {"tasks": 80}
            summary = run(tmp_path, profile, out=name).summary
        stages[name] = [stage["success"] for stage in summary["stages"]]
    (a_alone, a_loaded), (b_alone, b_loaded) = stages["A"], stages["B"]
    # By construction: about 99% against 94%, and then 70% against 94%.
    assert a_alone["rate"] > b_alone["rate"]
    assert a_loaded["rate"] < b_loaded["rate"]
    assert a_loaded["high"] < a_alone["low"]


def test_the_shipped_workflows_succeed_against_the_sandbox(tmp_path):
    with shortened("smoke.yaml") as profile:
        summary = run(tmp_path, profile, "--locustfile", ROOT / "locustfiles/workflow.py").summary
    assert set(summary["by_task"]) == {"track_orders", "refund_unless_delivered"}
    assert summary["success"]["rate"] == 1


@pytest.mark.alone
def test_the_demo_tells_its_story_from_a_wheel_in_an_empty_folder(tmp_path):
    def python(*args):
        subprocess.run([sys.executable, "-m", *map(str, args)], check=True, capture_output=True)

    python("build", "--wheel", "--outdir", tmp_path / "dist", ROOT)
    python(
        "pip",
        "install",
        "--no-deps",
        "--target",
        tmp_path / "site",
        *(tmp_path / "dist").glob("*.whl"),
    )
    (empty := tmp_path / "empty").mkdir()
    env = {"PYTHONPATH": str(tmp_path / "site")}
    ran = loadgen("demo", cwd=empty, env=env)
    blind, budgeted = (
        json.loads(p.read_text()) for p in sorted(empty.glob("results/*/*/summary.json"))
    )
    assert (ran.code, blind["verdict"], budgeted["verdict"]) == (0, "fail", "pass"), ran.output
    assert [rung["rung"] for rung in blind["ladder"]] == ["benchmark", "baseline", "load", "faults"]
    assert any(storm["self_sustaining"] for storm in blind["storms"])
    assert (blind["duplicate_writes"] > 0, budgeted["duplicate_writes"], budgeted["storms"]) == (
        True,
        0,
        [],
    )
    assert all(path.stat().st_size < 3_000_000 for path in empty.glob("results/*/*/report.html"))
    assert loadgen("init", cwd=empty, env=env).code == 0
    assert (empty / "locustfiles/workflow.py").exists()
