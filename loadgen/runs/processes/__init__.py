"""Starts Locust, the gateway and remote workers."""
