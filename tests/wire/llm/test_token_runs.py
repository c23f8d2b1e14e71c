"""A run of tokens that is decoded at once gives what its events give one by one."""

from random import Random

from loadgen.wire.core.reply import Usage
from loadgen.wire.llm import openai_server
from loadgen.wire.llm.openai import ChatReader, _text_of_token
from loadgen.wire.llm.token_runs import leading_tokens

TEXTS = ["word ", "a\\", '"', '","', "\n\n", "é語😀", '"content":"', "data: ", "\u2028"]
DAMAGE = [b"\\", b'"', b'","', b"\n", b"\r", b"\n\n", b"\xff", b"\\ud83d", b'","x":"', b"}", b""]


def read(opening, reads):
    reader = ChatReader()
    reader.start(200, "text/event-stream")
    for data in (opening, *reads):
        reader.feed(data, 1.0)
    return reader.finish()


def test_a_run_is_taken_up_to_the_closing_events():
    texts = ["one", ' "two"\n', " 語"]
    stream = openai_server.stream("m", texts, [], Usage(1, 3))
    data = b"".join(stream.tokens) + stream.closing
    assert leading_tokens(data, _text_of_token) == (texts, stream.closing)


def test_damaged_or_not_it_reads_as_it_does_in_small_pieces():
    failures = 0
    for seed in range(400):
        random = Random(seed)
        texts = random.choices(["word ", random.choice(TEXTS)], k=20)
        stream = openai_server.stream("m", texts, [], Usage(1, 20))
        opening, *events = stream.tokens
        for _ in range(seed % 3):
            place = random.randrange(len(events))
            event = events[place]
            text_at = event.index(b'"content":"') + 11 if b'"content":"' in event else 0
            at = random.choice([text_at, text_at + 5, random.randrange(len(event))])
            events[place] = event[:at] + random.choice(DAMAGE) + event[at:]
        data = b"".join(events) + stream.closing
        whole = read(opening, [data])
        assert whole == read(opening, [data[at : at + 50] for at in range(0, len(data), 50)]), seed
        if seed % 3 == 0:
            assert (whole.text, whole.deltas, whole.failure) == ("".join(texts), 20, None)
        failures += whole.failure is not None
    assert failures > 50
