"""`kind: adk` against ADK's own API server."""

import pytest

from tests.servers.checks import ServedAgentTests

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("adk")]


class TestAdk(ServedAgentTests):
    kind = "adk"
    settings = {"app": "shop"}
    as_account = {"user": "{{ account.name }}"}

    def test_a_run_that_is_not_streamed_matches_the_ledgers(self, server):
        records = self.assert_matches_the_ledgers(server, body={"streaming": False}, user="a b@c")
        assert sum(record.output_tokens for record in records) == server.backend.output_tokens
        assert server.open_sessions("a b@c") == []

    def test_an_unknown_app_is_named_with_the_known_ones(self, server):
        record, _ = self.play(server, {"say": "Hello"}, app="shpo")
        assert (record.reason, record.detail) == ('unknown app "shpo"', "the server has: shop")

    def test_a_server_killed_in_mid_run_is_an_error(self, server):
        self.assert_a_kill_is_an_error(server)
