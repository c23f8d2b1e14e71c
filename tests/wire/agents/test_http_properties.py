"""Seeded streams and damaged streams, cut and split at random, through the http reader."""

import json
from random import Random

import msgspec
import pytest

from loadgen.targets.core.requests import encode_json
from loadgen.wire.agents.http import AgentReader
from tests.wire.reading import JSON, SSE, TIMES, read

WORDS = ["a", " b", "é", "😀", "\u2028", "\n", "\r\n", '"', "\\", "}", "data: ", "[DONE]", "NaN"]
DAMAGE = [
    b"\n", b"\r", b"\n\n", b"data:", b"event: error\n", b"event: ping\n", b":", b"{", b"}", b"[",
    b'"', b"\\ud83d", b"\xff", b"\xed\xa0\xbd", b"\xef\xbb\xbf", b"\x1e", b"\0", b"NaN", b"1e999",
    b"[DONE]", b"null", b" ", b"9" * 30,
]  # fmt: skip
LABELS = {
    "sse": [SSE, "text/plain", ""],
    "lines": [JSON, "application/x-ndjson", "text/plain", SSE],
    "whole": [JSON, "text/plain; charset=latin-1", "application/jsonl"],
}
PATHS = {"answer": "k == 'say' && t", "done": "end", "output_tokens": "n", "save": {"id": "id"}}
OTHER_PATHS = [{}, {"answer": "t"}, {"answer": "@", "cumulative": True}, {"done": "event:end"}]


def story(framing, random):
    """A good reply: its bytes, its label and its answer."""
    pieces = ["x", *random.choices(WORDS, k=random.randrange(5))]
    events = [{"k": "say", "t": piece} for piece in pieces]
    events.insert(random.randrange(len(events)), {"k": "step", "t": "no", "id": "c", "p": 1e999})
    events.append({"end": True, "n": 7})
    if framing == "whole":
        events = [{"k": "say", "t": "".join(pieces), "id": "c", "end": True, "n": 7}]
    indent = None if framing == "lines" else random.choice([None, 1])
    texts = [json.dumps(each, ensure_ascii=random.random() < 0.5, indent=indent) for each in events]
    if framing == "sse":
        field = random.choice(["data: ", "data:"])
        heads = ["", "", ": hello\n", "event: step\n", "id: 1\n"]
        texts = [random.choice(heads) + field + t.replace("\n", "\n" + field) + "\n" for t in texts]
    ending = random.choice(["\n", "\r\n", "\r"] if framing == "sse" else ["\n", "\r\n"])
    text = random.choice(["", "\n", "\ufeff"]) + "".join(each + "\n" for each in texts)
    return text.replace("\n", ending).encode(), random.choice(LABELS[framing]), "".join(pieces)


def split(body, random):
    cuts = sorted(random.choices(range(len(body) + 1), k=random.choice([1, 3, 40])))
    return [body[start:end] for start, end in zip([0, *cuts], [*cuts, len(body)], strict=True)]


def outcome(paths, reads, label):
    reply = read(AgentReader(**paths), reads, label)
    encode_json([reply.text, reply.data, reply.saved, reply.error])  # all of it can be stored
    return msgspec.structs.replace(reply, **TIMES)


def check_good_reply(framing, random):
    body, label, answer = story(framing, random)
    reply = outcome(PATHS, split(body, random), label)
    assert (reply.text, reply.error, reply.saved, reply.usage.output) == (
        answer,
        None,
        {"id": "c"},
        7,
    )
    cut = body[: random.randrange(len(body.rstrip()))]
    assert outcome(PATHS, split(cut, random), label).error, cut


def check_damaged_reply(framing, random):
    body, label, _ = story(framing, random)
    for _ in range(random.randint(1, 4)):
        at = random.choice([0, random.randrange(len(body) + 1), random.randrange(len(body) + 1)])
        body = body[:at] + random.choice(DAMAGE) + body[at + random.choice([0, 0, 1, 9]) :]
    paths = random.choice([PATHS, *OTHER_PATHS])
    assert outcome(paths, split(body, random), label) == outcome(paths, [body], label), body


@pytest.mark.parametrize("check", [check_good_reply, check_damaged_reply])
@pytest.mark.parametrize("framing", LABELS)
def test_splits_change_nothing_and_no_cut_reply_is_a_success(check, framing):
    for seed in range(400):
        check(framing, Random(seed))
