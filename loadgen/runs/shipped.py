"""Finds the profiles, locustfiles and examples that come with loadgen."""

from pathlib import Path
from typing import Literal


def shipped(folder: Literal["profiles", "locustfiles", "examples"]) -> Path:
    """Return a shipped folder: inside the package in a wheel, or beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / folder if (package / folder).is_dir() else package.parent / folder


def default_locustfile() -> Path:
    """The locustfile that runs a profile's tasks."""
    return (shipped("locustfiles") / "profile_tasks.py").resolve()
