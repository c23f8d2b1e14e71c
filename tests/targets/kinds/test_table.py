"""Every kind that a profile accepts has a target, and each is opened and closed once."""

from typing import get_args

import pytest

from loadgen.failures import FailureKind
from loadgen.profile.models.targets.kinds import TARGET_MODELS
from loadgen.targets import task
from loadgen.targets.core.context import Ended
from loadgen.targets.core.target import Target
from loadgen.targets.kinds.table import TARGETS, target_class
from loadgen.wire.core.reply import Reply
from tests.targets.bench import perform


def test_the_table_has_a_row_for_each_kind_and_no_other():
    assert TARGETS.keys() == TARGET_MODELS.keys()


@pytest.mark.parametrize("kind", TARGET_MODELS)
def test_a_row_names_the_target_for_its_kinds_settings(kind):
    (base,) = target_class(kind).__orig_bases__
    assert issubclass(target_class(kind), Target)
    assert get_args(base)[0] is TARGET_MODELS[kind]


@pytest.mark.parametrize(
    ("second", "outcome"), [("two", "succeeded"), ("fail", "errored")], ids=str
)
def test_a_target_is_opened_once_and_closed_however_the_task_ends(monkeypatch, second, outcome):
    steps = []

    class Noting(Target):
        def open(self, values):
            steps.append("open")

        def take_turn(self, message, values):
            steps.append(values["message"])
            if message == "fail":
                raise Ended(FailureKind.CONNECTION)
            return Reply(text="ok")

        def close(self):
            steps.append("close")

    monkeypatch.setattr(task, "target_class", lambda kind: Noting)
    target = {"kind": "http", "url": "http://127.0.0.1:1/never-called"}
    (record,), _ = perform(target, {"turns": [{"say": "one"}, {"say": second}]})
    assert (steps, record.outcome) == (["open", "one", second, "close"], outcome)
