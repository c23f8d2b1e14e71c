"""One gateway for most tests, each of which gets a stage of its own."""

import os

import httpx
import pytest

from loadgen import control
from tests.gateway.rig import PATIENCE_S, Run, Upstream, free_port

TOOLS = {
    "lookup": {"route": "GET /orders/{order}"},
    "search": {"route": "GET /orders/search", "polls": True},
    "refund": {"route": "POST /refunds", "writes": True},
}


@pytest.fixture(scope="session")
def shared_upstream():
    with Upstream() as server:
        yield server
        server.shutdown()


@pytest.fixture
def upstream(shared_upstream):
    shared_upstream.seen.clear()
    shared_upstream.answered = []
    shared_upstream.go_on.clear()
    shared_upstream.hung_up.clear()
    yield shared_upstream
    shared_upstream.go_on.set()


@pytest.fixture(
    scope="session",
    params=[pytest.param(1, id="alone"), pytest.param(4, id="helped", marks=pytest.mark.slow)],
)
def shared_gateway(request, shared_upstream, tmp_path_factory):
    real = {"kind": "http", "upstream": shared_upstream.url}
    stub = {"reply": {"order": "{{ order }}"}}
    full = {"latency": "1s", "capacity": 1, "queue": 1}
    dependencies = {
        "shop": real | {"tools": TOOLS, "ignore": ["sent_at"]},
        "model": real | {"kind": "openai"},
        "kept": real | {"keep_bodies": True, "upstream": shared_upstream.url + "/${SHOP_PATH}"},
        "dead": {
            "kind": "http",
            "upstream": f"http://127.0.0.1:{free_port()}",
            "tools": {"pay": {"route": "POST /pay", "writes": True}},
        },
        "stubbed": {
            "kind": "http",
            "tools": {
                "find": {"route": "GET /find/{order}", "stub": stub},
                "slow": {"route": "GET /slow", "stub": full},
            },
        },
        "parrot": {"kind": "openai", "stub": {"reply": "You said {{ message }}"}},
        "simulated": {"kind": "openai", "simulate": {}},
    }
    run = Run.spawn(tmp_path_factory.mktemp("run"), env=os.environ | {"SHOP_PATH": "from-the-env"})
    for dependency in dependencies.values():
        dependency["listen"] = free_port()
    run.urls = {name: f"http://127.0.0.1:{each['listen']}" for name, each in dependencies.items()}
    assert run.open(dependencies, request.param) == control.Ready()
    yield run
    run.close()


@pytest.fixture
def gateway(shared_gateway, upstream):
    shared_gateway.next_stage()
    return shared_gateway


@pytest.fixture
def client():
    with httpx.Client(timeout=PATIENCE_S, trust_env=False, verify=False) as made:
        yield made
