"""loadgen's panel in Locust's web UI."""
