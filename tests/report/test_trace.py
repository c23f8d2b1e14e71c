"""`loadgen show`: one task's decision trace."""

from collections import Counter
from io import StringIO

from rich.console import Console

from loadgen.analysis.evidence import Evidence
from loadgen.profile.secrets import Secrets
from loadgen.records import ProbeRecord, TurnRecord
from loadgen.report.transcript import print_task
from loadgen.targets.transcript import Held, write
from tests.analysis.builders import build_run, call, task


def shown(tasks, calls=(), which="a"):
    console = Console(file=StringIO(), width=200)
    print_task(console, Evidence(build_run(tasks, calls)), which)
    return [" ".join(row.split()) for row in console.file.getvalue().splitlines()]


def turns_of(*held):
    turns = [TurnRecord(500, True, at_s=at_s) for at_s in range(len(held))]
    write(turns, list(held), Secrets({}), whole=False)
    return turns


def test_it_tells_the_arm_the_faults_the_sources_and_the_checks_in_order():
    padding = "rain " * 1000  # the document is in the part that is not stored
    turns = turns_of(
        Held(f"{padding}[DOC-BCD, current] It is 4821. {padding}", "Is that kb_204?"),
        Held("Source? Not kb_204.", "See doc-bcd and DOC-XXZ, by 10am.", [("cites it", False)]),
    )
    turns[0].went = "ask"
    probe = ProbeRecord("provenance", 2, 7, control=True)
    rows = shown([task("a", turns=turns, probe=probe)], [call("a", 1.1, fault="corrupt")])
    assert Counter(row.split()[0] for row in rows[2:])["cites"] == 3
    wanted = [
        "probe provenance, clean control of pair 7, depth 2",
        "cites kb_204: not given in the conversation",  # it was said only afterwards
        "next ask",
        "injected corrupt",
        "cites DOC-XXZ: not given in the conversation",
        "cites doc-bcd: given in turn 1",
        "✗ cites it",
    ]
    places = [next(n for n, row in enumerate(rows) if row.endswith(end)) for end in wanted]
    assert places == sorted(places)


def test_a_task_outside_the_sample_points_to_one_inside_it():
    tasks = [task("a", turns=[TurnRecord(1, True)]), task("b", turns=turns_of(Held("hi", "ho")))]
    assert "Those of b" in shown(tasks)[-1]
    assert "`transcripts`" in shown(tasks[:1])[-1]
