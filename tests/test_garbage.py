"""Each policy frees cycles once memory has grown. Each is tried in a process of its own."""

import subprocess
import sys

import pytest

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
