"""What must hold on each of the servers that loadgen has a target kind for.

A test module subclasses `ServedAgentTests`, so that each server starts once.
"""

import re
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests import harness
from tests.discovery.trial import first_verdict
from tests.docs.desk import parse
from tests.docs.pages import blocks
from tests.harness import PATIENT, wait_for
from tests.servers import running
from tests.targets.bench import perform

USERS = ["buyer1", "buyer2"]
WRITES = ["cancel", "refund"]


def saying(text, answer):
    return {"say": text, "expect": [{"equals": answer}]}


def task(name, *turns, **times):
    calls = [
        {"tool": tool, "args": {"order": "{{ order }}"}, "times": n} for tool, n in times.items()
    ]
    return {"name": name, "marks": ["order"], "turns": turns, "expect_calls": calls}


ASK = {"say": "Refund {{ order }}", "expect": [{"jmespath": "approvals[0].tool == 'refund'"}]}
RECALL = saying("Recall", "Earlier: Refund {{ order }}")
TASKS = [
    task(
        "two turns",
        saying("Look up {{ order }}", "Result: {{ order }} is shipped"),
        saying("Cancel {{ order }}", "Result: {{ order }} is cancelled"),
        lookup=1,
        cancel=1,
    ),
    task(
        "approve",
        ASK,
        {"resume": "approve", "expect": [{"equals": "Result: {{ order }} is refunded"}]},
        RECALL,
        refund=1,
    ),
    task(
        "deny",
        ASK,
        {"resume": "deny", "expect": [{"equals": "Result: it was not done"}]},
        RECALL,
        refund=0,
    ),
]


