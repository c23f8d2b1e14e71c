"""Which tasks the page shows, whose words stay in the folder, and how large that can get."""

import re
import shutil
from io import StringIO

import pytest
from rich.console import Console

from loadgen.recording.transcripts import KEPT, SPOOL, Transcript, TurnText
from loadgen.records import CheckRecord, RunFolder, TurnRecord, encode_lines
from loadgen.report.examples.page import examples_of, with_links
from loadgen.report.examples.selection import harm_groups, tasks_on_page
from loadgen.report.html import report_html
from loadgen.report.terminal import print_summary
from loadgen.report.transcript import print_task
from loadgen.runs.supervise import report_on
from tests.analysis.builders import call, fault, stage, task
from tests.harness import ROOT, lines_of
from tests.report.folders import Page, analysed, opened, steady, write_folder, write_harms


@pytest.fixture(scope="module")
def harmful(tmp_path_factory):
    return report_on(write_harms(tmp_path_factory.mktemp("harms")), write=False)


def printed(show, *args):
    console = Console(file=StringIO(), width=200)
    show(console, *args)
    return console.file.getvalue()


def test_every_harm_has_its_own_task_as_its_example(harmful):
    assert [(group.name, group.example) for group in harm_groups(harmful.evidence)] == [
        ("forbidden write", "forbidden"), ("duplicate write", "duplicate"),
        ("unasked-for write", "unasked"), ("late write", "late"),
        ("possible duplicate write", "unconfirmed"), ("leak", "leak"),
    ]  # fmt: skip


def test_only_the_words_of_the_tasks_on_the_page_stay_in_the_folder(harmful):
    on_page = tasks_on_page(harmful.evidence, harmful.summary)
    assert {line["task"] for line in lines_of(harmful.folder.path / KEPT)} == set(on_page)
    assert "owner" in on_page and "T1" not in on_page
    assert not (harmful.folder.path / SPOOL).exists()
    evidence, summary = opened(harmful.folder)
    assert summary == harmful.summary
    shown = printed(print_task, evidence, "duplicate")
    assert "Refunded for duplicate." in shown and "write committed, duplicate write" in shown
    assert "duplicate write: refund ran once too often" in shown


def test_the_terminal_counts_the_kinds_of_failure_that_it_leaves_out(harmful):
    # 30 checks, a timeout, a leak, and three harmful writes by tasks that looked fine.
    assert (harmful.summary.failure_kinds, len(harmful.summary.failures)) == (35, 20)
    assert "And 30 more kinds." in printed(print_summary, harmful.summary)


def test_an_example_is_a_task_whose_words_were_kept_and_a_torn_spool_is_no_harm(tmp_path):
    folder = write_folder(tmp_path, steady(9, 2))
    spooled = encode_lines(Transcript(id, [TurnText("hi")]) for id in ("T4", "T6", "T0"))
    (tmp_path / SPOOL).write_bytes(b"\xff\n" + spooled[:-9])
    for _ in range(2):
        assert report_on(folder, write=False).summary.failures[0].example == "T4"
    assert [line["task"] for line in lines_of(tmp_path / KEPT)] == ["T4"]


def test_a_released_folder_says_which_words_were_not_kept(tmp_path):
    copy = shutil.copytree(ROOT / "tests/fixtures/format-1-gateway", tmp_path / "run")
    evidence, summary = opened(RunFolder(copy))
    examples = examples_of(evidence, evidence.run.tasks["id"].tolist())
    worded = {each["id"] for each in lines_of(copy / "tasks.jsonl") if "said" in each["turns"][0]}
    assert {each.history.task.id for each in examples if each.turns} == worded
    assert all("were not kept" in each.no_words for each in examples if not each.turns)
    assert tasks_on_page(evidence, summary) and len(worded) < len(examples)


def test_a_long_timeline_keeps_the_attempt_that_failed():
    calls = [
        call("A", n / 100, key=f"{n}", error="HTTP 503" if n == 70 else None) for n in range(100)
    ]
    evidence, _ = analysed([task("A", outcome="wrong", reason="no")], calls)
    (example,) = examples_of(evidence, ["A"])
    assert len(example.steps) == 30
    assert [(s.note, s.start, s.width) for s in example.steps if s.bad] == [
        ("HTTP 503, 10 ms", 70, 1)
    ]


def test_a_task_is_linked_in_text_and_nowhere_else():
    html = '<p title="task A">task A, task B</p><a href="#x">task A</a><svg>task A</svg>'
    linked = html.replace(">task A,", '>task <a href="#task-A"><code>A</code></a>,')
    assert with_links(html, {"A"}) == linked


@pytest.mark.slow
def test_the_page_stays_under_3_mb_however_long_the_words_and_many_the_examples():
    flood = '"' * 3000
    turns = [
        TurnRecord(9, False, n, said=flood, answer=flood, checks=[CheckRecord(flood, False)] * 12)
        for n in range(12)
    ]
    tasks = [
        task(f"T{n}", 0, 20, "wrong", name=flood, reason=f"{n}{flood}", detail=flood, turns=turns)
        for n in range(150)
    ]
    calls = [
        call(f"T{n}", k / 9, tool=flood, error=flood, fault="status", fault_at=(0, 149 - n))
        for n in range(150)
        for k in range(35)
    ]
    html = report_html(*analysed(tasks, calls, [stage(faults=[fault()] * 150)]))
    assert len(re.findall('<article id="task-', html)) == 120
    assert len(html.encode()) < 2_000_000
    assert "of its 47 turns and attempts are shown" in Page(html).text
