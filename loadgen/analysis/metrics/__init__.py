"""The figures of a set of tasks: success, latency, cost and depth."""
