"""Long-horizon probes: conversations generated from the seed, and the judging of answers."""
