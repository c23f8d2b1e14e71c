"""`kind: langgraph` against LangGraph's own development server."""

import pytest

from tests.servers.checks import ASK, ServedAgentTests

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("langgraph")]


class TestLangGraph(ServedAgentTests):
    kind = "langgraph"
    confirms_cancel = True

    @pytest.mark.parametrize("assistant", ["unstreamed", "nested"])
    def test_graphs_of_other_shapes_match_the_ledgers(self, server, assistant):
        records = self.assert_matches_the_ledgers(server, assistant=assistant)
        assert sum(record.output_tokens for record in records) == server.backend.output_tokens

    def test_the_graph_is_given_a_resume_value_as_it_is(self, server):
        record, calls = self.play(server, ASK, {"resume": False})
        assert (record.outcome, calls, server.backend.tool_runs) == ("succeeded", [], [])

    def test_an_unknown_assistant_is_named_with_the_known_ones(self, server):
        record, _ = self.play(server, {"say": "Hello"}, assistant="agnet")
        assert record.reason == 'unknown assistant "agnet"'
        assert "agent, unstreamed, nested" in record.detail
        assert server.open_sessions() == []

    def test_a_server_killed_in_mid_run_is_an_error(self, server):
        self.assert_a_kill_is_an_error(server)
