"""A run folder or a watch's history, stored by any release, opens whole in this one."""

import csv
import json
import re
import shutil
from statistics import mean

import msgspec
import pytest
from aiohttp import web
from typer.testing import CliRunner

from loadgen.cli import app
from loadgen.control import Ready
from loadgen.profile.load import load_file
from loadgen.records import CallRecord, Event, RunFolder, TaskRecord
from loadgen.runs.folder import describe
from loadgen.runs.supervise import report_on
from loadgen.runs.watch.history import Entry, opened
from tests.harness import ROOT, Echo, lines_of, loadgen

FIXTURES = ROOT / "tests/fixtures"
RUNS = sorted(FIXTURES.glob("format-*"))
each_run = pytest.mark.parametrize("kept", RUNS, ids=lambda path: path.name)
SENTENCES = {"reasons", "warnings", "not_tested", "note", "detail"}  # their wording may change
# Figures that a release got wrong, by stored run and path, each with the reason for the change.
CORRECTED = {
    "format-1-gateway.ladder[2].drop.wrong": "it took in a task that the baseline never ran",
}
REPORTS = {"report.html", "report.md", "junit.xml", "tasks.csv", "stages.csv", "latency.hlog"}


def losses(then, now, path=""):
    """The places where `now` lacks or has changed what `then` held. It may hold more."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            if key not in now:
                yield f"{path}.{key} is gone"
            elif key not in SENTENCES:
                yield from losses(value, now[key], f"{path}.{key}")
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for place, pair in enumerate(zip(then, now, strict=True)):
            yield from losses(*pair, f"{path}[{place}]")
    elif now != (pytest.approx(then) if isinstance(then, float) else then):
        yield f"{path} was {then!r} and is {now!r}"


def read_back(path, kind):
    """Each line as today's records hold it."""
    lines = path.read_bytes().splitlines()
    return [json.loads(msgspec.json.encode(msgspec.json.decode(each, type=kind))) for each in lines]


@each_run
def test_every_field_of_every_record_is_still_read(kept):
    for name, kind in {"tasks": TaskRecord, "calls": CallRecord, "events": Event}.items():
        path = kept / f"{name}.jsonl"
        assert list(losses(lines_of(path), read_back(path, kind), name)) == []
    info = msgspec.to_builtins(RunFolder(kept).read_info())
    assert list(losses(json.loads((kept / "run.json").read_text()), info)) == []


@each_run
def test_a_stored_run_gives_every_figure_that_its_release_gave(kept, tmp_path):
    then = json.loads((kept / "summary.json").read_text())
    copy = shutil.copytree(kept, tmp_path / "run", ignore=shutil.ignore_patterns("summary.json"))
    ran = report_on(RunFolder(copy))
    assert (ran.evidence.run.problems, ran.unwritten) == ([], [])
    changed = losses(then, json.loads(ran.folder.summary.read_text()), kept.name)
    assert [each for each in changed if each.partition(" ")[0] not in CORRECTED] == []
    assert {path.name for path in copy.iterdir()} >= REPORTS


@each_run
def test_a_stored_run_gets_the_newer_figures_that_its_records_allow(kept, tmp_path):
    summary = report_on(RunFolder(shutil.copytree(kept, tmp_path / "run"))).summary
    split, lag_ms = summary.time_ms, summary.time_breakdown.generator_ms
    with (tmp_path / "run/tasks.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["role"] == "load" and row["latency_ms"]]
    assert split.total + lag_ms == pytest.approx(
        mean(float(r["latency_ms"]) for r in rows), abs=0.01
    )
    if summary.dependencies:
        parts = split.waiting + split.agent + split.backoff + sum(split.dependencies.values())
        assert parts == pytest.approx(split.total)
    else:
        assert {split.waiting, split.agent, split.backoff, split.dependencies} == {None}
    assert summary.token_ms.p50 is None
    assert (summary.tokens.peak_per_minute is None) == (summary.tokens.output is None)


def test_stored_gateway_calls_reach_compare_and_show(tmp_path):
    kept = FIXTURES / "format-1-gateway"
    lost = next(call for call in lines_of(kept / "calls.jsonl") if call.get("committed"))
    shown = CliRunner().invoke(app, ["show", str(kept), lost["task"]])
    assert (shown.exit_code, "refund" in shown.output) == (0, True), shown.output
    page = tmp_path / "page.html"
    compared = CliRunner().invoke(app, ["compare", str(kept), str(kept), "--out", str(page)])
    assert (compared.exit_code, page.exists()) == (0, True), compared.output
    assert re.search(r"(?i)duplicate writes +8 +8", compared.output), compared.output


def test_a_stored_history_opens_whole(tmp_path):
    folder = shutil.copytree(FIXTURES / "history-1", tmp_path / "watch")
    stored = lines_of(folder / "history.jsonl")
    assert list(losses(stored, read_back(folder / "history.jsonl", Entry))) == []
    with opened(folder) as history:
        checks = [line for line in stored if line["type"] == "check"]
        assert list(losses(checks, msgspec.to_builtins(list(history.trend.checks)))) == []
        assert (history.damaged, history.pending_alarm.number) == (0, 3)


@pytest.mark.slow
def test_a_stored_watch_goes_on_against_its_baseline(tmp_path, serve):
    alarms = []

    async def hook(request):
        alarms.append(await request.json())
        return web.Response()

    folder = shutil.copytree(FIXTURES / "history-1", tmp_path / "watch")
    profile = folder / "profile.yaml"
    profile.write_text(re.sub(r"http://[\d.:]+", serve(Echo().handle), profile.read_text()))
    ran = loadgen("watch", profile, "--out", folder, "--webhook", serve(hook))
    check, delivery = lines_of(folder / "history.jsonl")[-2:]
    assert (check["number"], check["difference"]["rate"]) == (4, 0), ran.output
    assert (delivery["check"], delivery["delivered"]) == (3, True)
    fields = {"event", "text", "name", "check", "started", "folder", "success", "difference"}
    assert alarms[0].keys() >= fields | {"baseline"}


@pytest.mark.slow
def test_a_stored_run_is_like_for_like_with_a_new_one_of_its_profile(tmp_path, serve):
    kept, profile = FIXTURES / "history-1", tmp_path / "profile.yaml"
    text = (kept / "profile.yaml").read_text()
    profile.write_text(re.sub(r"http://[\d.:]+", serve(Echo().handle), text))
    loadgen("run", profile, "--out", tmp_path / "new")
    ran = loadgen("compare", *kept.glob("00001-*"), tmp_path / "new", cwd=tmp_path)
    assert ran.code == 0, ran.output


@pytest.mark.parametrize("kept", sorted(FIXTURES.glob("profiles-*/*.yaml")), ids=lambda p: p.stem)
def test_a_profile_keeps_the_hashes_that_its_stored_runs_have(kept):
    stored = json.loads(kept.with_name("hashes.json").read_text())[kept.stem]
    assert describe(load_file(kept), "run", "", Ready(), None, []).hashes == stored
