"""When garbage is collected. Each case is tried in a process of its own."""

import os
import subprocess
import sys

import pytest

from tests.harness import ROOT

SCRIPT = """
import gc, sys, weakref
from loadgen import garbage

class Node:
    pass

collector = garbage.GarbageCollector(getattr(garbage, sys.argv[1]))
node = Node()
node.itself, alive = node, weakref.ref(node)
gc.collect()  # now it is old, and only a full collection frees it
del node
collector.collect_if_due()
print(alive() is not None)
grown = [[] for _ in range(sys.getallocatedblocks())]
print(alive() is not None)
collector.collect_if_due()
print(alive() is not None)
"""


@pytest.mark.parametrize("policy", ["WORKER", "WORKER_WITH_USER_CODE", "GATEWAY"])
def test_an_old_cycle_is_freed_only_when_asked_after_memory_has_grown(policy):
    alive = subprocess.check_output([sys.executable, "-c", SCRIPT, policy], text=True)
    assert alive.split() == ["True", "True", "False"]


EXIT = """
from loadgen import garbage
from loadgen.profile.user_modules import import_user_module

garbage.own_process()
source = "log = open('log', 'w')\\nlog.write('kept')\\ndef check(): pass"
import_user_module("checks.py", ".", lambda: source)
with garbage.importing():
    import colorsys
"""
IMPORTING = """
import gc, sys
from loadgen import garbage

if sys.argv[1] == "own":
    garbage.own_process()
counts, kept = [gc.get_freeze_count()], []
for _ in range(2):
    with garbage.importing():
        import colorsys
        kept += [[] for _ in range(1000)]
    counts.append(gc.get_freeze_count())
print(counts[1] > counts[0], counts[2] > counts[1], gc.isenabled())
"""


def test_a_file_that_a_users_module_leaves_open_is_flushed_at_exit(tmp_path):
    environ = os.environ | {"PYTHONPATH": str(ROOT)}
    subprocess.run([sys.executable, "-c", EXIT], cwd=tmp_path, env=environ, check=True)
    assert (tmp_path / "log").read_text() == "kept"


@pytest.mark.parametrize(("whose", "frozen"), [("own", "True"), ("caller's", "False")])
def test_only_a_first_import_in_loadgens_own_process_freezes_objects(whose, frozen):
    said = subprocess.check_output([sys.executable, "-c", IMPORTING, whose], text=True)
    assert said.split() == [frozen, "False", "True"]
