"""The protocols of deployed agents: plain HTTP, A2A and AG-UI."""
