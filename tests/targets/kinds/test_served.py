"""The LangGraph, ADK and AI SDK kinds, against a server that plays given events.

The test_real_* modules run them against the real servers.
"""

import asyncio
import json

import pytest
from aiohttp import web

from loadgen.errors import BadInput
from loadgen.profile.load import Source, load
from tests.docs.desk import parse
from tests.docs.pages import blocks
from tests.targets.bench import perform
from tests.wire.served import events
from tests.wire.served.events import METADATA, RUNS, ai, checkpoint, framed, interrupt, update

every_kind = pytest.mark.parametrize("kind", RUNS)
HANG, CUT = "hang", "cut"
SAY = {"say": "Hello"}
UNTIL_THE_CALL = {"langgraph": 5, "adk": 3, "ai-sdk": 6}  # events of RUNS


class Player:
    """Answers each run with the next script: a status, or events that may end in HANG or CUT."""

    def __init__(self, *scripts, status="success", status_s=0.0):
        self.scripts, self.status, self.status_s = list(scripts), status, status_s
        self.runs, self.others, self.headers = [], [], []
        self.refusing = None  # a method

    async def handle(self, request):
        self.headers.append((request.query.get("key"), request.headers.get("x-user")))
        if request.path.endswith(("/stream", "/run_sse", "/chat")):
            self.runs.append(await request.json())
            return await self.play(request, self.scripts.pop(0))
        self.others.append(f"{request.method} {request.path}")
        if request.method == self.refusing:
            return web.json_response({"detail": "not allowed"}, status=403)
        if request.path.endswith("/cancel"):
            self.status = "interrupted"
        await asyncio.sleep(self.status_s if request.method == "GET" else 0)
        run = {"id": "theirs", "run_id": "r", "status": self.status}
        return web.json_response([run] if request.path.endswith("/runs") else run)

    async def play(self, request, script):
        if isinstance(script, int):
            return web.Response(status=script)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(framed(event for event in script if event not in (HANG, CUT)))
        if HANG in script:
            await asyncio.sleep(60)
        if CUT in script:
            request.transport.close()
        return response


def target_of(kind, url, **more):
    own = {"adk": {"app": "shop"}, "ai-sdk": {"url": f"{url}/chat"}}.get(kind, {})
    return {"kind": kind, "url": url, "writes": ["cancel", "refund"]} | own | more


@pytest.fixture
def play(serve):
    def play(kind, player, *turns, deadline="1m", **more):
        target = target_of(kind, serve(player.handle), **more)
        (record,), calls = perform(target, {"turns": turns or [SAY]}, deadline=deadline)
        return record, [(call.tool, call.committed) for call in calls if call.tool]

    return play


@every_kind
def test_a_connection_that_breaks_is_an_error_even_after_the_last_event(kind, play):
    record, calls = play(kind, Player([*RUNS[kind], CUT]))
    assert (record.failure, calls) == ("connection", [("cancel", True)])


@every_kind
def test_a_cut_run_is_not_sent_again_and_its_call_has_an_unknown_fate(kind, play):
    player = Player(RUNS[kind][: UNTIL_THE_CALL[kind]], RUNS[kind])
    record, calls = play(kind, player, retry={"backoff": "0s"})
    assert (record.failure, record.abandoned, len(player.runs)) == ("ended_early", True, 1)
    assert calls == [("cancel", None)]


@every_kind
@pytest.mark.parametrize(("status", "runs"), [(429, 2), (504, 1)])
def test_a_run_is_retried_only_if_the_server_turned_it_away(kind, play, status, runs):
    player = Player(status, RUNS[kind])
    record, calls = play(kind, player, retry={"backoff": "0s"})
    assert (len(player.runs), len(calls), record.abandoned) == (runs, runs - 1, runs == 1)


@every_kind
def test_a_run_that_is_left_is_cancelled_or_noted(kind, play):
    player = Player([HANG], status="pending")
    record, _ = play(kind, player, timeout="500ms")
    cancels = kind == "langgraph"
    assert (record.abandoned, record.loose_ends) == (True, [] if cancels else ["run"])
    assert (record.agent_stopped_s is not None, player.status == "interrupted") == (cancels,) * 2
    if kind != "ai-sdk":
        assert player.others[-1].startswith("DELETE")


