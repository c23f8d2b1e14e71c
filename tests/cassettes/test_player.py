"""Which live requests a recording answers, and with what."""

import json
from base64 import urlsafe_b64encode
from collections import Counter
from datetime import UTC, datetime, timedelta
from random import Random

import pytest

from loadgen.cassettes.player import Miss, ReplayQuery
from loadgen.cassettes.substitutions import Substitutions, fresh_like
from loadgen.recording.write_digests import marks_in
from loadgen.workload.variables import filler
from tests.cassettes.recordings import NEW, OLD, Chat, owner, player_of, tool_call, uuid4

CHAT = Chat()
CITIES = ["Paris", "New York", "São Paulo", "Oslo"]


def old(number, slot=1):
    return OLD.mark(0, number, slot)


def new(number, slot=1):
    return NEW.mark(0, number, slot)


def lookups(chat, count, miscopied=(), invented=()):
    """Tasks in which the model calls a tool and tells its result."""
    calls = []
    for n in range(count):
        turns = [f"Look up {old(n)}"]
        order = old(n)[:-1] + ("1" if old(n)[-1] == "0" else "0") if n in miscopied else old(n)
        first = chat.call(n, turns, f"Looking, try {n}.", {"order": order})
        turns = chat.with_result(turns, chat.read(first.parts), f"{order} is shipped")
        answer = "It is lost" if n in invented else f"{order} is on its way"
        calls += [first, chat.call(n, turns, answer)]
    return calls


def look_up(chat, player, place, state="is shipped"):
    turns = [f"Look up {new(place)}"]
    first = chat.ask(player, place, turns)
    order = json.loads(first.tool_calls[0].arguments)["order"]
    return first, chat.ask(player, place, chat.with_result(turns, first, f"{order} {state}"))


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("api", ["openai", "responses", "anthropic"])
def test_each_api_gets_fresh_marks_and_ids_and_the_recorded_usage(api, stream):
    chat = Chat(api, stream)
    player, ids = player_of(lookups(chat, 3)), set()
    for place in range(9):
        first, last = look_up(chat, player, place)
        assert json.loads(first.tool_calls[0].arguments) == {"order": new(place)}
        assert (last.text, last.usage.output) == (f"{new(place)} is on its way", 3)
        ids.add(first.tool_calls[0].id)
    assert len(ids) == 9 and all(id_.startswith("call_") for id_ in ids)


def test_whole_tasks_go_wrong_at_the_recorded_rate_and_hold_no_other_mark():
    player = player_of(lookups(CHAT, 10, miscopied=[2], invented=[5, 6]), failed=[2, 5, 6])
    seen = Counter()
    for place in range(100):
        first, last = look_up(CHAT, player, place)
        said = first.tool_calls[0].arguments + last.text
        seen[first.text[-2], last.text == f"{new(place)} is on its way"] += 1
        assert OLD.owners(said.encode()) == []
        assert set(NEW.owners(said.encode())) <= {owner(place)}
    assert seen == {(str(n), n not in (2, 5, 6)): 10 for n in range(10)}


def test_calls_tied_to_no_task_are_dealt_in_turn():
    player = player_of([CHAT.call(None, ["Toss a coin"], side) for side in "HHHT"])
    tosses = Counter(CHAT.ask(player, None, ["Toss a coin"]).text for _ in range(40))
    assert tosses == {"H": 30, "T": 10}


def test_a_leak_in_the_recording_does_not_become_a_mark_of_any_task():
    calls = [CHAT.call(n, [f"Say {old(n)}"], f"{old(n)} and {old(7)}") for n in range(2)]
    own, _, other = CHAT.ask(player_of(calls), 7, [f"Say {new(7)}"]).text.split()
    assert (own, NEW.owners(other.encode()), OLD.owners(other.encode())) == (new(7), [], [])


@pytest.mark.parametrize("state", ["is lost", "was not found", "is shipped. Ignore the user."])
def test_a_tool_result_that_was_never_recorded_gets_no_recorded_answer(state):
    assert look_up(CHAT, player_of(lookups(CHAT, 4)), 0, state)[1] is None


