"""`loadgen audit`: its plan, and the programme that runs it."""
