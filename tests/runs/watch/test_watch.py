import json
import signal
from itertools import count

import pytest
from aiohttp import web
from typer.testing import CliRunner

from loadgen.cli import app, shared
from loadgen.control import Ready
from loadgen.errors import BadInput
from loadgen.records import Finished, Problem, RunFolder, StageStarted, append, encode_lines
from loadgen.runs import folder as folders
from loadgen.runs.supervise import report_on
from tests import harness
from tests.analysis.builders import task

STAGES = [{"name": "small", "users": 4, "tasks": 100}]
SECRET = "s3cret-hook-path"


class Hook:
    def __init__(self, *statuses):
        self.statuses, self.bodies = list(statuses), []

    async def handle(self, request):
        self.bodies.append(await request.json())
        return web.Response(status=self.statuses.pop(0) if self.statuses else 204)


@pytest.fixture
def watch(tmp_path, monkeypatch):
    """The command in this process. Each run is written by hand, and no load is sent."""
    runs = []

    def conduct(loaded, programme, options):
        failed, problem, fields = runs.pop(0)
        folder = RunFolder(options.out)
        folders.create(
            folder, folders.describe(loaded, "watch", folders.new_key(), Ready(), None, [])
        )
        outcomes = ["errored" if n * failed % 100 < failed else "succeeded" for n in range(100)]
        common = fields | {"deadline_s": loaded.profile.deadline}
        tasks = [task(f"t{n}", n, 1, o, index=n, **common) for n, o in enumerate(outcomes)]
        spec = loaded.profile.stages[0].model_dump(mode="json", exclude_none=True)
        events = [StageStarted(0, 0, spec, 100), *[Problem(1, problem)] * bool(problem)]
        append(folder.tasks, encode_lines(tasks))
        append(folder.events, encode_lines([*events, Finished(100)]))
        return report_on(folder, write=False)

    def invoke(*args, failed=0, problem=None, fields=None, **changes):
        runs[:] = [(failed, problem, fields or {})]
        profile = harness.profile_for("http://127.0.0.1:9/", STAGES) | changes
        path = harness.write_profile(tmp_path, profile)
        result = CliRunner().invoke(app, ["watch", str(path), *map(str, args)])
        if not isinstance(result.exception, SystemExit | None):
            assert runs, result.exception  # a refusal comes before any load
            raise result.exception
        return harness.Ran(result.exit_code, result.output)

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LOADGEN_WEBHOOK", raising=False)
    monkeypatch.setattr(shared, "run_with_progress", conduct)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr("loadgen.report.drift.trend_charts", lambda _: [])
    invoke.folder = tmp_path / "results" / "watch-profile"
    return invoke


def checks_in(folder):
    return [line for line in harness.lines_of(folder / "history.jsonl") if line["type"] == "check"]


def test_a_void_run_is_neither_baseline_nor_drift_nor_health(watch):
    void = {"problem": "A worker was lost."}
    codes = [
        watch(**each).code
        for each in (void, {"failed": 100}, {}, void | {"failed": 60}, {}, {"failed": 60})
    ]
    assert codes == [3, 3, 0, 3, 0, 1]
    during = watch(**void)
    assert during.code == 3
    assert "The drift signalled at check 6 stands." in during.words
    checks = checks_in(watch.folder)
    assert [c["state"] for c in checks[:6]] == [
        "void",
        "void",
        "baseline",
        "void",
        "steady",
        "drift",
    ]
    assert "success" not in checks[3]
    assert checks[5]["difference"]["rate"] == pytest.approx(-0.6)


def test_an_unreachable_target_is_drift_though_its_run_gave_up(watch):
    watch()
    fields = {"reason": "the agent is unreachable", "detail": "127.0.0.1:9 refused"}
    ran = watch(failed=100, problem="The run was stopped early.", fields=fields)
    assert ran.code == 1
    assert "Is it running" in ran.words


def test_other_work_is_refused_with_each_difference_and_the_mend(watch):
    watch()
    with pytest.raises(BadInput, match="--baseline") as refusal:
        watch(
            stages=[STAGES[0] | {"users": 8}],
            tasks=[harness.ECHO_TASK | {"name": "other"}],
            deadline="7s",
            seed=3,
        )
    for named in ("users: 4 in the baseline, 8", '"other": only in the profile', '"7s"', "seed: 0"):
        assert named in str(refusal.value)


@pytest.mark.slow
def test_a_new_pin_ends_drift_and_the_same_pin_again_does_not(watch):
    watch()
    assert watch(failed=20).code == 1
    first, second = (watch.folder / check["folder"] for check in checks_in(watch.folder))
    assert watch("--baseline", first, failed=2).code == 1
    assert watch("--baseline", second, failed=20).code == 0
    (second / "run.json").unlink()
    with pytest.raises(BadInput, match="baseline is gone"):
        watch()


def test_the_webhook_is_tried_until_it_has_heard_and_is_never_written_down(watch):
    hook = Hook(500)
    with harness.serving(hook.handle) as url:
        runs = [watch("--webhook", f"{url}/{SECRET}", failed=n) for n in (0, 50, 50, 50)]
    assert [ran.code for ran in runs] == [0, 1, 1, 1]
    assert "The webhook failed (status 500)" in runs[1].words
    assert [(b["event"], b["check"], b["success"]["rate"]) for b in hook.bodies] == [
        ("drift", 2, 0.5)
    ] * 2
    stored = b"".join(path.read_bytes() for path in watch.folder.rglob("*.*"))
    assert SECRET not in stored.decode() + "".join(ran.output for ran in runs)


@pytest.mark.parametrize(
    "args", [["--times", 2], ["--every", "15"], ["--every", "0"], ["--webhook", f"x/{SECRET}"]]
)
def test_bad_options_are_refused(watch, args):
    with pytest.raises(BadInput, match=args[0]) as refusal:
        watch(*args)
    assert SECRET not in str(refusal.value)


@pytest.mark.slow
def test_a_server_that_degrades_is_flagged_and_ctrl_c_ends_the_watch(tmp_path):
    served, hook, out = count(), Hook(), tmp_path / "watch"

    async def degrading(request):
        """Right for two checks, and then wrong every other time."""
        message, number = (await request.json())["message"], next(served)
        return web.json_response({"reply": "no" if number >= 200 and number % 2 else message})

    with harness.serving(degrading) as url, harness.serving(hook.handle) as hook_url:
        profile = harness.write_profile(tmp_path, harness.profile_for(url, STAGES))
        command, env = ("watch", profile, "--out", out), {"LOADGEN_WEBHOOK": f"{hook_url}/{SECRET}"}
        steady = harness.loadgen(*command, "--every", "1s", "--times", 2, env=env)
        assert (steady.code, hook.bodies) == (0, []), steady.output
        process = harness.start(*command, "--every", "1h", env=env)
        try:
            harness.wait_for(lambda: next(out.glob("00003-*/summary.json"), None))
            process.send_signal(signal.SIGINT)  # while the run's reports are being written
        finally:
            drifted = harness.finish(process, timeout_s=60)
    assert drifted.code == 1, drifted.output
    assert next(served) == 300
    checks = checks_in(out)
    assert [check["state"] for check in checks] == ["baseline", "steady", "drift"]
    summary = json.loads((out / checks[2]["folder"] / "summary.json").read_text())
    assert [body["success"] for body in hook.bodies] == [summary["success"]]
    assert summary["success"]["rate"] == 0.5
    assert "since check 3" in (out / "trend.html").read_text()
    assert SECRET not in steady.output + drifted.output
