import pytest

from loadgen.profile.models.tasks import Task
from loadgen.profile.models.turns import Check, Save
from loadgen.workload.checks import Answer, extract, passes
from loadgen.workload.depth import rounds_of

VALUES = {"order": "A.7", "a": 2, "b": 3, "hostile": "{{ a }}"}
OBJECT = {"type": "object", "required": ["id"], "properties": {"id": {"type": "integer"}}}


@pytest.mark.parametrize(
    ("check", "right", "wrong"),
    [
        ({"contains": "{{ order }}"}, "It is A.7.", "It is a.7."),
        ({"contains": "STRASSE", "ignore_case": True}, "Straße", "road"),
        ({"contains": "{{ hostile }}"}, "{{ a }}", "2"),
        ({"absent": "sorry"}, "Done.", "So sorry."),
        ({"equals": "yes"}, " yes\n", "yes!"),
        ({"equals": "{{ a + b }}"}, "5.0", "15"),
        ({"equals": "007"}, "007", "7"),
        ({"equals": {"a": [1]}}, '{"a": [1.0]}', '{"a": [true]}'),
        ({"regex": "^order {{ order }}$"}, "order A.7", "order AX7"),
        ({"number": 1234.5}, "Total: $1,234.50.", "1,234.55"),
        ({"number": -3}, "It is \u22123°C", "3"),
        ({"number": 42}, "42km", "ZQ42AB7 v1.42 142 42.5 4.2.42"),
        ({"number": "{{ a * b }}", "tolerance": 0.1}, "about 5.9", "about 5.8"),
        ({"jmespath": "ok"}, '{"ok": true}', '{"ok": false}'),
        ({"jmespath": "length(items) > `1`"}, '{"items": [1, 2]}', "not JSON"),
        ({"jmespath": "n", "equals": 0}, '```json\n{"n": 0}\n```', '{"n": false}'),
        ({"jmespath": "note", "absent": "x"}, '{"note": "y"}', '{"other": "y"}'),
        ({"schema": OBJECT}, '{"id": 1}', '{"id": "1"}'),
        ({"schema": {"required": ["id"]}}, '{"id": 1}', "prose"),
        ({"python": "c.py:even"}, "4", "3"),
        ({"python": "c.py:even"}, "4", "four"),
    ],
)
def test_a_check_tells_right_from_wrong(check, right, wrong):
    functions = {"c.py:even": lambda answer, values: int(answer) % values["a"] == 0}
    results = [
        passes(Check.model_validate(check), Answer(text), VALUES, functions)
        for text in (right, wrong)
    ]
    assert results == [True, False]


def test_jmespath_reads_the_whole_reply_where_the_answer_is_prose():
    check = Check.model_validate({"jmespath": "status", "equals": "done"})
    assert passes(check, Answer("All good", {"status": "done"}), {}, {})


def test_a_function_that_forgets_to_return_is_an_error_and_no_pass():
    with pytest.raises(TypeError, match="returned nothing"):
        passes(Check(python="c.py:f"), Answer("x"), {}, {"c.py:f": lambda *_: None})


def test_values_are_saved_by_group_or_path():
    assert extract(Save(regex=r"T-(\d+)"), Answer("See T-007."), {}) == "007"
    assert extract(Save(jmespath="a.b"), Answer('{"a": {"b": 0}}'), {}) == 0
    assert extract(Save(regex=r"T-(\d+)"), Answer("none"), {}) is None


def test_depth_stretches_the_repeated_turn_or_plays_the_task_again():
    turns = [{"say": "a"}, {"say": "b", "repeat": 3}, {"say": "c"}]
    deep, plain = (Task.model_validate({"name": "t", "turns": t}) for t in (turns, turns[::2]))

    def said(task, depth):
        return ["".join(turn.say for turn in turns) for turns in rounds_of(task, depth)]

    assert (said(deep, None), said(deep, 7), said(deep, 1)) == (["abbbc"], ["abbbbbc"], ["abc"])
    assert said(plain, 5) == ["ac"] * 3


@pytest.mark.parametrize("returned", [(False, "why"), "no", [False]])
def test_a_function_whose_result_only_looks_true_is_an_error(returned):
    with pytest.raises(TypeError, match="return True or False"):
        passes(Check(python="c.py:f"), Answer("x"), {}, {"c.py:f": lambda *_: returned})
