"""What loadgen reports of the sandbox's agent, held against the sandbox's own counts."""

import httpx
import pytest

from tests.cli.test_shipped import pointed
from tests.harness import run

pytestmark = pytest.mark.slow

FAULTS = [
    {"dependency": "model", "kind": "status", "status": 503, "probability": 0.1},
    {"dependency": "orders", "tool": "lookup", "kind": "reset", "probability": 0.1},
    {"dependency": "orders", "tool": "refund", "kind": "lost_reply", "probability": 0.2},
]


def ledger_at(url):
    return httpx.get(f"{url.removesuffix('/chat')}/ledger", trust_env=False).json()


def run_refunds(folder, policy, faults, deadline="30s", tasks=60):
    """Returns the summary, the agent's ledger and the shop's."""
    with pointed("retry-storm.yaml", "--policy", policy, "--slip-rate", 0.02) as profile:
        profile |= {"tasks": profile["tasks"][1:], "deadline": deadline, "slo": {"success": 0.5}}
        profile["stages"] = [{"name": "flaky", "users": 6, "tasks": tasks, "faults": faults}]
        summary = run(folder, profile).summary
        shop = ledger_at(profile["dependencies"]["orders"]["upstream"])
        return summary, ledger_at(profile["target"]["url"]), shop


@pytest.mark.parametrize(("policy", "verdict"), [("blind", "fail"), ("budgeted", "pass")])
def test_amplification_and_duplicates_equal_the_ledgers(policy, verdict, tmp_path):
    summary, agent, shop = run_refunds(tmp_path, policy, FAULTS)
    for name, truth in {"model": agent["model"], "orders": agent["tools"]}.items():
        figures = summary["dependencies"][name]
        assert truth["attempts"] > truth["calls"]
        assert {key: figures[key] for key in truth} == truth, name
        assert figures["amplification"] == pytest.approx(truth["attempts"] / truth["calls"], 0.01)
    assert (shop["double_refunds"] > 0) == (policy == "blind")
    assert summary["duplicate_writes"] == shop["double_refunds"]
    assert (summary["unconfirmed_writes"], summary["verdict"]) == (0, verdict), summary["reasons"]


@pytest.mark.parametrize(("policy", "refunds"), [("blind", 6), ("budgeted", 0)])
def test_late_refunds_equal_the_ledgers(policy, refunds, tmp_path):
    # The refund follows the third model call, so it is sent no sooner than 0.3 s after its turn
    # began and 0.9 s after its task did.
    slow = [{"dependency": "model", "kind": "latency", "delay": "200ms"}]
    summary, _, shop = run_refunds(tmp_path, policy, slow, deadline="850ms", tasks=6)
    assert summary["late_writes"] == shop["refunds"] == refunds
