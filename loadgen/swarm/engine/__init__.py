"""Runs the stages within one worker: the schedule and the Locust users."""
