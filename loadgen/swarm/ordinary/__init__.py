"""Runs ordinary Locust users, such as `HttpUser`, on loadgen's schedule and into its records."""
