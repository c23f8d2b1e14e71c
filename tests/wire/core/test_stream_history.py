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


def test_a_server_that_ends_one_stream_in_fifty_late_is_soon_never_deferred():
    history, deferred = ServerHistory(), []
    for number in range(1, 5001):
        deferred.append(history.defers_next())
        history.note_end(clean=number % 50 > 0, deferred=deferred[-1])
    assert any(deferred[:50])
    assert not any(deferred[150:])
