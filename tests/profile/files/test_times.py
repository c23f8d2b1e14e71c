import csv
import io
import math
import os
from datetime import UTC, datetime, timedelta
from random import Random
from zoneinfo import ZoneInfo

import pytest

from loadgen.errors import BadInput
from loadgen.profile.files.traces import read_trace
from loadgen.profile.models.stages import Replay

ROUNDS = int(os.environ.get("LOADGEN_FUZZ_ROUNDS", "1"))
MONDAY = datetime(2024, 3, 4, 9, tzinfo=UTC)
DAY_S = 86_400


def offsets(cells, **options):
    text = io.StringIO()
    csv.writer(text).writerows([("time", "user"), *((cell, "a") for cell in cells)])
    return read_trace(Replay.model_validate({"trace": "t"} | options), text.getvalue()).offsets_s


def short_offset(t):
    return t.isoformat()[-6:].removesuffix(":00").replace("+0", "+").replace("-0", "-")


ZONED = {
    "JavaScript": lambda t: f"{t:%a %b %d %Y %H:%M:%S GMT%z}",
    "JavaScript, named": lambda t: f"{t:%a %b %d %Y %H:%M:%S GMT%z} (heure d'été, {t:%Z})",
    "Intl": lambda t: f"{t:%B %d, %Y at %I:%M:%S\u202f%p} GMT{short_offset(t)}",
    "Windows": lambda t: f"{t:%Y-%m-%d %H:%M:%S} (UTC{t.isoformat()[-6:]})",
    "typeset": lambda t: f"{t:%d %b %Y %H:%M:%S} UTC" + t.isoformat()[-6:].replace("-", "\u2212"),
    "Go": lambda t: f"{t:%Y-%m-%d %H:%M:%S %z %Z} m=+0.000123",
    "Java": lambda t: f"{t.isoformat()}[{t.tzinfo}]",
    "nginx": lambda t: f"[{t:%d/%b/%Y:%H:%M:%S %z}]",
    "mail": lambda t: f"{t:%a, %d %b %Y %H:%M:%S %z (%Z)}",
    "git": lambda t: f"{t:%a %b %d %H:%M:%S %Y %z}",
    "Ruby": lambda t: f"{t:%a %b %d %H:%M:%S %z %Y}",
    "Postgres": lambda t: t.isoformat(" ").removesuffix(":00"),
    "BigQuery": lambda t: f"{t.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC",
    "HTTP": lambda t: f"{t.astimezone(UTC):%a, %d %b %Y %H:%M:%S} GMT",
}
# When the clocks changed in 2024, in UTC. Kolkata's did not, and its offset has minutes.
CHANGES = {
    "Europe/Berlin": ["03-31 01:00", "10-27 01:00"],
    "Europe/London": ["03-31 01:00", "10-27 01:00"],
    "America/New_York": ["03-10 07:00", "11-03 06:00"],
    "America/Chicago": ["03-10 08:00", "11-03 07:00"],
    "Australia/Sydney": ["04-06 16:00", "10-05 16:00"],
    "Asia/Kolkata": ["12-31 18:30"],
}
AROUND = [(z, datetime.fromisoformat(f"2024-{at}Z")) for z in CHANGES for at in CHANGES[z]]


def around(change, random):
    seconds = sorted([-1, 1, *random.sample(range(-7200, 7200), 4)])
    return [change + timedelta(seconds=s) for s in seconds], [s - seconds[0] for s in seconds]


@pytest.mark.parametrize("name", [*ZONED, "date"])
def test_times_keep_their_gaps_when_the_clocks_change(name):
    spell, random = ZONED.get(name, lambda t: f"{t:%a %b %d %H:%M:%S %Z %Y}"), Random(name)
    for zone, change in AROUND * ROUNDS:
        times, expected = around(change, random)
        cells = [spell(each.astimezone(ZoneInfo(zone))) for each in times]
        assert offsets(cells) == expected, cells


