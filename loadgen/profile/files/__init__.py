"""Readers of the files that users write: YAML, tables and traces."""
