"""The general keys of `kind: http`, against stand-ins with the traps of real servers."""

import asyncio
import json

import msgspec
import pytest
from aiohttp import web

from loadgen.errors import BadInput
from loadgen.profile.load import Source, load
from tests.targets.bench import perform

HI = {"turns": [{"say": "hi"}]}
TWO = {"turns": [{"say": "a", "expect": [{"equals": "a"}]}, {"say": "b"}]}


def load_with(target, task):
    stages = [{"name": "s", "users": 1, "tasks": 1}]
    profile = {"target": target, "tasks": [{"name": "t"} | task], "stages": stages}
    return load(Source("p.yaml", json.dumps(profile), "."))


class Sessions:
    """Wants a key on every request, a session, and then a ticket from that session."""

    def __init__(self, broken=None, status=500, opening_s=0):
        self.broken, self.status, self.opening_s = broken, status, opening_s
        self.live, self.ledger = set(), []

    async def handle(self, request):
        step, _, name = request.path[1:].partition("/")
        self.ledger.append(step)
        if request.headers.get("x-key") != "k":
            return web.Response(status=401)
        if step == self.broken:
            await asyncio.sleep(60 if self.status is None else 0)
            return web.json_response({"detail": "boom"}, status=self.status)
        if step == "open":
            await asyncio.sleep(self.opening_s)
            self.live.add(name := f"s{len(self.ledger)}")
            return web.json_response({"id": name}, status=201)
        if name not in self.live:
            return web.Response(status=404)
        if step == "ticket":
            return web.Response(headers={"x-ticket": f"ticket-of-{name}"})
        if step == "say" and request.headers["x-ticket"] == f"ticket-of-{name}":
            return web.json_response({"reply": (await request.json())["message"]})
        if step == "close":
            self.live.remove(name)
        return web.Response(status=204)

    def target(self, serve, **more):
        url = serve(self.handle)
        return {
            "kind": "http",
            "open": [
                {"url": f"{url}/open", "save": {"id": "id"}},
                {"url": url + "/ticket/{{ id }}", "save": {"token": "header:X-Ticket"}},
            ],
            "url": url + "/say/{{ id }}",
            "headers": {"X-Key": "k", "X-Ticket": "{{ token }}"},
            "answer": "reply",
            "close": [
                {"url": url + "/revoke/{{ id }}?t={{ token }}"},
                {"method": "DELETE", "url": url + "/close/{{ id }}"},
            ],
        } | more


def test_a_session_is_opened_on_the_clock_and_in_no_turn(serve):
    server = Sessions(opening_s=0.1)
    task = {"turns": [{"say": "a"}, {"say": "{{ id }} {{ token }}"}]}
    [record], _ = perform(server.target(serve), task)
    assert (record.outcome, record.unclosed, server.live) == ("succeeded", None, set())
    assert server.ledger == ["open", "ticket", "say", "say", "revoke", "close"]
    assert record.turns[0].at_s - record.scheduled_s >= 0.1
    assert record.turns[1].said == "s1 [hidden]"


@pytest.mark.parametrize(
    ("broken", "status", "reason", "closed"),
    [
        ("open", 500, "could not open the conversation: HTTP 500", []),
        ("open", 200, "could not open the conversation: the reply is not as expected", []),
        ("ticket", 403, "could not open the conversation: HTTP 403", ["close"]),
        ("say", 500, "HTTP 500", ["revoke", "close"]),
        ("say", None, "the deadline passed", ["revoke", "close"]),
    ],
)
def test_whatever_was_opened_is_closed(serve, broken, status, reason, closed):
    server = Sessions(broken, status)
    [record], _ = perform(server.target(serve), TWO, deadline="30s" if status else "1s")
    assert (record.reason, record.unclosed, server.live) == (reason, None, set())
    assert server.ledger[server.ledger.index(broken) + 1 :] == closed


