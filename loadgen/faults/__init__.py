"""Injected faults: when one fires, and what it does to an attempt."""
