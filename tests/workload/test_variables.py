from random import Random

import pytest

from loadgen.profile.models.turns import Draw
from loadgen.workload.variables import FILLER, draw_into


@pytest.mark.parametrize("words", [1, 1999, 2000, 4096, 4097, 40_000])
def test_a_seed_gives_the_text_and_the_later_draws_of_the_standard_library(words):
    for seed in range(3):
        values, random, reference = {}, Random(seed), Random(seed)
        assert random.getrandbits(32) == reference.getrandbits(32)  # half of a number's state
        draw_into(values, {"text": Draw(words=words)}, random)
        assert values["text"] == " ".join(reference.choices(FILLER, k=words))
        assert random.getstate() == reference.getstate()
