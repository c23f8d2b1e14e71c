"""One row of the table. Each benchmark's `measure()` yields them."""

from typing import NamedTuple


class Figure(NamedTuple):
    name: str
    measured: str
    target: str = ""
    met: bool | None = None  # None where the figure is only there for scale
