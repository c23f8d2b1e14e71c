"""The option and the environment variables that loadgen starts a Locust process with.

This module imports nothing, so that the launcher can start Locust before its own imports are done.
"""

CHILD_FLAG = "--loadgen-child"  # tells Locust that the `loadgen` command started it

HELD_BACK = "LOADGEN_HELD_"  # put before the name of each LOCUST_ variable
CONTROL_FD = "LOADGEN_CONTROL_FD"  # the descriptor of the socket to the supervisor
WORKERS = "LOADGEN_WORKERS"  # how many workers the master waits for
PARENT_PID = "LOADGEN_PARENT_PID"  # a remote worker quits when this process ends
METRICS = "LOADGEN_METRICS"  # the Prometheus address for runs started from the web UI
PASSWORD = "LOADGEN_WEB_PASSWORD"  # the variable that holds the web UI's password
