"""The only module that uses Locust's private names. Check it when Locust is upgraded."""

from locust.runners import WorkerRunner


def send_stats(runner: WorkerRunner) -> None:
    """Send a worker's statistics to the master now, without waiting for Locust's timer."""
    runner._send_stats()
