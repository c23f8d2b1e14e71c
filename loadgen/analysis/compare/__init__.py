"""Compares a candidate run with a reference."""
