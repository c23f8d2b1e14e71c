from io import StringIO

from rich.console import Console

from loadgen.report.terminal import print_summary
from tests.analysis.builders import call, fault, stage, task
from tests.report.folders import analysed


def test_each_count_says_which_stages_it_covers():
    stages = [stage("calm"), stage("flaky", faults=[fault()]), stage("outage", role="drill")]
    tasks = [task("a"), *(task(str(n), stage=n, outcome="errored", reason="no") for n in (1, 2))]
    _, summary = analysed(tasks, [call("1", fault="status", fault_at=(1, 0))], stages)
    shown = StringIO()
    print_summary(Console(file=shown, width=80), summary)
    text = " ".join(shown.getvalue().replace("█", "").replace("░", "").split())
    assert "load without faults 100.0%" in text and "load with faults 0.0%" in text
    assert "2 tasks in the load stages, faults included: 1 succeeded, 1 errored." in text
    assert "Commonest failures (in every stage but warm-up) 2 errored: no" in text
