"""The proxy in front of an agent's dependencies: injects faults, serves stubs, records calls."""