@pytest.mark.parametrize("kind", ["langgraph", "adk"])
def test_a_session_that_is_refused_or_not_deleted_is_told(kind, play):
    player = Player(RUNS[kind])
    player.refusing = "POST"
    record, _ = play(kind, player)
    assert (record.reason, record.unclosed, player.runs) == ("no session, HTTP 403", None, [])
    player.refusing = "DELETE"
    record, _ = play(kind, player)
    assert record.outcome == "succeeded"
    assert record.unclosed.endswith(": HTTP 403: not allowed")


@every_kind
def test_every_request_has_the_profiles_headers_and_query(kind, serve):
    player = Player(RUNS[kind])
    target = target_of(kind, serve(player.handle), headers={"X-User": "{{ who }}"})
    target |= {"url": target["url"] + "?key={{ who }}", "body": {"extra": "{{ who }}"}}
    if kind == "adk":
        target["user"] = "{{ who }}"
    perform(target, {"vars": {"who": "a b"}, "turns": [SAY]})
    assert (set(player.headers), player.runs[0]["extra"]) == ({("a b", "a b")}, "a b")
    if kind == "adk":
        path = "/apps/shop/users/a b/sessions"
        assert player.others == [f"POST {path}", f"DELETE {path}/theirs"]


@pytest.mark.parametrize(
    ("status", "reason"),
    [
        ("error", "the run's status is error"),
        ("running", "the stream ended, and the run is running"),
    ],
)
def test_langgraph_is_asked_whether_the_run_succeeded(play, status, reason):
    record, _ = play("langgraph", Player(RUNS["langgraph"], status=status))
    assert (record.reason, record.abandoned) == (reason, status == "running")


def test_asking_langgraph_is_off_the_clock(play):
    record, _ = play("langgraph", Player(RUNS["langgraph"], status_s=0.3))
    assert record.paused_s >= 0.3
    on_the_clock_s = record.ended_s - record.scheduled_s - record.paused_s
    assert record.turns[0].ms / 1000 <= on_the_clock_s + 1e-5


def paused_graph(*tools, asks="Refund it?", status="success"):
    results = [events.tool_message(tool, status=status) for tool in tools]
    return Player(
        [METADATA, update(ai("a", "", *tools)), interrupt(asks)],
        [METADATA, update(*results), checkpoint(ai("b", "Ok"))],
    )


@pytest.mark.parametrize(
    ("value", "made"),
    [
        ("approve", True),
        ({"decisions": [{"type": "approve"}]}, True),
        ("deny", False),
        (False, False),
        ({"approved": False}, False),
        ({"decisions": [{"type": "reject", "message": "No."}]}, False),
    ],
)
def test_langgraph_is_given_the_value_and_a_denied_call_is_not_made(play, value, made):
    player = paused_graph("refund")
    record, calls = play("langgraph", player, SAY, {"resume": value})
    assert player.runs[1]["command"] == {"resume": value}
    assert (calls, record.denied_tools) == (([("refund", True)], []) if made else ([], ["refund"]))


ASKED = [METADATA, update(ai("a", "", "refund")), interrupt("Sure?")]
OK, DENY = checkpoint(ai("b", "Ok")), {"resume": "deny"}
RAISED = "Error: Timeout()\n Please fix your mistakes."


@pytest.mark.parametrize(
    ("after", "doubted"),
    [
        ([update(events.tool_message("refund", status="error")), OK], []),
        ([OK], []),
        ([update(events.tool_message("refund", RAISED, status="error")), OK], ["refund"]),
        ([("error", {"error": "Timeout"})], ["refund"]),
        ([CUT], ["refund"]),
    ],
)
def test_a_denial_is_confirmed_by_a_refusal_or_a_clean_end_with_no_result(play, after, doubted):
    record, calls = play("langgraph", Player(ASKED, [METADATA, *after]), SAY, DENY)
    assert (calls, record.denied_tools) == ([], doubted)


