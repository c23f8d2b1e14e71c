"""Writes run folders whose figures are known by construction, and reads their reports back."""

from collections.abc import Iterable, Sequence
from html.parser import HTMLParser
from pathlib import Path
from typing import Any

import msgspec

from loadgen import records
from loadgen.analysis.data.tables import read_run
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.summarise import summarise
from loadgen.analysis.summary import Summary
from loadgen.profile.models.stages import Stage
from loadgen.recording.transcripts import SPOOL, Transcript, TurnText
from loadgen.records import (
    CheckRecord,
    Claim,
    ExpectedCall,
    Finished,
    RunFolder,
    StageStarted,
    TaskRecord,
    TurnRecord,
)
from tests.analysis.builders import build_run, call, fault, info, stage, task

HOSTILE = (
    '=1+1 <script>alert(1)</script></svg><img src="x.png"> ]]> &amp; {{ 7*7 }} $\\nope{x}$ '
    "[a](b.html) **b** `c` | @all #12 www.example.test \x1b[31m\x00\u202e 退款\n# heading"
)


def write_folder(
    path: Path,
    tasks: Iterable[TaskRecord] = (),
    calls: Iterable[records.CallRecord] = (),
    stages: Sequence[dict[str, Any]] = (stage(),),
    finished: bool = True,
    **info_fields: Any,
) -> RunFolder:
    """Stages follow one another from time 0; each may have a `purpose` beside its own keys."""
    events: list[records.Record] = []
    at_s = 0.0
    for index, given in enumerate(stages):
        spec = {key: value for key, value in given.items() if key != "purpose"}
        end_s = at_s + Stage.model_validate(spec).duration
        events.append(StageStarted(index, at_s, spec, end_s, given.get("purpose")))
        at_s = end_s
    path.mkdir(parents=True, exist_ok=True)
    folder = RunFolder(path)
    folder.info.write_bytes(msgspec.json.encode(info(**info_fields)))
    folder.tasks.write_bytes(records.encode_lines(tasks))
    folder.calls.write_bytes(records.encode_lines(calls))
    folder.events.write_bytes(records.encode_lines(events + [Finished(at_s)] * finished))
    return folder


def steady(count: int, fail_every: int = 0, outcome: str = "errored", **fields: Any) -> list:
    """Tasks spread over the default stage, of which every nth fails."""
    return [
        task(f"T{n}", n * 60 / count, index=n, outcome=outcome, **{"reason": "no"} | fields)
        if fail_every and n % fail_every == 0
        else task(f"T{n}", n * 60 / count, index=n)
        for n in range(count)
    ]


def analysed(*args: Any, **fields: Any) -> tuple[Evidence, Summary]:
    evidence = Evidence(build_run(*args, **fields))
    return evidence, summarise(evidence)


def opened(folder: RunFolder) -> tuple[Evidence, Summary]:
    evidence = Evidence(read_run(folder))
    return evidence, summarise(evidence)


def write_story(path: Path, text: str = "refund") -> RunFolder:
    """A sign-off with something for every chart. `text` is in every name and every message.

    It serves 10 and 20 tasks a second, times out at 40, and never recovers from its outage.
    """
    down = fault(5, 5, dependency=text)
    stages = [
        stage("unloaded", 10, role="baseline", trials=2, purpose="unloaded"),
        stage(text, 20, purpose="production"),
        stage("depth 4", 10, role="explore", depth=4, purpose="depth"),
        stage("depth 8", 10, role="explore", depth=8, purpose="depth"),
        stage("fault", 20, role="drill", draws=text, purpose="fault",
              faults=[fault(dependency=text)]),
        stage("search 1", 20, role="explore", rate=20, purpose="search"),
        stage("search 2", 20, role="explore", rate=40, purpose="search"),
        stage("settle", 10, role="warmup", purpose="settle"),
        stage("outage", 30, role="drill", purpose="outage", faults=[down]),
    ]  # fmt: skip
    tasks, calls, start_s = [], [], 0.0
    for index, spec in enumerate(stages):
        length_s = float(spec["duration"].removesuffix("s"))
        for n in range(int(length_s * spec["rate"])):
            into_s, depth = n / spec["rate"], spec.get("depth", 1)
            at_s, id = start_s + into_s, f"S{index}N{n}"
            outcome, fault_at = _fate(spec["name"], index, n, into_s)
            took_s = 5 if outcome == "timed_out" else (0.3 + n * 7 % 11 / 50) * depth
            good = outcome == "succeeded"
            turns = [
                TurnRecord(took_s / depth * 1000, good or k > 0, at_s + k * took_s / depth)
                for k in range(depth)
            ]
            why = {} if good else {"reason": f"{text} {outcome}", "detail": text}
            tasks.append(
                task(id, at_s, took_s, outcome, stage=index, index=n, name=text, deadline_s=5,
                     depth=depth, turns=turns, **why)
            )  # fmt: skip
            failing = outcome in ("errored", "timed_out") and spec["role"] == "drill"
            calls += [
                call(id, at_s + 0.1 * k, 0.05, dependency=text, tool=text, input_tokens=100,
                     output_tokens=10, error=text if failing else None, fault_at=fault_at,
                     fault="status" if fault_at else None)
                for k in range(3 if failing else 1)
            ]  # fmt: skip
        start_s += length_s
    return write_folder(
        path, tasks, calls, stages, name=text, command="signoff", simulated=True, production=10,
        slo={"success": 0.85, "p95": "2s", "recovery": "5s", "headroom": 1.5},
        cost={"prices": {text: {"input": 3, "output": 15}}, "tasks_per_day": 10_000},
        claim=Claim(text, 0.913, {"1": 0.913, "2": 0.857}),
        hashes={"profile": "0123456789abcdef"}, versions={"loadgen": "1.0"},
    )  # fmt: skip


