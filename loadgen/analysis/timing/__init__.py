"""Where the time of tasks went, and how fast their tokens came."""
