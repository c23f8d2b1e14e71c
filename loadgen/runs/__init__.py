"""Starts and supervises the processes of a run, and plans sign-offs."""
