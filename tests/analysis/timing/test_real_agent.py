"""Real runs, held against the ledger of the agent and its model."""

from statistics import median

import pytest

from tests.analysis.timing.ledger_agent import TOKENS, LedgerAgent
from tests.harness import ECHO_TASK, PATIENT, free_port, profile_for, run, serving

pytestmark = [pytest.mark.slow, pytest.mark.alone]

STAGES = [{"name": "peak", "rate": 8, "duration": "3s", "arrivals": "constant"}]
AGAIN = {"say": "Again {{ word }}", "think": "300ms"}
AGENTS = {
    "few workers": ({"workers": 4}, "Give the agent more workers"),
    "slow tool": ({"tool_s": 1.2}, "mostly to the tool lookup"),
    "backs off": ({"backoff_s": 1.2}, "in backoff"),
    "healthy": ({}, None),
}


@pytest.mark.parametrize("form", AGENTS)
def test_the_split_is_the_agents_own_and_advice_names_the_cause(tmp_path, form):
    habits, says = AGENTS[form]
    agent, ports = LedgerAgent(**habits), (free_port(), free_port())
    agent.model_url, agent.tool_url = (f"http://127.0.0.1:{port}" for port in ports)
    with serving(agent.handle) as url:
        tools = {"lookup": {"route": "POST /lookup"}}
        dependencies = {
            "model": {"kind": "openai", "listen": ports[0], "upstream": url},
            "orders": {"kind": "http", "listen": ports[1], "upstream": url, "tools": tools},
        }
        tasks = [ECHO_TASK | {"turns": [*ECHO_TASK["turns"], AGAIN]}]
        slo = {"p50": "2s" if says else "20s"}
        ran = run(
            tmp_path, profile_for(url, STAGES, dependencies=dependencies, tasks=tasks, slo=slo)
        )
    summary = ran.summary
    split = dict(summary["time_ms"])
    total_ms = split.pop("total")
    split |= split.pop("dependencies")
    assert sum(split.values()) == pytest.approx(total_ms, abs=0.01)
    shares = {part: mean_ms / total_ms for part, mean_ms in split.items()}
    own = {part: agent.spent_s[part] / agent.spent_s.total() for part in split}
    print(form, "is off by", max(abs(shares[part] - own[part]) for part in own))
    assert shares == pytest.approx(own, abs=0.05)
    assert summary["stages"][0]["time_ms"] == summary["by_task"]["echo"]["time_ms"]
    if says:
        assert says in summary["advice"][0]
    else:
        assert (summary["verdict"], summary["advice"]) == ("pass", [])
    assert "Where the time went" in ran.output
    # The agent's reply is not streamed, so this is the model's pace, as the gateway saw it.
    assert summary["token_ms"]["count"] == 2 * summary["tasks"]["scheduled"]
    assert summary["token_ms"]["p50"] == pytest.approx(median(agent.token_ms[1]), rel=0.03)


def test_a_models_tokens_read_as_it_sent_them_however_many_share_a_chunk(tmp_path):
    model, sizes = LedgerAgent(), (1, 2, 6)
    with serving(model.handle) as url:
        profile = {
            "target": {"kind": "openai", "url": f"{url}/v1", "model": "m"},
            "tasks": [{"name": f"by{n}", "turns": [{"say": f"{n} at once"}]} for n in sizes],
            "stages": [STAGES[0] | {"rate": 20}],
            "slo": {"token_p50": "50ms", "token_p90": "2ms"},
            "generator": PATIENT,
        }
        summary = run(tmp_path, profile).summary
    for size in sizes:
        found_ms = summary["by_task"][f"by{size}"]["token_ms"]["p50"]
        print(size, "to a chunk read as", found_ms)
        assert found_ms == pytest.approx(median(model.token_ms[size]), rel=0.03)
    assert [each["result"] for each in summary["objectives"]] == ["pass", "fail"]
    tokens, split = summary["tokens"], summary["time_ms"]
    assert tokens["output_per_s"] * tokens["peak_window_s"] == pytest.approx(60 * TOKENS, rel=0.01)
    assert split["dependencies"] == {"model": split["total"]}


def test_an_agent_that_streams_slowly_fails_though_its_model_is_fast(tmp_path):
    agent, port = LedgerAgent(), free_port()
    agent.model_url = f"http://127.0.0.1:{port}"
    with serving(agent.handle) as url:
        profile = profile_for(
            url,
            STAGES,
            dependencies={"model": {"kind": "openai", "listen": port, "upstream": url}},
            tasks=[ECHO_TASK | {"turns": [{"say": "Hello {{ word }}"}]}],
            slo={"token_p50": "30ms"},
        )
        profile["target"]["url"] = f"{url}/relay"
        summary = run(tmp_path, profile).summary
    print("a relay of", median(agent.relay_ms), "read as", summary["token_ms"]["p50"])
    assert summary["token_ms"]["p50"] == pytest.approx(median(agent.relay_ms), rel=0.03)
    assert summary["verdict"] == "fail"
