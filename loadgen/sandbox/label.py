"""The header on every reply from the sandbox, so that none can be taken for a real service's."""

SIMULATED = {"x-loadgen-simulated": "true"}
