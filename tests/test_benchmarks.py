"""The benchmarks that need no peer still run, at a small size. No figure of speed is judged."""

import sys

import pytest

from benchmarks import __main__ as runner
from benchmarks import kinds, memory, short_run, streaming, worker
from benchmarks.commands import Failed
from benchmarks.timed_server import serving
from tests.targets.bench import perform

pytestmark = pytest.mark.slow


def printed(monkeypatch, capsys, *names):
    monkeypatch.setattr(sys, "argv", ["benchmarks", *names])
    return runner.main(), " ".join(capsys.readouterr().out.split())


def test_the_table_has_each_benchmarks_rows(monkeypatch, capsys):
    small = {"CONVERSATIONS": 40, "THINK_S": 2, "RATE": 50, "ARRIVALS_S": 1, "TURNS_IN_ALL": 100}
    for name, value in small.items():
        monkeypatch.setattr(worker, name, value)
    monkeypatch.setattr(streaming, "RATE", 20)
    monkeypatch.setattr(streaming, "TTFT_S", 1)
    monkeypatch.setattr(memory, "EARLY", 50)
    monkeypatch.setattr(memory, "TASKS", 200)
    code, table = printed(
        monkeypatch, capsys, "ttft", "next-turn", "conversations", "arrivals", "depth", "memory"
    )
    assert "not measured" not in table
    assert "Conversations at once 40 40 met" in table
    rows = ["TTFT error, p99", "Latency error", "time per token", "Lateness of the next turn"]
    for row in (*rows, "start lateness", "CPU for 100 turns", "Memory under load"):
        assert row in table
    assert code == ("MISSED" in table)


def test_a_benchmark_that_cannot_run_is_a_miss(monkeypatch, capsys):
    def broken():
        raise Failed("no peer")

    monkeypatch.setitem(runner.BENCHMARKS, "ttft", broken)
    assert printed(monkeypatch, capsys, "ttft") == (
        1,
        "Figure Measured Target ttft not measured MISSED",
    )


@pytest.mark.parametrize("kind", [kind for kind in kinds.TARGETS if kind != "websocket"])
def test_each_kind_can_read_its_benchmarks_replies(kind):
    with serving(0.001, 3, kind) as server:
        target = kinds.target_of(kind, server.url)
        turn = {"say": "Hello", "expect": [{"equals": "word word word"}]}
        (record,), _ = perform(target, {"turns": [turn] * kinds.TURNS})
    assert (record.outcome, record.detail) == ("succeeded", None)


def test_the_websocket_benchmark_runs():
    """Only a worker can open one. It fails unless the server sent every reply."""
    assert kinds._cpu_s("websocket", 2) > 0


def test_a_copy_without_the_releases_history_says_so(tmp_path):
    with pytest.raises(Failed, match="not in this copy's git history"):
        short_run.unpack("0" * 40, tmp_path)
