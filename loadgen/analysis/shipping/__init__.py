"""How to ship a guard: the same limit at a real proxy, and the better change to the agent."""
