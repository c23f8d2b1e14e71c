"""Turns that branch, and the fixed share, against an agent that repeats what it is told."""

import json

import pytest

from loadgen.errors import BadInput
from loadgen.profile.load import Source, load
from loadgen.targets.script import UnsetVariable
from loadgen.workload.marks import Marks
from tests.harness import Echo, serving
from tests.targets.bench import perform


@pytest.fixture
def echo():
    agent = Echo()
    with serving(agent.handle) as url:
        agent.target = {"kind": "http", "url": url, "answer": "reply"}
        yield agent


def heard(echo):
    return [body["message"] for body in echo.ledger]


def fork(word):
    return [
        {"say": word, "next": [{"when": {"contains": "late"}, "go": "sorry"}]},
        {"say": "thanks", "next": [{"go": "end"}]},
        {"name": "sorry", "say": "refund", "repeat": 2},
        {"say": "bye"},
    ]


@pytest.mark.parametrize(
    ("word", "rest", "went"),
    [("late", ["refund", "refund", "bye"], "sorry"), ("here", ["thanks"], None)],
)
def test_the_answer_chooses_the_path_but_not_the_planned_depth(echo, word, rest, went):
    (record,), _ = perform(echo.target, {"turns": fork(word)})
    assert heard(echo) == [word, *rest]
    assert (record.outcome, record.depth, record.turns[0].went) == ("succeeded", 2, went)
    assert record.context == 2 * len("".join([word, *rest])) // 4


def test_a_stages_depth_plays_a_graph_again(echo):
    (record,), _ = perform(echo.target, {"turns": fork("here")}, depth=5)
    assert (heard(echo), record.depth, len(record.rounds_s)) == (["here", "thanks"] * 3, 5, 2)


@pytest.mark.parametrize(("until", "outcome"), [(4, "succeeded"), (5, "looped")])
def test_a_cycle_may_go_round_max_repeats_times(echo, until, outcome):
    branches = [{"when": {"equals": until}, "go": "end"}, {"go": "poll"}]
    turns = [{"name": "poll", "say": "{{ turn }}", "next": branches}]
    (record,), _ = perform(echo.target, {"turns": turns}, max_repeats=4)
    assert (record.outcome, heard(echo)) == (outcome, ["1", "2", "3", "4"])


def test_a_variable_that_the_path_skipped_is_named_with_the_path(echo):
    turns = fork("late")
    turns[1]["save"], turns[3]["say"] = {"ticket": {"regex": "t"}}, "{{ ticket }}"
    with pytest.raises(UnsetVariable, match=r"'ticket' .* on the path turn 1 > sorry > turn 4"):
        perform(echo.target, {"turns": turns})


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["{say: a, name: ask}", "{say: b, next: [{go: aks}]}"], 'did you mean "ask"'),
        (["{say: a, next: [{go: end}]}", "{say: b}"], "no path reaches this turn"),
        (["{say: a, name: x}", "{say: b, name: x}"], "two turns are named"),
        (["{say: a}", "{say: b, name: end}"], "choose another name"),
        (["{say: a, name: x}", "{say: b, next: [{go: x}]}"], "no path ends"),
        (["{say: a}", "{say: b, next: [{go: end}, {go: end}]}"], "never taken"),
        (["{say: a}", "{say: b, next: [{when: {python: 'a:b'}, go: end}]}"], "cannot choose"),
    ],
)
def test_a_broken_graph_is_refused_with_its_line(lines, message):
    text = (
        "target: {kind: http, url: 'http://127.0.0.1:1'}\nstages: [{name: s, users: 1, tasks: 1}]\n"
        "tasks:\n- name: t\n  turns:\n" + "".join(f"  - {line}\n" for line in lines)
    )
    with pytest.raises(BadInput, match=rf"p\.yaml:7: .*{message}"):
        load(Source("p.yaml", text, "."))


def test_the_order_of_tools_is_recorded_and_its_names_are_checked():
    tools = {name: {"stub": {"reply": "ok"}} for name in ("lookup", "refund")}
    target = {"kind": "openai", "url": "http://127.0.0.1:1/v1", "model": "m", "tools": tools}
    task = {"turns": [{"call": "refund"}], "expect_order": ["lookup", "refund"]}
    (record,), _ = perform(target, task)
    assert (record.outcome, record.order, record.fixed) == ("succeeded", ["lookup", "refund"], None)
    with pytest.raises(BadInput, match='did you mean "lookup"'):
        perform(target, task | {"expect_order": ["lokup"]})


def test_fixed_tasks_share_one_set_of_values_that_are_no_marks(echo):
    task = {"marks": ["id"], "vars": {"n": {"int": [1, 10**9]}}, "fixed": 0.5}
    task["turns"] = [{"say": "{{ id }} {{ n }}"}]
    records = [record for seed in (1, 2) for record in perform(echo.target, task, 30, seed=seed)[0]]
    fixed = {said for said, record in zip(heard(echo), records, strict=True) if record.fixed}
    fresh = [said for said in heard(echo)[:30] if said not in fixed]
    assert len(fixed) == 1
    assert 6 <= len(fresh) == len(set(fresh)) <= 24  # 99.9% of Binomial(30, 0.5)
    assert not Marks("key").owners(json.dumps(list(fixed)).encode())
    assert all(record.outcome == "succeeded" and not record.leaked for record in records)
