import json
from datetime import UTC, datetime, timedelta, timezone
from itertools import pairwise
from random import Random

import pytest

from loadgen.errors import BadInput
from loadgen.profile.files.traces import read_trace
from loadgen.profile.load import Source, load
from loadgen.profile.models.stages import Replay, Stage
from loadgen.workload.arrivals import length_s
from loadgen.workload.replay import TraceRow
from tests.harness import profile_for

AZURE, MOONCAKE = "azure2023_code_first2000.csv", "mooncake_conversation_first1000.jsonl"


def trace(text, **options):
    return read_trace(Replay.model_validate({"trace": "t"} | options), text)


def stage(say="Hello", **spec):
    spec = {"name": "s", "arrivals": {"trace": "t", "speed": 2, "unit": "s"}} | spec
    profile = profile_for("http://127.0.0.1:1", [spec])
    profile["tasks"] = [{"name": "t", "turns": [{"say": say}]}]
    files = {"t": "time,input_tokens\n10,1\n12,1\n12,1\n18,1\n22,1\n"}
    return load(Source("p.yaml", json.dumps(profile), ".", files)).profile.stages[0]


def test_the_azure_trace_gives_its_known_figures(public_data):
    found = trace((public_data / AZURE).read_text())
    assert (len(found.offsets_s), found.offsets_s[-1]) == (2000, 853.079347)
    assert (sum(found.input_tokens), sum(found.output_tokens)) == (3_973_157, 59_024)
    assert max(b - a for a, b in pairwise(found.offsets_s)) == pytest.approx(173.5, abs=0.05)


def test_the_mooncake_trace_gives_its_known_figures_and_its_prefix_reuse(public_data):
    found = trace((public_data / MOONCAKE).read_text())
    assert (found.offsets_s[-1], len(set(found.offsets_s))) == (330, 111)
    assert (sum(found.input_tokens), sum(found.output_tokens)) == (13_732_944, 349_357)
    ids = [each for row in found.blocks for each in row]
    assert (len(ids), len(ids) - len(set(ids))) == (27_305, 5_791)
    prompts = [TraceRow(found, place, "run", str(place)).prompt.split() for place in range(40)]
    assert list(map(len, prompts)) == found.input_tokens[:40]
    assert len({tuple(words[:512]) for words in prompts}) == len({r[0] for r in found.blocks[:40]})


def test_equal_blocks_give_equal_text_within_a_run_only():
    rows = [(0, 1100, [1, 2, 3]), (5, 1030, [1, 2, 4]), (9, 600, []), (9, 600, [])]
    keys = ("timestamp", "input_length", "hash_ids")
    found = trace(json.dumps([dict(zip(keys, row, strict=True)) for row in rows]))
    one, two, three, four = (TraceRow(found, n, "a", str(n)).prompt.split() for n in range(4))
    assert [len(one), len(two), len(three)] == [1100, 1030, 600]
    assert one[:1024] == two[:1024]
    assert one[1024:1030] != two[1024:]
    assert three[:20] != four[:20]
    assert TraceRow(found, 0, "b", "0").prompt.split()[:20] != one[:20]


SPELLINGS = [
    lambda t: f"{t:%Y-%m-%d %H:%M:%S.%f}0",
    lambda t: f"{t:%Y-%m-%dT%H:%M:%S,%f}Z",
    lambda t: t.astimezone(timezone(timedelta(hours=t.second % 5))).isoformat(),
    lambda t: f"{t:%d.%m.%Y %H:%M:%S,%f}",
    lambda t: f"{t:%m/%d/%Y %I:%M:%S.%f %p}",
    lambda t: f"{t:%d/%m/%Y %H:%M:%S.%f}",
    lambda t: f"{t:%Y/%m/%d %H:%M:%S.%f} EST",
    lambda t: f"{t:%a, %d %b %Y %H:%M:%S.%f} GMT",
    lambda t: f"{t.timestamp():.3f}",
    lambda t: f"{t.timestamp():.3f}".replace(".", ","),
    lambda t: str(round(t.timestamp() * 1000)),
    lambda t: str(round(t.timestamp() * 1000) * 10**6),
]


