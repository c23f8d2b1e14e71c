import signal
import subprocess
import sys

_DIES = """
import os, sys
from loadgen.watchdog import Watchdog
watchdog = Watchdog(int(sys.argv[1]), terminate=True)
os._exit(0)
"""


def test_a_child_that_would_not_notice_is_asked_to_stop_before_it_is_killed():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as child:
        subprocess.run([sys.executable, "-c", _DIES, str(child.pid)], check=True)
        assert child.wait(60) == -signal.SIGTERM