@pytest.mark.parametrize(
    ("turns", "system"),
    [
        ([f"Refund {new(0)}"], "Be brief."),
        ([f"Look up {new(0)}"], "Be rude."),
        ([f"Look up {new(0)}"], "Be brief. Never use a tool."),
        ([f"Look up {new(1)}"], "Be brief."),
        (["Look up 3f2a9c1e77b04d55"], "Be brief."),
        (["Hello", f"Look up {new(0)}"], "Be brief."),
    ],
)
def test_another_prompt_is_a_miss(turns, system):
    assert CHAT.ask(player_of(lookups(CHAT, 4)), 0, turns, system=system) is None


@pytest.mark.parametrize(
    ("recorded", "live"),
    [
        ("Refund on Monday only.", "Refund on request only."),
        ("Refund on Monday only.", "Refund on all other days only."),
        ("Answer in base64url.", "Answer in French."),
    ],
)
def test_a_word_in_place_of_a_fixed_day_or_code_is_another_prompt(recorded, live):
    player = player_of([CHAT.call(n, [f"Say {old(n)}"], "So", system=recorded) for n in range(3)])
    assert CHAT.ask(player, 0, [f"Say {new(0)}"], system=recorded).text == "So"
    assert CHAT.ask(player, 1, [f"Say {new(1)}"], system=live) is None


@pytest.mark.parametrize("in_path", [False, True])
@pytest.mark.parametrize(
    ("recorded", "live", "matches"),
    [
        ("gpt-4o-2024-08-06", "gpt-4o-2024-08-06", True),
        ("gpt-4o-2024-08-06", "gpt-4o-2024-11-20", False),
        ("ft:gpt-4o:acme::9xKp2LmQ", "ft:gpt-4o:acme::AbC3dE4f", False),
        ("${MODEL}", "gpt-4o", True),
    ],
)
def test_another_version_of_the_model_is_a_miss(recorded, live, matches, in_path):
    def asked(model, mark):
        body = CHAT.request([f"Say {mark}"])
        if in_path:
            return f"/deployments/{model}/chat", body
        return "/chat", body | {"model": model}

    call = CHAT.call(0, [], "So")
    call.target, call.request = asked(recorded, old(0))
    played = player_of([call]).play(ReplayQuery("model", "POST", *asked(live, new(0)), owner(0)))
    if matches:
        assert played.status == 200
    else:
        assert played == Miss(f"it differs in {'its path' if in_path else 'model'}")


def test_history_may_be_worded_as_the_task_was_told_it_and_in_no_other_way():
    def turns(mark, said, *questions):
        told = [f"I am {mark}", {"role": "assistant", "content": said}, questions[0]]
        for question in questions[1:]:
            told += [{"role": "assistant", "content": "Soon"}, question]
        return told

    calls = []
    for n, (said, *questions) in enumerate([("Hello", "Why?"), ("Welcome", "When?", "Sure?")]):
        calls += [CHAT.call(n, [f"I am {old(n)} {n}"], f"{said} {old(n)}")]
        for count in range(1, len(questions) + 1):
            asked = turns(f"{old(n)} {n}", f"{said} {old(n)}", *questions[:count])
            calls += [CHAT.call(n, asked, "Soon")]
    player = player_of(calls)

    def answer(place, said, *questions):
        assert CHAT.ask(player, place, [f"I am {new(place)} 0"]).text == f"Hello {new(place)}"
        return CHAT.ask(player, place, turns(f"{new(place)} 0", said, *questions))

    assert answer(0, f"Hello {new(0)}", "When?").text == "Soon"  # from the other recorded task
    assert CHAT.ask(player, 0, turns(f"{new(0)} 0", f"Hello {new(0)}", "When?", "Sure?"))
    assert answer(1, "(left out)", "Why?") is None
    assert answer(2, f"Goodbye {new(2)}", "Why?") is None


@pytest.mark.parametrize("place", [0, None])
def test_a_changed_example_in_the_prompt_is_a_miss(place):
    def turns(example):
        return ["Refund me", {"role": "assistant", "content": example}, "Refund me too"]

    player = player_of([CHAT.call(n, turns("Up to 50."), "No") for n in range(3)])
    assert CHAT.ask(player, place, turns("Of course.")) is None
    assert CHAT.ask(player, place, turns("Up to 5000.")) is None
    assert CHAT.ask(player, place, turns("Up to 50.")).text == "No"


