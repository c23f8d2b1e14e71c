"""One gateway for most tests of guards, each of which gets a stage of its own."""

import pytest

from tests.gateway.guards.ledger import GuardedRun, Ledger
from tests.gateway.rig import until


@pytest.fixture(scope="session")
def shared_ledger():
    with Ledger() as server:
        yield server
        server.shutdown()


@pytest.fixture
def ledger(shared_ledger):
    shared_ledger.clear()
    yield shared_ledger
    shared_ledger.go_on.set()
    until(lambda: shared_ledger.at_work == 0)


@pytest.fixture(
    scope="session",
    params=[pytest.param(1, id="one"), pytest.param(2, id="two", marks=pytest.mark.slow)],
)
def run(request, shared_ledger, tmp_path_factory):
    made = GuardedRun.spawn(tmp_path_factory.mktemp("run"))
    made.begin(shared_ledger, request.param)
    yield made
    made.close()
