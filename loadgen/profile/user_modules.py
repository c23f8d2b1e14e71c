"""Imports the Python modules and files that a profile names."""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from loadgen import garbage


def import_user_module(place: str, directory: str, read: Callable[[], str]) -> ModuleType:
    """Import a module by its name, or a `.py` file in `directory` from the text of `read`."""
    garbage.note_user_code()
    if directory not in sys.path:
        sys.path.append(directory)
    if not place.endswith(".py"):
        return importlib.import_module(place)
    path, text = Path(directory, place), read()
    module = ModuleType(f"loadgen_file_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses look their module up
    exec(compile(text, path, "exec"), module.__dict__)
    return module
