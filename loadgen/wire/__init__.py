"""Protocols as bytes in and replies out; no sockets."""
