"""The demo: two candidates of the sandbox's agent, on the same tasks and the same load."""

import re
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from string import Template

from loadgen.errors import Broken
from loadgen.profile.load import Loaded, Source, load

CANDIDATES = {
    "blind": (
        "retries at once, up to eight times, with no idempotency key, "
        "and works on after its caller has left"
    ),
    "budgeted": (
        "backs off with jitter, within a retry budget, with an idempotency key, "
        "and stops when its caller leaves"
    ),
}
QUIET_S = 4.2  # just over the deadline; neither agent pauses for so long in mid-task
BLIND_QUIET_S = 1.0  # twice its timeout, as the blind agent never backs off
_SLOTS = 10  # four fifths busy at the demo's load
_SLIP_RATE = 0.01  # a task has four replies, so about 4% of tasks go wrong by themselves
_SHORT_STAGES = """stages:
  - {name: alone, role: baseline, users: 10, tasks: 30}
  - name: bad day
    role: drill
    rate: 18
    arrivals: constant
    duration: 10s
    faults:
      - {dependency: orders, tool: refund, kind: lost_reply, probability: 0.5}
      - {dependency: model, kind: latency, delay: 600ms, after: 1s, for: 3s}
slo: {recovery: 4s}
"""


@contextmanager
def candidate(policy: str, short: bool = False) -> Iterator[Loaded]:
    """Start a sandbox whose agent calls through the gateway, and yield its profile.

    The `short` profile has both faults in one stage, as a search for a remedy runs it ten times.
    """
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        ports = {"model_port": one.getsockname()[1], "tools_port": two.getsockname()[1]}
        command = [sys.executable, "-P", "-m", "loadgen", "sandbox", "--child", "--port", "0"]
        command += ["--policy", policy, "--slots", str(_SLOTS), "--slip-rate", str(_SLIP_RATE)]
        command += ["--model-url", f"http://127.0.0.1:{ports['model_port']}"]
        command += ["--tools-url", f"http://127.0.0.1:{ports['tools_port']}"]
        # It ends when its input closes, so it cannot outlive the demo.
        with subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as sandbox:
            assert sandbox.stdout is not None
            lines = [sandbox.stdout.readline().split() for _ in range(4)][:3]
            if not all(lines):
                raise Broken("the sandbox did not start")
            one.close()  # held until now, so that the sandbox could not take them
            two.close()
            urls = {name: url.removesuffix("/chat").removesuffix("/v1") for name, url in lines}
            path = Path(__file__).with_suffix(".yaml")
            text = Template(path.read_text()).substitute(urls | ports, name=f"{policy} retries")
            if short:
                text = re.sub(r"(?ms)^stages:.*?^(?=cost:)", _SHORT_STAGES, text)
                text = text.replace("max_lag: 250ms", "max_lag: 1s")  # it has ten runs to void
            yield load(Source(path.name, text, str(path.parent)))