def test_a_close_that_fails_is_noted_and_the_next_is_still_sent(serve):
    server = Sessions("revoke")
    [record], _ = perform(server.target(serve), TWO)
    assert (record.outcome, server.live) == ("succeeded", set())
    assert record.unclosed.endswith("/revoke/{{ id }}?t={{ token }}: HTTP 500: boom")


def test_a_session_whose_id_never_came_is_noted(serve):
    [record], _ = perform(Sessions("open", None).target(serve), TWO, deadline="0.2s")
    assert record.unclosed.endswith('the task ended before a reply gave "id"')


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"open": [{"url": "http://a.test/{{ id }}", "save": {"id": "id"}}]}, 'variable "id"'),
        ({"close": [{"url": "http://a.test/{{ reply.id }}"}]}, 'variable "reply"'),
        ({"poll": {"url": "{{ job }}", "until": "ok"}}, 'variable "job"'),
        ({"form": {"a": "{{ nope }}"}}, 'variable "nope"'),
        ({"poll": {"url": "{{ reply.at }}", "until": "ok"}, "done": "ok"}, "remove `done`"),
        ({"form": {}, "body": {}}, "do not go together"),
        ({"files": {"doc": "missing.pdf"}}, r"p.yaml:1: files: missing.pdf: no such file"),
    ],
)
def test_mistakes_are_found_when_the_profile_loads(keys, words):
    with pytest.raises(BadInput, match=words):
        perform({"kind": "http", "url": "http://127.0.0.1:1"} | keys, HI)


def test_a_form_uploads_a_file(serve, tmp_path):
    async def handle(request):
        form = await request.post()
        return web.json_response({"reply": f"{form['q']} {form['doc'].file.read().hex()}"})

    (path := tmp_path / "a.pdf").write_bytes(b"\xff\0")
    target = {"kind": "http", "url": serve(handle), "answer": "reply"}
    target |= {"form": {"q": "{{ message }}"}, "files": {"doc": str(path)}}
    [right], _ = perform(target | {"expect": [{"equals": "{{ message }} ff00"}]}, HI)
    [wrong], _ = perform(target | {"expect": [{"absent": "ff00"}]}, HI)
    assert (right.outcome, wrong.reason) == ("succeeded", "check failed: absent ff00")


def test_saved_names_are_not_taken_for_columns_of_the_data(serve, tmp_path):
    (path := tmp_path / "rows.csv").write_text("word\nhi\n")
    task = {"data": str(path), "turns": [{"say": "{{ word }}"}, {"say": "{{ word ~ id.upper() }}"}]}
    loaded = load_with(
        Sessions().target(serve, poll={"url": "{{ reply.at }}", "until": "ok"}), task
    )
    assert loaded.data["t"].spellings == {"word": "word"}


def test_an_upload_travels_with_the_profile(tmp_path):
    (path := tmp_path / "a.pdf").write_bytes(b"\xff\0")
    target = {"kind": "http", "url": "http://127.0.0.1:1", "files": {"doc": str(path)}}
    sent = msgspec.json.encode(load_with(target, HI).source)
    path.unlink()
    assert load(msgspec.json.decode(sent, type=Source)).source.uploads == {str(path): b"\xff\0"}


def test_the_path_of_a_saved_token_is_no_secret():
    login = {"url": "http://127.0.0.1:1", "save": {"token": "access_token"}}
    loaded = load_with({"kind": "http", "url": "http://127.0.0.1:1", "open": [login]}, HI)
    assert loaded.stored()["target"]["open"][0]["save"] == login["save"]


def test_a_redirect_names_the_new_address(serve):
    async def handle(request):
        raise web.HTTPTemporaryRedirect("/chat/")

    [record], _ = perform({"kind": "http", "url": serve(handle)}, HI)
    assert record.detail == "HTTP 307: it redirects to /chat/; use that URL"


