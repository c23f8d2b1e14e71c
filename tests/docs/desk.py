"""A new user's folder, in which the docs' commands run as they are written.

Only what a shared machine needs is changed: every address becomes a free port of loopback, there
are half as many workers, and profiles send less load for less time.
"""

import json
import re
import shlex
import shutil
import signal
import sys
from collections import defaultdict
from contextlib import contextmanager

import httpx
from ruamel.yaml import YAML

from tests.harness import PATIENT, ROOT, finish, free_port, lines_of, start, wait_for
from tests.swarm.web.rig import Ui

ENVIRON = {"AGENT_KEY": "key-of-the-agent", "MODEL_KEY": "key-of-the-model", "RATE": "5"}
_ADDRESS = r"(?:127\.0\.0\.1|0\.0\.0\.0|10\.0\.0\.5|master):(\d{4})\b"


def parse(text):
    return YAML(typ="safe").load(text)


def shorten(profile):
    """Gives the profile less load for less time, and makes every fault sure to fire."""
    for stage in profile.get("stages", []):
        if "tasks" in stage:
            stage["tasks"] = 4
        if "duration" in stage:
            stage["duration"] = "2s"
        for key, most in {"rate": 15, "users": 20}.items():
            if isinstance(stage.get(key), int):
                stage[key] = min(stage[key], most)
        for fault in stage.get("faults", []):
            fault |= {"after": "0.5s", "for": "0.3s"} if "for" in fault else {"probability": 0.3}
    for turn in (turn for task in profile.get("tasks", []) for turn in task.get("turns", [])):
        if turn.get("repeat", 0) > 10:
            turn |= {"repeat": 3} | ({"think": "10ms"} if "think" in turn else {})
    if "signoff" in profile:
        profile["signoff"] |= {"rate": 10, "stage": "2s", "search_up_to": 10, "depths": [3]}
        if "recovery" in profile.get("slo", {}):
            profile["slo"]["recovery"] = "5s"


class Desk:
    def __init__(self, folder):
        self.folder = folder
        self.shortens = True
        self.placeholders = {}  # what a reader would type in place of a word like TASK
        self._ports = defaultdict(free_port)
        self._processes = []
        for name in ("profiles", "locustfiles"):
            shutil.copytree(ROOT / name, folder / name)
        for name in ("peak.yaml", "small.yaml"):
            shutil.copy(ROOT / "profiles/smoke.yaml", folder / name)

    def put_at(self, port, url):
        """A server of the test's own takes the place of what the docs have at this port."""
        self._ports[str(port)] = httpx.URL(url).port

    def port_for(self, port):
        return self._ports[str(port)]

    def write(self, name, text):
        (self.folder / name).write_text(text if isinstance(text, str) else json.dumps(text))

    def localise(self, name):
        path = self.folder / name
        text = re.sub(r'(listen"?: )(\d{4})\b', r'\1"127.0.0.1:\2"', path.read_text())
        profile = parse(self._moved(text))
        if self.shortens:
            shorten(profile)
        text = json.dumps(profile | {"generator": profile.get("generator", {}) | PATIENT})
        assert set(re.findall(r"://([^:/\"]+)", text)) <= {"127.0.0.1"}, "load stays on loopback"
        path.write_text(text)

    def start(self, line):
        env, words = dict(ENVIRON), shlex.split(self._moved(line).replace("/run-files/", ""))
        while "=" in words[0]:
            name, _, value = words.pop(0).partition("=")
            env[name] = value
        words = [self.placeholders.get(word, word) for word in words]
        for place, word in enumerate(words):
            if word.endswith(".yaml"):
                self.localise(word)
            elif words[place - 1] in ("--processes", "--workers"):
                words[place] = str(-(-int(word) // 2))
        is_sandbox = words[1] == "sandbox"
        if is_sandbox:
            words += ["--port", "0"]
        if "--web" in words and "--web-bind" not in words:
            words += ["--web-bind", self._ports["8089"]]
        env["LOCUST_WEB_PORT"] = str(self._ports["8089"])
        command = [sys.executable, "-m"]
        if words[0] == "python":
            command, words = [sys.executable, "-u"], words[1:]
        process = start(*words, command=command, env=env, cwd=self.folder)
        self._processes.append(process)
        if is_sandbox:
            for port in (8000, 8001, 8002):
                self.put_at(port, re.search(r"http://[\d.:]+", process.stdout.readline())[0])
        return process

    def run(self, line):
        """To its end. The result's folder is the newest run's."""
        line, _, place = line.partition(" && cd ")
        ran = finish(self.start(line), timeout_s=400)
        ran.folder = self.newest()
        self.folder /= place
        return ran

    def newest(self):
        found = sorted(self.folder.glob("**/run.json"), key=lambda path: path.stat().st_mtime)
        return found[-1].parent if found else None

    @contextmanager
    def browse(self, line, password=None):
        ui = Ui(self.start(line), self._ports["8089"], password)
        with ui.http:
            wait_for(ui.state, 120)
            yield ui

    def close(self):
        for process in self._processes:
            process.send_signal(signal.SIGTERM)
        for process in self._processes:
            if not process.stdout.closed:
                finish(process)

    def _moved(self, text):
        return re.sub(_ADDRESS, lambda found: f"127.0.0.1:{self._ports[found[1]]}", text)


def assert_worked(ran):
    """The run met no problem, and in each stage that has no fault every task succeeded.

    The sandbox need not pass a probe.
    """
    assert ran.folder, ran.output
    summary = ran.summary
    assert ran.code == summary["exit_code"], ran.output
    counts = [stage["tasks"] for stage in summary["stages"] if not stage["faults"]]
    fine = ("succeeded", "wrong") if summary["probes"] else ("succeeded",)
    assert all(sum(map(each.get, fine)) == each["scheduled"] for each in counts), ran.output
    assert "problem" not in {event["type"] for event in lines_of(ran.folder / "events.jsonl")}
    assert summary["tasks"]["succeeded"], ran.output
    assert all(mode["fired"] for mode in summary["failure_modes"]), ran.output
