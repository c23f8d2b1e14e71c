"""Ports for servers that a test starts later, or for none at all."""

import random
import socket
from collections import deque
from contextlib import suppress

# Below 32768, where the kernel starts to hand out ports to `connect` and to port 0. One from its
# range can go to another test's socket while the server is still starting.
PORTS = range(20_000, 32_000)
_HELD = 200  # well within the usual limit of 1,024 open files
_claims = deque()


def free_port():
    """A UDP socket of the same number claims the port, so that no other test process picks it."""
    for port in random.SystemRandom().sample(PORTS, 1000):
        claim = socket.socket(type=socket.SOCK_DGRAM)
        with suppress(OSError), socket.socket() as probe:
            claim.bind(("127.0.0.1", port))
            probe.bind(("0.0.0.0", port))
            _claims.append(claim)
            if len(_claims) > _HELD:
                _claims.popleft().close()
            return port
        claim.close()
    raise OSError(f"no port is free in {PORTS}")