def _fate(name: str, index: int, n: int, into_s: float) -> tuple[str, tuple[int, int] | None]:
    if name == "outage" and into_s >= 5:
        return ("errored", (index, 0)) if into_s < 10 else ("timed_out", None)
    if name == "fault" and n % 10 == 5:
        return "errored", (index, 0)
    if name == "search 2" and n % 3 == 0:
        return "timed_out", None
    return "wrong" if n % (8 if name == "depth 8" else 50) == 1 else "succeeded", None


class Page(HTMLParser):
    """A page's elements, as tags with their attributes, and the text that a reader sees."""

    def __init__(self, html: str) -> None:
        super().__init__()
        self.elements: list[tuple[str, dict[str, str | None]]] = []
        self._texts: list[str] = []
        self.feed(html)
        self.text = " ".join(" ".join(self._texts).split())

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data: str) -> None:
        if self.lasttag != "style":
            self._texts.append(data)

    def values(self, attribute: str) -> list[str]:
        return [found for _, given in self.elements if (found := given.get(attribute))]


def write_harms(path: Path, text: str = "Refunded", kinds: int = 30, **fields: Any) -> RunFolder:
    """A run with each harm once and `kinds` kinds of failure. Every task's words are spooled.

    The harmful tasks are named after their harm, and looked fine to the generator.
    """
    write = {"tool": "refund", "writes": True, "committed": True, "status": 200, "args": {"o": "1"}}
    lost = write | {"error": "reset", "status": None, "fault": "lost_reply"}
    once = [ExpectedCall("refund", "refund(o=1)", {"o": "1"}, 1)]
    never = [ExpectedCall("refund", "refund(o=1)", {"o": "1"}, 0)]
    tasks = [
        task("duplicate", 1, expected=once), task("forbidden", 2, expected=never),
        task("unasked", 3, expected=once), task("late", 4, 2, "timed_out", deadline_s=2,
                                                reason="the deadline passed", expected=once),
        task("unconfirmed", 5, expected=once), task("owner", 6), task("leak", 7, leaked=["owner"]),
        *(task(f"F{n}", 10 + n / 9, 1, "wrong", reason=f"check failed: {n}") for n in range(kinds)),
        *steady(50),
    ]  # fmt: skip
    calls = [
        call("duplicate", 1.1, 0.3, **lost), call("duplicate", 1.6, 0.2, **write),
        call("forbidden", 2.1, **write), call("unasked", 3.1, **write),
        call("unasked", 3.5, key="other", **write | {"args": {"o": "2"}}),
        call("late", 9, **write), call("unconfirmed", 5.1, **lost | {"committed": None}),
        call("unconfirmed", 5.5, **write),
    ]  # fmt: skip
    for index, each in enumerate(tasks):
        passed = each.outcome == "succeeded"
        each.index = index
        each.turns = [
            TurnRecord((each.ended_s - each.scheduled_s) * 1000, passed, each.scheduled_s)
        ]
    fields = {"sees_writes": True, "slo": {"success": 0.9}, "profile": {"transcripts": 20}} | fields
    folder = write_folder(path, tasks, calls, **fields)
    texts = {
        each.id: TurnText(
            f"Please help {each.id}.", f"{text} for {each.id}.",
            [CheckRecord("contains sorry", each.outcome != "wrong")],
        )
        for each in tasks
    }  # fmt: skip
    (path / SPOOL).write_bytes(records.encode_lines(Transcript(n, [t]) for n, t in texts.items()))
    return folder
