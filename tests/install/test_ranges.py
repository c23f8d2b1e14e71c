"""Both ends of each dependency's range are pinned, so CI tests what pyproject.toml promises."""

import tomllib

from packaging.requirements import Requirement
from packaging.version import Version

from tests.harness import ROOT
from tests.install.pins import name_of, pins_in

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
RANGES = {
    name_of(line): Requirement(line).specifier
    for line in PROJECT["dependencies"] + PROJECT["optional-dependencies"]["parquet"]
}


def test_the_oldest_pins_are_the_floors():
    pins = pins_in(ROOT / "constraints-oldest.txt")
    floors = {
        name: [Version(each.version) for each in allowed if each.operator == ">="]
        for name, allowed in RANGES.items()
    }
    assert floors == {name: [pins.get(name)] for name in RANGES}, "run `make pins-oldest`"


def test_the_newest_pins_are_in_range():
    pins = pins_in(ROOT / "constraints.txt")
    outside = [name for name in RANGES if name not in pins or pins[name] not in RANGES[name]]
    assert outside == [], "run `make pins`"
