"""The alarm, second by second, for agents whose history is known."""

import io
import math
from random import Random

import pytest
from rich.console import Console

from loadgen.analysis.live.recent import EndedTask, RecentTasks
from loadgen.failures import FailureKind
from loadgen.records import Health, RunFolder, Simulated, append, encode_lines
from loadgen.report.progress import ProgressDisplay
from tests.analysis.builders import task
from tests.analysis.live.test_monitor import monitored

REFUSED = {"reason": "http://agent is unreachable", "detail": "Connection refused"}
ENDINGS = {
    "succeeded": {},
    "refused": {"outcome": "errored", "failure": FailureKind.UNREACHABLE, **REFUSED},
    "reset": {"outcome": "errored", "failure": FailureKind.CONNECTION, "reason": "reset"},
    "hung": {"outcome": "timed_out", "failure": FailureKind.DEADLINE, "reason": "too late"},
    "500": {"outcome": "errored", "failure": FailureKind.STATUS, "reason": "HTTP 500"},
    "no setup": {"outcome": "errored", "failure": FailureKind.SETUP, "reason": "setup failed"},
}
PACES = [(0.2, 1), (0.2, 60), (2, 10), (20, 0.5)]  # tasks a second, and a task's usual length


def history(rate, length_s, load_s, ending, **fields):
    """Poisson arrivals. `ending(at_s, random)` names how the task that begins then ends."""
    random, at_s, tasks = Random(1), 0.0, []
    while (at_s := at_s + random.expovariate(rate)) < load_s:
        how = ending(at_s, random)
        lengths_s = {"succeeded": length_s * random.uniform(0.5, 1.5), "hung": 30 + 10 * length_s}
        tasks.append(task(str(at_s), at_s, lengths_s.get(how, 0.001), **ENDINGS[how] | fields))
    return tasks


def alarms(tasks, load_s, depth=lambda second: None, names=()):
    """The kind of alarm in each second, until the last task has ended."""
    recent, kinds, ended = RecentTasks(names), [], {}
    for each in tasks:
        second = math.ceil(each.ended_s + (each.teardown_s or 0))
        ended.setdefault(second, []).append(EndedTask(each, each.outcome, each.reason))
    for second in range(max(ended) + 1):
        recent.add(ended.get(second, []))
        in_flight = sum(each.scheduled_s <= second < each.ended_s for each in tasks)
        recent.judge(second, in_flight, load_s, depth(second))
        kinds.append((alarm := recent.figures().alarm) and alarm.kind)
    return kinds


def outage(how, from_s, until_s=math.inf):
    return lambda at_s, _: how if from_s <= at_s < until_s else "succeeded"


@pytest.mark.parametrize(("rate", "length_s"), PACES)
@pytest.mark.parametrize(
    ("how", "kind"),
    [("refused", "down"), ("reset", "down"), ("hung", "hanging"), ("500", "failing")],
)
def test_the_alarm_comes_with_an_outage_and_goes_with_it_at_any_pace(rate, length_s, how, kind):
    part_s = round(6 * length_s + 20 / rate + 6)
    tasks = history(rate, length_s, 3 * part_s, outage(how, part_s, 2 * part_s))
    kinds = alarms(tasks, 3 * part_s)
    assert set(kinds[:part_s]) == {None}
    # The tasks in flight end first, and a silence must outlast two of the longest.
    seen_s = math.ceil(part_s + 4.5 * length_s + 8 / rate + 3)
    assert set(kinds[seen_s : 2 * part_s]) == {kind}
    back = sorted(each.ended_s for each in tasks if each.scheduled_s >= 2 * part_s)
    gone_s = back[0] if kind != "failing" else back[4] + 1
    assert set(kinds[math.ceil(gone_s) :]) == {None}


def test_a_hang_shows_long_before_the_first_deadline():
    tasks = history(0.2, 10, 600, outage("hung", 300))
    first_timeout_s = min(each.ended_s for each in tasks if each.failure)
    kinds = alarms(tasks, 600)
    assert 300 < kinds.index("hanging") < first_timeout_s - 60
    assert kinds[-1] == "hanging"