def test_each_row_may_have_its_own_zone_and_spelling():
    for seed in range(40 * ROUNDS):
        random = Random(seed)
        times, expected = around(random.choice(AROUND)[1], random)
        local = [each.astimezone(ZoneInfo(random.choice(list(CHANGES)))) for each in times]
        cells = [random.choice(list(ZONED.values()))(each) for each in local]
        assert offsets(cells) == expected, cells


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["Sun Mar 31 2024 01:59:59 GMT+0100", "Sun Mar 31 2024 03:00:01 GMT+0200"], {}),
        (["2024-03-31 01:59:59 Europe/Paris", "2024-03-31 03:00:01 Europe/Paris"], {}),
        (["2024-01-31 12:00:00 Etc/GMT+1", "2024-01-31T13:00:02Z"], {}),
        (["2024-01-31 12:00:00 EST", "2024-01-31 18:00:02 CET"], {}),
        (["Mar 31, 2024 @ 23:59:59.000", "Apr 1, 2024 @ 00:00:01.000"], {}),
        (["2024年3月31日 23:59:59", "2024年4月1日 0:00:01"], {}),
        (["31.3.2024 23.59.59", "1.4.2024 0.00.01"], {}),
        (["2024-03-31 10.11.12", "2024-03-31 10.11.14"], {}),
        (["Sun 31.03.24 10:11:12", "Sun 31.03.24 10:11:14"], {}),
        (["20240331235959", "20240401000001"], {}),
        (["20240331235959500", "20240401000001500"], {}),
        (["01/02/2024 23:59:59", "02/02/2024 00:00:01"], {"dates": "day-first"}),
        (["01/02/2024 23:59:59", "01/03/2024 00:00:01"], {"dates": "month-first"}),
        (["45382.9999884259", "45383.0000115741"], {"unit": "d"}),
    ],
)
def test_two_seconds_in_other_spellings(cells, options):
    assert offsets(cells, **options) == [0, 2]


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["45382.9999884259", "45383.0000115741"], {}, "t:2: .* `unit: d`"),
        (["1711846799000", "1711846801000"], {"unit": "s"}, "t:2: .* `unit: ms`"),
        (["2024-01-31 12:00:00 IST", "2024-01-31 12:00:02 UTC"], {}, "t:3: .* time zone"),
        (["2024-01-31 12:00:00 CST", "2024-01-31 12:00:02 JST"], {}, "t:3: .* time zone"),
        (["2024-01-31 12:00:00 EST+5", "2024-01-31 12:00:02Z"], {}, "t:2: .* ahead of UTC"),
        (["2024-10-27 02:30:00 Europe/Paris"] * 2, {}, "t:2: .* clocks change"),
        (["2024-10-27 02:30:00 Mars/Olympus"] * 2, {}, "t:2: .* not a date"),
        (["2024/01/12 10:00:00", "2024/13/01 10:00:00"], {}, "t:3: .* not a date"),
        ([str(n * 10**7) for n in range(400)], {}, "t:2: .* unknown unit"),
        ([0, 5, -1, 9], {"unit": "s"}, 't:4: "-1" looks like a missing time'),
        ([0, 5, 9, 99999], {"unit": "s"}, 't:5: "99999" looks like a missing time'),
        ([86_000, 86_001, 0, 86_004], {"unit": "s"}, 't:4: "0" looks like a missing time'),
    ],
)
def test_unclear_times_are_refused_with_their_line(cells, options, message):
    with pytest.raises(BadInput, match=message):
        offsets(cells, **options)


STRAY_DATES = ["1970-01-01", "1970-01-01 00:00:00", "0001-01-01T00:00:00", "1899-12-30", "0", ""]
STRAY_DATES += ["9999-12-31 23:59:59", "2023-03-04 09:00:00", "2024-04-03 09:00:00", "NaT", "-1"]
STRAY_DATES += ["0000-00-00 00:00:00", "2000-01-01 00:00:00", "1709542800", "20240304"]
STRAY_NUMBERS = ["0", "-1", "1709542800", "1709542800000000", "9223372036854775807", "NaN"]
STRAY_NUMBERS += ["-62135596800000", "9999999999999", "1709542800000.5e99", "1970-01-01"]


@pytest.mark.parametrize(
    ("spell", "strays"),
    [
        (lambda t: f"{t:%Y-%m-%d %H:%M:%S}", STRAY_DATES),
        (lambda t: str(round(t.timestamp() * 1000)), STRAY_NUMBERS),
    ],
    ids=["dates", "numbers"],
)
def test_a_stray_time_is_refused_on_whichever_line_it_stands(spell, strays):
    for seed, stray in enumerate(strays * 4 * ROUNDS):
        random = Random(seed)
        seconds = random.sample(range(3600), random.choice([2, 5, 60]))
        cells = [spell(MONDAY + timedelta(seconds=each)) for each in seconds]
        place = random.choice([0, len(cells), random.randrange(len(cells))])
        cells.insert(place, stray)
        with pytest.raises(BadInput, match=f"^t:{place + 2}: "):
            offsets(cells)


def test_many_rows_with_one_stray_date_are_refused_too():
    cells = [*["1970-01-01 00:00:00"] * 9, "2024-03-04 09:00:00", "2024-03-04 09:00:01"]
    with pytest.raises(BadInput, match=r"t:2: .* 54 years before"):
        offsets(cells)


@pytest.mark.parametrize(
    "seconds",
    [
        [0, *range(DAY_S // 2, DAY_S // 2 + 200)],
        [*range(200), 4 * DAY_S],
        [*range(200), *range(16 * DAY_S, 16 * DAY_S + 20)],
        [n * n * DAY_S for n in range(12)],
    ],
    ids=["a quiet night", "a long weekend", "a holiday", "a few requests a month"],
)
def test_quiet_spells_are_not_strays(seconds):
    assert offsets([(MONDAY + timedelta(seconds=each)).isoformat() for each in seconds]) == seconds
    assert offsets(seconds, unit="s") == seconds


def test_no_damaged_time_crashes_the_reader():
    pieces = [*"0123456789+-:./,()[] TZe\u2212\u0663²", "GMT", "PM", "9" * 40, "nan", "A/B", "h"]
    spellings = [*ZONED.values(), lambda t: str(t.timestamp()), lambda t: f"{t:%d.%m.%y %H.%M.%S}"]
    for seed in range(400 * ROUNDS):
        random = Random(seed)
        spell, zone = random.choice(spellings), ZoneInfo(random.choice(list(CHANGES)))
        cells = [spell(MONDAY.astimezone(zone) + timedelta(seconds=n)) for n in range(3)]
        for _ in range(random.randint(1, 4)):
            row, at = random.randrange(3), random.randrange(40)
            cut = at + random.choice([0, 1, 5, 99])
            cells[row] = cells[row][:at] + random.choice(pieces) + cells[row][cut:]
        options = random.choice([{}, {}, {"unit": "d"}, {"unit": "ns"}, {"dates": "day-first"}])
        try:
            found = offsets(cells, **options)
        except BadInput as error:
            assert str(error).startswith("t:"), cells
        else:
            assert math.isfinite(found[-1]), cells
            assert 0 < found[-1] <= 2 * 366 * DAY_S, cells
