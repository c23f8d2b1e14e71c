"""Locust turns on warnings about its own dependencies. None of them reaches a user."""

import sys

import pytest

from tests.harness import finish, start

# Stands in for a release of geventhttpclient that deprecates something Locust imports.
WARNS = """
import sys, warnings

class Finder:
    def find_spec(self, name, path, target=None):
        if name == "locust.user.users":
            warnings.warn_explicit("is deprecated", DeprecationWarning, "users.py", 1, "locust")

sys.meta_path.insert(0, Finder())
"""
LAUNCHER = (
    "import runpy; runpy.run_module('loadgen.runs.processes.locust_main', run_name='__main__')"
)


def output_of(code):
    return finish(start("--version", command=[sys.executable, "-c", WARNS + code])).output


def test_locust_alone_prints_the_warning():
    assert "is deprecated" in output_of("import locust")


@pytest.mark.parametrize("code", ["import loadgen.swarm", LAUNCHER])
def test_loadgen_does_not(code):
    assert "Warning" not in output_of(code)
