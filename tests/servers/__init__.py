"""The real LangGraph, ADK, Agno and AI SDK servers, each serving one shop agent on loopback.

    pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("adk")]  # one start for the module

    @pytest.fixture(scope="module")
    def server():
        with running("adk") as server:
            yield server

`server.backend` is the scripted model and the tools, with their ledgers; backend.py says what the
agent does with each message. Each server is installed on first use, under `.servers/` or
`$LOADGEN_TEST_SERVERS`.
"""

import pytest

from tests.servers.process import Server, running

pytest.register_assert_rewrite("tests.servers.checks")

__all__ = ["Server", "running"]
