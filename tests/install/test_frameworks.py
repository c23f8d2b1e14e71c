"""loadgen can share an environment with each agent framework, as `kind: python` needs."""

import subprocess
import sys

import pytest

from tests.harness import ROOT
from tests.install.pins import pins_of

pytestmark = pytest.mark.slow


def resolve(requirements):
    """Asks for versions that suit both loadgen and these requirements. It installs nothing."""
    command = [sys.executable, "-m", "uv", "pip", "compile", "--python", sys.executable]
    options = ["--system-certs", "--no-header", "--no-annotate"]
    return subprocess.run(
        [*command, *options, ROOT / "pyproject.toml", "-"],
        input=requirements,
        capture_output=True,
        text=True,
        timeout=600,
    )


@pytest.mark.parametrize(
    "framework",
    [
        "pydantic-ai==2.82.0",
        "google-adk==2.17.1",
        "crewai==1.15.44",
        "langgraph==1.3.6",
        "openai-agents==0.28.0",
    ],
)
def test_loadgen_resolves_beside_a_framework(framework):
    done = resolve(framework)
    assert done.returncode == 0, done.stderr
    chosen = pins_of(done.stdout)
    assert pins_of(framework).items() <= chosen.items()
    assert "locust" in chosen
