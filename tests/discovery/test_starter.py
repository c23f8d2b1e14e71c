"""`init --url` and `--curl` write a profile that works on the server that they were given."""

import base64
import json
import threading

import pytest
from aiohttp import web
from websockets.sync.server import serve as serve_websocket

from loadgen.discovery import websocket
from loadgen.errors import BadInput
from tests.discovery.trial import init, solved
from tests.harness import free_port

TRAP = "${HOME} {{ 7 * 7 }} {% x %}: #"


class Agent:
    """Answers at one path, with `reply(request, body)`, and keeps what it was sent there."""

    def __init__(self, reply, path="/chat", pages=None):
        self.reply, self.path, self.pages = reply, path, pages or {}
        self.requests, self.bodies = [], []

    async def handle(self, request):
        self.requests.append(request)
        if (page := self.pages.get(f"{request.method} {request.path}")) is not None:
            return web.json_response(page)
        if request.path != self.path:
            return web.json_response({"detail": "Not Found"}, status=404)
        is_json = request.content_type == "application/json"
        body = await request.json() if is_json else dict(await request.post())
        self.bodies.append(body)
        reply = self.reply(request, body)
        return reply if isinstance(reply, web.Response) else web.json_response(reply)


def events(*values):
    text = "".join(f"data: {json.dumps(value)}\n\n" for value in values)
    return web.Response(text=text, content_type="text/event-stream")


def test_the_starter_task_passes_only_a_right_answer(tmp_path, serve):
    agent = Agent(lambda _, body: {"message": body["message"], "reply": solved(body["message"])})
    written = init(tmp_path, serve(agent.handle))
    assert len(agent.bodies) == 1
    for request in agent.requests:
        assert f"  {request.method} {request.url}" in written.output
    assert written.outcome() == "succeeded"
    for answer in ("{}", "Sorry, I cannot answer: {}"):
        agent.reply = lambda _, body, answer=answer: {"reply": answer.format(body["message"])}
        assert written.outcome() == "wrong"


def test_a_wrong_sample_answer_is_pointed_out(tmp_path, serve):
    agent = Agent(lambda *_: {"reply": "Sorry, try later."})
    assert "The right answer is 563" in init(tmp_path, serve(agent.handle)).output


@pytest.mark.parametrize("last_role", ["user", "assistant"])
def test_a_copied_history_is_emptied_and_the_message_is_asked(tmp_path, serve, last_role):
    agent = Agent(lambda _, body: {"reply": solved(body["question"])})
    body = {"chat_history": [{"role": last_role, "content": "old words"}], "question": "Hi"}
    written = init(tmp_path, f"curl {serve(agent.handle)}/chat --json '{json.dumps(body)}'")
    assert written.profile()["target"]["body"] == {"chat_history": [], "question": "{{ message }}"}


def test_swaggers_post_with_the_message_in_its_query(tmp_path, serve):
    agent = Agent(lambda request, _: {"reply": solved(request.query["question"])})
    written = init(tmp_path, f"curl -X 'POST' '{serve(agent.handle)}/chat?question=Hi' -d ''")
    assert written.outcome() == "succeeded"


def test_a_credential_within_a_fields_url_is_kept_out(tmp_path, serve):
    agent = Agent(lambda _, body: {"reply": solved(body["q"])})
    body = {"q": "Hi", "db": "postgres://u:hunter22@db/x", "hook": "https://h/x?token=hunter33"}
    written = init(tmp_path, f"curl {serve(agent.handle)}/chat --json '{json.dumps(body)}'")
    assert "hunter" not in written.text + written.output
    assert agent.bodies[0]["db"] == body["db"]


def test_an_event_named_close_marks_the_end(tmp_path, serve):
    text = "data: It is\n\ndata:  563.\n\nevent: close\ndata: bye\n\n"
    agent = Agent(lambda *_: web.Response(text=text, content_type="text/event-stream"))
    assert init(tmp_path, serve(agent.handle)).profile()["target"]["done"] == "event:close"


def test_fastapis_refusal_names_the_field(tmp_path, serve):
    def reply(_, body):
        missing = [name for name in ("user_id", "frage") if name not in body]
        detail = [{"type": "missing", "loc": ["body", name]} for name in missing]
        if missing:
            return web.json_response({"detail": detail}, status=422)
        return {"antwort": solved(body["frage"])}

    assert init(tmp_path, serve(Agent(reply).handle) + "/chat").outcome() == "succeeded"