def test_a_slow_target_is_no_longer_called_down_once_it_takes_tasks():
    tasks = history(0.2, 60, 600, outage("refused", 200, 400))
    taken_s = min(each.scheduled_s for each in tasks if each.scheduled_s >= 400)
    kinds = alarms(tasks, 600)
    assert kinds[399] == "down"
    assert set(kinds[math.ceil(taken_s) + 4 :]) == {None}


@pytest.mark.parametrize(("rate", "length_s"), PACES)
@pytest.mark.parametrize("how", ["succeeded", "hung", "reset", "500"])
def test_a_target_that_fails_one_task_in_ten_is_never_called_down(rate, length_s, how):
    load_s = 300 / rate
    tasks = history(
        rate, length_s, load_s, lambda _, random: how if random.random() < 0.1 else "succeeded"
    )
    kinds = alarms(tasks, load_s)
    assert "down" not in kinds
    assert kinds[-1] is None  # though the last tasks to end are those that hung
    if how != "hung":
        assert set(kinds[math.ceil(2 * length_s) :]) == {None}


@pytest.mark.parametrize(("rate", "length_s"), [(0.2, 60), (2, 10), (2, 60)])
def test_a_slow_target_that_refuses_one_task_in_five_is_not_down(rate, length_s):
    load_s = 200 / rate
    tasks = history(
        rate, length_s, load_s, lambda _, rng: "refused" if rng.random() < 0.2 else "succeeded"
    )
    assert "down" not in alarms(tasks, load_s)


def test_a_long_kind_of_task_among_quick_ones_is_no_hang():
    """One user, whose every 250th task is a report. The last of them does hang."""
    tasks, at_s = [], 0.0
    for n in range(511):
        name, took_s = ("report", 30 if n < 510 else 90) if n % 250 == 10 else ("chat", 0.25)
        tasks.append(task(str(n), at_s, took_s, name=name))
        at_s += took_s
    first_s = alarms(tasks, at_s, names=["chat", "report"]).index("hanging")
    assert 60 < first_s - tasks[-1].scheduled_s < 70


@pytest.mark.parametrize("how", ["hung", "500", "no setup"])
def test_an_alarm_stays_while_most_tasks_fail(how):
    tasks = history(20, 0.5, 80, lambda _, random: how if random.random() < 0.7 else "succeeded")
    assert alarms(tasks, 80)[40:80].count("failing") >= 38


def test_a_stage_of_longer_conversations_is_no_hang():
    tasks = [task(str(n), n, 1, depth=1) for n in range(30)]
    tasks += [task(str(n), n, 20, depth=20) for n in range(30, 90)]
    assert set(alarms(tasks, 90, lambda second: 20 if second >= 30 else None)) == {None}
    assert "hanging" in alarms(tasks, 90)


def test_a_slow_teardown_is_no_hang():
    tasks = history(20, 0.5, 30, lambda *_: "succeeded", teardown_s=10)
    assert set(alarms(tasks, 30)) == {None}


@pytest.mark.parametrize("interactive", [False, True])
def test_the_terminal_says_that_the_target_is_down_and_why(tmp_path, interactive):
    feed, screen = monitored(tmp_path), io.StringIO()
    console = Console(file=screen, force_terminal=interactive, force_interactive=interactive)

    def shown(second, ending):
        append(RunFolder(tmp_path).events, encode_lines([Health("generator", second, {})]))
        tasks = [task(f"{second}-{n}", second - 1, 0.1, **ENDINGS[ending]) for n in range(4)]
        before = screen.tell()
        display.show(feed(second, tasks))
        return screen.getvalue()[before:]

    with ProgressDisplay(console) as display:
        assert "down" not in "".join(shown(second, "succeeded") for second in range(1, 6))
        text = shown(6, "refused")
        assert "83.3% ok, 16 of the last 20 ok" in text
        assert "The target is down. The last 4 tasks got no reply." in text
        assert "Reason: http://agent is unreachable: Connection refused" in text
        text = shown(7, "succeeded")
        assert "28 done" in text and "simulated" not in text
        assert "down" not in text
        append(RunFolder(tmp_path).events, encode_lines([Simulated()]))
        assert "simulated" in shown(20, "succeeded")
