"""Installs the other load generators, and gives each the same work as loadgen.

k6 comes from conda-forge and needs `micromamba`; wrk from Debian; aiperf from PyPI, with the GPT-2
tokenizer from Hugging Face. One that is already on PATH is used as it is. nginx, the gateway's
peer, always comes from conda-forge.
"""

import json
import math
import shutil
import subprocess
import sys
from pathlib import Path
from random import Random
from typing import NamedTuple

from benchmarks.commands import Failed
from benchmarks.timed_server import REPLY_S
from loadgen.workload.variables import filler

_HOME = Path(sys.prefix, "peers")
_INSTALLS = {
    "k6": [["micromamba", "create", "-qy", "-p", f"{_HOME}/k6", "-c", "conda-forge", "k6=1.2.3"]],
    "nginx": [
        ["micromamba", "create", "-qy", "-p", f"{_HOME}/nginx", "-c", "conda-forge", "nginx=1.31.1"]
    ],
    "aiperf": [
        [sys.executable, "-m", "venv", f"{_HOME}/aiperf"],
        [f"{_HOME}/aiperf/bin/pip", "install", "-q", "aiperf==0.13.0"],
    ],
    "wrk": [["apt-get", "update", "-qq"], ["apt-get", "install", "-qqy", "wrk"]],
}
_BODY = json.dumps(
    {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Hello"}]}
)


class Load(NamedTuple):
    streams: int
    replies: int
    rate: int | None = None  # evenly spaced arrivals, in place of users who all start at once
    words: int = 0  # of filler in each prompt
    ca: Path | None = None  # for a server that speaks TLS


def installed(name: str) -> str:
    """The path of the program."""

    def find() -> str | None:
        on_path = None if name == "nginx" else shutil.which(name)  # a system's is of any version
        return on_path or shutil.which(_HOME / name / "bin" / name)

    for command in [] if find() else _INSTALLS[name]:
        print(f"Installing {name}: {' '.join(command)}", file=sys.stderr)
        try:
            subprocess.run(command, check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError) as error:
            mend = "" if name == "nginx" else "; put it on PATH"
            raise Failed(f"{name} could not be installed ({error}){mend}") from None
    return str(find())


def k6(url: str, load: Load, folder: Path) -> list[str]:
    """It reads each body whole and looks at no token.

    A long prompt is one text, made beforehand, with the request's own number in front.
    """
    scenario = {"executor": "shared-iterations", "vus": load.streams, "iterations": load.replies}
    if load.rate:
        scenario = {
            "executor": "constant-arrival-rate",
            "rate": load.rate,
            "duration": f"{load.replies // load.rate}s",
            "preAllocatedVUs": load.streams * 6 // 5,
        }
    body = f"'{_BODY}'"
    if load.words:
        prompt = '[{role: "user", content: `Hello ${__VU}.${__ITER} ${text}`}]'
        body = f'JSON.stringify({{model: "m", stream: true, messages: {prompt}}})'
    (folder / "text.txt").write_text(filler(load.words, Random(0)))
    (folder / "chat.js").write_text(
        'import http from "k6/http";\n'
        'const text = open("text.txt");\n'
        f"export const options = {json.dumps({'scenarios': {'load': scenario}})};\n"
        f"export default () => http.post('{url}/v1/chat/completions', {body});\n"
    )
    trust = ["env", f"SSL_CERT_FILE={load.ca}"] if load.ca else []
    return [*trust, installed("k6"), "run", "-q", "chat.js"]


def wrk(url: str, load: Load, folder: Path) -> list[str]:
    """It runs for a time and not a count, so it sends about this many."""
    (folder / "chat.lua").write_text(f"wrk.method = 'POST'\nwrk.body = '{_BODY}'\n")
    length_s = math.ceil(load.replies / load.streams * REPLY_S)
    size = ["-t1", f"-c{load.streams}", f"-d{length_s}s"]
    return [installed("wrk"), *size, "-s", "chat.lua", f"{url}/v1/chat/completions"]


def aiperf(url: str, load: Load, folder: Path) -> list[str]:
    """At its leanest: short prompts, the server's token counts, and no display or telemetry."""
    return [
        *(installed("aiperf"), "profile", "--url", url, "--model", "m", "--streaming"),
        *("--endpoint-type", "chat", "--tokenizer", "openai-community/gpt2", "--isl", "10"),
        *("--concurrency", str(load.streams), "--request-count", str(load.replies)),
        *("--use-server-token-count", "--no-gpu-telemetry", "--no-server-metrics"),
        *("--ui-type", "none", "--artifact-dir", str(folder / "aiperf")),
    ]


COMMANDS = {"k6": k6, "aiperf": aiperf, "wrk": wrk}
