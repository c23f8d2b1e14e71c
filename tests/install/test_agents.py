"""Agents of real frameworks under `kind: python`, against the ledger of their model and tool."""

import asyncio
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs.pages import shown
from tests.harness import LOADGEN, ROOT, free_port, run
from tests.install.pins import pins_in
from tests.servers.backend import Backend
from tests.servers.install import APPS
from tests.servers.process import RECIPES

pytestmark = pytest.mark.slow

AGENTS = Path(__file__).with_name("agents")
USERS, TASKS = 8, 24
TASK = {
    "name": "lookup",
    "marks": ["order"],
    "turns": [
        {"say": "Look up {{ order }}", "expect": [{"equals": "Result: {{ order }} is shipped"}]},
        {"say": "Recall", "expect": [{"equals": "Earlier: Look up {{ order }}"}]},
    ],
    "expect_calls": [{"tool": "lookup", "args": {"order": "{{ order }}"}, "times": 1}],
}


class Shop(Backend):
    """After the warm-up's call, its tool answers only once every user is waiting for it."""

    def __init__(self):
        super().__init__()
        self._asked, self._all_waiting = 0, asyncio.Event()

    async def handle(self, request):
        if request.path == "/tools/lookup":
            self._asked += 1
            if self._asked > USERS:
                self._all_waiting.set()
            if self._asked > 1:
                await self._all_waiting.wait()
        return await super().handle(request)


def check_under_load(folder, serve, function, command, env):
    """Runs the agent with its model and its tool behind the gateway, and checks every count."""
    shutil.copytree(AGENTS, folder, dirs_exist_ok=True)
    shop = Shop()
    upstream = serve(shop.handle)
    model, tools = (f"127.0.0.1:{free_port()}" for _ in range(2))
    routes = {"lookup": {"route": "POST /tools/lookup"}}
    profile = {
        "target": {"kind": "python", "function": function},
        "tasks": [TASK],
        "dependencies": {
            "model": {"kind": "openai", "listen": model, "upstream": upstream},
            "orders": {"kind": "http", "listen": tools, "upstream": upstream, "tools": routes},
        },
        "stages": [
            {"name": "warm", "role": "warmup", "users": 1, "tasks": 1},
            {"name": "load", "users": USERS, "tasks": TASKS},
        ],
        "deadline": "3m",
        "generator": {"max_lag": "3m"},
    }
    urls = {"MODEL_URL": f"http://{model}/v1", "SHOP_URL": f"http://{tools}"}
    ran = run(folder, profile, command=command, env=env | urls, timeout_s=600)

    assert [task["outcome"] for task in ran.tasks] == ["succeeded"] * (1 + TASKS), ran.output
    assert len({each.order for each in shop.tool_runs}) == len(shop.tool_runs) == 1 + TASKS
    assert len(shop.model_calls) == 3 * (1 + TASKS)
    summary, under_load = ran.summary, shop.model_calls[3:]
    assert summary["tasks"]["succeeded"] == TASKS, ran.output
    attempts = {name: each["attempts"] for name, each in summary["dependencies"].items()}
    assert attempts == {"model": len(under_load), "orders": TASKS}
    assert summary["tokens"]["input"] == sum(call.input_tokens for call in under_load)
    assert summary["tokens"]["output"] == sum(call.output_tokens for call in under_load)


def install_beside_adk(folder):
    """Gives the `loadgen` command of a new environment with the ADK server's packages."""
    adk = APPS / "adk/requirements.txt"
    pins = pins_in(ROOT / "constraints.txt") | pins_in(adk)
    constraints = folder / "constraints.txt"
    constraints.write_text("".join(f"{name}=={version}\n" for name, version in pins.items()))
    for arguments in (
        ["venv", "--no-project", "--python", sys.executable, "env"],
        [
            "pip",
            "install",
            "--python",
            "env",
            "-c",
            constraints,
            "-b",
            constraints,
            "-r",
            adk,
            ROOT,
        ],
    ):
        command = [sys.executable, "-m", "uv", "--system-certs", *arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
    return [folder / "env/bin/loadgen"]


def test_a_pydantic_ai_agent_is_counted_as_its_model_counts_it(serve, tmp_path):
    check_under_load(tmp_path, serve, "on_pydantic_ai.py:agent", LOADGEN, {})


def test_an_adk_agent_in_the_guides_function_is_counted_as_its_model_counts_it(serve, tmp_path):
    wrapper = shown("test-a-python-agent.md", "from google.adk")
    (tmp_path / "wrapper.py").write_text(wrapper.replace("my_agent", "on_adk"))
    # Each of the run's processes would otherwise compile the new environment's modules again.
    env = RECIPES["adk"].env | {"PYTHONDONTWRITEBYTECODE": ""}
    check_under_load(tmp_path, serve, "wrapper.py:answer", install_beside_adk(tmp_path), env)