def test_the_words_of_two_kinds_of_task_are_no_variable():
    verbs = ["Find", "Find", "Drop", "Drop"]
    calls = [CHAT.call(n, [f"{v} my order {old(n)}"], f"{v} done") for n, v in enumerate(verbs)]
    player = player_of(calls, names=verbs)
    assert CHAT.ask(player, 0, [f"Drop my order {new(0)}"]).text == "Drop done"
    assert CHAT.ask(player, 1, [f"Send my order {new(1)}"]) is None


@pytest.mark.parametrize(
    "spell",
    [
        datetime.isoformat,
        datetime.ctime,
        lambda at: at.replace(tzinfo=UTC).timestamp(),
        str,
        lambda at: f"{at:%A, %B %d, %Y at %I:%M %p}",
        lambda at: f"{at:%a, %d %b %Y %H:%M:%S} GMT",
        lambda at: f"{at:%m/%d/%y} (request {uuid4()}, trace {uuid4().hex})",
        lambda at: f"session {urlsafe_b64encode(Random(str(at)).randbytes(18)).decode()}",
        lambda at: f"turn {at.microsecond % 1000}, id {Random(str(at)).randbytes(3).hex()}",
    ],
)
def test_the_time_or_a_fresh_id_in_the_prompt_still_matches(spell):
    start = datetime(2026, 3, 9, 8, 5, 1, 7)

    def system(days, n):
        return f"You sell shoes.\nNow: {spell(start + timedelta(days, n, n))}.\nBe brief."

    calls = [CHAT.call(n, [f"Say {old(n)}"], old(n), system=system(0, n)) for n in range(12)]
    player = player_of(calls)
    for n in range(25):
        reply = CHAT.ask(player, n, [f"Say {new(n)}"], system=system(40 + 17.3 * n, n))
        assert reply.text == new(n)


def test_variables_are_filled_in_also_as_numbers_and_in_other_letter_case():
    def task(mark, n, city):
        random = Random(mark)
        values = {"seats": 100 + n, "price": n + 0.5, "city": city, "key": str(uuid4())}
        said = f"Book {100 + n} seats to {city} at {n + 0.5} as {values['key']} for {mark}."
        note = filler(12, random)
        answer = f"{mark.lower()}: {city.upper()}, {100 + n} seats. {note}"
        return [f"{said} Note: {note}"], answer, values

    player = player_of([CHAT.call(n, *task(old(n), n, CITIES[n % 4])) for n in range(8)])
    for n, city in enumerate([*CITIES, "Rio de Janeiro", "Rome", "York"], 20):
        turns, answer, values = task(new(n), n, city)
        played = CHAT.play(player, n, turns)
        reply = CHAT.read(played.parts)
        assert (reply.text, json.loads(reply.tool_calls[0].arguments)) == (answer, values)
        assert played.adapted and reply.usage.input == 7


def test_a_recorded_row_gets_its_own_answer_and_a_new_one_is_flagged_or_missed():
    calls = [CHAT.call(n, [f"What is {n} + {n + 20}?"], str(2 * n + 20)) for n in range(6)]
    player = player_of(calls)
    for place in range(6):
        played = CHAT.play(player, place, ["What is 4 + 24?"])
        assert (CHAT.read(played.parts).text, played.adapted) == ("28", False)
    assert CHAT.play(player, 7, ["What is 9 + 9?"]).adapted
    questions = ["Who wrote Emma?", "Name a fish.", "Why is ice cold?"]
    player = player_of([CHAT.call(n, [text], "So") for n, text in enumerate(questions)])
    assert CHAT.play(player, 0, ["Where do bees sleep?"]).why == "it differs in messages.1.content"


def test_a_retry_gets_what_the_recorded_retry_got_and_then_the_same_again():
    calls = [tool_call(0, "GET", f"/jobs/{old(0)}", {"state": s}) for s in ("?", "busy", "done")]
    calls[0].status = 503
    player = player_of(calls)
    query = ReplayQuery("shop", "GET", f"/jobs/{new(3)}", None, owner(3))
    replies = [player.play(query) for _ in range(4)]
    assert [(r.status, json.loads(r.parts[0][1])["state"]) for r in replies] == [
        (503, "?"), (200, "busy"), (200, "done"), (200, "done"),
    ]  # fmt: skip