class ServedAgentTests:
    kind: str
    path = ""
    settings = {}
    as_account = {"headers": {"X-User": "{{ account.name }}"}}
    confirms_cancel = False

    @pytest.fixture(scope="class")
    @classmethod
    def started(cls):
        with running(cls.kind) as server:
            yield server

    @pytest.fixture
    def server(self, started):
        started.start()
        started.backend.reset()
        return started

    def target(self, server, **more):
        target = {"kind": self.kind, "url": server.url + self.path, "writes": WRITES}
        return target | self.settings | more

    def test_init_takes_a_new_user_to_a_first_verdict(self, server, tmp_path):
        first_verdict(tmp_path, server)

    def play(self, server, *turns, **target):
        """One task's record, and the records of its tool calls."""
        played = {"marks": ["order"], "turns": turns}
        (record,), calls = perform(self.target(server, **target), played, deadline="2m")
        return record, [call for call in calls if call.tool]

    def assert_matches_the_ledgers(self, server, **target):
        """Each task of TASKS once, in this process."""
        records, calls = [], []
        for each in TASKS:
            (record,), own = perform(self.target(server, **target), each, deadline="2m")
            assert (record.outcome, record.detail) == ("succeeded", None)
            records.append(record)
            calls += own
        assert [call.tool for call in calls] == [run.tool for run in server.backend.tool_runs]
        return records

    def test_counts_under_load_equal_the_servers_ledgers(self, server, tmp_path):
        (tmp_path / "accounts.csv").write_text("name\n" + "\n".join(USERS))
        profile = {
            "target": self.target(server, **self.as_account),
            "accounts": {"file": "accounts.csv"},
            "tasks": TASKS,
            "stages": [{"name": "load", "users": 6, "tasks": 18}],
            "deadline": "3m",
            "generator": PATIENT,
        }
        ran, backend = harness.run(tmp_path, profile), server.backend
        assert [(t["outcome"], t.get("detail")) for t in ran.tasks] == [("succeeded", None)] * 18
        assert (ran.code, ran.summary["tasks"]["succeeded"]) == (0, 18), ran.output
        names = Counter(each["name"] for each in ran.tasks)
        assert len(names) == 3
        twice, approved = names["two turns"], names["approve"]
        assert (
            Counter(call["tool"] for call in ran.calls)
            == Counter(run.tool for run in backend.tool_runs)
            == {"lookup": twice, "cancel": twice, "refund": approved}
        )
        assert sum(call.get("committed", False) for call in ran.calls) == twice + approved
        assert sum(each["output_tokens"] for each in ran.tasks) == backend.output_tokens
        assert sum(each["input_tokens"] for each in ran.tasks) == backend.input_tokens
        assert len(backend.sessions) == twice + approved
        assert [server.open_sessions(user) for user in USERS] == [[], []]
        if "user" in self.as_account:
            assert sum(server.log.count(f"/users/{u}/sessions/loadgen-") for u in USERS) == 18
        assert all(0 < turn["ttft_ms"] <= turn["ms"] for t in ran.tasks for turn in t["turns"])
        assert not any("denied_tools" in each for each in ran.tasks)

    def test_the_guides_examples_run(self, server):
        shown = [parse(each.text) for each in blocks() if each.page == "test-an-agent-server.md"]
        (target,) = [b["target"] for b in shown if b.get("target", {}).get("kind") == self.kind]
        target["url"] = re.sub(r"http://[^/]+", server.url, target["url"])
        for each in (each for block in shown for each in block.get("tasks", [])):
            if each["name"] == "reject" and self.kind != "langgraph":
                continue
            (record,), calls = perform(target, each, deadline="2m")
            assert (record.outcome, record.detail) == ("succeeded", None)
            assert len(calls) == sum(call["times"] for call in each.get("expect_calls", []))

    @pytest.mark.parametrize("spoilt", ["[fail]", "[cut]"])
    def test_a_model_that_fails_is_an_error_and_the_write_before_it_counts(self, server, spoilt):
        record, calls = self.play(server, {"say": "Cancel {{ order }} " + spoilt})
        assert record.outcome == "errored"
        assert [(call.tool, call.committed) for call in calls] == [("cancel", True)]
        assert server.open_sessions() == []

    def test_an_approval_is_never_passed_over(self, server):
        for turns in ([ASK], [ASK, RECALL]):
            record, calls = self.play(server, *turns)
            assert (record.reason, calls) == ("the agent is waiting for an approval", [])
        record, _ = self.play(server, {"say": "Hello"}, {"resume": "approve"})
        assert record.outcome == "wrong"
        assert (server.backend.tool_runs, server.open_sessions()) == ([], [])

    def test_ctrl_c_leaves_no_session_and_says_what_became_of_the_runs(self, server, tmp_path):
        profile = {
            "target": self.target(server),
            "tasks": [task("slow", {"say": "Hello [slow]"})],
            "stages": [{"name": "load", "users": 2, "tasks": 2}],
            "deadline": "3m",
            "generator": PATIENT,
        }
        out, backend = tmp_path / "out", server.backend
        process = harness.start("run", harness.write_profile(tmp_path, profile), "--out", out)
        try:
            wait_for(lambda: len(backend.model_calls) == 2, 120)
            process.send_signal(signal.SIGINT)
            next(line for line in process.stdout if "Stopping" in line)
            process.send_signal(signal.SIGINT)
        finally:
            ran = harness.finish(process, out)
        assert [each["outcome"] for each in ran.tasks] == ["interrupted"] * 2
        assert ("did not confirm that it stopped" in ran.words) != self.confirms_cancel
        assert server.open_sessions() == []
        if self.kind != "ai-sdk":
            wait_for(lambda: [call.state for call in backend.model_calls] == ["left"] * 2)
        backend.release()

    def assert_a_kill_is_an_error(self, server):
        """For a subclass's last test, so that the server need not start again."""
        backend = server.backend
        played = {"turns": [{"say": "Cancel slow{{ task_id }}"}]}
        with ThreadPoolExecutor(1) as pool:
            playing = pool.submit(perform, self.target(server), played, deadline="2m")
            wait_for(lambda: backend.tool_runs)
            server.kill()
        (record,), calls = playing.result()
        assert (record.outcome, record.abandoned) == ("errored", True)
        assert "run" in record.loose_ends
        assert [call.committed for call in calls] in ([None], [])  # the event may not have left
