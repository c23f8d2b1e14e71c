"""Joins Locust's master and workers to each other and to the supervisor."""
