"""Made-up runs, each with one known thing wrong, and the advice that they get."""

from loadgen.records import ExpectedCall, Note, Problem, encode_lines
from tests.analysis.builders import call, stage, task
from tests.report.folders import analysed, opened, steady, write_folder

SLO = {"success": 0.9, "p95": "3s"}
WRITE = {"tool": "refund", "writes": True, "committed": True}
LOST = {"error": "reset", "failure": "connection"}
REFUSED = {"reason": "the target is unreachable", "failure": "unreachable"}
STOPPED = Problem(30, "The run was stopped before its stages had ended.")


def summary_of(tasks, calls=(), stages=None, events=(), **info):
    return analysed(tasks, calls, stages, events, **{"slo": SLO} | info)[1]


def failing(tasks, outcome="errored", took_s=None, **fields):
    """Copies of these tasks, with another ending."""
    fields = {"reason": "no"} | fields
    return [
        task(each.id, each.scheduled_s, took_s or 1, outcome, index=each.index, stage=each.stage,
             **fields)
        for each in tasks
    ]  # fmt: skip


def written_twice(tasks, first=LOST, second=None, gap_s=0.3):
    return [
        attempt
        for each in tasks
        for attempt in (
            call(each.id, each.scheduled_s + 0.1, 0.1, **WRITE | first),
            call(each.id, each.scheduled_s + 0.1 + gap_s, 0.1, **WRITE | (second or {})),
        )
    ]


def every_harm():
    """Each kind of harm, in a run that also misses five objectives."""
    tasks = steady(300, 3)
    tasks[1].expected = [ExpectedCall("cancel", "cancel()", {}, 0)]
    tasks[2].expected = [ExpectedCall("pay", "pay(to=a)", {"to": "a"}, 1)]
    tasks[4].leaked = ["T5"]
    calls = [
        call("T1", 0.3, **WRITE | {"tool": "cancel"}),
        call("T2", 0.5, **WRITE | {"tool": "pay", "args": {"to": "a"}}),
        call("T2", 0.6, **WRITE | {"tool": "pay", "args": {"to": "b"}, "key": "other"}),
        call("T7", 40, **WRITE | {"tool": "mail"}),
        *written_twice([tasks[8]]),
    ]
    slo = {"success": 0.9} | dict.fromkeys(("p50", "p90", "p95", "p99"), "100ms")
    return analysed(tasks, calls, slo=slo, sees_writes=True)


def signoff(path, parts, events=(), **info):
    """A sign-off of (name, purpose, rate, task's latency given its place) parts, each 20 s."""
    roles = {"unloaded": "baseline", "production": "load", "settle": "warmup", "search": "explore"}
    stages, tasks = [], []
    for index, (name, purpose, rate, took_s) in enumerate(parts):
        trials = 2 if purpose in ("unloaded", "settle") else 1
        stages.append(
            stage(name, 20, role=roles[purpose], purpose=purpose, rate=rate, trials=trials)
        )
        tasks += [
            task(f"S{index}N{n}", 20 * index + n / rate, took_s(n), stage=index, index=n)
            for n in range(round(20 * rate))
        ]
    folder = write_folder(path, tasks, [], stages, command="signoff", production=10, **info)
    with folder.events.open("ab") as file:
        file.write(encode_lines(events))
    return opened(folder)


def halted_signoff(path):
    """It gives up as the trial tasks after production all succeed, nine times too slowly."""
    parts = [
        ("unloaded", "unloaded", 2, lambda n: 0.1),
        ("production", "production", 10, lambda n: 0.2),
        *((f"settle {n}", "settle", 0.3, lambda n: 0.9) for n in range(1, 9)),
    ]
    text = 'The target had not recovered 2 min after "production".'
    note = Note(f"{text} The rest of the sign-off was not run.", True)
    slo = SLO | {"headroom": 1.5, "recovery": "5s", "faults": {"success": 0.5}}
    return signoff(path, parts, [note], slo=slo)


def searched_signoff(path):
    """The target serves 16 tasks a second: at 24 each waits longer, and all succeed."""
    parts = [
        ("unloaded", "unloaded", 2, lambda n: 0.1),
        ("production", "production", 10, lambda n: 0.1),
        ("search 24/s", "search", 24, lambda n: 0.1 + n / 16 - n / 24),
    ]
    return signoff(path, parts, slo=SLO | {"headroom": 2.5})
