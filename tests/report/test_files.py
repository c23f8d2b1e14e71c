"""The whole pack, for runs that went well and runs that hardly began."""

import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from loadgen.runs.supervise import report_on
from tests.analysis.builders import stage, task
from tests.report.folders import Page, steady, write_folder, write_story

REPORTS = {
    "summary.json", "latency.hlog", "report.html", "report.md", "junit.xml", "stages.csv",
    "tasks.csv",
}  # fmt: skip
REBUILD = """
import pathlib, sys
from loadgen.records import RunFolder
from loadgen.runs.supervise import report_on
report_on(RunFolder(pathlib.Path(sys.argv[1])))
"""


def reports(folder):
    return {name: (folder.path / name).read_bytes() for name in REPORTS}


def rebuild(folder, **environment):
    command = [sys.executable, "-c", REBUILD, folder.path]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=True
    )


@pytest.mark.slow
def test_a_rebuild_elsewhere_gives_the_same_bytes_whatever_the_users_settings(tmp_path):
    here, there = (write_story(tmp_path / name, "退款") for name in ("here", "there"))
    report_on(here)
    rebuild(there, PYTHONHASHSEED="7", TZ="Asia/Tokyo")
    assert reports(here) == reports(there)


@pytest.mark.parametrize(
    "run",
    [
        {"stages": [], "finished": False},
        {"finished": False},
        {},
        {"tasks": steady(200), "stages": [stage(), stage("never reached")], "finished": False},
        {"tasks": steady(9), "stages": [stage(role="warmup")]},
        {"tasks": steady(9, 1, "interrupted")},
    ],
    ids=["killed at once", "killed early", "empty", "killed later", "all warm-up", "all stopped"],
)
def test_a_killed_or_empty_run_gets_every_report_and_none_says_ship(tmp_path, run):
    folder = write_folder(tmp_path, slo={"success": 0.9, "p95": "5s"}, **run)
    _, _, summary, errors, _ = report_on(folder)
    written = reports(folder)
    assert (summary.exit_code, errors) == (3, [])
    text = Page(written["report.html"].decode()).text
    assert "Do not ship yet: this run is not valid" in text
    assert not {"None", "nan", "inf", "✓"} & set(text.split())
    assert "✅" not in written["report.md"].decode()
    cases = ElementTree.fromstring(written["junit.xml"]).iter("testcase")
    assert {case[0].tag for case in cases} == {"error"}


def test_a_run_of_one_instant_task_gets_every_report(tmp_path):
    folder = write_folder(tmp_path, [task("A", took_s=0)])
    report_on(folder)
    assert "1 of 1 right and on time" in reports(folder)["report.md"].decode()


def test_a_file_that_cannot_be_written_is_named_and_the_rest_are_written(tmp_path):
    folder = write_folder(tmp_path, steady(3))
    folder.html.mkdir()
    errors = report_on(folder).unwritten
    assert len(errors) == 1 and "report.html could not be written" in errors[0]
    assert all((tmp_path / name).is_file() for name in REPORTS - {"report.html"})
    assert not list(tmp_path.glob(".*"))
