import json
import os
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loadgen.wire.core.sse import BOM, Decoder, encode
from tests.wire.reading import splits

quick = settings(derandomize=True, deadline=None, max_examples=150, database=None)
FRAGMENTS = [b"data: ", b"data:", b"data", b"event: e", b":", b"x", b" ", b"\n", b"\r", BOM]
FRAGMENTS += [b"\n\n", b"data: x\n\n"]


def decode(reads, **options):
    decoder = Decoder(**options)
    return [event for data in reads for event in decoder.feed(data)]


def by_the_standard(body):
    events, name, data = [], "", ""
    for line in re.split("\r\n|\r|\n", body.decode("utf-8-sig"))[:-1]:
        field, value = re.fullmatch("([^:]*):? ?(.*)", line).groups()
        if not line:
            events += [(name or "message", data[:-1].encode())] if data else []
            name = data = ""
        name = value if field == "event" else name
        data += value + "\n" if field == "data" else ""
    return events


def test_the_public_cases_hold_at_every_split():
    if not (folder := os.environ.get("LOADGEN_PUBLIC_DATA")):
        pytest.skip("LOADGEN_PUBLIC_DATA does not name the folder of public test data")
    cases = json.loads(Path(folder, "wpt_eventsource_cases.json").read_bytes())
    assert len(cases) == 15
    for case in cases:
        expected = [(each["event"], each["data"].encode()) for each in case["events"]]
        for reads in splits(case["body"].encode()):
            assert decode(reads) == expected, case["name"]


@quick
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=25))
def test_any_stream_reads_as_the_standard_says(fragments):
    body = b"".join(fragments)
    expected = by_the_standard(body)
    for reads in [fragments, *splits(body)]:
        assert decode(reads) == expected


@quick
@given(st.binary(), st.sampled_from([None, "named"]))
def test_what_is_encoded_is_read_back(data, name):
    assert decode([encode(data, name)]) == [(name or "message", re.sub(b"\r\n?", b"\n", data))]


def test_a_named_event_without_data_is_delivered_only_on_request():
    assert decode([b"event: end\n\n"]) == []
    assert decode([b"event: end\n\n"], keep_bare=True) == [("end", b"")]


@pytest.mark.parametrize(
    ("tail", "unfinished"),
    [(b"", None), (b": pi", None), (b"da", b""), (b"event: e\n", b""), (b"data: a\n", b"a")],
)
def test_an_event_cut_short_is_noticed(tail, unfinished):
    decoder = Decoder()
    decoder.feed(b"data: 1\n\n" + tail)
    assert decoder.unfinished() == unfinished


@pytest.mark.parametrize("ends", [b"\n \n \n", b"\r\n \r\n \r\n", b"\r \r \r\n", b"\n \r \n"])
def test_a_read_of_one_named_event_gives_what_its_single_bytes_give(ends):
    data = b"event: a%bdata: 1%b%b" % tuple(ends.split(b" "))
    whole, bytewise = Decoder(), Decoder()
    assert whole.feed(data) == [event for byte in data for event in bytewise.feed(bytes([byte]))]
    assert whole.feed(b"data: 2\n\n") == bytewise.feed(b"data: 2\n\n")
