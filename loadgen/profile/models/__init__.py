"""The pydantic models of a profile, one module for each part of it."""
