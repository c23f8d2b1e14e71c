"""The examples of test-other-servers.md, against stand-ins that have each server's traps.

Agno's is run against the real server, in tests/servers, and the WebSocket's in tests/swarm.
"""

import json
import re

import pytest
from aiohttp import web

from tests.docs.desk import parse
from tests.docs.pages import blocks, shown
from tests.targets.bench import perform

PAGE = "test-other-servers.md"
SSE = "text/event-stream"


def example(name, url):
    """The example as it is written, but for the server's address and the keys."""
    text = re.sub(
        r"://127\.0\.0\.1:\d+", url.removeprefix("http"), shown(PAGE, f"target:  # {name}")
    )
    return parse(re.sub(r"\$\{\w+\}", "the-key", text))


def stream(events, label=SSE):
    frame = "data: {}\n\n" if label == SSE else "{}\n"
    return web.Response(
        text="".join(frame.format(json.dumps(e)) for e in events), content_type=label
    )


class StandIn:
    """Answers with all that the session has said. The message "fail" fails midway, in HTTP 200."""

    def __init__(self):
        self.sessions, self.jobs, self.stopped = {}, {}, []

    def hear(self, session, message):
        self.sessions.setdefault(session, []).append(message)
        return self.sessions[session]

    async def dify(self, request):
        body = await request.json()
        name = body.get("conversation_id", f"c-{body['user']}")
        if name != f"c-{body['user']}" or ("conversation_id" in body) != (name in self.sessions):
            return web.json_response({"message": "Conversation Not Exists."}, status=404)
        events = [{"event": "workflow_started", "conversation_id": name}, {"event": "ping"}]
        events += [{"event": "message", "answer": each} for each in self.hear(name, body["query"])]
        if body["query"] == "fail":
            return stream([*events, {"event": "error", "status": 400, "message": "boom"}])
        usage = {"prompt_tokens": 9, "completion_tokens": 2}
        end = {"event": "message_end", "metadata": {"usage": usage}}
        return stream([*events, end, {"event": "workflow_finished"}])

    async def n8n(self, request):
        body = await request.json()
        said = self.hear(body["sessionId"], body["chatInput"])
        if len(said) == 1:
            return web.json_response({"output": said[0]})
        events = []
        for each in said:
            events += [{"type": "begin"}, {"type": "item", "content": each}, {"type": "end"}]
        if said[-1] == "fail":
            events.append({"type": "error", "content": "boom"})
        return stream(events, "application/json")

    async def agentcore(self, request):
        session = request.headers["x-amzn-bedrock-agentcore-runtime-session-id"]
        if len(session) < 33 or request.headers["authorization"] != "Bearer the-key":
            return web.Response(status=400)
        if request.path.endswith("/stopruntimesession"):
            self.stopped.append(session)
            return web.Response()
        said = self.hear(session, (await request.json())["prompt"])
        last = {"error": "boom", "error_type": "ValueError"} if said[-1] == "fail" else {"step": 1}
        return stream([*said, last])

    async def responses(self, request):
        job = {"error": None, "output": [], "usage": None}
        if request.method == "POST":
            body, name = await request.json(), f"resp_{len(self.jobs)}"
            before = self.sessions[body["previous_response_id"]] if len(body) == 4 else []
            self.sessions[name], self.jobs[name] = [*before, body["input"]], 0
            return web.json_response(job | {"id": name, "status": "queued"})
        name = job["id"] = request.path.rpartition("/")[2]
        self.jobs[name] += 1
        if self.jobs[name] == 1:
            return web.json_response(job | {"status": "in_progress"})
        if self.sessions[name][-1] == "fail":
            return web.json_response(job | {"status": "failed", "error": {"message": "boom"}})
        content = [{"type": "output_text", "text": each} for each in self.sessions[name]]
        thought = {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "hm"}]}
        job["output"] = [thought, {"type": "message", "content": content}]
        job["usage"] = {"input_tokens": 9, "output_tokens": 2}
        return web.json_response(job | {"status": "completed"})


TOKENS = {"Dify": 4, "n8n": None, "AgentCore": None, "Responses": 4}


def test_each_example_has_a_test():
    names = [re.search(r"# (\w+)", each.text)[1] for each in blocks() if each.page == PAGE]
    assert names == ["Agno", *TOKENS, "WebSocket"]


@pytest.mark.parametrize("name", TOKENS)
def test_the_example_holds_a_conversation_and_sees_a_failure(serve, name):
    server = StandIn()
    profile = example(name, serve(getattr(server, name.lower())))
    target, [task] = profile["target"], profile.get("tasks", [{}])
    if "poll" in target:
        target["poll"]["every"] = "1ms"
    first = {"say": "a", "expect": [{"equals": "a"}]}
    turns = [first, {"say": "b", "expect": [{"equals": "ab"}]}]
    records, _ = perform(target, task | {"turns": turns}, 2)
    assert [(r.detail, r.output_tokens) for r in records] == [(None, TOKENS[name])] * 2
    if "close" in target:
        assert server.stopped == list(server.sessions)
    server.sessions.clear()
    [failed], _ = perform(target, task | {"turns": [first, {"say": "fail"}]})
    assert (failed.failure, "boom" in failed.detail) == ("reported", True)
