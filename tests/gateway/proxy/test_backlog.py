"""Records are made later, in order and in bounded memory."""

import asyncio
from functools import partial

import pytest

from loadgen.gateway.proxy.backlog import MAX_BYTES, MAX_JOBS, Backlog
from tests.gateway.rig import until


@pytest.mark.parametrize(("held_bytes", "room"), [(0, MAX_JOBS), (MAX_BYTES // 4, 4)])
def test_a_full_backlog_does_its_oldest_jobs_at_once(held_bytes, room):
    backlog, done = Backlog(print), []
    for number in range(room + 3):
        backlog.add("d", partial(done.append, number), held_bytes)
    assert done == [0, 1, 2]
    asyncio.run(backlog.do_gradually())
    assert done == list(range(room + 3))


def test_a_job_that_fails_is_reported_and_the_rest_are_done():
    told = []
    backlog = Backlog(lambda name, error: told.append((name, type(error))))
    backlog.add("shop", lambda: 1 / 0)
    backlog.add("model", lambda: told.append("done"))
    backlog.do_all()
    assert told == [("shop", ZeroDivisionError), "done"]


def test_a_record_reaches_the_disk_with_no_drain(gateway, client):
    url = f"{gateway.urls['model']}/v1/chat/completions"
    client.post(url, json={"stream": True, "messages": []}, headers=gateway.trace())
    (call,) = until(gateway.on_disk)
    assert call.task and (call.failure, call.output_tokens) == (None, 4)
