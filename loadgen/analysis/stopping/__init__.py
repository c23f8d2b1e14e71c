"""Stopping early: when FAIL is certain, and what the report of such a run says."""
