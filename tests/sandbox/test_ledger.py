"""What loadgen reports of the sandbox's agent, held against the sandbox's own counts."""

import httpx
import pytest

from loadgen.runs.demo import CANDIDATES, candidate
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


def run_refunds(folder, options, faults, count, **changes):
    """Returns the summary, the agent's ledger and the shop's."""
    with pointed("retry-storm.yaml", *options.split()) as profile:
        profile |= {"tasks": profile["tasks"][-1:], "slo": {"success": 0.5}} | changes
        profile["stages"] = [{"name": "flaky", "users": 6, "tasks": count, "faults": faults}]
        summary = run(folder, profile).summary
        shop = ledger_at(profile["dependencies"]["orders"]["upstream"])
        return summary, ledger_at(profile["target"]["url"]), shop


@pytest.mark.parametrize(("policy", "verdict"), [("blind", "fail"), ("budgeted", "pass")])
def test_amplification_and_duplicates_equal_the_ledgers(policy, verdict, tmp_path):
    summary, agent, shop = run_refunds(tmp_path, f"--policy {policy} --slip-rate 0.02", FAULTS, 60)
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
    # The caller leaves while the model is still deciding on the refund.
    slow = [{"dependency": "model", "kind": "latency", "delay": "300ms"}]
    task = {"name": "refund", "marks": ["order"], "turns": [{"say": "Refund {{ order }}."}]}
    summary, _, shop = run_refunds(
        tmp_path, f"--policy {policy}", slow, 6, deadline="150ms", tasks=[task]
    )
    # With no call to a tool, nothing was measured.
    assert (summary["late_writes"] or 0) == shop["refunds"] == refunds


@pytest.mark.alone
@pytest.mark.parametrize("policy", CANDIDATES)
def test_the_demos_figures_equal_the_ledgers(policy, tmp_path):
    with candidate(policy) as loaded:
        summary = run(tmp_path, loaded.source.text).summary
        agent = ledger_at(loaded.profile.target.url)
        shop = ledger_at(loaded.profile.dependencies["orders"].upstream)
    for name, truth in {"model": agent["model"], "orders": agent["tools"]}.items():
        # In a storm some replies pass the gateway just as the agent gives up on them. Their retries
        # read as new calls.
        wanted = pytest.approx(truth["attempts"] / truth["calls"], rel=0.05)
        assert summary["dependencies"][name]["amplification"] == wanted, name
    assert summary["duplicate_writes"] == shop["double_refunds"]
