"""Judges the objectives and reaches the verdict."""