class Jobs:
    """Starts a job, and gives these states in turn. Every state repeats the usage so far."""

    def __init__(self, *states):
        self.states, self.keys = list(states), []

    async def handle(self, request):
        self.keys.append(request.headers.get("x-key"))
        if request.method == "POST":
            return web.json_response({"at": "/jobs/7"}, status=202, headers={"location": "/jobs/7"})
        if request.path != "/jobs/7":
            return web.Response(status=404)
        state = self.states.pop(0) if len(self.states) > 1 else self.states[0]
        if state is None:
            return web.Response(status=202)
        return web.json_response({"state": state, "text": f"it is {state}", "used": 5})

    def target(self, serve, url="{{ reply.at }}", **more):
        return {
            "kind": "http",
            "url": serve(self.handle),
            "headers": {"X-Key": "k"},
            "poll": {"url": url, "until": "state == 'done'", "every": "5ms"},
            "answer": "text",
            "error": "state == 'failed'",
            "output_tokens": "used",
        } | more


@pytest.mark.parametrize(
    "keys", [{}, {"url": "{{ job }}", "save": {"job": "header:Location"}}], ids=["body", "header"]
)
def test_a_job_is_polled_until_it_is_done(serve, keys):
    server = Jobs(None, "running", "running", "done")
    [record], calls = perform(server.target(serve, retry={}, **keys), HI)
    assert (record.turns[0].answer, record.turns[0].ttft_ms) == ("it is done", None)
    assert (record.output_tokens, record.uncounted_requests, server.keys) == (5, 0, ["k"] * 5)
    assert [(call.call, call.polls) for call in calls] == [(n, n > 1) for n in range(1, 6)]


def test_a_job_that_fails_ends_the_polling(serve):
    [record], _ = perform(Jobs("running", "failed", "done").target(serve), HI)
    assert (record.outcome, record.output_tokens, record.abandoned) == ("errored", 5, False)
    assert "it is failed" in record.detail


def test_a_job_that_never_ends_gives_its_last_state(serve):
    [record], _ = perform(Jobs("stuck").target(serve), HI, deadline="1s")
    assert (record.outcome, record.reason) == ("timed_out", "the deadline passed while polling")
    assert '"state": "stuck"' in record.detail


def test_a_reply_without_its_job_is_the_agents_error(serve):
    [record], _ = perform(Jobs("done").target(serve, "{{ reply.job_id }}"), HI)
    assert (record.outcome, record.reason) == ("errored", "the reply names no job to poll")


@pytest.mark.parametrize(
    ("body", "reason"), [({}, "the reply names no job to poll"), ({"chat": "{{ at }}"}, None)]
)
def test_an_earlier_turns_job_is_not_polled_again_but_its_conversation_is(serve, body, reason):
    class Busy(Jobs):
        async def handle(self, request):
            if self.keys and request.method == "POST":
                return web.json_response({"state": "busy"})
            return await super().handle(request)

    target = Busy("done").target(serve, "{{ at }}", save={"at": "at"}, body=body)
    [record], _ = perform(target, {"turns": [{"say": "a"}, {"say": "b"}]})
    assert (len(record.turns), record.reason) == (2, reason)


def test_the_targets_headers_go_to_no_other_host(serve):
    other = Jobs("done")
    [record], _ = perform(Jobs().target(serve, serve(other.handle) + "/jobs/7"), HI)
    assert (record.outcome, other.keys) == ("succeeded", [None])


def test_an_id_from_a_stream_that_breaks_is_still_closed(serve):
    closed = []

    async def handle(request):
        if request.method == "DELETE":
            closed.append(request.path)
            return web.Response(status=204)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(f"data: {json.dumps({'id': 'c1', 't': 'a'})}\n\n".encode())
        request.transport.close()
        return response

    url = serve(handle)
    target = {"kind": "http", "url": url, "answer": "t", "save": {"id": "id"}}
    [record], _ = perform(target | {"close": [{"method": "DELETE", "url": url + "/{{ id }}"}]}, HI)
    assert (record.outcome, closed) == ("errored", ["/c1"])