def test_openapi_gives_the_route_its_fields_and_the_way_to_end_a_session(tmp_path, serve):
    fields = {
        "question": {"type": "string"},
        "thread_id": {"anyOf": [{"type": "string", "format": "uuid"}, {"type": "null"}]},
        "tone": {"enum": [TRAP]},
    }
    content = {"application/json": {"schema": {"$ref": "#/components/schemas/Ask"}}}
    posted = {"post": {"requestBody": {"content": content}}}
    api = {
        "paths": {"/feedback": posted, "/v2/ask": posted, "/threads/{thread_id}": {"delete": {}}},
        "components": {
            "schemas": {"Ask": {"properties": fields, "required": ["question", "tone"]}}
        },
    }
    threads = set()

    def reply(_, body):
        threads.add(body["thread_id"])
        return {TRAP: {"text": solved(body["question"])}}

    agent = Agent(reply, "/v2/ask", {"GET /openapi.json": api})

    async def handle(request):
        if request.method != "DELETE":
            return await agent.handle(request)
        threads.remove(request.path.removeprefix("/threads/"))
        return web.Response(status=204)

    written = init(tmp_path, serve(handle))
    assert threads == set()
    assert (written.outcome(HOME="/home"), threads) == ("succeeded", set())
    assert [body["tone"] for body in agent.bodies] == [TRAP, TRAP]
    assert len({body["thread_id"] for body in agent.bodies}) == 2


def test_credentials_are_sent_and_never_written_or_shown(tmp_path, serve):
    def reply(request, body):
        return {"answer": f"{solved(body['query'])} {dict(request.headers)} {request.url} {body}"}

    agent = Agent(reply)
    body = {"query": "Hi", "auth": {"value": "s3cret-5"}, "session_id": "mine", "max_tokens": 9}
    written = init(
        tmp_path,
        f"curl '{serve(agent.handle)}/chat?key=s3cret-1&v=2' -u me:s3cret-2 -b 'sid=s3cret-3' "
        "-H 'X-Api-Key: s3cret-4' -H \"X-Team: $TEAM\" -H 'Idempotency-Key: 1' "
        f"-H 'Referer: http://127.0.0.1/?s3cret' --json '{json.dumps(body)}'",
        TEAM="s3cret-6",
    )
    basic = base64.b64encode(b"me:s3cret-2").decode()
    for text in (written.text, written.output, str(written.to_export)):
        assert "s3cret" not in text and basic not in text
    exported = {
        "AGENT_KEY": "s3cret-1",
        "AGENT_BASIC_AUTH": basic,
        "AGENT_COOKIE": "sid=s3cret-3",
        "AGENT_API_KEY": "s3cret-4",
        "AGENT_AUTH_VALUE": "s3cret-5",
    }
    assert written.to_export.keys() == exported.keys()
    assert written.outcome(**exported, TEAM="s3cret-6") == "succeeded"
    chats = [request for request in agent.requests if request.path == "/chat"]
    for request, sent in zip(chats, agent.bodies, strict=True):
        names = ("authorization", "cookie", "x-api-key", "x-team", "idempotency-key")
        headers = [request.headers.get(name) for name in names]
        assert headers == [f"Basic {basic}", "sid=s3cret-3", "s3cret-4", "s3cret-6", None]
        assert (request.query_string, sent["auth"]) == ("key=s3cret-1&v=2", body["auth"])
        assert sent["max_tokens"] == 9 and sent["session_id"] != "mine"


@pytest.mark.parametrize(
    ("options", "message_in"),
    [
        ("-F 'text=Hi there' -F stream=true", lambda _, body: body["text"]),
        ("-G --data-urlencode 'q=Hi there'", lambda request, _: request.query["q"]),
        (
            """-d '{"messages": [{"role": "user", "content": "Hi"}]}'""",
            lambda _, body: body["messages"][-1]["content"],
        ),
        (
            """-d '{"input": {"ask": "Hi there"}, "conversation_id": "old"}'""",
            lambda _, body: None if "conversation_id" in body else body["input"]["ask"],
        ),
    ],
    ids=["form", "query", "history", "the server's own ids"],
)
def test_the_message_takes_the_place_of_the_one_that_was_copied(
    tmp_path, serve, options, message_in
):
    def reply(request, body):
        if (message := message_in(request, body)) is None:
            return web.Response(status=404)
        return events(*({"token": f"{word} "} for word in solved(message).split()), {"done": True})

    written = init(tmp_path, f"curl {serve(Agent(reply).handle)}/chat {options}")
    assert (written.outcome(), written.profile()["target"]["done"]) == ("succeeded", "done")


