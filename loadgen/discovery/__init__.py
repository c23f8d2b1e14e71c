"""Writes a first profile for a running server, from its URL or from a curl command."""
