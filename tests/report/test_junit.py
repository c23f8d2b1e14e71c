"""JUnit is red exactly when the exit code is, and in the same way."""

from xml.etree import ElementTree

import pytest

from loadgen.records import Problem
from loadgen.report.junit import junit_xml
from loadgen.report.text import printable
from tests.analysis.builders import call, stage
from tests.report.folders import HOSTILE, analysed, steady

LOST = [Problem(1, "A worker was lost.")]
GREEN = "system-out"


@pytest.mark.parametrize(
    ("tasks", "slo", "events", "exit_code", "tags"),
    [
        (steady(200), {"success": 0.9, "p95": "5s"}, [], 0, [GREEN, GREEN, GREEN]),
        (steady(200, 4), {"success": 0.9, "p50": "5s"}, [], 1, ["failure", "failure", GREEN]),
        (steady(9), {"success": 0.99}, [], 3, ["error", "error"]),
        (steady(200), {"success": 0.9}, LOST, 3, ["error", "error"]),
        (steady(200, 2), {"success": 0.9}, LOST, 3, ["error", "error"]),
        (steady(9), None, [], 0, ["skipped"]),
        (steady(9, 1), None, [], 1, ["failure"]),
        (steady(9), None, LOST, 3, ["error"]),
    ],
    ids=["pass", "fail", "too few", "void pass", "void fail", "none", "none failed", "none void"],
)
def test_cases_and_totals_agree_with_the_exit_code(tasks, slo, events, exit_code, tags):
    evidence, summary = analysed(tasks, events=events, slo=slo)
    root = ElementTree.fromstring(junit_xml(evidence, summary))
    assert summary.exit_code == exit_code
    assert [case[0].tag for case in root.iter("testcase")] == tags
    expected = [len(tags), *map(tags.count, ("failure", "error", "skipped"))]
    for suite in (root, root[0]):
        assert [int(suite.get(n)) for n in ("tests", "failures", "errors", "skipped")] == expected


def test_no_two_cases_share_a_name():
    calls = [call("T0", dependency=name) for name in "ab"]
    root = ElementTree.fromstring(junit_xml(*analysed(steady(9), calls, slo={"amplification": 2})))
    assert len({case.get("name") for case in root.iter("testcase")}) == 3


def test_hostile_text_stays_text():
    run = analysed(steady(200, 2), stages=[stage(HOSTILE)], slo={"success": 0.9}, name=HOSTILE)
    root = ElementTree.fromstring(junit_xml(*run))
    assert {e.tag for e in root.iter()} == {"testsuites", "testsuite", "testcase", "failure"}
    assert root[0].get("name") == printable(HOSTILE)
    assert all(printable(HOSTILE) in failure.text for failure in root.iter("failure"))
