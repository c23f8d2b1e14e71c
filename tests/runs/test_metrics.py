"""The Prometheus endpoint, scraped during a real run."""

import re
import signal
import socket
import subprocess
import sys

import httpx
import psutil
import pytest
from aiohttp import web

from tests.harness import finish, free_port, profile_for, wait_for, write_profile
from tests.runs.spawning import ENDLESS, Terminal

_SAMPLE = re.compile(r'(loadgen_\w+(?:\{\w+="[^"]*"\})?) (\S+)')


def scrape(port):
    try:
        text = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False, timeout=30).text
    except httpx.ConnectError:
        return {}
    found = [_SAMPLE.fullmatch(line) for line in text.splitlines() if not line.startswith("#")]
    return {match[1]: float(match[2]) for match in found}


@pytest.mark.slow
def test_live_figures_equal_the_ledger_and_the_report(tmp_path, serve):
    served = []

    async def agent(request):
        message = (await request.json())["message"]
        served.append(("succeeded", "succeeded", "wrong", "errored")[len(served) % 4])
        reply = {"reply": "no" if served[-1] == "wrong" else message}
        return web.json_response(reply, status=500 if served[-1] == "errored" else 200)

    # The second stage counts toward nothing, and keeps the endpoint up.
    stages = [{"name": "peak", "users": 2, "tasks": 40}, ENDLESS[0] | {"role": "warmup"}]
    port, out = free_port(), tmp_path / "out"
    path = write_profile(tmp_path, profile_for(serve(agent), stages))
    with Terminal() as terminal:
        command = terminal.start("run", path, "--out", out, "--metrics", port)
        wait_for(lambda: sum(n for name, n in scrape(port).items() if "tasks_total" in name) == 40)
        live = scrape(port)
        listening = [c.laddr for c in psutil.Process(command.pid).net_connections() if not c.raddr]
        command.send_signal(signal.SIGINT)
        summary = finish(command, out).summary
    assert listening == [("127.0.0.1", port)]
    for outcome in summary["tasks"].keys() - {"scheduled"}:
        count = live[f'loadgen_tasks_total{{outcome="{outcome}"}}']
        assert count == served[:40].count(outcome) == summary["tasks"][outcome]
    for end, share in summary["success"].items():
        assert live[f'loadgen_success_ratio{{estimate="{end}"}}'] == pytest.approx(share, abs=0.05)
    p95_s = summary["latency_ms"]["p95"] / 1000
    assert live['loadgen_latency_seconds{quantile="0.95"}'] == pytest.approx(p95_s, rel=0.002)
    assert "loadgen_spend_total" not in live


def test_help_does_not_import_the_prometheus_client():
    command = [sys.executable, "-X", "importtime", "-m", "loadgen", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "loadgen.cli" in imports and "prometheus_client" not in imports


@pytest.mark.slow
def test_a_taken_address_is_refused(tmp_path):
    path = write_profile(tmp_path, profile_for(f"http://127.0.0.1:{free_port()}", ENDLESS))
    with Terminal() as terminal, socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        ran = finish(terminal.start("run", path, "--out", tmp_path / "out", "--metrics", port))
        terminal.assert_empty()
    assert ran.code == 2
    assert "give --metrics a free address" in ran.words
