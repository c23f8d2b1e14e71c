import pytest

from loadgen.analysis.effects.blind_spots import loose_ends, unfinished_work
from loadgen.records import LooseEnd
from tests.analysis.builders import build_run, task


def timed_out(kind, stopped_s):
    """One task, left after 10 s, which gives an agent half a second to notice."""
    left = task("t", took_s=10, outcome="timed_out", agent_stopped_s=stopped_s)
    return build_run([left], profile={"target": {"kind": kind, "writes": ["refund"]}})


@pytest.mark.parametrize(
    ("kind", "stopped_s", "doubted"),
    [
        ("langgraph", 10.4, False),
        ("langgraph", 10.6, True),
        ("adk", None, True),
        ("ai-sdk", None, True),
        ("mcp", None, False),
    ],
)
def test_a_run_that_was_left_may_write_unless_it_was_stopped_at_once(kind, stopped_s, doubted):
    assert bool(unfinished_work(timed_out(kind, stopped_s))) == doubted


def test_each_kind_of_loose_end_gets_one_warning():
    tasks = [task("a", loose_ends=list(LooseEnd)), task("b", loose_ends=[LooseEnd.RUN]), task("c")]
    warnings = list(loose_ends(build_run(tasks)))
    assert len(warnings) == len(LooseEnd)
    assert ["2 tasks" in warning for warning in warnings] == [True, False]
