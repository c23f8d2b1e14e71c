"""Makes the ids in these tests the same in every run."""

from random import Random

import pytest

from loadgen.cassettes import substitutions
from tests.cassettes.recordings import IDS


@pytest.fixture(autouse=True)
def seeded_ids(monkeypatch):
    IDS.seed(0)
    monkeypatch.setattr(substitutions, "random", Random(1))
