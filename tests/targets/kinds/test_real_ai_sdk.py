"""`kind: ai-sdk` against a route made with the AI SDK itself."""

import pytest

from tests.servers.checks import ServedAgentTests

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ai-sdk")]


class TestAiSdk(ServedAgentTests):
    kind = "ai-sdk"
    path = "/api/chat"

    def test_a_stream_with_no_finish_and_no_usage_is_whole(self, server):
        records = self.assert_matches_the_ledgers(server, url=f"{server.url}/api/chat?bare")
        assert {record.output_tokens for record in records} == {None}

    def test_a_server_killed_in_mid_run_is_an_error(self, server):
        self.assert_a_kill_is_an_error(server)
