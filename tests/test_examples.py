"""Each example, moved to free ports and shortened, against the sandbox's ledger."""

import re
import shutil

import httpx
import pytest

from tests.harness import ROOT, free_port, run, start

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def sandbox():
    """The ports of its model and its tools."""
    with start("sandbox", "--port", 0) as process:
        try:
            yield [re.search(r":(\d+)", process.stdout.readline())[1] for _ in range(3)][1:]
        finally:
            process.terminate()


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("examples/*.yaml")))
def test_an_example_finishes_its_tasks_through_a_fault(name, sandbox, tmp_path):
    def refunds():
        ledger = httpx.get(f"http://127.0.0.1:{sandbox[1]}/ledger", trust_env=False)
        return ledger.json()["refunds"]

    folder = shutil.copytree(ROOT / "examples", tmp_path / "examples")
    model, shop = free_port(), free_port()
    profile = (folder / f"{name}.yaml").read_text() + "generator: {max_lag: 20s}\n"
    for old, new in {
        ":9101": f":{model}",
        ":9102": f":{shop}",
        ":8001": f":{sandbox[0]}",
        ":8002": f":{sandbox[1]}",
        "rate: 2\n    duration: 1m": "users: 8\n    tasks: 8",
        "probability: 0.1": "probability: 0.2",
    }.items():
        assert old in profile
        profile = re.sub(rf"{old}\b", new, profile)
    env = {
        "EXAMPLE_MODEL_URL": f"http://127.0.0.1:{model}/v1",
        "EXAMPLE_SHOP_URL": f"http://127.0.0.1:{shop}",
    }
    before = refunds()
    ran = run(folder, profile, env=env)
    tasks, hit = ran.summary["tasks"], {call.get("task") for call in ran.calls if "fault" in call}
    # Three faults in a row outlast an SDK's retries, which befalls about one task in thirty.
    assert tasks["succeeded"] >= 5, ran.output
    assert tasks["succeeded"] + tasks["errored"] == 8, ran.output
    assert hit & {task["id"] for task in ran.tasks if task["outcome"] == "succeeded"}
    assert refunds() - before == sum(call.get("committed", False) for call in ran.calls)
    assert set(ran.summary["dependencies"]) == {"model", "orders"}  # no tool is counted twice