def test_times_in_any_spelling_and_order_give_the_same_offsets_or_ask_for_the_date_order():
    for seed in range(240):
        random, spell = Random(seed), SPELLINGS[seed % len(SPELLINGS)]
        start = datetime(2024, 1, 1, tzinfo=UTC) + timedelta(seconds=random.randrange(10**8))
        offsets_ms = [0, *random.sample(range(1, random.choice([10**4, 10**8, 10**10])), 5)]
        random.shuffle(offsets_ms)
        rows = [f"{spell(start + timedelta(milliseconds=ms))};{ms % 999}" for ms in offsets_ms]
        text = "\n".join(["Time Stamp;input tokens", *rows])
        try:
            found = trace(text)
        except BadInput as error:
            assert "dates: day-first" in str(error), seed
            found = trace(text, dates="month-first" if "M;" in text else "day-first")
        assert found.offsets_s == [ms / 1000 for ms in sorted(offsets_ms)], seed
        assert found.input_tokens == [ms % 999 for ms in sorted(offsets_ms)], seed


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Timestamp,Model,Request tokens,Response tokens\n5,a,1,2\n7,a,1,2", {}),
        ("offset_ms\n0\n2000", {}),
        ("Date,Time\n2024-01-01,23:59:59\n2024-01-02,00:00:01", {}),
        ("time,sent\nx,0\ny,2000000", {"column": "Sent", "unit": "us"}),
    ],
)
def test_other_layouts(text, options):
    assert trace(text, **options).offsets_s == [0, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time\n0\n500", "t:2: .* unknown unit; add `unit: s`"),
        ("time\n01/02/2024 10:00:00\n02/02/2024 10:00:00", "t:2: .* the day or the month"),
        ("time\n13/02/2024 10:00:00\n02/14/2024 10:00:00", "t:3: .* not a date"),
        ("time\n17:03.9\n17:04.1", "t:2: .* not a date"),
        ("time\n2024-01-01 10:00:00Z\n2024-01-01 11:00:00", "t:3: .* time zone"),
        ("time\n1/13/2024 10:00\n1/13/2024 10:00\n1/13/2024 10:01", "has no seconds"),
        ("time\n1.70016E+12\n1.70017E+12", "t:2: .* rounded by a spreadsheet"),
        ("time_s\n1700000000\n0", "t:3: .* 54 years before"),
        ("time_s,input_tokens\n1,5\n2,", 't:3: has no "input_tokens"'),
        ("time_s,input_tokens\n1,5\n2,-1", "t:3: .* whole number"),
        ('time_s,input_length,hash_ids\n1,32,"[1,2,3]"\n2,1,[]', "t:2: 3 blocks of 512"),
        ("when,who\n1,2", "no column of times; name it with `column`"),
        ("time_s\n1\n1", "two different times"),
        ("time_s\n", "two different times"),
    ],
)
def test_an_unclear_trace_is_refused_with_the_mend(text, message):
    with pytest.raises(BadInput, match=message):
        trace(text)


@pytest.mark.parametrize(
    ("spec", "tasks", "lasts_s"),
    [({}, 5, 7.5), ({"duration": "4s"}, 3, 4), ({"duration": "1h"}, 5, 7.5), ({"tasks": 2}, 2, 4)],
)
def test_a_replay_is_an_open_stage_that_needs_no_file_once_stored(spec, tasks, lasts_s):
    loaded = stage(**spec)
    stored = Stage.model_validate(loaded.model_dump(mode="json", exclude_none=True))
    assert stored == loaded
    assert (stored.tasks, length_s(stored, 0), stored.rate) == (tasks, lasts_s, tasks / lasts_s)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"rate": 5}, "sets its own rate"),
        ({"users": 5}, "users set their own pace"),
        ({"trials": 2}, "remove `trials`"),
        ({"say": "{{ trace.output_tokens }}"}, 't gives no "trace.output_tokens"'),
        ({"faults": [{"dependency": "agent", "kind": "reset", "after": "9s"}]}, "has ended"),
    ],
)
def test_what_does_not_go_with_a_replay_is_refused(spec, message):
    with pytest.raises(BadInput, match=message):
        stage(**spec)


def hashed(times, size, **columns):
    """Rows with Mooncake's columns, whose prompts all start with the same two blocks."""
    rows = []
    for n, time in enumerate(times):
        ids = [0, 1, *range(100 * n + 2, 100 * n + 4 + n)]
        length = len(ids) * size - 3
        rows.append({"timestamp": time, "input_length": length, "hash_ids": ids} | columns)
    return "\n".join(map(json.dumps, rows))


def test_bailian_traces_are_in_seconds_and_blocks_of_16_tokens():
    found = trace(hashed([0.114, 1.114, 3.614], 16, chat_id=1, parent_chat_id=-1))
    assert found.offsets_s == [0, 1, 3.5]
    one, two = (TraceRow(found, n, "a", str(n)).prompt.split() for n in range(2))
    assert (len(one), len(two), one[:32]) == (61, 77, two[:32])
    assert one[32:48] != two[32:48]


@pytest.mark.parametrize(
    "text",
    [
        hashed([0.114, 1.114, 100.614], 512),
        hashed([0, 1, 3], 512),
        hashed([0, 100, 300], 16),
        hashed([0, 100, 300], 512, parent_chat_id=-1),
    ],
    ids=["decimals", "too fast for milliseconds", "other blocks", "other columns"],
)
def test_mooncakes_columns_alone_do_not_mean_milliseconds(text):
    with pytest.raises(BadInput, match="add `unit: s`"):
        trace(text)
    assert trace(text, unit="s").offsets_s[1] >= 1


@pytest.mark.parametrize(("gap", "warned"), [(30, 1), (300, 0)])
def test_a_guess_of_milliseconds_that_gives_a_high_rate_is_told(gap, warned):
    warnings = []
    read_trace(Replay(trace="t"), hashed([0, gap, 2 * gap], 512), warnings.append)
    assert (
        sum("33.3 rows a second. Add `unit`" in each for each in warnings)
        == len(warnings)
        == warned
    )


def test_decimals_are_milliseconds_where_seconds_would_leave_minutes_between_rows():
    warnings = []
    found = read_trace(Replay(trace="t"), hashed([0, 300.5, 1000], 512), warnings.append)
    assert found.offsets_s == [0, 0.3005, 1]
    assert "read as milliseconds" in warnings[0]


def test_a_row_whose_blocks_are_not_like_the_others_is_named():
    odd = json.dumps({"timestamp": 9, "input_length": 900, "hash_ids": [1, 2]})
    with pytest.raises(BadInput, match="t:4: 2 blocks of 16 tokens do not fit its 900"):
        trace(hashed([0, 1, 2], 16) + "\n" + odd, unit="s")
