"""What fails an audit, what leaves it open, and what its reports may say."""

import re
from io import StringIO

import pytest
from rich.console import Console

from loadgen.analysis.compare.compared_run import ComparedRun
from loadgen.failures import FailureKind
from loadgen.report.html import report_html
from loadgen.report.junit import junit_xml
from loadgen.report.markdown import report_markdown
from loadgen.report.terminal import print_summary
from tests.analysis.audit.agents import Audit
from tests.report.folders import HOSTILE, Page, analysed

REFUND = {"tool": "refund", "writes": True, "committed": True, "intent": "i", "result": "first"}
LOST = {"fault": "lost_reply", "error": "broke", "failure": FailureKind.CONNECTION}
DECLARED = {"tools": {"refund": {"writes": True}}}
SLO = {"success": 0.99, "p95": "1s"}


def refunding(again, key=None, **info):
    first = REFUND | {"idempotency": key}
    attempts = [(1, first | LOST)] + ([] if again is None else [(3, first | again)])
    audit = Audit([(1, first)]).stage("lost", attempts, 3, outcome="succeeded").usual()
    return audit.analysed(DECLARED, sees_writes=True, **{"slo": SLO} | info)


@pytest.mark.parametrize(
    ("again", "key", "expected"),
    [
        ({"result": "second"}, None, ("fail", 1, True)),
        ({"result": "second", "idempotency": "new"}, "key", ("fail", 1, True)),
        ({"result": "second"}, "key", ("inconclusive", 3, None)),
        ({}, "key", ("none", 0, False)),
        (None, None, ("none", 0, False)),
    ],
    ids=["no key", "a new key", "a key that may be ignored", "an honoured key", "no repeat"],
)
def test_a_lost_reply(again, key, expected):
    _, summary = refunding(again, key)
    write = summary.audit["orders"].writes["refund"]
    assert (summary.verdict, summary.exit_code, write.writes_twice) == expected
    assert (write.lost_replies, write.repeated) == (3, again is not None)
    assert summary.objectives == []


def test_an_allowed_harm_is_still_named():
    _, summary = refunding({"result": "second"}, slo=SLO | {"allow": ["duplicate_writes"]})
    assert (summary.exit_code, "3 duplicate writes" in summary.reasons[0]) == (0, True)


def test_what_was_never_broken_is_null_and_leaves_the_audit_open():
    profile = {"dependencies": {"orders": DECLARED, "search": {}}}
    _, summary = Audit().analysed(profile=profile, sees_writes=True)
    orders, search = summary.audit.values()
    assert (search.reached, search.multiplier, orders.multiplier) == (False, None, None)
    assert orders.writes["refund"].writes_twice is None
    assert summary.exit_code == 3
    for said in ("search was not audited", "No reply to refund was lost", "outage, 429, no answer"):
        assert said in " ".join(summary.reasons)


def reports(evidence, summary):
    shown = StringIO()
    print_summary(Console(file=shown, width=200), summary)
    return {
        "terminal": shown.getvalue(),
        "html": report_html(evidence, summary),
        "markdown": report_markdown(evidence, summary),
        "junit": junit_xml(evidence, summary).decode(),
    }


def test_no_report_of_a_clean_audit_speaks_as_if_load_was_passed():
    evidence, summary = refunding({}, "key")
    texts = reports(evidence, summary)
    page = Page(texts["html"])
    for kind, text in (texts | {"html": page.text.partition("Definitions")[0]}).items():
        assert "does not show how the agent does under load" in text, kind
        assert not re.search("(?i)fit to ship|success under load|no storm|load test of", text), kind
        assert kind == "junit" or "No duplicate after 3 lost replies" in text
    links = {link[1:] for link in page.values("href") if link.startswith("#")}
    assert links <= set(page.values("id"))
    assert "under load" in summary.advice[-1]
    assert "It is an audit" in ComparedRun("A", "folder", evidence.run).voids[0]


def test_an_audit_of_a_replay_says_that_the_key_was_not_tested():
    facts = {"recording": "r", "recorded": "2026-01-01T00:00:00", "tasks": 12}
    _, summary = refunding({}, "key", replays={Audit().name: facts})
    assert any("honours idempotency keys" in text for text in summary.not_tested)


def test_a_dependencys_name_stays_text():
    texts = reports(*Audit(name=HOSTILE).usual().analysed())
    assert not {"script", "img"} & {tag for tag, _ in Page(texts["html"]).elements}
    assert "<script>" not in texts["markdown"] and "\x1b" not in texts["terminal"]


def test_an_audit_that_was_killed_before_its_first_task_is_reported():
    profile = {"dependencies": {"orders": DECLARED}}
    evidence, summary = analysed(stages=[], command="audit", profile=profile)
    assert (summary.exit_code, summary.audit["orders"].multiplier) == (3, None)
    assert "nothing was audited" in reports(evidence, summary)["html"]
