"""What the agent did besides answering: writes, expected calls and leaks."""
