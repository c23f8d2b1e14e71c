"""The kinds of target, one module for each."""
