"""A real Locust process, with or without its web UI, and a client for the UI."""

import signal
import sys
from contextlib import contextmanager

import httpx
import psutil

from tests.harness import ROOT, finish, free_port, lines_of, start, wait_for

LOCUST = [sys.executable, "-m", "locust", "-f", str(ROOT / "locustfiles/profile_tasks.py")]
LONG = [{"name": "long", "rate": 10, "duration": "2m"}]


def forks(count):
    """Options for workers of Locust's own, on a port that no other test has."""
    port = free_port()
    return ["--processes", count, "--master-bind-port", port, "--master-port", port]


def stages_of(folder):
    return [event["spec"] for event in lines_of(folder / "events.jsonl") if "spec" in event]


def family_of(process):
    return psutil.Process(process.pid).children(recursive=True)


def all_gone(processes):
    def gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(gone, processes))


class Ui:
    def __init__(self, process, port, password=None):
        self.process = process
        self.url = f"http://127.0.0.1:{port}"
        auth = password and ("anyone", password)
        self.http = httpx.Client(base_url=self.url, auth=auth, timeout=60, trust_env=False)

    def state(self):
        assert self.process.poll() is None, self.process.stdout.read()
        try:
            return self.http.get("/loadgen/state").raise_for_status().json()
        except httpx.ConnectError:
            return None

    def until(self, phase):
        def reached():
            state = self.state()
            assert state["phase"] != "ended" or phase == "ended", state["run"]
            return state["phase"] == phase and state

        return wait_for(reached, 120)

    def post(self, path, **form):
        answer = self.http.post(path, data=form).json()
        assert answer["success"], answer

    def refusal(self, path, **form):
        response = self.http.post(path, data=form)
        assert response.status_code == 400
        return response.json()["message"]

    def quit(self):
        self.process.send_signal(signal.SIGINT)
        return finish(self.process)


@contextmanager
def web_ui(*args, plain=False, password=None, cwd=None):
    """`loadgen run ARGS --web`, or with `plain`, `locust ARGS`."""
    port = free_port()
    options = {"env": {"LOADGEN_WEB_PASSWORD": password or ""}, "cwd": cwd}
    if plain:
        process = start(*args, "--web-port", port, command=LOCUST, **options)
    else:
        process = start("run", *args, "--web", "--web-bind", port, **options)
    ui = Ui(process, port, password)
    try:
        wait_for(ui.state, 120)
        yield ui
    finally:
        ui.http.close()
        process.kill()
        process.wait()
