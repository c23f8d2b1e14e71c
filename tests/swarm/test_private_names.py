"""Private names stay private, and those of Locust are used in one module."""

import ast
import json
import subprocess
import sys
from pathlib import Path

from tests.harness import ROOT

SWARM = ROOT / "loadgen/swarm"
INTERNALS = SWARM / "locust_internals.py"


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def test_only_one_module_uses_the_private_names_of_another_object():
    options = ["--isolated", "--no-cache", "--ignore-noqa", "--select=SLF001"]
    command = [sys.executable, "-m", "ruff", "check", *options, "--output-format=json"]
    found = subprocess.run([*command, ROOT / "loadgen"], capture_output=True)
    assert {Path(each["filename"]) for each in json.loads(found.stdout)} == {INTERNALS}


def test_no_other_module_imports_or_inherits_a_private_name_of_locusts():
    """Ruff sees neither an import nor a name that a subclass reaches through `self`."""
    used = []
    for path in set(SWARM.rglob("*.py")) - {INTERNALS}:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("locust"):
                used += [*node.module.split("."), *(alias.name for alias in node.names)]
            elif isinstance(node, ast.ClassDef) and node.name in ("AgentUser", "ProfileUser"):
                used += [each.attr for each in ast.walk(node) if isinstance(each, ast.Attribute)]
    assert "loadgen_state" in used
    assert [name for name in used if is_private(name)] == []