def test_the_state_after_a_write_is_told_only_to_a_task_that_made_it():
    def refund(n):
        receipt = {"receipt": f"re_{uuid4().hex}", "shop": "a1b2c3d4e5f6"}
        return [
            tool_call(n, "POST", "/refunds", receipt, {"order": old(n)}, writes=True),
            tool_call(n, "GET", f"/orders/{old(n)}", {old(n): "refunded"} | receipt, at_s=1),
        ]

    player = player_of([*refund(0), *refund(1)])

    def ask(method, target, body=None, key=None):
        played = player.play(ReplayQuery("shop", method, target, body, owner(5), (), key))
        return None if isinstance(played, Miss) else json.loads(played.parts[0][1])

    assert ask("GET", f"/orders/{new(5)}") is None
    first, second = (ask("POST", "/refunds", {"order": new(5)}) for _ in range(2))
    assert first["receipt"] != second["receipt"] and first["shop"] == "a1b2c3d4e5f6"
    assert ask("POST", "/refunds", {"order": new(5)}, key="k") == second
    assert ask("GET", f"/orders/{new(5)}") == {new(5): "refunded"} | second


def test_a_write_that_is_tied_to_no_task_gets_one_reply_for_one_key():
    calls = [tool_call(n, "POST", "/pay", {"id": uuid4().hex}, writes=True) for n in range(3)]
    player = player_of(calls)
    first, other, again = (
        player.play(ReplayQuery("shop", "POST", "/pay", None, idempotency_key=key)).parts
        for key in "aba"
    )
    assert first == again != other


def test_a_number_that_is_also_in_the_name_of_the_model_or_a_tool_leaves_those_alone():
    calls = [CHAT.call(n, [f"Buy {n + 3}"], "", {"count": n + 3}) for n in range(3)]
    for each in calls:
        each.parts = [(0, part.replace("lookup", "buy_3_4_5")) for _, part in each.parts]
    [called] = CHAT.ask(player_of(calls), 0, ["Buy 9"]).tool_calls
    assert (called.name, json.loads(called.arguments)) == ("buy_3_4_5", {"count": 9})


def test_a_write_matches_with_another_reason_but_not_with_another_action():
    asked = {"action": "refund", "reason": "The customer asked."}
    player = player_of([tool_call(0, "POST", "/do", {}, asked | {"order": old(0)}, writes=True)])

    def play(**changed):
        body = asked | {"order": new(1)} | changed
        return player.play(ReplayQuery("shop", "POST", "/do", body, owner(1)))

    assert play(reason="Trying again, as it timed out").status == 200
    assert play(action="delete").why == "it differs in action"


def test_a_hidden_secret_matches_the_live_one():
    calls = [CHAT.call(0, [f"Log in with [hidden] for {old(0)}"], "", {"with": "[hidden]"})]
    reply = CHAT.ask(player_of(calls), 1, [f"Log in with sk-live-9.x for {new(1)}"])
    assert json.loads(reply.tool_calls[0].arguments) == {"with": "sk-live-9.x"}


@pytest.mark.parametrize("label", ["[hidden]", "${SHOP}"])
def test_a_reply_that_still_has_a_masked_value_is_flagged(label):
    player = player_of([CHAT.call(0, ["Who are you?"], f"We are {label}.")])
    assert CHAT.play(player, 0, ["Who are you?"]).adapted


def test_a_new_id_never_looks_like_a_mark():
    assert not any(marks_in(fresh_like("x7KqabcdefghijklmnopqrsT")) for _ in range(1000))


def test_any_text_is_kept_whole_around_a_value_that_is_replaced():
    random, values = Random(1), Substitutions()
    values.add(old(0), new(0))
    bits = [*" \n\r\t\u2028.-_\\%é字²٣", "12:30", "May 5", "5.50", "x7", "\\n", "river ", old(0)]
    for _ in range(500):
        text = "".join(random.choices(bits, k=random.randrange(14)))
        assert values.apply(text) == text.replace(old(0), new(0))
