"""Reads a file of pinned versions."""

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version


def name_of(requirement):
    return canonicalize_name(Requirement(requirement).name)


def pins_of(text):
    lines = [line for line in text.splitlines() if line and not line.startswith("#")]
    return {name_of(line): Version(line.partition("==")[2]) for line in lines}


def pins_in(path):
    return pins_of(path.read_text())
