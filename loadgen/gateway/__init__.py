"""The proxy before an agent's dependencies: faults, stubs and the call ledger."""
