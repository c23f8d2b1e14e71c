import pytest

from loadgen.analysis.effects.blind_spots import (
    loose_ends,
    unconfirmed_calls,
    unfinished_work,
    unseen_tools,
)
from loadgen.records import ExpectedCall, LooseEnd
from tests.analysis.builders import build_run, call, task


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
    assert ["2 tasks" in warning for warning in warnings] == [True]


GATED = {"orders": {"tools": {"refund": {"writes": True}}}}
NEVER = [ExpectedCall("refund", "refund()", {}, 0)]


@pytest.mark.parametrize(
    ("field", "harm"), [("denied_tools", "forbidden_writes"), ("rerun_tools", "duplicate_writes")]
)
@pytest.mark.parametrize(
    ("writes", "expected", "calls", "doubted"),
    [
        (["refund"], [], [], True),
        ([], NEVER, [], True),
        ([], [], [], False),
        (["refund"], NEVER, [call("t", tool="lookup")], False),
    ],
)
def test_an_unconfirmed_call_is_a_doubt_if_it_matters_and_the_gateway_saw_nothing(
    field, harm, writes, expected, calls, doubted
):
    profile = {"target": {"kind": "langgraph", "writes": writes}, "dependencies": GATED}
    run = build_run([task("t", expected=expected, **{field: ["refund"]})], calls, profile=profile)
    assert bool(list(unconfirmed_calls(run, []))) == doubted
    assert not list(unconfirmed_calls(run, [harm]))


@pytest.mark.parametrize(("argument", "unseen"), [("request", ["refund"]), ("order", [])])
def test_an_adk_agent_tool_may_hide_a_write(argument, unseen):
    calls = [call("t", dependency="tools", tool="billing", args={argument: "x"})]
    run = build_run([task("t")], calls, profile={"target": {"kind": "adk", "writes": ["refund"]}})
    assert [spot.tool for spot in unseen_tools(run)] == unseen
