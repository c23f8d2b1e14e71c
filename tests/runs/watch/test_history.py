import pytest

from loadgen.analysis.drift.checks import SHOWN, DriftCheck, Pin
from loadgen.analysis.drift.cusum import Sample
from loadgen.errors import BadInput
from loadgen.runs.watch.history import Delivery, opened

PIN = Pin("first", "key", Sample(200, 190, 0.0))
# As the first release wrote it, but for a field that a later one might add. Never change this.
FORMAT_1 = """\
{"type":"history","format":1}
{"type":"pin","folder":"a","key":"k","sample":{"tasks":200,"succeeded":190,"variance":0.0002}}
{"type":"check","number":1,"folder":"a","started":"2026-01-01T00:00:00Z","state":"baseline"}
{"type":"check","number":2,"folder":"b","started":"2026-01-01T00:15:00Z","state":"drift",\
"sample":{"tasks":200,"succeeded":100,"variance":0.001},"later":true}
{"type":"delivery","check":2,"delivered":false}
"""


def check(number, succeeded=190):
    return DriftCheck(
        number, "run", "2026-01-01T00:00:00Z", "steady", None, Sample(200, succeeded, 0.0)
    )


def test_the_first_format_opens(tmp_path):
    (tmp_path / "history.jsonl").write_text(FORMAT_1)
    with opened(tmp_path) as history:
        assert (history.damaged, history.trend.count, history.pending_alarm.number) == (0, 2, 2)


def test_a_newer_format_is_refused_and_left_as_it_is(tmp_path):
    text = '{"type":"history","format":2}\ntorn'
    (tmp_path / "history.jsonl").write_text(text)
    with pytest.raises(BadInput, match="newer loadgen"), opened(tmp_path):
        pass
    assert (tmp_path / "history.jsonl").read_text() == text


@pytest.mark.parametrize(("cut", "kept"), [(1, [1, 2, 3]), (20, [1, 3])])
def test_a_torn_line_costs_no_other(tmp_path, cut, kept):
    with opened(tmp_path) as history:
        history.add(PIN, check(1), check(2))
    history.path.write_bytes(history.path.read_bytes()[:-cut])
    with opened(tmp_path) as history:
        history.add(check(3))
    with opened(tmp_path) as history:
        assert [each.number for each in history.trend.checks] == kept
        assert history.damaged == 3 - len(kept)


def test_a_second_watch_is_refused_until_the_first_ends(tmp_path):
    with opened(tmp_path), pytest.raises(BadInput, match="another watch"), opened(tmp_path):
        pass
    with opened(tmp_path):
        pass


def test_a_long_history_keeps_a_bounded_trend_and_reopens_to_the_same_one(tmp_path):
    with opened(tmp_path) as first:
        first.add(PIN, *(check(n, 190 if n < 998 else 178) for n in range(1, 1001)))
    with opened(tmp_path) as second:
        assert second.trend.checks == first.trend.checks
        assert len(second.trend.checks) == SHOWN
        assert second.trend.checks[-1].cusum > 0


def test_a_failed_delivery_is_owed_even_after_the_drift_has_ended(tmp_path):
    with opened(tmp_path) as history:
        history.add(PIN, check(1, 0), Delivery(1, False), *(check(n, 200) for n in range(2, 9)))
        assert (history.trend.alarm, history.pending_alarm.number) == (None, 1)
        history.add(Delivery(1, True))
        assert history.pending_alarm is None
