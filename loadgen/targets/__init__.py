"""How one task gets done: against a deployed agent, or by the built-in tool loop."""
