"""`loadgen demo --remedy`."""

import pytest

from tests.harness import finish, start


@pytest.mark.slow
def test_the_blind_agent_is_cured_and_still_fails(tmp_path):
    ran = finish(start("demo", "--remedy", "--out", tmp_path / "out"), tmp_path / "out", 600)
    summary = ran.summary
    assert (ran.code, summary["verdict"], summary["exit_code"]) == (0, "fail", 1), ran.output
    assert summary["duplicate_writes"] > 0
    assert any(storm["self_sustaining"] for storm in summary["storms"]), ran.output
    remedy = summary["remedies"][0]
    assert remedy["confirmed"], ran.output
    cured = {each["failure"] for each in remedy["failures"] if each["result"] == "cured"}
    assert cured >= {"retry storm on model", "duplicate writes to orders"}
    after = remedy["after"]
    assert (after["self_sustaining_storms"], after["duplicate_writes"]) == (0, 0)