@pytest.mark.parametrize(("end", "turn"), [(OK, SAY), (interrupt("More?"), {"resume": "yes"})])
def test_a_denied_call_that_gets_its_result_in_a_later_run_is_doubted(play, end, turn):
    late = [METADATA, update(events.tool_message("refund")), checkpoint(ai("c", "Ok"))]
    record, _ = play("langgraph", Player(ASKED, [METADATA, end], late), SAY, DENY, turn)
    assert (record.outcome, record.denied_tools) == ("succeeded", ["refund"])


@pytest.mark.parametrize(("status", "doubted"), [("success", []), ("refunded", ["refund"])])
def test_a_verify_that_passes_settles_a_denial(serve, status, doubted):
    url = serve(paused_graph("refund").handle)
    verify = {"method": "GET", "url": url, "expect": [{"jmespath": f"status == '{status}'"}]}
    (record,), _ = perform(target_of("langgraph", url), {"turns": [SAY, DENY], "verify": [verify]})
    assert record.denied_tools == doubted


@pytest.mark.parametrize(
    ("asks", "made", "doubted"),
    [("Refund it?", [("cancel", True)], ["refund"]), ("Sure?", [], ["cancel", "refund"])],
)
def test_a_denial_does_not_hide_the_call_beside_it(play, asks, made, doubted):
    record, calls = play("langgraph", paused_graph("cancel", "refund", asks=asks), SAY, DENY)
    assert (calls, record.denied_tools) == (made, doubted)


@pytest.mark.parametrize(
    ("pause", "before", "rerun"),
    [
        (interrupt("Refund it?"), [], ["cancel"]),
        (interrupt("Refund it?"), [("updates", {"review": None})], []),
        (("updates", {"__interrupt__": []}), [], []),
    ],
)
def test_a_tool_in_the_node_that_was_interrupted_may_have_run_twice(play, pause, before, rerun):
    player = paused_graph("cancel", "refund")
    player.scripts[0][-1] = pause
    player.scripts[1][1:1] = before
    assert play("langgraph", player, SAY, {"resume": "approve"})[0].rerun_tools == rerun


def test_the_middleware_decides_each_call_by_itself(serve):
    calls = [{"id": order, "name": "refund", "args": {"order": order}} for order in "abcd"]
    message = ai("m") | {"tool_calls": calls}
    answers = [events.tool_message("a", status="error"), events.tool_message("b")]
    player = Player(
        [METADATA, update(message), interrupt({"action_requests": calls})],
        [
            METADATA,
            (
                "updates",
                {"HumanInTheLoopMiddleware.after_model": {"messages": [message, *answers]}},
            ),
            *(update(events.tool_message(order)) for order in "cd"),
            OK,
        ],
    )
    edit = {"type": "edit", "edited_action": {"name": "cancel", "args": {"id": "z"}}}
    decisions = [{"type": "reject"}, {"type": "respond"}, edit, {"type": "approve"}]
    turns = [SAY, {"resume": {"decisions": decisions}}]
    (record,), made = perform(target_of("langgraph", serve(player.handle)), {"turns": turns})
    made = [(call.tool, *call.args) for call in made if call.tool]
    assert (made, record.denied_tools) == ([("cancel", "id"), ("refund", "order")], [])


def test_a_chat_loop_gets_each_later_message_as_its_resume_value(play):
    def reply(*said):
        state = checkpoint(*(ai(text, text) for text in said), following=["human"])
        return [METADATA, state, interrupt({"prompt": "Ready for input"})]

    (shown,) = [each for each in blocks() if each.page == "agent-servers.md"]
    loop = {"input_interrupt": parse(shown.text)["target"]["input_interrupt"]}
    turns = [{"say": f"Say {text}", "expect": [{"equals": text}]} for text in "AB"]
    player = Player(reply("A"), reply("A", "B"), status="interrupted")
    assert play("langgraph", player, *turns, **loop)[0].outcome == "succeeded"
    assert player.runs[1]["command"] == {"resume": "Say B"}
    silent = Player(reply("A"), reply("A"))
    assert play("langgraph", silent, SAY, SAY, **loop)[0].outcome == "errored"
    assert "set `input_interrupt`" in play("langgraph", Player(reply("A")))[0].detail


@pytest.mark.parametrize(("usage", "uncounted"), [(events.used(3), 0), ({}, 2)])
def test_a_run_with_no_model_call_costs_nothing_if_the_graph_counts_tokens(play, usage, uncounted):
    asked = [METADATA, update(ai("a", "", "refund", **usage)), interrupt("Sure?")]
    record, _ = play("langgraph", Player(asked, [METADATA, OK]), SAY, DENY)
    assert record.uncounted_requests == uncounted


