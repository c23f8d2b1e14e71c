"""Finds drift over the repeated runs of a watch."""
