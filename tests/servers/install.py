"""Installs each server in an environment of its own, once for each set of pins."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.harness import ROOT

APPS = Path(__file__).parent / "apps"


def installed(name):
    """The folder of the server's environment. Other processes may ask at the same time."""
    pins = APPS / name / ("package.json" if name == "ai-sdk" else "requirements.txt")
    digest = hashlib.sha256(pins.read_bytes() + sys.version.encode()).hexdigest()[:12]
    cache = Path(os.environ.get("LOADGEN_TEST_SERVERS", ROOT / ".servers")).resolve()
    cache.mkdir(parents=True, exist_ok=True)
    folder = cache / f"{name}-{digest}"
    with (cache / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "installed").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            _install(pins, folder)
            (folder / "installed").touch()
    return folder


def _install(pins, folder):
    if pins.name == "package.json":
        shutil.copy(pins, folder)
        flags = ["--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund"]
        _run(["npm", "install", *flags], folder)
    else:
        uv = [sys.executable, "-m", "uv"]
        _run([*uv, "venv", "--no-project", "--python", sys.executable, folder], folder)
        _run([*uv, "pip", "sync", "--python", folder / "bin/python", pins], folder)


def _run(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