CARD = {"url": "http://127.0.0.1:1/", "protocolVersion": "0.3.0"}
GRAPHS = {
    "GET /ok": {"ok": True, "services": {}},
    "POST /assistants/search": [{"graph_id": "${HOME}"}],
}


@pytest.mark.parametrize(
    ("path", "pages", "keys"),
    [
        ("/threads/1/runs/stream", GRAPHS, {"kind": "langgraph", "assistant": "${HOME}"}),
        ("/run_sse", {"GET /list-apps": ["shop", "bank"]}, {"kind": "adk", "app": "shop"}),
        ("", {"GET /.well-known/agent-card.json": CARD}, {"kind": "a2a"}),
        ("", {"GET /v1/models": {"data": [{"id": "m"}]}}, {"kind": "openai", "model": "m"}),
    ],
)
def test_a_known_kind_is_sent_no_message(tmp_path, serve, path, pages, keys):
    agent = Agent(None, pages=pages)
    url = serve(agent.handle)
    target = init(tmp_path, url + path).profile()["target"]
    assert target == keys | {"url": url + ("/v1" if "model" in keys else "")}
    assert {request.path for request in agent.requests if request.method != "GET"} <= {
        "/assistants/search"
    }


def test_an_ag_ui_agent_is_known_by_its_events(tmp_path, serve):
    def reply(_, body):
        if "threadId" not in body:
            return web.Response(status=400)
        return events({"type": "RUN_STARTED"}, {"type": "RUN_FINISHED"})

    url = serve(Agent(reply).handle) + "/chat"
    assert init(tmp_path, url).profile()["target"] == {"kind": "ag-ui", "url": url}


def test_a_websocket_with_a_greeting_and_a_streamed_reply(tmp_path, monkeypatch):
    def agent(connection):
        connection.send(json.dumps({"type": "hello", "text": "How can I help?"}))
        message = json.loads(connection.recv())
        if "text" not in message:
            connection.send(json.dumps({"type": "error", "text": "no text"}))
            return
        for word in solved(message["text"]).split():
            connection.send(json.dumps({"type": "token", "text": f"{word} "}))
        connection.send(json.dumps({"type": "done"}))

    monkeypatch.setattr(websocket, "GREETING_S", 0.5)
    with serve_websocket(agent, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"ws://127.0.0.1:{server.socket.getsockname()[1]}/ws"
        written = init(tmp_path, url)
    assert "It answered: That makes 563." in written.output
    assert written.profile()["target"] == {
        "kind": "websocket",
        "url": url,
        "body": {"text": "{{ message }}"},
        "answer": "type == 'token' && text || `null`",
        "done": "type == 'done'",
        "greeting": "type == 'hello'",
    }


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (lambda _, body: {"echo": body["message"], "id": "a1"}, "No answer was found.*a1"),
        (lambda *_: {"job": "j1", "status": "queued", "message": "We are on it"}, "`poll`"),
        (lambda *_: {"error": "no credit", "reply": "Try again later"}, "no credit"),
        (lambda *_: web.Response(text="<p>Hi there", content_type="text/html"), "is no answer"),
        (lambda *_: {"access_token": "issued-1"}, r'"access_token": "\[hidden\]"'),
        (lambda *_: web.Response(status=503), "HTTP 503.*busy or down"),
        (lambda *_: web.Response(status=401), "HTTP 401.*give its credentials"),
        (lambda *_: web.json_response({"jsonrpc": "2.0"}, status=406), "kind: mcp"),
    ],
)
def test_nothing_is_written_without_an_answer(tmp_path, serve, reply, message):
    with pytest.raises(BadInput, match=message):
        init(tmp_path, serve(Agent(reply).handle) + "/chat")
    assert not list(tmp_path.iterdir())


def test_no_other_origin_is_asked(tmp_path, serve, monkeypatch):
    other = Agent(None)
    elsewhere = serve(other.handle)

    async def redirect(_):
        return web.Response(status=307, headers={"location": f"{elsewhere}/chat/"})

    monkeypatch.setenv("http_proxy", elsewhere)
    with pytest.raises(BadInput, match="redirects to"):
        init(tmp_path, serve(redirect) + "/chat")
    assert other.requests == []


def test_a_file_is_never_overwritten_and_a_dead_server_is_named(tmp_path):
    url = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(BadInput, match="cannot be reached"):
        init(tmp_path, url)
    (tmp_path / "agent.yaml").write_text("mine")
    with pytest.raises(BadInput, match="never overwritten"):
        init(tmp_path, url)
    assert (tmp_path / "agent.yaml").read_text() == "mine"
