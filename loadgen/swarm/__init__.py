"""The Locust side: users, transport and web UI. Import it only from a locustfile.

Importing Locust monkey-patches the process, and importing this adds loadgen's options to Locust.
"""

import warnings

# Locust comes first, so that everything after it is imported into a patched process. It turns on
# warnings about its own dependencies, which no filter can hide and no user can act on.
with warnings.catch_warnings(record=True):
    import locust  # noqa: F401

from loadgen.swarm import hooks  # noqa: F401
from loadgen.swarm.engine.users import AgentUser, ProfileUser
from loadgen.workload.checks import Answer

__all__ = ["AgentUser", "Answer", "ProfileUser"]
