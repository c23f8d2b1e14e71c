"""The option and the environment variables that loadgen starts a Locust process with.

This module imports nothing, so that the launcher can start Locust before its own imports are done.
"""

# Locust knows this option only once a file has imported loadgen.swarm, so it runs no other file.
CHILD_FLAG = "--loadgen-child"

CONTROL_FD = "LOADGEN_CONTROL_FD"  # the descriptor of the socket to the supervisor
WORKERS = "LOADGEN_WORKERS"  # how many workers the master waits for
PARENT_PID = "LOADGEN_PARENT_PID"  # a remote worker quits when this process ends
METRICS = "LOADGEN_METRICS"  # the Prometheus address for runs started from the web UI
