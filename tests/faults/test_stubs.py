"""The replies of stubs."""

import json
from random import Random

from loadgen.faults.stubs import answer
from loadgen.profile.models.dependencies import Stub


def test_templates_see_the_arguments_by_name_and_together():
    stub = Stub(reply={"n": "{{ n }}", "all": "{{ args }}"}, status=201, latency="2s")
    reply = answer(stub, {"n": 5}, Random(0))
    assert reply[:3] == (2, 201, "application/json")
    assert json.loads(reply.body) == {"n": 5, "all": {"n": 5}}


def test_a_template_that_fails_is_a_400_naming_the_cause():
    reply = answer(Stub(reply="{{ order }}"), {}, Random(0))
    assert reply.status == 400 and b"'order' is undefined" in reply.body


def test_the_share_of_503s_is_the_error_rate():
    stub, random = Stub(error_rate=0.25), Random(0)
    failed = sum(answer(stub, {}, random).status == 503 for _ in range(2000))
    assert abs(failed - 500) < 4 * (2000 * 0.25 * 0.75) ** 0.5
