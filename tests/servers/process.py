"""Starts and ends one server, with the backend that its agent calls."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx

from tests.harness import free_port, serving, wait_for
from tests.servers.backend import Backend
from tests.servers.install import APPS, installed


class Recipe(NamedTuple):
    command: str
    health_path: str
    env: dict[str, str]  # turns off all that would call home


RECIPES = {
    "langgraph": Recipe(
        "langgraph dev --host 127.0.0.1 --port {port} --no-browser --no-reload "
        "--n-jobs-per-worker 10 --server-log-level WARNING",
        "/ok",
        {
            "LANGGRAPH_CLI_NO_ANALYTICS": "1",
            "LANGGRAPH_NO_VERSION_CHECK": "true",
            "LANGSMITH_TRACING": "false",
        },
    ),
    "adk": Recipe(
        "adk api_server --host 127.0.0.1 --port {port} --no-reload --session_service_uri memory:// "
        "--artifact_service_uri memory:// .",
        "/list-apps",
        {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "NO_GCE_CHECK": "true"},
    ),
    "agno": Recipe(
        "uvicorn app:app --host 127.0.0.1 --port {port}", "/health", {"AGNO_TELEMETRY": "false"}
    ),
    "ai-sdk": Recipe("node server.mjs {port}", "/health", {}),
}


class Server:
    """One server process. `url` is its origin.

    LangGraph's assistant is `agent` and ADK's app is `shop`. Agno's agent is at
    `/agents/shop/runs`, and the AI SDK's at `/api/chat`.
    """

    def __init__(self, name, folder, backend, backend_url, env):
        self.name, self.backend = name, backend
        self.url = None
        self._folder, self._backend_url = folder, backend_url
        self._env = env
        self._process = None

    @property
    def log(self):
        return (self._folder.parent / "log").read_text(errors="replace")

    def start(self):
        """Start it, on a new port, unless it is running."""
        if self._process:
            return
        recipe, environment, port = RECIPES[self.name], installed(self.name), free_port()
        if self.name == "ai-sdk" and not (self._folder / "node_modules").exists():
            (self._folder / "node_modules").symlink_to(environment / "node_modules")
        # Nothing else is inherited: no key, no proxy, and no ban on caching bytecode.
        env = recipe.env | {
            "PATH": f"{environment / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self._folder.parent),
            "BACKEND_URL": self._backend_url,
            **self._env,
        }
        with (self._folder.parent / "log").open("ab") as log:
            self._process = subprocess.Popen(
                recipe.command.format(port=port).split(),
                cwd=self._folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.url = f"http://127.0.0.1:{port}"
        with httpx.Client(trust_env=False) as client:
            wait_for(lambda: self._answers(client, recipe.health_path), timeout_s=300)

    def kill(self):
        """End it as `kill -9` does. `start` brings it back."""
        if self._process:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._process = None

    def open_sessions(self, user="loadgen"):
        """The sessions that the server still holds, by its own list. The AI SDK keeps none."""
        with httpx.Client(base_url=self.url, trust_env=False, timeout=60) as client:
            if self.name == "langgraph":
                found = client.post("/threads/search", json={"limit": 1000}).json()
                return [thread["thread_id"] for thread in found]
            if self.name == "adk":
                return [s["id"] for s in client.get(f"/apps/shop/users/{user}/sessions").json()]
            if self.name == "agno":
                found = client.get("/sessions", params={"type": "agent", "limit": 100}).json()
                return [session["session_id"] for session in found["data"]]
        return []

    def _answers(self, client, path):
        assert self._process.poll() is None, self.log
        try:
            return client.get(self.url + path).is_success
        except httpx.TransportError:
            return False


@contextmanager
def running(name, **env):
    """Gives the started `Server`: langgraph, adk, agno or ai-sdk. `env` is for its app."""
    backend = Backend()
    with tempfile.TemporaryDirectory() as home, serving(backend.handle) as backend_url:
        folder = shutil.copytree(APPS / name, Path(home, "app"))  # servers write beside the app
        server = Server(name, folder, backend, backend_url, env)
        try:
            server.start()
            yield server
        finally:
            server.kill()
