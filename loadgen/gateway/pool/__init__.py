"""Spreads the gateway over several processes."""
