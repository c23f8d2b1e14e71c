"""A token quota's reservations."""

import pytest

from loadgen.faults.quota import Charge, Quota
from loadgen.profile.models.stages import Fault


def quota(tokens, workers=1):
    fault = {"dependency": "model", "kind": "rate_limit", "tokens": tokens, "per": "10s"}
    return Quota(Fault.model_validate(fault), workers)


def admitted(quota, now_s, reply_tokens):
    taken = [quota.take(0, now_s, reply_tokens) for _ in range(100)]
    return [each for each in taken if isinstance(each, Charge)]


def test_replies_are_reserved_at_their_limit_and_then_at_their_usual_length():
    limit = quota(6000)
    first = admitted(limit, 0, 1000)
    assert len(first) == 6
    for charge in first:
        limit.correct(charge, 200, 1)
    assert len(admitted(limit, 2, 1000)) == (6000 - 6 * 200) / 200


def test_a_refused_call_frees_its_reservation_and_teaches_nothing():
    limit = quota(6000)
    for charge in admitted(limit, 0, 1000):
        limit.correct(charge, 0, 1)
    assert len(admitted(limit, 2, 1000)) == 6


def test_requests_larger_than_the_quota_keep_its_rate():
    limit = quota(1000)
    assert isinstance(limit.take(4 * 3000, 0), Charge)
    assert limit.take(4 * 3000, 10) == pytest.approx(20)


@pytest.mark.parametrize(("workers", "kept"), [(1, True), (4, True), (8, False)])
def test_a_share_too_small_for_one_call_is_reported(workers, kept):
    limit = quota(6000, workers)
    limit.correct(limit.take(0, 0, 1000), 1000, 1)
    assert (limit.problem is None) == kept
