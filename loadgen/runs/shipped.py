"""Finds the profiles and locustfiles that come with loadgen."""

from pathlib import Path
from typing import Literal


def shipped(folder: Literal["profiles", "locustfiles"]) -> Path:
    """A wheel has them inside the package, and a checkout has them beside it."""
    package = Path(__file__).parents[1]
    return package / folder if (package / folder).is_dir() else package.parent / folder
