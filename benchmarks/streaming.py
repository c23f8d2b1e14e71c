"""Measures loadgen's CPU cost and TTFT error beside a plain Locust user, at 300 streams.

Run it on a quiet machine: `python benchmarks/streaming.py`. Each client runs twice, short and
long, and is charged the difference in the CPU time of its whole process tree, so that start-up
cancels. TTFT error is the long run's reported TTFT less the server's 200 ms; it includes the
server's own lateness. Exits 1 unless loadgen costs no more and its median error is under 5 ms.
"""

import argparse
import json
import math
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.table import Table
from timed_server import FIRST_TOKEN_S

HERE = Path(__file__).resolve().parent
STREAMS = 300
SHORT_REPLIES = 2 * STREAMS
MAX_MEDIAN_ERROR_MS = 5.0
RUN_LIMIT_S = 300


class Ttft(NamedTuple):
    p50_ms: float
    p99_ms: float


class Figures(NamedTuple):
    cpu_s_per_1000: float
    p50_error_ms: float
    p99_error_ms: float


def run_loadgen(url: str, replies: int, folder: Path) -> Ttft:
    profile = {
        "target": {"kind": "openai", "url": f"{url}/v1", "model": "m"},
        "tasks": [{"name": "chat", "turns": [{"say": "Hello {{ task_id }}"}]}],
        "stages": [{"name": "load", "users": STREAMS, "tasks": replies}],
    }
    path, out = folder / "profile.yaml", folder / "run"
    path.write_text(json.dumps(profile))
    command = ["loadgen", "run", str(path), "--out", str(out)]
    summary = json.loads(result_of(command, out / "summary.json", {}))
    if summary["tasks"]["succeeded"] != replies:
        sys.exit(f"loadgen did not complete all {replies} replies: {summary['tasks']}")
    return Ttft(summary["ttft_ms"]["p50"], summary["ttft_ms"]["p99"])


def run_plain_locust(url: str, replies: int, folder: Path) -> Ttft:
    out = folder / "ttfts.json"
    command = ["locust", "-f", str(HERE / "plain_locustfile.py"), "--headless", "--only-summary"]
    command += ["--host", url, "--users", str(STREAMS), "--spawn-rate", str(STREAMS)]
    environment = {"BENCHMARK_REPLIES": str(replies), "BENCHMARK_OUT": str(out)}
    ttfts_ms = sorted(json.loads(result_of(command, out, environment)))
    return Ttft(*(ttfts_ms[math.ceil(share * replies) - 1] for share in (0.5, 0.99)))


def result_of(command: list[str], result: Path, environment: dict[str, str]) -> str:
    """Run a module and read the file that it should write."""
    done = subprocess.run(
        [sys.executable, "-m", *command],
        env=os.environ | environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=RUN_LIMIT_S,
    )
    if not result.exists():
        sys.exit(f"{command[0]} exited {done.returncode}:\n{done.stdout}{done.stderr}")
    return result.read_text()


def children_cpu_s() -> float:
    """Covers descendants that have ended, and so leaves out the server, which is still running."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(run: Callable[[str, int, Path], Ttft], url: str, extra_replies: int) -> Figures:
    costs_s = []
    # The first run is discarded: it fills the bytecode and font caches, which would not cancel.
    for replies in (1, SHORT_REPLIES, SHORT_REPLIES + extra_replies):
        with tempfile.TemporaryDirectory() as folder:
            before_s = children_cpu_s()
            ttft = run(url, replies, Path(folder))
            costs_s.append(children_cpu_s() - before_s)
    true_ms = FIRST_TOKEN_S * 1000
    cpu_s = (costs_s[-1] - costs_s[-2]) / extra_replies * 1000
    if cpu_s <= 0:
        sys.exit("the long run cost no more than the short one; raise --replies")
    return Figures(cpu_s, ttft.p50_ms - true_ms, ttft.p99_ms - true_ms)


def report(ours: Figures, plain: Figures) -> bool:
    table = Table("Client", "CPU s per 1,000", "Ratio", "TTFT error p50", "p99")
    for name, figures in (("loadgen", ours), ("Locust FastHttpUser", plain)):
        table.add_row(
            name,
            f"{figures.cpu_s_per_1000:.2f}",
            f"{figures.cpu_s_per_1000 / plain.cpu_s_per_1000:.2f}",
            f"{figures.p50_error_ms:+.1f} ms",
            f"{figures.p99_error_ms:+.1f} ms",
        )
    Console().print(table)
    targets = {
        "CPU no higher than plain Locust's": ours.cpu_s_per_1000 <= plain.cpu_s_per_1000,
        f"median TTFT error under {MAX_MEDIAN_ERROR_MS:g} ms": (
            abs(ours.p50_error_ms) < MAX_MEDIAN_ERROR_MS
        ),
    }
    for target, met in targets.items():
        print("PASS" if met else "FAIL", target)
    return all(targets.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replies", type=int, default=6000, help="how many more in the long run")
    extra_replies = parser.parse_args().replies
    if extra_replies < STREAMS:
        parser.error(f"--replies must be at least {STREAMS}")
    command = [sys.executable, str(HERE / "timed_server.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert server.stdout is not None
        url = f"http://127.0.0.1:{int(server.stdout.readline())}"
        ours = measure(run_loadgen, url, extra_replies)
        plain = measure(run_plain_locust, url, extra_replies)
    return 0 if report(ours, plain) else 1


if __name__ == "__main__":
    sys.exit(main())
