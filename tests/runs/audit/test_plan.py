"""What an audit plans, and what it refuses."""

import pytest

from loadgen.analysis.audit.healthy import Healthy
from loadgen.cli.check import check
from loadgen.errors import BadInput
from loadgen.profile.load import load_file
from loadgen.profile.models.stages import Stage
from loadgen.runs.audit.draws import drawing_only, drawn
from loadgen.runs.audit.forecast import audit_notices, require_auditable
from loadgen.runs.audit.plan import AuditPlan, unloaded_stages
from loadgen.runs.programmes import require_stages
from tests.analysis.audit.agents import Audit
from tests.harness import ECHO_TASK, profile_for, write_profile

MODEL = {"model": {"kind": "openai", "listen": 1, "upstream": "http://127.0.0.1:2"}}


def loaded(folder, weights=(1,), task=ECHO_TASK, **more):
    tasks = [task | {"name": f"t{n}", "weight": each} for n, each in enumerate(weights)]
    profile = profile_for("http://127.0.0.1:1", [], tasks=tasks, **more)
    del profile["stages"]
    return load_file(write_profile(folder, profile))


@pytest.mark.parametrize("weights", [(1,), (200, 1), (1,) * 9])
def test_every_task_is_run_unloaded_and_any_can_fill_a_stage(tmp_path, weights):
    profile = loaded(tmp_path, weights).profile
    names = [task.name for task in profile.tasks]
    stages = list(unloaded_stages(profile))
    assert {name for s in stages for name in drawn(profile, s, s.tasks)} == set(names)
    stage = drawing_only(profile, Stage(name="s", users=5, tasks=10), names[-1:])
    assert set(drawn(profile, stage, stage.tasks // stage.trials)) == {names[-1]}


def test_an_audit_needs_no_stages_and_a_run_does(tmp_path):
    require_auditable(profile := loaded(tmp_path, dependencies=MODEL))
    with pytest.raises(BadInput, match='missing key "stages"'):
        require_stages(profile)


@pytest.mark.parametrize("source", [{"upstream": "http://127.0.0.1:2"}, {"replay": "recorded"}])
def test_writes_are_called_real_unless_they_are_replayed(tmp_path, source):
    tools = {"refund": {"route": "POST /refunds", "writes": True}}
    shop = {"kind": "http", "listen": 1, "tools": tools} | source
    notices = audit_notices(loaded(tmp_path, dependencies={"shop": shop}).profile, [])
    assert any("Writes are real" in text for text in notices) == ("upstream" in source)


def test_an_audit_needs_something_to_break_and_enough_rows(tmp_path):
    with pytest.raises(BadInput, match="nothing to break"):
        require_auditable(loaded(tmp_path))
    (tmp_path / "rows.csv").write_text("row\n1\n2\n")
    task = ECHO_TASK | {"data": {"file": "rows.csv", "order": "once"}}
    with pytest.raises(BadInput, match=r"rows\.csv has 2"):
        require_auditable(loaded(tmp_path, task=task, dependencies=MODEL))


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ({"dependencies": MODEL}, "so it can only be audited. `loadgen run` needs `stages`"),
        ({"signoff": {"rate": 1}}, "so it can only be audited or signed off."),
    ],
)
def test_check_says_what_a_profile_without_stages_is_good_for(tmp_path, capsys, more, said):
    loaded(tmp_path, **more)
    check(tmp_path / "profile.yaml", offline=True)
    assert said in capsys.readouterr().out


def test_check_refuses_a_profile_that_no_command_could_use(tmp_path):
    loaded(tmp_path)
    with pytest.raises(BadInput, match='missing key "stages"'):
        check(tmp_path / "profile.yaml", offline=True)


@pytest.mark.parametrize(("timeout_s", "delays_s"), [(2, [3, 30]), (None, [30]), (24, [36])])
def test_a_slow_write_outlasts_a_timeout_that_no_stage_showed(tmp_path, timeout_s, delays_s):
    """The tasks take 20 s of their 60."""
    profile = loaded(tmp_path, deadline="60s").profile
    plan = AuditPlan(profile, Healthy(Audit([(1, {"tool": "refund"})]).evidence()))
    stages = plan.slow_writes("orders", "refund", timeout_s)
    assert [stage.faults[0].delay for stage in stages] == delays_s
