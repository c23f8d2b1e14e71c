"""A run folder written by any release opens, whole, in this one."""

import json
import shutil

import pytest

from loadgen.records import RunFolder
from loadgen.runs.supervise import report_on
from tests.harness import ROOT


@pytest.mark.parametrize("kept", sorted(ROOT.glob("tests/fixtures/format-*")), ids=lambda p: p.name)
def test_a_stored_run_gives_the_figures_that_its_release_gave(kept, tmp_path):
    then = json.loads((kept / "summary.json").read_text())
    ran = report_on(RunFolder(shutil.copytree(kept, tmp_path / "run")))
    now = json.loads(ran.folder.summary.read_text())
    assert (ran.evidence.run.problems, ran.unwritten) == ([], [])
    assert then["duplicate_writes"] > 0
    for field in (
        "verdict",
        "tasks",
        "success",
        "latency_ms",
        "tokens",
        "duplicate_writes",
        "leaks",
    ):
        assert now[field] == then[field]
    assert then.keys() <= now.keys()
    assert [stage["tasks"] for stage in now["stages"]] == [
        stage["tasks"] for stage in then["stages"]
    ]
