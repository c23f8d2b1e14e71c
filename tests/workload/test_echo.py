import json

import pytest

from loadgen.profile.load import Source, load
from loadgen.workload.echo import echo_warnings
from tests.harness import profile_for

ASK = {"say": "Where is order {{ order }}?"}
NAMES_IT = {"expect": [{"contains": "{{ order }}"}]}
REFUNDS = {"say": "Refund it.", "expect": [{"contains": "refunded"}]}
FILES = {
    "quiz.csv": "q,a\nIs it red or blue?,blue\nWhat is 2 and 2?,4\nName a pet,cat\n",
    "checks.py": "def names(answer, values):\n    return values['order'] in answer\n"
    "def exits(answer, values):\n    raise SystemExit(0)\n",
}


def warnings_for(turns, python=True, **more):
    task = {"name": "t", "marks": ["order"], "turns": turns} | more
    profile = profile_for("http://127.0.0.1:1", [{"name": "s", "users": 1, "tasks": 1}])
    loaded = load(Source("p.yaml", json.dumps(profile | {"tasks": [task]}), ".", dict(FILES)))
    return echo_warnings(loaded, loaded.functions if python else {})


def expecting(**check):
    return [ASK | {"expect": [check]}]


@pytest.mark.parametrize(
    "turns",
    [
        [ASK | NAMES_IT],
        [ASK, {"say": "Refund it."} | NAMES_IT],
        [ASK, {"say": "Note {{ turn }}", "repeat": 9000}, {"say": "Which was it?"} | NAMES_IT],
        [ASK, {"say": "Say yes", "expect": [{"equals": "say yes", "ignore_case": True}]}],
        [{"vars": {"n": {"int": [1, 99]}}, "say": "{{ n }}?", "expect": [{"number": "{{ n }}"}]}],
        [ASK | {"save": {"id": {"regex": r"ZQ\w+"}}}, {"say": "And {{ id }}?"} | NAMES_IT],
        [ASK | {"next": [{"when": {"absent": "shipped"}, "go": "end"}]}, REFUNDS],
        expecting(absent="error"),
        expecting(regex=r"order \w+"),
        expecting(jmespath="reply", contains="{{ order }}"),
        expecting(python="checks.py:names"),
    ],
)
def test_checks_that_the_users_words_pass_are_named(turns):
    [warning] = warnings_for(turns)
    assert 'passes the checks of "t". ' in warning


@pytest.mark.parametrize(
    "turns",
    [
        [ASK],
        [ASK | NAMES_IT, REFUNDS],
        [ASK | {"save": {"ticket": {"regex": r"T-\d+"}}} | NAMES_IT],
        [ASK | {"next": [{"when": {"contains": "delivered"}, "go": "end"}]}, REFUNDS],
        [ASK | NAMES_IT | {"name": "a", "next": [{"when": {"absent": "shipped"}, "go": "a"}]}],
        expecting(equals="{{ order }}"),
        expecting(jmespath="status"),
        expecting(python="checks.py:exits"),
    ],
)
def test_checks_that_need_work_are_not(turns):
    assert warnings_for(turns) == []


def test_a_python_check_is_not_called_unless_it_is_given():
    assert warnings_for(expecting(python="checks.py:names"), python=False) == []


def test_rows_whose_question_holds_the_answer_are_counted():
    turns = [{"say": "{{ q }}", "expect": [{"contains": "{{ a }}"}]}]
    assert "(1 of 3 samples)" in warnings_for(turns, data="quiz.csv")[0]
