"""Repeats a run, keeps its history and reports drift."""
