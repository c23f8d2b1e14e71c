"""Each YAML block of the docs, put where it belongs in a whole profile, and run.

A new block is run with no change here, unless it needs a file or a server that is not below.
"""

import json
import re
import sys

import pytest
from aiohttp import web

from loadgen.profile.models.dependencies import Route
from loadgen.profile.models.profile import Profile
from loadgen.profile.models.targets.http import HttpTarget
from loadgen.profile.models.tasks import Task
from loadgen.wire.mcp.client import STATELESS_VERSION
from tests.docs.claims import FRAGMENTS, blocks_left
from tests.docs.desk import assert_worked, parse
from tests.harness import ROOT
from tests.targets.state.shop import Shop

pytestmark = pytest.mark.slow

TEXTS = {
    f"{each.page} {each.text.split()[0]}{n}": each.text
    for n, each in enumerate(blocks_left("yaml"))
    if each.page != "test-an-agent-server.md"  # tests/servers/checks.py has the real servers
    if each.page != "agent-servers.md"  # tests/targets/kinds/test_served.py plays its chat loop
    if each.page != "test-other-servers.md"  # test_other_servers.py has the servers for these
}
TEXTS |= {path.name: path.read_text() for path in FRAGMENTS}
TOOL = {"name": "play", "description": "Play a song.", "parameters": {"type": "object"}}
CALL = {"question": "Play a song.", "tools": [TOOL], "ground_truth": [{"name": "play"}]}
FILES = {
    "quiz.csv": "Question,Unit (SI),Answer\nHow long is 3 km?,m,3000\nHow long is 2 km?,m,2000\n",
    "orders.csv": "order\nA-1001\nA-1002\n",
    "calls.jsonl": json.dumps(CALL),
    "monday.csv": "offset_s,input_tokens\n0,5\n2,9\n7,4\n",
    "claimed.csv": "task,trial,result\na,1,pass\nb,1,fail\n",
    "checks.py": "def name(answer, variables):\n    return variables['order'] in answer\n",
}
OWNED_ORDERS = "order,owner\n" + "".join(f"A-{n},user{n % 2}\n" for n in range(200))
SUMS = {r"(\d+) items cost at 12": 12, r"(\d+) km": 1000}


async def clerk(request):
    """An agent for what the sandbox's cannot do: it opens tickets, and it can multiply."""
    message = (await request.json())["message"]
    totals = [int(n) * by for pattern, by in SUMS.items() for n in re.findall(pattern, message)]
    return web.json_response({"reply": f"Ticket T-77: {totals}"})


async def shop(request):
    """An MCP server whose tools say their arguments back."""
    body = await request.json()
    schema = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
    said = json.dumps({**body["params"].get("arguments", {}), "status": "refunded"})
    results = {
        "server/discover": {"supportedVersions": [STATELESS_VERSION]},
        "tools/list": {"tools": [{"name": "refund", "inputSchema": schema}]},
        "tools/call": {"content": [{"type": "text", "text": said}]},
    }
    return web.json_response({"id": body["id"], "result": results[body["method"]]})


def shipped(name):
    profile = parse((ROOT / "profiles" / name).read_text())
    return profile | {"stages": [{"name": "few", "users": 4, "tasks": 4}], "slo": {"success": 0.5}}


def whole(text):
    """The block in the shipped profile that has what it speaks of."""
    part = parse(text)
    if {"target", "tasks", "stages"} <= part.keys():
        return part
    if "tools:" in text and "dependencies:" not in text:
        profile = shipped("model.yaml")
    elif re.search("dependenc|expect_calls|stub:|gateway_", text):
        profile = shipped("retry-storm.yaml")
    else:
        profile = shipped("smoke.yaml")
    if "cascade_length" in text:  # its objectives need a probe and an order of tools
        profile = shipped("model.yaml")
        profile["tasks"][0]["expect_order"] = ["lookup", "refund"]
        profile["tasks"].append({"name": "memory", "probe": "retention", "depths": [2]})
    if set(part) <= set(Profile.known_keys()):
        return profile | part
    if set(part) <= set(HttpTarget.known_keys()):
        profile["target"] |= part
    elif set(part) <= set(Task.known_keys()):
        profile["tasks"] = [profile["tasks"][-1] | part]
    else:
        assert set(part) <= set(Route.known_keys()), "say here where these keys belong"
        profile["dependencies"]["orders"]["tools"]["lookup"] |= part
    return profile


@pytest.mark.parametrize("name", TEXTS)
def test_it_runs(name, desk, serve):
    profile = whole(TEXTS[name].replace("[program, argument]", f"[{sys.executable}, issue.py]"))
    for file, text in (FILES | {"issue.py": "print('a-token')"}).items():
        desk.write(file, text)
    if "accounts" in profile:
        desk.write("orders.csv", OWNED_ORDERS)
        desk.put_at(8000, serve(Shop(desk.folder).handle))
    elif re.search("ticket|quiz", TEXTS[name]):
        desk.put_at(8000, serve(clerk))
    elif "dependencies" in profile:
        desk.start(
            "loadgen sandbox --model-url http://127.0.0.1:9101 --tools-url http://127.0.0.1:9102"
        )
    else:
        desk.start("loadgen sandbox")
    desk.put_at(8003, serve(shop))
    desk.write("block.yaml", profile)
    assert_worked(desk.run("loadgen run block.yaml"))
