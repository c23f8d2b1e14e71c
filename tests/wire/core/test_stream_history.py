import pytest

from loadgen.wire.core.stream_history import RECENT_STREAMS, SAMPLE_EVERY, ServerHistory


def test_a_few_streams_are_tried_and_then_one_in_twenty_is_a_sample():
    history = ServerHistory()
    for _ in range(RECENT_STREAMS):
        assert not history.defers_next()
        history.note_end(clean=True, deferred=False)
    for _ in range(4):
        assert history.defers_next()
        history.deferred_now += 1
    assert not history.defers_next()
    for _ in range(4):
        history.note_end(clean=True, deferred=True)
    assert [history.defers_next() for _ in range(5 * SAMPLE_EVERY)].count(False) == 5


@pytest.mark.parametrize(
    ("age_s", "packet_gap_s", "wait_s"),
    [
        (0.1, 0.02, 0.25),  # no recent stream has ended so soon
        (3.0, 0.02, 0.06),  # 1.5% of the usual length
        (10.0, 0.02, 0.15),  # and of its own, once that is more
        (3.0, 0.05, None),  # a timer would read about as often as packets come
    ],
)
def test_the_wait_between_reads(age_s, packet_gap_s, wait_s):
    history = ServerHistory()
    history.lengths_s.extend([4.0, 2.0, 9.0])
    history.packet_gap_s = packet_gap_s
    assert history.next_wait_s(age_s) == pytest.approx(wait_s)


def test_a_server_that_ends_one_stream_in_fifty_late_is_soon_never_deferred():
    history, deferred = ServerHistory(), []
    for number in range(1, 5001):
        deferred.append(history.defers_next())
        history.note_end(clean=number % 50 > 0, deferred=deferred[-1])
    assert any(deferred[:50])
    assert not any(deferred[150:])
