"""Load testing for AI agents."""

from importlib import import_module
from typing import TYPE_CHECKING

from loadgen.errors import BadInput, Broken
from loadgen.version import __version__ as __version__

__all__ = ["BadInput", "Broken", "Run", "audit", "read", "run", "signoff"]

if TYPE_CHECKING:
    from loadgen.api import Run, audit, read, run, signoff
else:

    def __getattr__(name: str) -> object:
        """Every loadgen process imports this module, and few of them need pandas."""
        if name not in __all__:
            raise AttributeError(f"module 'loadgen' has no attribute {name!r}")
        return getattr(import_module("loadgen.api"), name)
