"""Reads a run folder into pandas tables."""
