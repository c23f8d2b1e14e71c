"""A worker with a network, files and clocks of its own, as on another machine."""

import asyncio
import os
import ssl
import statistics
import subprocess
import threading
import uuid
from contextlib import ExitStack, contextmanager

import pytest
import trustme
from aiohttp import web

from tests.harness import ECHO_TASK, finish, free_port, profile_for, write_profile
from tests.runs.spawning import SLO, Terminal, Timed

pytestmark = pytest.mark.slow

# Linux has no namespace for the wall clock.
WRONG_DAY = "import time\nreal = time.time\ntime.time = lambda: real() - 86400\n"


def ip(command):
    subprocess.run(["ip", *command.split()], check=True)


@pytest.fixture
def network():
    """A namespace, and this side's address on the link to it."""
    if os.geteuid():
        pytest.skip("a network namespace needs root")
    unique = uuid.uuid4()
    name, net = f"lg{unique.hex[:8]}", f"198.18.{unique.bytes[0]}"  # reserved for benchmarks
    with ExitStack() as undo:
        ip(f"netns add {name}")
        undo.callback(ip, f"netns del {name}")
        ip(f"link add name {name} type veth peer name inner netns {name}")
        undo.callback(ip, f"link del {name}")
        ip(f"addr add {net}.1/30 dev {name}")
        ip(f"link set {name} up")
        ip(f"-n {name} addr add {net}.2/30 dev inner")
        ip(f"-n {name} link set inner up")
        yield name, f"{net}.1"


@contextmanager
def serving_tls(handler, host, authority):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(host).configure_cert(context)
    loop = asyncio.new_event_loop()
    app = web.Application()
    app.router.add_post("/", handler)
    runner = web.AppRunner(app, shutdown_timeout=0.05)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, host, 0, ssl_context=context).start())
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield f"https://{host}:{runner.addresses[0][1]}/"
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.run_until_complete(runner.cleanup())
        loop.close()


def test_an_isolated_worker_gives_the_same_counts_and_timeline(tmp_path, network):
    (namespace, host), agent, authority = network, Timed(delay_s=0.1), trustme.CA()
    private, site = tmp_path / "master", tmp_path / "site"
    for folder in (private / "certs", site):
        folder.mkdir(parents=True)
    (site / "sitecustomize.py").write_text(WRONG_DAY)
    (private / "checks.py").write_text("def said(answer, values):\n    return 'Say' in answer\n")
    authority.cert_pem.write_to_path(private / "certs/ca.pem")
    task = ECHO_TASK | {
        "turns": [ECHO_TASK["turns"][0] | {"expect": [{"python": "checks.py:said"}]}]
    }
    stages = [{"name": "peak", "rate": 20, "arrivals": "constant", "duration": "4s"}]
    bind, out = f"{host}:{free_port()}", private / "out"
    hide = 'mount -t tmpfs none "$0" && test ! -e "$0/checks.py" && exec "$@"'
    elsewhere = ["ip", "netns", "exec", namespace, "unshare", "--mount", "--time", "--fork"]
    elsewhere += ["--monotonic", 100_000, "sh", "-c", hide, private]
    with serving_tls(agent.handle, host, authority) as url, Terminal() as terminal:
        profile = profile_for(url, stages, tasks=[task], slo=SLO)
        profile["target"]["ca"] = "certs/ca.pem"
        path = write_profile(private, profile)
        master = terminal.start("run", path, "--out", out, "--workers", 1, "--bind", bind)
        env = {"PYTHONPATH": str(site)}
        worker = terminal.start("worker", "--master", bind, env=env, under=elsewhere)
        worked, ran = finish(worker, timeout_s=100), finish(master, out, timeout_s=100)
        terminal.assert_empty()
    assert (ran.code, worked.code) == (0, 0), ran.output + worked.output
    assert sorted(task["id"] for task in ran.tasks) == agent.ids
    assert ran.summary["tasks"]["succeeded"] == len(agent.ids) == 80
    assert sorted(t["scheduled_s"] for t in ran.tasks) == pytest.approx([n / 20 for n in range(80)])
    # The server has one clock, so both workers' records must put second 0 at one moment on it.
    origins_s = [
        statistics.median(
            agent.arrived_s[task["id"]] - task["started_s"]
            for task in ran.tasks
            if task.get("worker", 0) == number
        )
        for number in (0, 1)
    ]
    print(f"the workers' timelines differ by {(origins_s[0] - origins_s[1]) * 1000:.2f} ms")
    assert origins_s[0] == pytest.approx(origins_s[1], abs=0.05)
