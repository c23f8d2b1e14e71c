"""Runs `init` in this process, and then the task of the profile that it wrote."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from loadgen.discovery.curl import Example, read_curl
from loadgen.discovery.starter import write_starter
from loadgen.profile.files.document import Document
from tests.harness import PATIENT, loadgen
from tests.targets.bench import perform


def solved(message):
    a, b = re.findall(r"\d+", message)
    return f"That makes {int(a) + int(b)}."


@dataclass
class Written:
    path: Path
    output: str
    to_export: dict

    @property
    def text(self):
        return self.path.read_text()

    def profile(self, **environ):
        return Document("agent.yaml", self.text, environ).data

    def outcome(self, **environ):
        """How one task of the profile ends."""
        profile = json.loads(re.sub(r"\$(?=\{)", "$$", json.dumps(self.profile(**environ))))
        (record,), _ = perform(profile["target"], profile["tasks"][0])
        return record.outcome


def init(folder, given, **environ):
    said, path = [], folder / "agent.yaml"
    example = read_curl(given) if given.startswith("curl") else Example(given)
    to_export = write_starter(example, path, environ, said.append)
    return Written(path, "\n".join(said), to_export)


def first_verdict(folder, server):
    """What a new user does with a real server: `init --url`, an edit of the task, and `run`."""
    sessions = server.open_sessions()
    wrote = loadgen("init", "--url", server.url, cwd=folder)
    assert wrote.code == 0, wrote.output
    assert server.open_sessions() == sessions
    path = folder / "agent.yaml"
    text = path.read_text().replace("What is {{ a }} plus {{ b }}?", "Look up A{{ a }}")
    text = text.replace('number: "{{ a + b }}"', 'contains: "A{{ a }} is shipped"')
    path.write_text(f"{text}generator: {json.dumps(PATIENT)}\n")
    server.backend.reset()
    ran = loadgen("run", "agent.yaml", cwd=folder)
    assert (ran.code, len(server.backend.tool_runs) >= 100) == (0, True), ran.output
    assert server.open_sessions() == sessions