def test_the_tokens_of_a_run_with_an_agent_tool_are_unknown(play):
    call = events.adk(events.function_call("cancel", {"request": "Cancel it"}), output=3)
    record, _ = play("adk", Player([call, *RUNS["adk"][3:]]))
    assert (record.outcome, record.output_tokens) == ("succeeded", None)


def test_each_of_several_interrupts_gets_the_value(play):
    player = Player([METADATA, interrupt("A?", "i"), interrupt("B?", "j")], RUNS["langgraph"])
    play("langgraph", player, SAY, {"resume": "yes"})
    assert player.runs[1]["command"] == {"resume": {"i": "yes", "j": "yes"}}


ASKING = [
    events.ui_call("refund"),
    events.ui("tool-approval-request", toolCallId="refund", approvalId="p", signature="s"),
    events.ui("finish"),
]


@pytest.mark.parametrize(("second", "made"), [(503, []), ([CUT], [("refund", None)])])
def test_an_approved_call_may_have_run_only_if_its_run_began(play, second, made):
    assert play("ai-sdk", Player(ASKING, second), SAY, {"resume": "approve"})[1] == made


def test_a_call_that_runs_though_it_was_denied_is_counted(play):
    player = Player(ASKING, [events.ui_result("refund"), events.ui("finish")])
    assert play("ai-sdk", player, SAY, {"resume": "deny"}, history="last")[1] == [("refund", True)]
    (part,) = player.runs[1]["message"]["parts"]
    assert part["approval"] == {"id": "p", "signature": "s", "approved": False}
    assert "messages" not in player.runs[1]


def test_a_turn_can_branch_on_whether_the_agent_asked(play):
    branches = [{"when": {"jmespath": "approvals"}, "go": "yes"}, {"go": "end"}]
    turns = SAY | {"next": branches}, {"name": "yes", "resume": "approve"}
    for scripts in [RUNS["ai-sdk"]], [ASKING, [events.ui_result("refund"), events.ui("finish")]]:
        record, _ = play("ai-sdk", Player(*scripts), *turns)
        assert (record.outcome, len(record.turns)) == ("succeeded", len(scripts))


@pytest.mark.parametrize(
    ("target", "turns", "words"),
    [
        ({"kind": "http"}, [SAY, {"resume": "approve"}], "needs a target of kind langgraph"),
        ({"kind": "ai-sdk"}, [SAY, {"resume": "yes"}], "expected approve or deny"),
        ({"kind": "langgraph"}, [{"resume": "approve"}], "put a `say` turn before"),
        ({"kind": "langgraph"}, [SAY | {"resume": "approve"}], "do not go together"),
        ({"kind": "langgraph"}, [SAY, {"resume": {"a": "{{ b }}"}}], 'unknown variable "b"'),
        ({"kind": "langgraph", "body": {"stream_mode": []}}, [SAY], 'fills in "stream_mode"'),
        ({"kind": "langgraph", "body": {"input": {"messages": []}}}, [SAY], 'fills in "messages"'),
        ({"kind": "adk", "app": "a", "user": "{{ b }}"}, [SAY], 'unknown variable "b"'),
    ],
)
def test_a_mistake_in_the_profile_is_refused(target, turns, words):
    profile = {
        "target": target | {"url": "http://127.0.0.1:1"},
        "tasks": [{"name": "t", "turns": turns}],
        "stages": [{"name": "s", "users": 1, "tasks": 1}],
    }
    with pytest.raises(BadInput, match=f"p.yaml.*{words}"):
        load(Source("p.yaml", json.dumps(profile), "."))


def test_a_write_that_a_node_keeps_out_of_the_state_is_perhaps_made(play):
    model = {"response_metadata": {"model_name": "m"}}
    calling = "messages", [ai("a", "", "Route", "cancel", **model), {}]
    record, calls = play("langgraph", Player([METADATA, calling, checkpoint(ai("b", "Done."))]))
    assert (record.outcome, calls) == ("succeeded", [("cancel", None)])
