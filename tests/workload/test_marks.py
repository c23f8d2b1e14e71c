import base64
import re
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from loadgen.profile.secrets import Secrets
from loadgen.workload.marks import Marks, Owner

MARKS = Marks("one run")


@settings(derandomize=True, max_examples=200)
@given(st.integers(0, 511), st.integers(0, 2**28 - 1), st.integers(0, 255), st.text(), st.text())
def test_a_mark_names_its_task_wherever_it_is(stage, index, slot, before, after):
    mark, owner = MARKS.mark(stage, index, slot), Owner(MARKS.mark(stage, index), stage, index)
    assert re.fullmatch("[A-Z0-9]{14}", mark)
    assert MARKS.owners(f"{before}ZQ{mark.lower()}{after}".encode()) == [owner]
    assert MARKS.owner_of_trace(MARKS.traceparent(stage, index)) == owner


def test_marks_are_unique_and_belong_to_one_run():
    marks = [MARKS.mark(0, index, slot) for index in range(2000) for slot in range(3)]
    assert len(set(marks)) == len(marks)
    # A 15-bit checksum lets one in 32,768 through, and that one names no task of the run.
    assert len(Marks("another run").owners(" ".join(marks).encode())) <= 2


def test_noise_holds_no_mark():
    assert MARKS.owners(base64.b64encode(Random(1).randbytes(2_000_000))) == []


def test_a_traceparent_is_well_formed():
    assert re.fullmatch(r"00-[\da-f]{32}-[\da-f]{16}-01", MARKS.traceparent(3, 4))


def test_argument_digests_compare_by_value_and_say_little_of_credentials():
    digests = MARKS.digest_args(
        {"a": 5, "b": 5.0, "c": "5", "d": "05", "password": "x"}, Secrets({})
    )
    assert digests["a"] == digests["b"] == digests["c"] != digests["d"]
    assert (len(digests["a"]), len(digests["password"])) == (16, 4)
